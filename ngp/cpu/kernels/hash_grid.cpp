// Multiresolution hash encoding (Mueller et al. 2022). D is the number of dimensions and F the
// features of a level. Indices are worked out with a point in each lane; a lookup then puts the 2F
// values of a pair of vertices in the lanes.
#include <algorithm>

#include "ngp/cpu/kernels/hash_grid.h"

namespace ngp {
namespace {

// The cells that a block of points falls in, at one level.
template <int D>
struct Cells {
  static constexpr int kPairs = 1 << (D - 1);
  alignas(64) uint32_t entries[kPairs][kBlock];
  alignas(64) float weights[kPairs][kBlock];
  alignas(64) float fractions[kBlock];  // along the first axis

  // One copy serves every width and type of table. Inlined, it is most of this file's code.
  __attribute__((noinline)) void locate(const Level& level, const float* coordinates,
                                        int64_t axis_stride, int n) {
    for (int i = 0; i < n; i += kLanes) {
      Floats point[D];
      for (int axis = 0; axis < D; ++axis) point[axis] = load(coordinates + axis * axis_stride + i);
      const Cell<D, Floats, Uints> cell(level, point);
      store(fractions + i, cell.fraction[0]);
      for (int pair = 0; pair < kPairs; ++pair) {
        store(entries[pair] + i, cell.entries[pair]);
        store(weights[pair] + i, cell.weights[pair]);
      }
    }
  }
};

template <int D>
__attribute__((noinline)) void transpose_points(const float* points, int n, float* coordinates,
                                                int64_t axis_stride) {
  for (int axis = 0; axis < D; ++axis)
    for (int i = 0; i < round_up(n, kLanes); ++i)
      coordinates[axis * axis_stride + i] = i < n ? points[i * D + axis] : 0.f;
}

// With `Prefetch`, one level's entries are on their way from memory while the one before is
// blended.
template <int D, int F, class T, bool Prefetch>
void encode(const Grid& grid, const float* coordinates, int axis_stride, int n, float* features,
            int stride) {
  const auto table_of = [&](int l) {
    return opaque(static_cast<const T*>(grid.table) + grid.levels[l].start * F);
  };
  Cells<D> both[2];
  both[0].locate(grid.levels[0], coordinates, axis_stride, n);
  for (int l = grid.n_active_levels; l < grid.n_levels; ++l)
    for (int i = 0; i < n; ++i) store(features + i * stride + l * F, Vector<float, F>{});
  for (int l = 0; l < grid.n_active_levels; ++l) {
    const int next = min(l + 1, grid.n_active_levels - 1);
    const T *table = table_of(l), *next_table = table_of(next);
    Cells<D>&cells = both[l % 2], &next_cells = both[next % 2];
    if (next != l) next_cells.locate(grid.levels[next], coordinates, axis_stride, n);
    for (int i = 0; i < n; ++i) {
      Vector<float, 2 * F> edge = {};
#pragma GCC unroll 8
      for (int pair = 0; pair < cells.kPairs; ++pair) {
        if (Prefetch) __builtin_prefetch(next_table + size_t(next_cells.entries[pair][i]) * F);
        const T* values = table + size_t(cells.entries[pair][i]) * F;
        edge += cells.weights[pair][i] * load_floats<2 * F>(values);
      }
      const auto low = load<F>((const float*)&edge), high = load<F>((const float*)&edge + F);
      store(features + i * stride + l * F, low + cells.fractions[i] * (high - low));
    }
  }
}

// Adds every pair that reaches into the slice to `sums`, which has a spare entry at either end.
template <int D, int F>
void scatter(const Grid& grid, const Slice& slice, int64_t n_points, Shares<float> coordinates,
             const float* d_features, float* sums) {
  using Pair = Vector<float, 2 * F>;
  const Level& level = grid.levels[slice.level];
  const int stride = grid.n_levels * F;
  const uint32_t first = slice.begin - 1, count = slice.end - slice.begin + 1;
  const bool whole_level = slice.end - slice.begin == level.n_entries;
  sums -= F;
  Cells<D> cells;
  for_blocks(0, n_points, kBlock, [&](int64_t begin, int n) {
    cells.locate(level, coordinates[0] + begin, coordinates.stride, n);
    const float* d_level = d_features + begin * stride + slice.level * F;
    if (whole_level && level.hash_mask)
      for (int pair = 0; pair < cells.kPairs; ++pair)
        for (int i = 0; i < n; ++i)
          __builtin_prefetch(sums + size_t(cells.entries[pair][i] - first) * F, 1);
    const auto edge_gradient = [&](int i) {
      const auto whole = load<F>(d_level + i * stride), high = whole * cells.fractions[i];
      return join<F>(whole - high, high);
    };
    const auto add = [&](int pair, int i, Pair edge) {
      float* to = sums + size_t(cells.entries[pair][i] - first) * F;
      store(to, load<2 * F>(to) + cells.weights[pair][i] * edge);
    };
    // Both branches add in the same order, so slicing changes no bit.
    if (whole_level) {
      for (int i = 0; i < n; ++i) {
        const Pair edge = edge_gradient(i);
#pragma GCC unroll 8
        for (int pair = 0; pair < cells.kPairs; ++pair) add(pair, i, edge);
      }
      return;
    }
    uint64_t inside[cells.kPairs] = {}, any = 0;
    for (int pair = 0; pair < cells.kPairs; ++pair) {
      for (int i = 0; i < n; i += kLanes)
        inside[pair] |= uint64_t(lane_bits(load(cells.entries[pair] + i) - first < count)) << i;
      any |= inside[pair];
    }
    for (any &= (uint64_t(1) << n) - 1; any; any &= any - 1) {
      const int i = __builtin_ctzll(any);
      const Pair edge = edge_gradient(i);
#pragma GCC unroll 8
      for (int pair = 0; pair < cells.kPairs; ++pair) {
        // A pair outside the slice lands on the spare entries, which beats a branch.
        if (!(inside[pair] >> i & 1)) cells.entries[pair][i] = first + count;
        add(pair, i, edge);
      }
    }
  });
}

// Floats kept free on either side of a slice's sums: two entries, in whole cache lines.
constexpr int kMargin = 16;

int64_t slice_size(const Level& level, int64_t n_slices) {
  return round_up(ceil_div(level.n_entries, n_slices), 16);
}

}  // namespace

Encoder encoder_for(const Grid& grid, Access access) {
  return with_sizes(grid, [&](auto D, auto F) -> Encoder {
    if (access == Access::kCoherent)
      return grid.storage == kHalf ? encode<D, F, Half, false> : encode<D, F, float, false>;
    return grid.storage == kHalf ? encode<D, F, Half, true> : encode<D, F, float, true>;
  });
}

TableGradient::TableGradient(const Grid& grid, int64_t n_points, const float* points,
                             const float* d_features, const Host& host, Arena& arena)
    : grid_(grid), n_points_(n_points), points_(points), d_features_(d_features), host_(host) {
  // Every slice of a level works out all of that level's indices again, so there are only as many
  // as keep the threads evenly busy.
  n_slices_ = ceil_div(2 * host.n_threads, grid.n_active_levels);
  int64_t largest = 0;
  for (int l = 0; l < grid.n_levels; ++l)
    largest = max(largest, slice_size(grid.levels[l], n_slices_));
  coordinates_ = arena.take_each<float>(grid.n_dims, n_points);
  sums_ = arena.take_each<float>(host.n_threads, largest * grid.n_features + 2 * kMargin);
  n_zeroed_ = arena.take_each<int64_t>(host.n_threads, 1);
}

void TableGradient::prepare() {
  for (int thread = 0; thread < host_.n_threads; ++thread) *n_zeroed_[thread] = 0;
  with_sizes(grid_, [&](auto D, auto) {
    parallel_ranges(host_, n_points_, 8192, [&](int64_t begin, int64_t end, int) {
      transpose_points<D>(points_ + begin * D, end - begin, coordinates_[0] + begin,
                          coordinates_.stride);
    });
  });
}

// The fine levels take longest, so they come first.
Slice TableGradient::slice_of(int64_t task) const {
  const int l = grid_.n_active_levels - 1 - task / n_slices_;
  const Level& level = grid_.levels[l];
  const int64_t size = slice_size(level, n_slices_), begin = task % n_slices_ * size;
  return {l, min(begin, level.n_entries), min(begin + size, level.n_entries)};
}

float* TableGradient::sum(const Slice& slice, int thread) {
  float* sums = sums_[thread] + kMargin;
  const int64_t count = (slice.end - slice.begin) * grid_.n_features;
  int64_t& n_zeroed = *n_zeroed_[thread];
  if (n_zeroed < count) std::fill(sums + n_zeroed, sums + count, 0.f);
  n_zeroed = max(n_zeroed, count);
  with_sizes(grid_, [&](auto D, auto F) {
    scatter<D, F>(grid_, slice, n_points_, coordinates_, d_features_, sums);
  });
  std::fill_n(sums + count, kMargin, 0.f);
  return sums;
}

NGP_KERNEL(HashGridForward) {
  const Grid& grid = args.grid;
  const int width = grid.n_levels * grid.n_features;
  const Encoder encoder = encoder_for(grid, Access::kScattered);
  with_sizes(grid, [&](auto D, auto) {
    parallel_ranges(host, args.n_points, 16 * kBlock, [&](int64_t begin, int64_t end, int) {
      for_blocks(begin, end, kBlock, [&](int64_t first, int n) {
        float coordinates[D * kBlock];
        transpose_points<D>(args.points + first * D, n, coordinates, kBlock);
        encoder(grid, coordinates, kBlock, n, args.features + first * width, width);
      });
    });
  });
  return 0;
}

NGP_KERNEL(HashGridDTable) {
  const Grid& grid = args.grid;
  Arena arena(host);
  TableGradient gradient(grid, args.n_points, args.points, args.d_features, host, arena);
  if (!arena.fits()) return arena.bytes();
  if (grid.n_active_levels < grid.n_levels) {
    std::fill(args.d_table + grid.levels[grid.n_active_levels].start * grid.n_features,
              args.d_table + grid.n_entries * grid.n_features, 0.f);
  }
  gradient.for_each_slice([&](int64_t first, int64_t count, float* sums) {
    std::copy_n(sums, count, args.d_table + first);
    std::fill_n(sums, count, 0.f);
  });
  return 0;
}

}  // namespace ngp
