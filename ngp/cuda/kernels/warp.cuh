// Work that the 32 lanes of a warp do together. All of them must make each call.
#pragma once

#include "ngp/cuda/kernels/ptx.cuh"

namespace ngp {

constexpr int kLanes = 32;
constexpr uint32_t kAllLanes = 0xFFFFFFFFu;
constexpr float kLargestFloat = 3.4028234e38f;

// The shared headers' exp(): one hardware instruction, good to about |x| + 2 roundings.
NGP_INLINE float exp(float x) { return __expf(x); }
NGP_INLINE float log(float x) { return logf(x); }

NGP_INLINE int lane() { return threadIdx.x % kLanes; }

NGP_INLINE uint32_t lanes_where(bool condition) { return __ballot_sync(kAllLanes, condition); }

// How many lanes of `mask` come before lane `index`.
NGP_INLINE int rank_in(uint32_t mask, int index) { return __popc(mask & ((1u << index) - 1)); }

template <class T>
NGP_INLINE T from_lane(int index, T value) {
  return __shfl_sync(kAllLanes, value, index);
}

// Over the lanes whose numbers are equal modulo `Stride`.
template <int Stride = 1>
NGP_INLINE float warp_sum(float x) {
  NGP_UNROLL
  for (int gap = Stride; gap < kLanes; gap *= 2) x += __shfl_xor_sync(kAllLanes, x, gap);
  return x;
}

NGP_INLINE float warp_max(float x) {
  NGP_UNROLL
  for (int gap = 1; gap < kLanes; gap *= 2) x = max(x, __shfl_xor_sync(kAllLanes, x, gap));
  return x;
}

// Combines the values of the lanes before this one, or with `Reversed` those after it.
template <bool Reversed, class Combine>
NGP_INLINE float scan(float x, float nothing, const Combine& combine) {
  const auto neighbour = [&](int gap) {
    const float other =
        Reversed ? __shfl_down_sync(kAllLanes, x, gap) : __shfl_up_sync(kAllLanes, x, gap);
    return (Reversed ? lane() + gap < kLanes : lane() >= gap) ? other : nothing;
  };
  NGP_UNROLL
  for (int gap = 1; gap < kLanes; gap *= 2) x = combine(x, neighbour(gap));
  return neighbour(1);
}

NGP_INLINE float product_before(float x) {
  return scan<false>(x, 1.f, [](float a, float b) { return a * b; });
}

NGP_INLINE float sum_before(float x) {
  return scan<false>(x, 0.f, [](float a, float b) { return a + b; });
}

NGP_INLINE float sum_after(float x) {
  return scan<true>(x, 0.f, [](float a, float b) { return a + b; });
}

// Adds every lane's `part` to a total that all blocks share.
NGP_INLINE void add_to_total(float* total, float part) {
  part = warp_sum(part);
  if (lane() == 0) atomicAdd(total, part);
}

// Takes `n` numbers from a counter that all blocks share, and returns the first.
NGP_INLINE int64_t take_from(int64_t* counter, int n) {
  unsigned long long first = 0;
  if (lane() == 0) first = atomicAdd(reinterpret_cast<unsigned long long*>(counter), 0ull + n);
  return int64_t(from_lane(0, first));
}

}  // namespace ngp
