// Vectors of the widest size that the build's instruction set has. Every intrinsic lives here.
#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <utility>

#include "ngp/native/include/scalar.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

namespace ngp {

// NGP_LANES lets a test run one instruction set's lane logic on another.
#if defined(NGP_LANES)
constexpr int kLanes = NGP_LANES;
#elif defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kRegisters = 32;
#else
constexpr int kRegisters = 16;
#endif

template <class T, int N>
struct VectorOf {
  typedef T Type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, int N = kLanes>
using Vector = typename VectorOf<T, N>::Type;

using Floats = Vector<float>;
using Ints = Vector<int32_t>;  // also what comparisons give: -1 for true
using Uints = Vector<uint32_t>;
using Bytes = Vector<uint8_t, 4 * kLanes>;

template <class To, class From>
NGP_INLINE To bits_as(const From& from) {
  static_assert(sizeof(To) <= sizeof(From));
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

NGP_INLINE Ints lane_numbers() {
  Ints numbers;
  for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

template <class V, int... Lane>
NGP_INLINE auto join(V low, V high, std::integer_sequence<int, Lane...>) {
#if __has_builtin(__builtin_shufflevector)
  return __builtin_shufflevector(low, high, Lane...);
#else
  const V halves[] = {low, high};
  return bits_as<Vector<float, sizeof...(Lane)> >(halves);
#endif
}

// The lanes of `low`, then those of `high`.
template <int N>
NGP_INLINE Vector<float, 2 * N> join(Vector<float, N> low, Vector<float, N> high) {
  // GCC widens each half before a shuffle, which triples the work.
#if defined(__AVX512F__)
  if constexpr (N == 8) return _mm512_insertf32x8(_mm512_castps256_ps512(low), high, 1);
#endif
#if defined(__AVX2__)
  if constexpr (N == 4) return _mm256_set_m128(high, low);
#endif
  return join(low, high, std::make_integer_sequence<int, 2 * N>{});
}

// ---- Memory; no address needs alignment ---------------------------------------------------------

template <int N = kLanes, class T>
NGP_INLINE Vector<T, N> load(const T* from) {
  Vector<T, N> vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class T, class V>
NGP_INLINE void store(T* to, V vector) {
  std::memcpy(to, &vector, sizeof vector);
}

template <int N = kLanes>
NGP_INLINE Vector<float, N> load_floats(const float* from) {
  return load<N>(from);
}

template <int N = kLanes>
NGP_INLINE Vector<float, N> load_floats(const Half* from) {
  using Result = Vector<float, N>;
#if defined(__AVX512F__)
  if constexpr (N == 16) return _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i*)from));
#endif
#if defined(__F16C__)
  if constexpr (N == 8) return _mm256_cvtph_ps(_mm_loadu_si128((const __m128i*)from));
  if constexpr (N == 4) return _mm_cvtph_ps(_mm_loadl_epi64((const __m128i*)from));
  if constexpr (N == 2) return bits_as<Result>(_mm_cvtph_ps(_mm_loadu_si32(from)));
#elif defined(__aarch64__)
  if constexpr (N == 4) return vcvt_f32_f16(vld1_f16((const __fp16*)from));
#endif
  if constexpr (N > 4) {
    return join<N / 2>(load_floats<N / 2>(from), load_floats<N / 2>(from + N / 2));
  } else {
    // Moves the exponent to float's bias. A subnormal borrows a leading one and gives it back.
    using Bits = Vector<int32_t, N>;
    const Bits half = __builtin_convertvector(load<N>((const uint16_t*)from), Bits);
    const Bits size = half & 0x7FFF, normal = (size << 13) + (112 << 23);
    const Bits subnormal = Bits(Result(normal + (1 << 23)) - 0x1p-14f);
    const Bits magnitude = size < 0x400 ? subnormal : size >= 0x7C00 ? normal | 0x7F800000 : normal;
    return Result(magnitude | (half >> 15) << 31);
  }
}

NGP_INLINE Floats load_floats(const BFloat16* from) {
#if defined(__AVX512F__)
  const Uints wide = Uints(_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i*)from)));
#elif defined(__AVX2__) && !defined(NGP_LANES)
  const Uints wide = Uints(_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i*)from)));
#else
  const Uints wide = __builtin_convertvector(load((const uint16_t*)from), Uints);
#endif
  return Floats(wide << 16);
}

