// Arithmetic that reads the same for one number and for a SIMD vector of them.
//
// The headers of this folder are templates over that type and use no standard library, so that a
// GPU thread and a CPU vector share one statement of each formula. A backend's own overloads of the
// functions here must be declared before those templates.
#pragma once

#include <stdint.h>

#ifdef __CUDACC__
#define NGP_INLINE __forceinline__
#define NGP_LAMBDA
#define NGP_UNROLL _Pragma("unroll")
#define NGP_MATH(function) function
#else
#define NGP_INLINE inline __attribute__((always_inline))
#define NGP_LAMBDA __attribute__((always_inline))
#define NGP_UNROLL _Pragma("GCC unroll 8")
#define NGP_MATH(function) __builtin_##function
#endif

namespace ngp {

enum class Half : uint16_t {};
enum class BFloat16 : uint16_t {};
using Bool = uint8_t;  // an element of a torch.bool tensor

enum Storage : int32_t { kFloat, kHalf };  // of learned values

#ifdef __CUDACC__
NGP_INLINE float infinity() { return __uint_as_float(0x7F800000); }
#else
NGP_INLINE float infinity() { return __builtin_inff(); }
#endif

NGP_INLINE float sqrt(float x) { return NGP_MATH(sqrtf)(x); }
NGP_INLINE float floor(float x) { return NGP_MATH(floorf)(x); }
NGP_INLINE int32_t truncate(float x) { return int32_t(x); }
NGP_INLINE float to_floats(int32_t x) { return float(x); }
NGP_INLINE uint32_t modulo(uint32_t x, uint32_t n) { return x < n ? x : x % n; }

// For where two roundings do no harm, since a GPU's exact division is a subroutine.
template <class T>
NGP_INLINE T quotient(T a, T b) {
#ifdef __CUDACC__
  return __fdividef(a, b);
#else
  return a / b;
#endif
}

template <class T, class Scalar>
NGP_INLINE T splat(Scalar value) {
  return value - T{};
}

// These two return `b` when `a` is NaN, so clamp() turns NaN into its lower limit.
template <class T>
NGP_INLINE T min(T a, T b) {
  return a < b ? a : b;
}

template <class T>
NGP_INLINE T max(T a, T b) {
  return a > b ? a : b;
}

template <class T, class Scalar>
NGP_INLINE T clamp(T x, Scalar low, Scalar high) {
  return min(max(x, splat<T>(low)), splat<T>(high));
}

template <class T>
NGP_INLINE T abs(T x) {
  return max(x, -x);
}

template <class T>
NGP_INLINE T dot(const T (&a)[3], const T (&b)[3]) {
  return a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
}

template <class T>
NGP_INLINE T max_norm(const T (&a)[3]) {
  return max(max(abs(a[0]), abs(a[1])), abs(a[2]));
}

constexpr int64_t ceil_div(int64_t n, int64_t k) { return (n + k - 1) / k; }
constexpr int64_t round_up(int64_t n, int64_t k) { return ceil_div(n, k) * k; }

}  // namespace ngp
