// A linear recurrence along each ray.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

// Walks each ray with a state. At each sample it writes the state, and then makes it
// factor * state + term. Running sums, running products and their derivatives all have this form.
struct Scan {  // GPU: n_rays warps
  int64_t n_rays;
  int64_t n_samples;
  int32_t reversed;
  float initial;
  const int64_t* offsets;  // [n_rays + 1]
  const float* factors;    // [n_samples] optional: 1 by default
  const float* terms;      // [n_samples] optional: 0 by default
  float* states;           // [n_samples]
};

// One ray's samples, in the order of their visit. It stays inside the arrays on any offsets.
struct Walk {
  int64_t first, count, stride;

  NGP_INLINE Walk(const Scan& scan, int64_t ray) {
    const int64_t begin = clamp<int64_t, int64_t>(scan.offsets[ray], 0, scan.n_samples);
    const int64_t end = clamp<int64_t, int64_t>(scan.offsets[ray + 1], begin, scan.n_samples);
    first = scan.reversed ? end - 1 : begin;
    count = end - begin;
    stride = scan.reversed ? -1 : 1;
  }

  NGP_INLINE int64_t operator[](int64_t k) const { return first + k * stride; }
};

}  // namespace ngp
