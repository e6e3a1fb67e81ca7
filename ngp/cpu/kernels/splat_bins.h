// Lists the splats that overlap each tile of a picture, and sorts those of one tile by depth.
#pragma once

#include "ngp/cpu/kernels/lanes.h"
#include "ngp/native/include/rasterize_splats.h"

namespace ngp {
namespace {

constexpr int kBlockWidth = kLanes >= 8 ? 4 : 2, kBlockHeight = kLanes / kBlockWidth;
constexpr int kTileWidth = 8 * kBlockWidth, kTileHeight = 8 * kBlockHeight, kBlocks = 64;

struct Overlap {
  uint32_t depth;  // a positive float's bits, which sort as it does
  int32_t splat;
};

// Each tile's overlaps, in the order of the splats. A part is a range of splats, which one task
// counts and then lists.
class Bins {
 public:
  Bins(const SplatLayers& layers, Arena& arena)
      : n_columns(ceil_div(layers.width, kTileWidth)),
        n_tiles(n_columns * ceil_div(layers.height, kTileHeight)),
        n_parts(std::clamp<int64_t>(layers.n / kPartSize, 1, kMostParts)),
        part_size(ceil_div(layers.n, n_parts)),
        layers_(layers),
        spans_(arena.take_each<Span>(n_parts, part_size)),
        n_spans_(arena.take<int64_t>(n_parts)),
        cursors_(arena.take_each<uint32_t>(n_parts, n_tiles)),
        starts_(arena.take<int64_t>(n_tiles + 1)) {}

  void count(const Host& host) {
    parallel_tasks(host, n_parts, [&](int64_t part, int) { count_part(part); });
    for (int64_t tile = 0; tile < n_tiles; ++tile) {
      uint32_t n = 0;
      for (int64_t part = 0; part < n_parts; ++part) n += std::exchange(cursors_[part][tile], n);
      starts_[tile] = n_overlaps;
      n_overlaps += n;
      most_in_tile = max<int64_t>(most_in_tile, n);
    }
    starts_[n_tiles] = n_overlaps;
  }

  void fill(const Host& host, Overlap* overlaps) const {
    parallel_tasks(host, n_parts, [&](int64_t part, int) {
      uint32_t* cursors = cursors_[part];
      for (const Span *span = spans_[part], *end = span + n_spans_[part]; span < end; ++span) {
        const Overlap overlap = {bits_as<uint32_t>(layers_.depths[span->splat]), span->splat};
        for_tiles(*span,
                  [&](int64_t tile) { overlaps[starts_[tile] + cursors[tile]++] = overlap; });
      }
    });
  }

  int64_t start(int64_t tile) const { return starts_[tile]; }

  // Once they are filled: where a part's overlaps with a tile end. There is also a part -1.
  int64_t end(int64_t part, int64_t tile) const {
    return starts_[tile] + (part < 0 ? 0 : cursors_[part][tile]);
  }

  const int64_t n_columns, n_tiles, n_parts, part_size;
  int64_t n_overlaps = 0, most_in_tile = 0;

 private:
  static constexpr int kPartSize = 8192, kMostParts = 64;

  struct Span {
    int32_t splat;
    uint16_t first[2], last[2];
  };

  template <class Body>
  NGP_INLINE void for_tiles(const Span& span, const Body& body) const {
    // One loop has one exit to mispredict.
    int64_t n = int64_t(span.last[0] - span.first[0] + 1) * (span.last[1] - span.first[1] + 1);
    for (int column = span.first[0], row = span.first[1]; n > 0; --n) {
      body(row * n_columns + column);
      const bool wraps = column == span.last[0];
      row += wraps;
      column += 1 - wraps * (span.last[0] - span.first[0] + 1);
    }
  }

  void count_part(int64_t part) {
    Span* spans = spans_[part];
    int64_t n = 0;
    for_items_where(
        part * part_size, min(layers_.n, (part + 1) * part_size),
        [&](Items items) { return is_drawn(layers_.depths, items); },
        [&](Items items) {
          const auto footprint = Footprint::of(read<kFootprintSize>(layers_.footprints, items));
          const TileSpan span(layers_, footprint, kTileWidth, kTileHeight);
          for (uint32_t lanes = lane_bits(items.live & ~span.is_empty); lanes; lanes &= lanes - 1) {
            const int k = __builtin_ctz(lanes);
            spans[n++] = {items.index[k],
                          {uint16_t(span.first[0][k]), uint16_t(span.first[1][k])},
                          {uint16_t(span.last[0][k]), uint16_t(span.last[1][k])}};
          }
        });
    n_spans_[part] = n;
    uint32_t* counts = cursors_[part];
    std::fill_n(counts, n_tiles, 0);
    for (int64_t k = 0; k < n; ++k) for_tiles(spans[k], [&](int64_t tile) { ++counts[tile]; });
  }

  const SplatLayers& layers_;
  Shares<Span> spans_;
  int64_t* n_spans_;
  Shares<uint32_t> cursors_;
  int64_t* starts_;
};

// An overlap's depth and its number in the tile.
struct Key {
  uint32_t depth;
  int32_t number;
};

// A stable radix sort, on only the bits in which a tile's depths differ. `keys` has room for 2 n.
const Key* sort_by_depth(const Overlap* overlaps, int n, Key* keys) {
  constexpr int kMostBits = 11;
  uint32_t nearest = ~0u, farthest = 0;
  for (int k = 0; k < n; ++k) {
    nearest = min(nearest, overlaps[k].depth);
    farthest = max(farthest, overlaps[k].depth);
  }
  for (int k = 0; k < n; ++k) keys[k] = {overlaps[k].depth - nearest, k};
  if (n < 2 || nearest == farthest) return keys;

  const int n_bits = 32 - __builtin_clz(farthest - nearest);
  const int n_passes = ceil_div(n_bits, std::clamp(32 - __builtin_clz(n), 4, kMostBits));
  const int width = ceil_div(n_bits, n_passes), n_digits = 1 << width;
  Key* spare = keys + n;
  for (int shift = 0; shift < n_bits; shift += width, std::swap(keys, spare)) {
    const auto digit = [=](Key key) { return key.depth >> shift & (n_digits - 1); };
    int32_t places[1 << kMostBits];
    std::fill_n(places, n_digits, 0);
    for (int k = 0; k < n; ++k) ++places[digit(keys[k])];
    for (int d = 0, before = 0; d < n_digits; ++d) before += std::exchange(places[d], before);
    for (int k = 0; k < n; ++k) spare[places[digit(keys[k])]++] = keys[k];
  }
  return keys;
}

}  // namespace
}  // namespace ngp