// Up to four floats, and zeros after them. Nothing past the Nth is read.
template <int N>
NGP_INLINE Vector<float, 4> load_first(const float* from) {
  if constexpr (N >= 4) return load<4>(from);
#if defined(__AVX512F__)
  if constexpr (N == 3) return _mm_maskz_loadu_ps(7, from);
#endif
#if defined(__x86_64__)
  if constexpr (N == 2) return _mm_castsi128_ps(_mm_loadu_si64(from));
  if constexpr (N == 3) return _mm_movelh_ps(load_first<2>(from), _mm_load_ss(from + 2));
#endif
  return Vector<float, 4>{from[0], N > 1 ? from[1] : 0, N > 2 ? from[2] : 0};
}

// Nothing is written in the other lanes' places.
NGP_INLINE void store_where(float* to, Floats values, Ints mask) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, _mm512_movepi32_mask(__m512i(mask)), values);
#elif defined(__AVX2__) && !defined(NGP_LANES)
  _mm256_maskstore_ps(to, __m256i(mask), values);
#else
  for (int lane = 0; lane < kLanes; ++lane)
    if (mask[lane]) to[lane] = values[lane];
#endif
}

// Stores with stochastic rounding: up, with the probability of the part that is cut off. `noise`
// holds 16 random bits. A value that the type holds exactly is stored as it is.
NGP_INLINE void store_rounded(float* to, Floats value, Uints) { store(to, value); }

NGP_INLINE void store_rounded(BFloat16* to, Floats value, Uints noise) {
  store(to, __builtin_convertvector((Uints(value) + noise) >> 16, Vector<uint16_t>));
}

NGP_INLINE void store_rounded(Half* to, Floats value, Uints noise) {
  const Floats cut = Floats((Uints(value) + (noise >> 3)) & ~0x1FFFu);
#if defined(__AVX512F__)
  store(to, _mm512_cvtps_ph(cut, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__F16C__) && !defined(NGP_LANES)
  store(to, _mm256_cvtps_ph(cut, _MM_FROUND_TO_NEAREST_INT));
#elif defined(__aarch64__)
  store(to, vcvt_f16_f32(cut));
#else
  // Adding one half leaves a subnormal's digits in the low bits.
  const Ints size = Ints(cut) & 0x7FFFFFFF;
  const Ints subnormal = Ints(Floats(size) + 0.5f) - 0x3F000000;
  const Ints normal = min((size >> 13) - (112 << 10), splat<Ints>(0x7C00));
  const Ints half = (size < (113 << 23) ? subnormal : normal) | (Ints(cut) >> 16 & 0x8000);
  store(to, __builtin_convertvector(half, Vector<uint16_t>));
#endif
}

// Hides where a value came from. The compiler then neither turns a scalar loop around it into slow
// lane inserts, nor repeats the sum that made it inside a loop.
template <class T>
NGP_INLINE T opaque(T value) {
  asm("" : "+r"(value));
  return value;
}

// ---- Masks --------------------------------------------------------------------------------------

// One bit per lane.
NGP_INLINE uint32_t lane_bits(Ints mask) {
#if defined(__AVX512F__)
  return _mm512_movepi32_mask(__m512i(mask));
#elif defined(__AVX2__) && !defined(NGP_LANES)
  return _mm256_movemask_ps(__m256(mask));
#elif defined(__x86_64__) && !defined(NGP_LANES)
  return _mm_movemask_ps(__m128(mask));
#else
  uint32_t bits = 0;
  for (int lane = 0; lane < kLanes; ++lane) bits |= mask[lane] & 1 << lane;
  return bits;
#endif
}

// For each mask of eight lanes, the numbers of those that are set.
struct LaneOrders {
  uint8_t of[256][8] = {};
  constexpr LaneOrders() {
    for (int bits = 0; bits < 256; ++bits)
      for (int lane = 0, n = 0; lane < 8; ++lane)
        if (bits >> lane & 1) of[bits][n++] = lane;
  }
};

// Packs the lanes of a mask together. A store may overwrite a whole vector's worth of memory.
class Compactor {
 public:
  NGP_INLINE explicit Compactor(Ints mask) : bits_(lane_bits(mask)) {}
  NGP_INLINE int count() const { return __builtin_popcount(bits_); }

  template <class T, class V>
  NGP_INLINE void store(T* to, V values) const {
#if defined(__AVX512F__)
    ngp::store(to, _mm512_maskz_compress_ps(bits_, __m512(values)));
#elif defined(__AVX2__) && !defined(NGP_LANES)
    static constexpr LaneOrders kOrders;
    const __m256i order = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)kOrders.of[bits_]));
    ngp::store(to, _mm256_permutevar8x32_ps(__m256(values), order));
