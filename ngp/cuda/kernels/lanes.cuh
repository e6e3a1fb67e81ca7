// Lanes for the mesh kernels, which are written once for both backends: a warp works on 32 items,
// as a CPU's vector does. cpu/kernels/lanes.h has the same names, with their meanings.
#pragma once

#include "ngp/cuda/kernels/block.cuh"
#include "ngp/native/include/tuple.h"

namespace ngp {

using Real = float;
using Index = int32_t;
using Mask = bool;
template <int N>
using Vec = Tuple<Real, N>;

struct Items {
  Index index;
  Mask live;
};

NGP_INLINE Items items_from(int64_t begin, int64_t end, int64_t n) {
  return {Index(min(begin + lane(), n - 1)), begin + lane() < end};
}

NGP_INLINE float sum_over_lanes(Real x) { return warp_sum(x); }

NGP_INLINE float product_over_lanes(Real x) { return from_lane(kLanes - 1, product_before(x) * x); }

NGP_INLINE bool any(Mask mask) { return lanes_where(mask) != 0; }

// Not the hardware's logarithm, whose error near 1 a high power would magnify.

NGP_INLINE Real inverse_sqrt(Real x) { return rsqrtf(x); }

NGP_INLINE Real exact_difference(Real a, Real b, Real c, Real d) {
  return float(double(a) * b - double(c) * d);
}

NGP_INLINE Index divide(Index n, int32_t divisor) { return uint32_t(n) / uint32_t(divisor); }

template <int N, class T>
NGP_INLINE Tuple<T, N> gather(const T* table, Index row) {
  return Tuple<T, N>::of([&](int k) { return table[int64_t(row) * N + k]; });
}

template <int N, class T>
NGP_INLINE Tuple<T, N> read(const T* table, const Items& items) {
  return gather<N>(table, items.index);
}

template <int N>
NGP_INLINE void write(float* table, const Items& items, const Vec<N>& values) {
  if (items.live) repeat<N>([&](int k) { table[int64_t(items.index) * N + k] = values[k]; });
}

template <int N>
NGP_INLINE void add(float* table, Index row, const Vec<N>& values, Mask live) {
  if (live) repeat<N>([&](int k) { atomicAdd(table + int64_t(row) * N + k, values[k]); });
}

template <int N, class T>
NGP_INLINE Tuple<T, N> gather_common(const T* table, Index row) {
  return gather<N>(table, row);
}

template <int N>
NGP_INLINE void add_common(float* table, Index row, const Vec<N>& values, Mask live) {
  if (any(row != from_lane(0, row))) return add(table, row, values, live);
  add(table, row, Vec<N>::of([&](int k) { return warp_sum(live ? values[k] : 0.f); }), lane() == 0);
}

// Calls body(lane) for each lane where `condition` holds, with the whole warp.
template <class Body>
NGP_INLINE void for_lanes_where(bool condition, const Body& body) {
  for (uint32_t lanes = lanes_where(condition); lanes; lanes &= lanes - 1) body(__ffs(lanes) - 1);
}

template <class Body>
NGP_INLINE void for_items(int64_t n, const Body& body) {
  for_each_warp(ceil_div(n, kLanes), [&](int64_t warp) { body(items_from(warp * kLanes, n, n)); });
}

template <class Wanted, class Body>
NGP_INLINE void for_items_where(int64_t n, const Wanted& wanted, const Body& body) {
  for_items(n, [&](Items items) {
    items.live &= wanted(items);
    if (any(items.live)) body(items);
  });
}

}  // namespace ngp
