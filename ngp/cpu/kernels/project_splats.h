// The loop that the kernels on whole splats share.
#pragma once

#include <type_traits>

#include "ngp/cpu/kernels/lanes.h"

namespace ngp {

// Calls body(n_harmonics, begin, end) on ranges of `n` splats, with that number as a constant.
template <class Body>
void parallel_splats(const Host& host, int64_t n, int n_harmonics, const Body& body) {
  parallel_ranges(host, n, kItemsPerTask, [&](int64_t begin, int64_t end, int) {
    if (n_harmonics == 1) body(std::integral_constant<int, 1>{}, begin, end);
    if (n_harmonics == 4) body(std::integral_constant<int, 4>{}, begin, end);
    if (n_harmonics == 9) body(std::integral_constant<int, 9>{}, begin, end);
    if (n_harmonics == 16) body(std::integral_constant<int, 16>{}, begin, end);
  });
}

}  // namespace ngp
