// Random numbers as a hash of a counter, so that no result depends on which thread drew it.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

constexpr uint32_t kGolden = 0x9E3779B9u;  // 2^32 divided by the golden ratio

// The finalizer of MurmurHash3 (public domain).
template <class Uint>
NGP_INLINE Uint scramble(Uint x) {
  x = (x ^ (x >> 16)) * 0x85EBCA6Bu;
  x = (x ^ (x >> 13)) * 0xC2B2AE35u;
  return x ^ (x >> 16);
}

// Number `index` of the stream named by `key`. A result serves as the key of a stream of its own.
template <class Uint>
NGP_INLINE Uint random_bits(uint32_t key, Uint index) {
  return scramble(key + index * kGolden);
}

NGP_INLINE float random_unit(uint32_t key, uint32_t index) {
  return float(random_bits(key, index) >> 8) * 0x1p-24f;
}

// Maps 32 random bits to an integer in [0, limit).
NGP_INLINE uint32_t scale_below(uint32_t bits, uint32_t limit) {
  return uint32_t(uint64_t(bits) * limit >> 32);
}

}  // namespace ngp
