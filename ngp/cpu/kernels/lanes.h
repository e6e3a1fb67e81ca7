// Lanes for the mesh kernels, which are written once for both backends: each lane of a vector works
// on one item, as a thread of a warp does. cuda/kernels/lanes.cuh has the same names.
#pragma once

#include <algorithm>

#include "ngp/cpu/kernels/host.h"
#include "ngp/cpu/kernels/rows.h"

namespace ngp {

constexpr int kItemsPerTask = 2048;

template <class Body>
NGP_INLINE void for_items(int64_t begin, int64_t end, const Body& body) {
  for (; begin < end; begin += kLanes) body(items_from(begin, end, end));
}

// Only those for which wanted(items) holds, packed together.
template <class Wanted, class Body>
NGP_INLINE void for_items_where(int64_t begin, int64_t end, const Wanted& wanted,
                                const Body& body) {
  for_blocks(begin, end, kItemsPerTask, [&](int64_t first, int count) {
    int32_t chosen[kItemsPerTask + kLanes];
    int n = 0;
    for_items(first, first + count, [&](Items items) NGP_LAMBDA {
      const Compactor compactor(items.live & wanted(items));
      compactor.store(chosen + n, items.index);
      n += compactor.count();
    });
    if (n) store(chosen + n, splat<Index>(chosen[n - 1]));
    for (int k = 0; k < n; k += kLanes) body(Items{load(chosen + k), lane_numbers() < n - k});
  });
}

// An array of a kernel's arguments that items add to. It may be null.
template <class Args>
struct Sum {
  float* Args::* array;
  int64_t size;
};

// Calls body(args, begin, end) on ranges of `n` items, and returns as a kernel does. Ranges are
// dealt out in turn to parts that each add to copies of their own. The number of parts does not
// depend on that of the threads, so neither does a result.
template <class Args, int N, class Body>
int64_t parallel_sums(const Host& host, const Args& args, const Sum<Args> (&sums)[N], int64_t n,
                      const Body& body) {
  constexpr int kMostParts = 16, kFloatsPerItem = 8;  // Copies must cost less than the items do.
  int64_t starts[N + 1] = {};
  for (int k = 0; k < N; ++k) starts[k + 1] = starts[k] + (args.*sums[k].array ? sums[k].size : 0);
  int64_t n_parts = 1;
  while (n_parts < kMostParts && n_parts * kItemsPerTask < n &&
         n_parts * starts[N] < n * kFloatsPerItem)
    n_parts *= 2;
  Arena arena(host);
  const auto copies = arena.take_each<float>(n_parts - 1, starts[N]);
  if (!arena.fits()) return arena.bytes();

  parallel_tasks(host, n_parts, [&](int64_t part, int) {
    Args own = args;
    if (part > 0) std::fill_n(copies[part - 1], starts[N], 0.f);
    for (int k = 0; k < N; ++k)
      if (part > 0 && own.*sums[k].array) own.*sums[k].array = copies[part - 1] + starts[k];
    for (int64_t begin = part * kItemsPerTask; begin < n; begin += n_parts * kItemsPerTask)
      body(own, begin, min(n, begin + kItemsPerTask));
  });
  for (int k = 0; k < N; ++k) {
    parallel_ranges(host, starts[k + 1] - starts[k], 1 << 16, [&](int64_t begin, int64_t end, int) {
      float* __restrict total = args.*sums[k].array;
      for (int64_t part = 1; part < n_parts; ++part)
        for (int64_t i = begin; i < end; ++i) total[i] += copies[part - 1][starts[k] + i];
    });
  }
  return 0;
}

}  // namespace ngp