#else
    for (int lane = 0; lane < kLanes; ++lane) {
      *to = values[lane];
      to += bits_ >> lane & 1;
    }
#endif
  }

 private:
  uint32_t bits_;
};

// ---- Arithmetic ---------------------------------------------------------------------------------

NGP_INLINE Ints truncate(Floats x) { return __builtin_convertvector(x, Ints); }
NGP_INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }

// Lanes are divided one by one, so that is kept for when one is at least twice `n`.
inline __attribute__((noinline)) Uints modulo(Uints x, uint32_t n) {
  x = min(x, x - n);
  return lane_bits(x >= n) ? x % n : x;
}

// For |x| < 2^31.
NGP_INLINE Floats floor(Floats x) {
#if defined(__AVX512F__)
  return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
#else
  const Ints whole = truncate(x);
  return to_floats(whole + (to_floats(whole) > x));
#endif
}

NGP_INLINE Floats sqrt(Floats x) {
#if defined(__AVX512F__)
  return _mm512_sqrt_ps(x);
#elif defined(__AVX2__) && !defined(NGP_LANES)
  return _mm256_sqrt_ps(x);
#else
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
#endif
}

// Good to two roundings, for normal, positive x.
NGP_INLINE Floats inverse_sqrt(Floats x) {
#if defined(__AVX512F__)
  const Floats guess = _mm512_rsqrt14_ps(x);
  return guess + 0.5f * guess * (1.f - x * guess * guess);
#else
  return 1.f / sqrt(x);
#endif
}

// e^x = 2^n * e^r with |r| <= ln(2)/2, and a Taylor series for e^r. The relative error is below
// 3e-7; results go to 0 below e^-87 and to infinity above e^88.3, and NaN stays NaN.
NGP_INLINE Floats exp(Floats x) {
  x = min(splat<Floats>(89.f), max(splat<Floats>(-88.f), x));
  const Floats n = floor(x * 1.44269504f + 0.5f);
  const Floats r = x - n * 0.693359375f + n * 2.12194440e-4f;
  Floats series = splat<Floats>(1.f / 720);
  for (float term : {1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) series = series * r + term;
  return series * Floats((truncate(n) + 127) << 23);
}

// ln x = n ln 2 + 2 atanh((m - 1) / (m + 1)), with m = x / 2^n near 1. For normal, positive x.
NGP_INLINE Floats log(Floats x) {
  const Ints n = (Ints(x) - 0x3F3504F3) >> 23;  // the bits of sqrt(1/2)
  const Floats m = Floats(Ints(x) - (n << 23)), s = (m - 1.f) / (m + 1.f);
  Floats series = splat<Floats>(2.f / 9);
  for (float term : {2.f / 7, 2.f / 5, 2.f / 3, 2.f}) series = series * s * s + term;
  return to_floats(n) * 0.693147181f + series * s;
}

NGP_INLINE float exp(float x) { return exp(splat<Floats>(x))[0]; }
NGP_INLINE float log(float x) { return log(splat<Floats>(x))[0]; }

template <int N>
NGP_INLINE float sum_lanes(Vector<float, N> x) {
  if constexpr (N <= 2) {
    return N == 1 ? x[0] : x[0] + x[N - 1];
  } else {
    const float* lanes = (const float*)&x;
    return sum_lanes<N / 2>(load<N / 2>(lanes) + load<N / 2>(lanes + N / 2));
  }
}

// Treats denormals as zero while it lives: fading gradients would otherwise slow some CPUs tenfold.
class FlushDenormals {
 public:
#if defined(__x86_64__)
  FlushDenormals() : saved_(_mm_getcsr()) { _mm_setcsr(saved_ | 0x8040); }
  ~FlushDenormals() { _mm_setcsr(saved_); }
#elif defined(__aarch64__)
  FlushDenormals() {
    asm volatile("mrs %0, fpcr" : "=r"(saved_));
    asm volatile("msr fpcr, %0" : : "r"(saved_ | 1 << 24));
  }
  ~FlushDenormals() { asm volatile("msr fpcr, %0" : : "r"(saved_)); }
#endif

 private:
  uint64_t saved_ = 0;
};

}  // namespace ngp
