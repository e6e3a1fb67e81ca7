// The grid encoding. Its tables are larger than the cache, so every pass takes a long run of
// points through one level before it turns to the next. Stencils are worked out with a point in
// each lane, and entries are then visited a point at a time.
#include <algorithm>

#include "ngp/cpu/kernels/hash_grid.h"
#include "ngp/native/include/grid_encoding.h"

namespace ngp {
namespace {

// A block of points' corners at one level.
template <int D>
struct Corners {
  alignas(64) uint32_t entries[1 << D][kBlock];
  alignas(64) float values[1 << D][kBlock];
};

// The points and their tangents, stored axis by axis.
template <int D>
class Columns {
 public:
  template <class Args>
  Columns(const Args& args, Arena& arena)
      : grid_(args.grid),
        n_points_(args.n_points),
        points_(args.points),
        tangents_(args.tangents),
        columns_(arena.take_each<float>(tangents_ ? 2 * D : D, n_points_)) {}

  int n_levels() const { return grid_.n_levels; }

  void fill(const Host& host) const {
    parallel_ranges(host, round_up(n_points_, kLanes), 8192, [&](int64_t begin, int64_t end, int) {
      for (int column = 0; column < (tangents_ ? 2 * D : D); ++column) {
        const float* from = (column < D ? points_ : tangents_) + column % D;
        for (int64_t i = begin; i < end; ++i) columns_[column][i] = i < n_points_ ? from[i * D] : 0;
      }
    });
  }

  // Gives the corners of `n` points their entries, and their weights as values.
  __attribute__((noinline)) void weigh(int level, int64_t first, int n, Corners<D>& corners) const {
    for (int i = 0; i < n; i += kLanes) {
      const auto stencil = stencil_at(level, first + i);
      Uints entries[1 << D];
      Jet<Floats> weights[1 << D];
      stencil.locate(entries);
      stencil.weigh(weights);
      for (int corner = 0; corner < 1 << D; ++corner) {
        store(corners.entries[corner] + i, entries[corner]);
        store(corners.values[corner] + i, wanted(weights[corner]));
      }
    }
  }

  // Adds the slopes of the blend of the corners' values to `sums`, which are columns too.
  __attribute__((noinline)) void add_slopes(int level, int64_t first, int n,
                                            const Corners<D>& corners, Shares<float> sums) const {
    for (int i = 0; i < n; i += kLanes) {
      const auto stencil = stencil_at(level, first + i);
      Jet<Floats> values[1 << D];
      for (int corner = 0; corner < 1 << D; ++corner)
        values[corner] = {load(corners.values[corner] + i), Floats{}};
      NGP_UNROLL
      for (int axis = 0; axis < D; ++axis) {
        float* sum = sums[axis] + first + i;
        store(sum, load(sum) + wanted(stencil.slope(axis, values)));
      }
    }
  }

 private:
  NGP_INLINE Floats wanted(const Jet<Floats>& jet) const {
    return tangents_ ? jet.rate : jet.value;
  }

  NGP_INLINE Stencil<D, Floats, Uints> stencil_at(int level, int64_t i) const {
    Floats point[D], tangent[D];
    for (int axis = 0; axis < D; ++axis) {
      point[axis] = load(columns_[axis] + i);
      tangent[axis] = tangents_ ? load(columns_[D + axis] + i) : Floats{};
    }
    return {grid_, level, point, tangent};
  }

