// Loops that do one thing as fast as a core can, for kernels.py to compare the kernels with.
#include <cstddef>

#include "ngp/cpu/kernels/simd.h"

using namespace ngp;

// Independent chains of multiply-adds, enough to hide their latency. Returns the operations done.
extern "C" double multiply_add(int64_t n_rounds, float* sink) {
  constexpr int kChains = kRegisters - 4;
  Floats chains[kChains];
  for (int k = 0; k < kChains; ++k) chains[k] = splat<Floats>(sink[0] + k);
  const Floats factor = splat<Floats>(sink[1]), term = splat<Floats>(sink[2]);
  for (int64_t round = 0; round < n_rounds; ++round) {
#pragma GCC unroll 32
    for (int k = 0; k < kChains; ++k) chains[k] = chains[k] * factor + term;
  }
  for (int k = 0; k < kChains; ++k) sink[3] += sum_lanes<kLanes>(chains[k]);
  return 2.0 * kLanes * kChains * n_rounds;
}

// Reads and writes back every float of a table, in order. Returns the bytes moved.
extern "C" double stream(float* table, int64_t n_floats) {
  for (int64_t i = 0; i + kLanes <= n_floats; i += kLanes) store(table + i, load(table + i) + 1.f);
  return 2.0 * sizeof(float) * n_floats;
}

// Reads 16 bytes at each of some places, none of which waits for another. Returns their number.
extern "C" double gather(const float* table, const int32_t* places, int64_t n, float* sink) {
  Vector<uint32_t, 4> bits = {};
#pragma GCC unroll 8
  for (int64_t i = 0; i < n; ++i) bits ^= load<4>((const uint32_t*)table + places[i]);
  store(sink, bits);
  return n;
}

// Adds to 32 bytes at each of some places. Returns their number.
extern "C" double scatter(float* table, const int32_t* places, int64_t n) {
#pragma GCC unroll 8
  for (int64_t i = 0; i < n; ++i) store(table + places[i], load<8>(table + places[i]) + 1.f);
  return n;
}
