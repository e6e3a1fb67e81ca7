#include <algorithm>

#include "ngp/cpu/kernels/table_gradient.h"

namespace ngp {
namespace {

constexpr int kChunkBlocks = 32;
constexpr int kBinFloats = 1 << 14;  // Larger bins leave the cache; smaller ones have short runs.
constexpr int kDirectFloats = 1 << 17;  // A level of no more values is one bin, and is not sorted.
constexpr int kMargin = 16;  // floats on either side of a bin's sums: room for a spare entry

// What a point adds to a pair of entries. The first may be the one before the bin.
template <int F>
struct Term {
  uint16_t entry;     // counted from that one
  uint16_t fraction;  // the second entry's share, in 65536ths
  float both[F];
};

bool is_direct(const Grid& grid, const Level& level) {
  return level.n_entries * grid.n_features <= kDirectFloats;
}

}  // namespace

template <int D, int F>
struct TableGradient::Pass {
  static constexpr uint32_t kBinEntries = kBinFloats / F, kPairs = Cells<D>::kPairs;
  const TableGradient& owner;
  const Factors* blocks;
  const Consumer& consumer;

  // The small levels, which are a task each, fill in while the first large one is sorted.
  void run() const {
    const Grid& grid = owner.grid_;
    int n_direct = 0;
    while (n_direct < grid.n_active_levels && is_direct(grid, grid.levels[n_direct])) ++n_direct;
    for (int l = n_direct; l < grid.n_active_levels || n_direct; ++l, n_direct = 0) {
      const bool is_sorted = l < grid.n_active_levels;
      parallel_tasks(
          owner.host_, n_direct + is_sorted * owner.n_chunks_, [&](int64_t k, int thread) {
            k < n_direct ? sum_level(n_direct - 1 - k, thread) : sort_chunk(l, k - n_direct);
          });
      parallel_tasks(owner.host_, is_sorted ? n_bins(l) : 0,
                     [&](int64_t bin, int thread) { sum_bin(l, bin, thread); });
    }
  }

  int64_t n_bins(int l) const { return ceil_div(owner.grid_.levels[l].n_entries, kBinEntries); }

  // Calls body(cells, block) for a range of blocks.
  template <class Body>
  NGP_INLINE void locate(int l, int64_t begin, int64_t end, const Body& body) const {
    Cells<D> cells;
    for (const Factors* block = blocks + begin; block < blocks + end; ++block) {
      if (block + 1 < blocks + end) {
        for (int i = 0; i < D * kBlock; i += 16) __builtin_prefetch(block[1].coordinates + i);
        for (int i = 0; i < kBlock; i += 16 / F)
          __builtin_prefetch(d_level(block[1], l, min(i, block[1].count - 1)));
      }
      cells.locate(owner.grid_.levels[l], block->coordinates, kBlock, block->count);
      body(cells, *block);
    }
  }

  NGP_INLINE static const float* d_level(const Factors& block, int l, int i) {
    return block.d_features + l * block.level_stride + i * block.point_stride;
  }

  NGP_INLINE static auto split(Vector<float, F> both, float fraction) {
    const auto high = both * fraction;
    return join<F>(both - high, high);
  }

  void sum_level(int l, int thread) const {
    float* sums = owner.sums_[thread] + kMargin;
    const Level& level = owner.grid_.levels[l];
    std::fill_n(sums, level.n_entries * F, 0.f);
    locate(l, 0, owner.n_blocks_, [&](const Cells<D>& cells, Factors block) NGP_LAMBDA {
      for (int i = 0; i < block.count; ++i) {
        const auto edge = split(load<F>(d_level(block, l, i)), cells.fractions[i]);
        NGP_UNROLL
        for (uint32_t pair = 0; pair < kPairs; ++pair) {
          float* to = sums + size_t(cells.entries[pair][i]) * F;
          store(to, load<2 * F>(to) + cells.weights[pair][i] * edge);
        }
      }
    });
    consumer.consume(level.start * F, level.n_entries * F, sums);
  }

  // A counting sort. A pair that reaches from one bin into the next gives a term to each.
  void sort_chunk(int l, int64_t chunk) const {
    const int64_t begin = chunk * kChunkBlocks, end = min(begin + kChunkBlocks, owner.n_blocks_);
    int32_t* const starts = owner.starts_[chunk];
    std::fill_n(starts, n_bins(l) + 2, 0);
    const char* ahead = owner.terms_[chunk];  // Counting leaves time to fetch the terms' memory.
    locate(l, begin, end, [&](const Cells<D>& cells, Factors block) NGP_LAMBDA {
      for (int i = 0; i < block.count; ++i, ahead += kPairs * sizeof(Term<F>)) {
        for (size_t k = 0; k < kPairs * sizeof(Term<F>); k += 64) __builtin_prefetch(ahead + k, 1);
        NGP_UNROLL
        for (uint32_t pair = 0; pair < kPairs; ++pair) {
          const uint32_t second = cells.entries[pair][i] + 1;
          ++starts[2 + second / kBinEntries];
          if (__builtin_expect(second % kBinEntries == 0, 0)) ++starts[1 + second / kBinEntries];
        }
      }
    });
    for (int64_t bin = 2; bin < n_bins(l) + 1; ++bin) starts[bin] += starts[bin - 1];

    // Each bin's start is now in the place after its own, and counts up to the next one's.
    Term<F>* const terms = reinterpret_cast<Term<F>*>(owner.terms_[chunk]);
    locate(l, begin, end, [&](const Cells<D>& cells, Factors block) NGP_LAMBDA {
      for (int i = 0; i < block.count; ++i) {
        const auto d_point = load<F>(d_level(block, l, i));
        const uint32_t fraction = min(int(cells.fractions[i] * 65536.f + 0.5f), 65535) << 16;
        NGP_UNROLL
        for (uint32_t pair = 0; pair < kPairs; ++pair) {
          const uint32_t second = cells.entries[pair][i] + 1;
          const auto both = cells.weights[pair][i] * d_point;
          const auto put = [&](uint32_t bin, uint32_t entry) NGP_LAMBDA {
            Term<F>& term = terms[starts[1 + bin]++];
            store(&term, fraction | entry);
            store(term.both, both);
          };
          put(second / kBinEntries, second % kBinEntries);
          if (__builtin_expect(second % kBinEntries == 0, 0))
            put(second / kBinEntries - 1, kBinEntries);
        }
      }
    });
  }