  const GridEncoding& grid_;
  const int64_t n_points_;
  const float *points_, *tangents_;
  const Shares<float> columns_;
};

// As many points as one thread gets, up to a run that visits each line of a level a few times.
int64_t run_length(const Host& host, int64_t n_points) {
  return round_up(clamp<int64_t>(ceil_div(n_points, host.n_threads), 16 * kBlock, 1 << 16), kBlock);
}

// Takes a run of points through one level. It calls visit(row, corners, i) for each point, with the
// level's place in the point's row of `features`, and finish(first, n, corners) after each block.
// Meanwhile the next block's rows, and its entries of `table`, are on their way from memory.
template <int D, int F, class T, class Row, class Visit, class Finish>
NGP_INLINE void sweep(const Columns<D>& columns, int level, int64_t begin, int64_t end,
                      const T* table, Row* features, const Visit& visit, const Finish& finish) {
  constexpr int kSecondLevel = 2;  // That cache can wait for more lines at once than the first.
  const int stride = columns.n_levels() * F;
  Corners<D> both[2], *corners = both, *next = both + 1;
  columns.weigh(level, begin, min<int64_t>(kBlock, end - begin), *corners);
  for_blocks(begin, end, kBlock, [&](int64_t first, int n) {
    const int n_next = min<int64_t>(kBlock, end - first - n);
    columns.weigh(level, first + n, n_next, *next);
    Row* row = features + first * stride + level * F;
    for (int i = 0; i < n; i = opaque(i + 1), row += stride) {
      if (i < n_next) {
        __builtin_prefetch(row + kBlock * stride, 0, kSecondLevel);
#pragma GCC unroll 16
        for (int c = 0; c < 1 << D; ++c)
          __builtin_prefetch(table + size_t(next->entries[c][i]) * F, 0, kSecondLevel);
      }
      visit(row, *corners, i);
    }
    finish(first, n, *corners);
    std::swap(corners, next);
  });
}

constexpr auto kNothing = [](auto&&...) {};

template <int D, int F, class T>
void encode(const GridEncodingForward& args, const Columns<D>& columns, int64_t begin,
            int64_t end) {
  for (int level = 0; level < args.grid.n_levels; ++level) {
    const T* table =
        opaque(static_cast<const T*>(args.grid.table) + args.grid.levels[level].start * F);
    const auto blend = [=](float* features, const Corners<D>& corners, int i) {
      Vector<float, F> sum = {};
#pragma GCC unroll 16
      for (int c = 0; c < 1 << D; ++c)
        sum += corners.values[c][i] * load_floats<F>(table + size_t(corners.entries[c][i]) * F);
      store(features, sum);
    };
    sweep<D, F>(columns, level, begin, end, table, args.features, blend, kNothing);
  }
}

template <int D, int F, class T>
void differentiate(const GridEncodingBackward& args, const Columns<D>& columns, int64_t begin,
                   int64_t end, Shares<float> sums) {
  for (int axis = 0; axis < D; ++axis)
    std::fill(sums[axis] + begin, sums[axis] + round_up(end, kLanes), 0.f);
  for (int level = 0; level < args.grid.n_levels; ++level) {
    const T* table =
        opaque(static_cast<const T*>(args.grid.table) + args.grid.levels[level].start * F);
    // A corner's value becomes its features dotted with their gradient.
    const auto project = [=](const float* d_features, Corners<D>& corners, int i) {
      const auto d_level = load<F>(d_features);
#pragma GCC unroll 16
      for (int c = 0; c < 1 << D; ++c)
        corners.values[c][i] =
            sum_lanes<F>(d_level * load_floats<F>(table + size_t(corners.entries[c][i]) * F));
    };
    sweep<D, F>(columns, level, begin, end, table, args.d_features, project,
                [&](int64_t first, int n, const Corners<D>& corners) {
                  columns.add_slopes(level, first, n, corners, sums);
                });
  }
  for (int64_t i = begin; i < end; ++i)
    for (int axis = 0; axis < D; ++axis) args.d_points[i * D + axis] = sums[axis][i];
}

// A run of one level's entries, whose gradient one thread sums.
struct Slice {
  int level;
  int64_t begin, end;  // within the level
};

// One thread sums a slice in the order of the points, so any number of threads gives the same bits.
template <int D, int F>
void scatter(const GridEncodingBackward& args, const Columns<D>& columns, const Slice& slice) {
  float* sums = opaque(args.d_table + args.grid.levels[slice.level].start * F);
  std::fill(sums + slice.begin * F, sums + slice.end * F, 0.f);
  const uint32_t lowest = slice.begin, count = slice.end - slice.begin;
  const auto spread = [=](const float* d_features, const Corners<D>& corners, int i) {
    const auto d_level = load<F>(d_features);
#pragma GCC unroll 16
    for (int c = 0; c < 1 << D; ++c) {
      if (corners.entries[c][i] - lowest >= count) continue;
      float* sum = sums + size_t(corners.entries[c][i]) * F;
      store(sum, load<F>(sum) + corners.values[c][i] * d_level);
    }
  };
  sweep<D, F>(columns, slice.level, 0, args.n_points, sums, args.d_features, spread, kNothing);
}

}  // namespace

NGP_KERNEL(GridEncodingForward) {
  return with_sizes(args.grid, [&](auto D, auto F) -> int64_t {
    Arena arena(host);
    const Columns<D> columns(args, arena);
    if (!arena.fits()) return arena.bytes();
    columns.fill(host);
    const auto run = args.grid.storage == kHalf ? encode<D, F, Half> : encode<D, F, float>;
    parallel_ranges(host, args.n_points, run_length(host, args.n_points),
                    [&](int64_t begin, int64_t end, int) { run(args, columns, begin, end); });
    return 0;
  });
}

NGP_KERNEL(GridEncodingBackward) {
  const GridEncoding& grid = args.grid;
  return with_sizes(grid, [&](auto D, auto F) -> int64_t {
    Arena arena(host);
    const Columns<D> columns(args, arena);
    const auto sums = arena.take_each<float>(args.d_points ? D : 0, args.n_points);
    if (!arena.fits()) return arena.bytes();
    columns.fill(host);
    if (args.d_points) {
      const auto run =
          grid.storage == kHalf ? differentiate<D, F, Half> : differentiate<D, F, float>;
      parallel_ranges(
          host, args.n_points, run_length(host, args.n_points),
          [&](int64_t begin, int64_t end, int) { run(args, columns, begin, end, sums); });
    }
    if (args.d_table) {
      // Every slice works out all of its level's stencils, so there are few. Fine levels go first.
      const int64_t n_slices = ceil_div(host.n_threads, grid.n_levels);
      parallel_tasks(host, grid.n_levels * n_slices, [&](int64_t task, int) {
        const int level = grid.n_levels - 1 - task / n_slices;
        const int64_t n = grid.levels[level].n_entries, k = task % n_slices;
        scatter<D, F>(args, columns, {level, n * k / n_slices, n * (k + 1) / n_slices});
      });
    }
    return 0;
  });
}

}  // namespace ngp
