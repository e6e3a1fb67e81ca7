// What every kernel stands on: its entry point, its share of the work, and its shared memory.
//
// Names in capitals that no file defines are compile-time sizes from the launcher.
#pragma once

#include "ngp/cuda/kernels/warp.cuh"

// Defines an entry point. The compiler leaves registers for NGP_MIN_BLOCKS on a multiprocessor.
#define NGP_ENTRY(name) \
  extern "C" __global__ void __launch_bounds__(NGP_THREADS, NGP_MIN_BLOCKS) ngp_##name

#ifndef NGP_LIVE
#define NGP_KERNEL(name, Args) NGP_ENTRY(name)(const Args __grid_constant__ args)
#else
// NGP_LIVE sets some members of `args` from `live`, so that a graph's launch can follow a count.
#define NGP_KERNEL(name, Args)                                    \
  NGP_INLINE void run_##name(const Args& args);                   \
  NGP_ENTRY(name)(const WithLive<Args> __grid_constant__ given) { \
    Args args = given.args;                                       \
    const auto& live = given.live;                                \
    NGP_LIVE;                                                     \
    run_##name(args);                                             \
  }                                                               \
  NGP_INLINE void run_##name(const Args& args)
#endif

namespace ngp {

constexpr int kMostLive = 8;

template <class Args>
struct WithLive {
  Args args;
  const double* live[kMostLive];
};

constexpr int kThreads = NGP_THREADS;
constexpr int kWarps = kThreads / kLanes;

NGP_INLINE int warp_number() { return threadIdx.x / kLanes; }

// The block's shared memory, which starts with no particular contents.
template <class T>
NGP_INLINE T& shared() {
  static_assert(sizeof(T) <= NGP_SHARED_BYTES, "the launcher asks for too little shared memory");
  return *static_cast<T*>(shared_memory());
}

// A grid has no more blocks than the device holds at once, and strides over its `n` items.
template <class Body>
NGP_INLINE void for_each_thread(int64_t n, const Body& body) {
  const int64_t stride = int64_t(gridDim.x) * kThreads;
  for (int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x; i < n; i += stride) body(i);
}

template <class Body>
NGP_INLINE void for_each_warp(int64_t n, const Body& body) {
  const int64_t stride = int64_t(gridDim.x) * kWarps;
  for (int64_t i = int64_t(blockIdx.x) * kWarps + warp_number(); i < n; i += stride) body(i);
}

template <class Body>
NGP_INLINE void for_each_block(int64_t n, const Body& body) {
  for (int64_t i = blockIdx.x; i < n; i += gridDim.x) body(i);
}

// Adds up a count from each warp of the block.
struct BlockScan {
  int counts[kWarps];

  struct Result {
    int before;  // this warp
    int total;
  };

  NGP_INLINE Result add_up(int count) {
    if (lane() == 0) counts[warp_number()] = count;
    __syncthreads();
    Result result = {};
    for (int warp = 0; warp < kWarps; ++warp) {
      result.before += warp < warp_number() ? counts[warp] : 0;
      result.total += counts[warp];
    }
    __syncthreads();
    return result;
  }
};

}  // namespace ngp
