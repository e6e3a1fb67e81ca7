// Arithmetic that reads the same for one number and for a SIMD vector of them.
//
// The headers of this folder are templates over that type and use no standard library, so that a
// GPU thread and a CPU vector share one statement of each formula.
#pragma once

#include <stdint.h>

#define NGP_INLINE inline __attribute__((always_inline))

namespace ngp {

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
