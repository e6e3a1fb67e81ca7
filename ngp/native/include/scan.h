// The samples of one ray of a scan, in the order that they are visited.
#pragma once

#include "ngp/native/include/abi.h"

namespace ngp {

// Whatever the offsets hold, it stays inside the arrays.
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
