// The parts of CUDA C++ that the kernels use, for a host compiler.
#pragma once

#include "tests/emulator/emulator.h"

#define __CUDACC__
#define __forceinline__ inline
#define __global__ __attribute__((visibility("default")))
#define __launch_bounds__(...)
#define __grid_constant__ &  // A kernel then takes the address that the driver is given.

#define threadIdx (emulator::running->thread)
#define blockIdx (emulator::running->block)
#define gridDim (emulator::running->grid)

namespace emulator {

inline uint64_t meet(Operation operation, uint32_t mask, uint64_t value = 0, int source = 0) {
  if (mask != 0xFFFFFFFFu) fail("only whole warps are emulated");
  Call call = {operation, source, value};
  meet(call);
  return call.value;
}

// A lane that asks for one beyond the warp's end gets its own value.
template <class T>
T shuffle(uint32_t mask, T value, int source) {
  uint64_t bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  bits =
      meet(Operation::kShuffle, mask, bits, source < 0 || source > 31 ? threadIdx.x % 32 : source);
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

}  // namespace emulator

inline void __syncthreads() { emulator::meet(emulator::Operation::kBarrier, ~0u); }
inline void __syncwarp() { emulator::meet(emulator::Operation::kSyncWarp, ~0u); }

inline uint32_t __ballot_sync(uint32_t mask, bool vote) {
  return emulator::meet(emulator::Operation::kBallot, mask, vote);
}

template <class T>
T __shfl_sync(uint32_t mask, T value, int lane) {
  return emulator::shuffle(mask, value, lane & 31);
}

template <class T>
T __shfl_up_sync(uint32_t mask, T value, int gap) {
  return emulator::shuffle(mask, value, int(threadIdx.x % 32) - gap);
}

template <class T>
T __shfl_down_sync(uint32_t mask, T value, int gap) {
  return emulator::shuffle(mask, value, int(threadIdx.x % 32) + gap);
}

template <class T>
T __shfl_xor_sync(uint32_t mask, T value, int bits) {
  return emulator::shuffle(mask, value, int(threadIdx.x % 32) ^ bits);
}

// Threads take turns only where they meet, so every update is atomic, even one that should not be.
template <class T>
T atomicAdd(T* at, T value) {
  const T former = *at;
  *at = former + value;
  return former;
}

inline uint32_t atomicCAS(uint32_t* at, uint32_t expected, uint32_t value) {
  const uint32_t former = *at;
  if (former == expected) *at = value;
  return former;
}

inline int __popc(uint32_t x) { return __builtin_popcount(x); }
inline int __ffs(uint32_t x) { return __builtin_ffs(x); }
inline int __clz(uint32_t x) { return x ? __builtin_clz(x) : 32; }
inline float sqrtf(float x) { return __builtin_sqrtf(x); }
inline float floorf(float x) { return __builtin_floorf(x); }
inline float logf(float x) { return __builtin_logf(x); }
inline float __fdividef(float a, float b) { return a * (1 / b); }
inline float __expf(float x) { return __builtin_exp2f(x * 1.44269504f); }
inline uint32_t __float_as_uint(float x) { return __builtin_bit_cast(uint32_t, x); }
inline float __uint_as_float(uint32_t x) { return __builtin_bit_cast(float, x); }
