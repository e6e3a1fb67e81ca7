// The types and the arithmetic of lanes.h.
#pragma once

#include "ngp/cpu/kernels/simd.h"
#include "ngp/native/include/tuple.h"

namespace ngp {

using Real = Floats;
using Index = Ints;
using Mask = Ints;
template <int N>
using Vec = Tuple<Real, N>;

// Lanes that are not live still have an item, so they may read, but they must not write.
struct Items {
  Index index;
  Mask live;
  int64_t first = -1;  // unless negative, the lanes' items follow on from this one, and all exist
};

// Those from `begin` that are before `end`, of `n` in all.
NGP_INLINE Items items_from(int64_t begin, int64_t end, int64_t n) {
  const Index index = min(lane_numbers(), splat<Index>(int32_t(n - 1 - begin))) + int32_t(begin);
  return {index, lane_numbers() < int32_t(end - begin), begin + kLanes <= n ? begin : -1};
}

NGP_INLINE bool any(Mask mask) { return lane_bits(mask) != 0; }

NGP_INLINE float sum_over_lanes(Real x) { return sum_lanes<kLanes>(x); }

template <int N = kLanes>
NGP_INLINE float product_over_lanes(Vector<float, N> x) {
  const float* lanes = reinterpret_cast<const float*>(&x);
  if constexpr (N > 2)
    return product_over_lanes<N / 2>(load<N / 2>(lanes) * load<N / 2>(lanes + N / 2));
  return x[0] * x[1];
}

// a * b - c * d, rounded once, so that its sign is right.
NGP_INLINE Real exact_difference(Real a, Real b, Real c, Real d) {
  for (int k = 0; k < kLanes; ++k) a[k] = float(double(a[k]) * b[k] - double(c[k]) * d[k]);
  return a;
}

// For numbers that are not negative. Doubles hold them exactly, and divide in vectors.
NGP_INLINE Index divide(Index n, int32_t divisor) {
  using Doubles = Vector<double>;
  const Doubles quotient = (__builtin_convertvector(n, Doubles) + 0.5) * (1.0 / divisor);
  return __builtin_convertvector(quotient, Index);
}

}  // namespace ngp
