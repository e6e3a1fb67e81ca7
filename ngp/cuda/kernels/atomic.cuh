// Sums in global memory, by the widest atomics that the GPU has.
#pragma once

#include "ngp/cuda/kernels/ptx.cuh"

namespace ngp {

template <class Sum>
constexpr int kMostInOneAtomic = (__CUDA_ARCH__ >= 900 ? 16 : 4) / sizeof(Sum);

// Adds N values at an address that is aligned to their size.
template <int N, class T>
NGP_INLINE void add(T* to, const float* values) {
  constexpr int kAtOnce = N < kMostInOneAtomic<T> ? N : kMostInOneAtomic<T>;
  NGP_UNROLL
  for (int first = 0; first < N; first += kAtOnce) {
    if constexpr (sizeof(T) == 2) {
      uint32_t pairs[kAtOnce / 2];
      for (int k = 0; k < kAtOnce / 2; ++k)
        pairs[k] = to_pair(values[first + 2 * k], values[first + 2 * k + 1]);
      reduce(to + first, pairs);
    } else {
      float some[kAtOnce];
      for (int k = 0; k < kAtOnce; ++k) some[k] = values[first + k];
      reduce(to + first, some);
    }
  }
}

}  // namespace ngp