  void sum_bin(int l, int64_t bin, int thread) const {
    float* sums = owner.sums_[thread] + kMargin;
    const auto run_of = [&](int64_t chunk) {
      const Term<F>* terms = reinterpret_cast<const Term<F>*>(owner.terms_[chunk]);
      return std::pair(terms + owner.starts_[chunk][bin], terms + owner.starts_[chunk][bin + 1]);
    };
    for (int64_t chunk = 0; chunk < owner.n_chunks_; ++chunk) {
      const char* ahead =
          reinterpret_cast<const char*>(run_of(min(chunk + 1, owner.n_chunks_ - 1)).first);
      for (auto [term, end] = run_of(chunk); term < end; ++term, ahead += sizeof *term) {
        __builtin_prefetch(ahead);
        float* to = sums + (int(term->entry) - 1) * F;
        store(to, load<2 * F>(to) + split(load<F>(term->both), term->fraction * 0x1p-16f));
      }
    }
    const Level& level = owner.grid_.levels[l];
    const int64_t first = bin * kBinEntries;
    consumer.consume((level.start + first) * F,
                     min<int64_t>(kBinEntries, level.n_entries - first) * F, sums);
    std::fill_n(sums + kBinFloats, kMargin, 0.f);
  }
};

TableGradient::TableGradient(const Grid& grid, int64_t n_blocks, const Host& host, Arena& arena)
    : grid_(grid), n_blocks_(n_blocks), n_chunks_(ceil_div(n_blocks, kChunkBlocks)), host_(host) {
  const int64_t most_floats = grid.levels[grid.n_levels - 1].n_entries * grid.n_features;
  const int64_t most_terms = kChunkBlocks * kBlock << grid.n_dims;  // two for each pair
  sums_ = arena.take_each<float>(host.n_threads, kDirectFloats + 2 * kMargin);
  starts_ = arena.take_each<int32_t>(n_chunks_, ceil_div(most_floats, kBinFloats) + 2);
  terms_ = arena.take_each<char>(n_chunks_, most_terms * (1 + grid.n_features) * 4 + 1024);
}

void TableGradient::sum(const Factors* blocks, const Consumer& consumer) {
  for (int thread = 0; thread < host_.n_threads; ++thread)
    std::fill_n(sums_[thread], kBinFloats + 2 * kMargin, 0.f);
  with_sizes(grid_, [&](auto D, auto F) { Pass<D, F>{*this, blocks, consumer}.run(); });
}

RowsGradient::RowsGradient(const Grid& grid, int64_t n_points, const Host& host, Arena& arena)
    : grid_(grid),
      n_points_(n_points),
      host_(host),
      gradient_(grid, ceil_div(n_points, kBlock), host, arena),
      blocks_(arena.take<Factors>(ceil_div(n_points, kBlock))),
      coordinates_(arena.take<float>(round_up(n_points, kBlock) * grid.n_dims)) {}

void RowsGradient::sum(const float* points, const float* d_features, int stride,
                       const TableGradient::Consumer& consumer) {
  const int n_dims = grid_.n_dims;
  parallel_ranges(host_, n_points_, 64 * kBlock, [&](int64_t begin, int64_t end, int) {
    for_blocks(begin, end, kBlock, [&](int64_t first, int n) {
      float* coordinates = coordinates_ + first * n_dims;
      transpose_points(points + first * n_dims, n_dims, n, coordinates);
      blocks_[first / kBlock] = {coordinates, d_features + first * stride, n, stride,
                                 grid_.n_features};
    });
  });
  gradient_.sum(blocks_, consumer);
}

NGP_KERNEL(HashGridDTable) {
  const Grid& grid = args.grid;
  Arena arena(host);
  RowsGradient gradient(grid, args.n_points, host, arena);
  if (!arena.fits()) return arena.bytes();
  if (grid.n_active_levels < grid.n_levels) {
    std::fill(args.d_table + grid.levels[grid.n_active_levels].start * grid.n_features,
              args.d_table + grid.n_entries * grid.n_features, 0.f);
  }
  const auto copy = [&](int64_t first, int64_t count, float* sums) {
    std::copy_n(sums, count, args.d_table + first);
    std::fill_n(sums, count, 0.f);
  };
  gradient.sum(args.points, args.d_features, grid.n_levels * grid.n_features, copy);
  return 0;
}

}  // namespace ngp
