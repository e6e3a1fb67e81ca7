// A tile is 8 x 8 blocks, and a block is one vector of pixels. So the blocks that a splat reaches
// are 64 bits, as are those that still have light, and drawing it is one loop over the bits of
// both.
//
// A thread sorts a tile's splats, draws them with the tile in its first-level cache, and for a
// gradient keeps only their weights on a tape. Each overlap of a splat with a tile has its own
// sums, which are added in the tiles' order, so no result depends on the threads.
#include <numeric>

#include "ngp/cpu/kernels/splat_bins.h"
#include "ngp/native/include/rasterize_splats.h"

namespace ngp {
namespace {

// So many splats are prepared together, and then the blocks without light are struck off.
constexpr int kBatch = 32;
constexpr float kLog2E = 1.44269504f;

// ---- One tile -----------------------------------------------------------------------------------

// 2^x for x from -126 to 0, to 4e-6 of itself. Adding 1.5 * 2^23 leaves x, rounded, in the low
// bits.
NGP_INLINE Floats exp2(Floats x) {
  const Floats rounded = x + 0x1.8p23f, r = x - (rounded - 0x1.8p23f);
  const Floats series =
      (1.f + 0.693121034f * r) + r * r * (0.240223490f + r * (0.0559219758f + r * 0.00966636852f));
  return Floats(Uints(series) + (Uints(rounded) << 23));
}

// Splats in a tile's coordinates: log2 alpha = top - (ux x + uy y + u0)^2 - (vy y + v0)^2.
struct Batch {
  alignas(Floats) float ux[kBatch], uy[kBatch], u0[kBatch], vy[kBatch], v0[kBatch], top[kBatch];
  alignas(Floats) float color[3][kBatch];
  alignas(Floats) uint32_t blocks[2][kBatch];  // the upper and the lower half of the tile

  NGP_INLINE void set(int at, const Footprint& footprint, float left, float upper) {
    const Floats x = footprint.x - left, y = footprint.y - upper, slope = footprint.slope;
    const Floats a = sqrt(0.5f * kLog2E / footprint.variance_x);
    const Floats c = sqrt(0.5f * kLog2E / footprint.variance_y);
    store(ux + at, a);
    store(uy + at, -a * slope);
    store(u0 + at, a * (slope * y - x));
    store(vy + at, c);
    store(v0 + at, -c * y);
    store(top + at, kLog2E * footprint.log_opacity);
    repeat<3>([&](int k) NGP_LAMBDA { store(color[k] + at, footprint.color[k]); });

    // In a row of blocks the ellipse reaches furthest where it comes nearest to its own extremes.
    const Floats ratio = footprint.variance_x / footprint.variance_y;
    const Floats widest = footprint.cutoff() * footprint.variance_x;
    const Floats extreme = slope * sqrt(widest / (ratio * (ratio + slope * slope)));
    Uints halves[2] = {};
    repeat<8>([&](int row) NGP_LAMBDA {
      const Floats low = row * kBlockHeight + 0.5f - y, high = low + (kBlockHeight - 1.f);
      const auto edge = [&](float side) NGP_LAMBDA {
        const Floats dy = min(max(side * extreme, low), high);
        return (x + slope * dy + side * sqrt(widest - ratio * dy * dy)) * (1.f / kBlockWidth);
      };
      // In a row that it misses the roots are NaN, and so both of these are 0.
      const Ints begin = truncate(clamp(edge(-1) + 0.499f / kBlockWidth, 0.f, 8.f));
      const Ints end = truncate(clamp(edge(1) + (1 - 0.499f / kBlockWidth), 0.f, 8.f));
      halves[row / 4] |= Uints(~(0xFF << end) & 0xFF << begin & 0xFF) << row % 4 * 8;
    });
    repeat<2>([&](int k) NGP_LAMBDA { store(blocks[k] + at, halves[k]); });
  }
};

struct OverlapSums {
  Quad quads[3];  // six moments, the colour's gradient, the weight, the error
};

// A splat as it was drawn on a tile.
struct Stroke {
  uint64_t blocks;
  int32_t number, splat;
};

struct Tape {
  Stroke* strokes = nullptr;
  Floats* weights = nullptr;
};

struct Block {
  Floats x, y;    // of its pixels' centres, in the tile
  Floats light;   // the transmittance
  Floats behind;  // going back: the gradient's product with all that lies behind
  Vec<3> color;   // going back: the gradient
};

// The sums over the lanes of four vectors.
NGP_INLINE Quad sum_each(const Vec<4>& v) {
  const auto fold = [](Floats a, Floats b)
                        NGP_LAMBDA { return pick<Pairs<0, 1>>(a, b) + pick<Pairs<2, 3>>(a, b); };
  const Floats a = fold(v[0], v[1]), b = fold(v[2], v[3]);
  const auto quads =
      bits_as<Tuple<Quad, kLanes / 4>>(pick<Pairs<0, 2>>(a, b) + pick<Pairs<1, 3>>(a, b));
  return sum(quads);
}

class Tile {
 public:
  Tile(const SplatLayers& layers, const Bins& bins, int64_t number)
      : layers_(layers),
        left_(number % bins.n_columns * kTileWidth),
        upper_(number / bins.n_columns * kTileHeight) {
    const Floats x = to_floats(lane_numbers() % kBlockWidth) + 0.5f;
    const Floats y = to_floats(lane_numbers() / kBlockWidth) + 0.5f;
    for (int k = 0; k < kBlocks; ++k) {
      Block& block = blocks_[k];
      block.x = x + float(k % 8 * kBlockWidth);
      block.y = y + float(k / 8 * kBlockHeight);
      block.color = Vec<3>{};
      // Outside the picture there is too little light to draw by, but enough to divide by.
      block.light = is_inside(block) ? splat<Floats>(1.f) : splat<Floats>(1e-30f);
    }
  }

  // Calls body(block, pixels) for each block, with its lanes' numbers in the picture.
  template <class Body>
  NGP_INLINE void for_pixels(const Body& body) {
    for (Block& block : blocks_) {
      const Mask inside = is_inside(block);
      const Index row = truncate(block.y) + int32_t(upper_);
      const Index pixel = row * int32_t(layers_.width) + truncate(block.x) + int32_t(left_);
      if (any(inside)) body(block, Items{pixel & inside, inside});
    }
  }

  // Returns where the tape ends.
  template <bool Records>
  Tape draw(const Overlap* overlaps, int n, Key* keys, Tape tape = {}) {
    for (int k = 0; k < n; ++k)
      __builtin_prefetch(layers_.footprints + int64_t(overlaps[k].splat) * kFootprintSize + 4, 0,
                         2);
    const Key* order = sort_by_depth(overlaps, n, keys);
    uint64_t lit = still_lit(~0ull);
    for (int first = 0; first < n && lit; first += kBatch) {
      const int count = min(kBatch, n - first);
      int32_t splats[kBatch];
      for (int k = 0; k < kBatch; ++k)
        splats[k] = overlaps[order[first + min(k, count - 1)].number].splat;
      Batch batch;
      for (int at = 0; at < count; at += kLanes) {
        const auto rows = gather<kFootprintSize>(layers_.footprints, load(splats + at));
        batch.set(at, Footprint::of(rows), left_, upper_);
      }
      uint64_t reached[kBatch], changed = 0;
      uint32_t shown = 0;
      for (int k = 0; k < count; ++k) {
        changed |= reached[k] = (uint64_t(batch.blocks[1][k]) << 32 | batch.blocks[0][k]) & lit;
        shown |= uint32_t(reached[k] != 0) << k;
      }
      for (; shown; shown &= shown - 1) {
        const int k = __builtin_ctz(shown);
        if (Records) *tape.strokes++ = {reached[k], order[first + k].number, splats[k]};
        draw_one<Records>(batch, k, reached[k], tape.weights);
      }
      lit = (lit & ~changed) | still_lit(changed);
    }
    return tape;
  }

  // Undoes the strokes from the last to the first, once each block holds its gradient.
  void replay(Tape begin, Tape end, OverlapSums* sums, Bool* has_sums) {
    while (end.strokes != begin.strokes) {
      const Stroke& stroke = *--end.strokes;
      end.weights -= __builtin_popcountll(stroke.blocks);
      const float* row = layers_.footprints + int64_t(stroke.splat) * kFootprintSize;
      // Few splats are opaque enough to meet the cap on alpha.
      const bool may_be_capped = row[5] > kMostAlpha - 1.001f;  // ln x is about x - 1
      sums[stroke.number] = may_be_capped ? undo<true>(row, stroke.blocks, end.weights)
                                          : undo<false>(row, stroke.blocks, end.weights);
      has_sums[stroke.number] = true;
    }
  }

 private:
  NGP_INLINE Mask is_inside(const Block& block) const {
    return (block.x < float(layers_.width - left_)) & (block.y < float(layers_.height - upper_));
  }

  NGP_INLINE uint64_t still_lit(uint64_t among) const {
    uint64_t lit = 0;
    for (; among; among &= among - 1) {
      const int k = __builtin_ctzll(among);
      lit |= uint64_t(any(blocks_[k].light >= layers_.min_transmittance)) << k;
    }
    return lit;
  }

  template <bool Records>
  NGP_INLINE void draw_one(const Batch& batch, int k, uint64_t reached, Floats*& weights) {
    const float ux = batch.ux[k], uy = batch.uy[k], u0 = batch.u0[k], top = batch.top[k];
    const float vy = batch.vy[k], v0 = batch.v0[k], least_light = layers_.min_transmittance;
    const float color[] = {batch.color[0][k], batch.color[1][k], batch.color[2][k]};
    do {
      Block& block = blocks_[__builtin_ctzll(reached)];
      const Floats u = ux * block.x + (uy * block.y + u0), v = vy * block.y + v0;
      const Floats power = top - v * v - u * u, light = block.light;
      const Ints counts = (power >= kLog2E * kLogLeastAlpha) & (light >= least_light);
      const Floats alpha = min(exp2(power), splat<Floats>(kMostAlpha));
      const Floats weight = Floats(Ints(alpha * light) & counts);
      block.light = light - weight;
      repeat<3>([&](int c) NGP_LAMBDA { block.color[c] += weight * color[c]; });
      if (Records) *weights++ = weight;
    } while (reached &= reached - 1);
  }

  template <bool MayBeCapped>
  NGP_INLINE OverlapSums undo(const float* row, uint64_t reached, const Floats* weights) {
    const float x = row[0] - left_, y = row[1] - upper_, color[] = {row[6], row[7], row[8]};
    Vec<12> sums = {};
    do {
      Block& block = blocks_[__builtin_ctzll(reached)];
      const Floats weight = *weights++, odds = weight / block.light;  // alpha / (1 - alpha)
      const Floats own = weight * (color[0] * block.color[0] + color[1] * block.color[1] +
                                   color[2] * block.color[2]);
      Floats d = own - odds * block.behind;
      if (MayBeCapped) d = odds < kMostAlpha / (1 - kMostAlpha) - 0.01f ? d : Floats{};
      block.light += weight;
      block.behind += own;
      const Floats dx = block.x - x, dy = block.y - y, d_x = d * dx, d_y = d * dy;
      sums[0] += d_x;
      sums[1] += d_y;
      sums[2] += d_x * dy;
      sums[3] += d_x * dx;
      sums[4] += d_y * dy;
      sums[5] += d;
      repeat<3>([&](int c) NGP_LAMBDA { sums[6 + c] += weight * block.color[c]; });
      sums[9] += weight;
      sums[10] += Floats(Ints(d) & 0x7FFFFFFF);
    } while (reached &= reached - 1);
    return {sum_each(sums.slice<4>(0)), sum_each(sums.slice<4>(4)), sum_each(sums.slice<4>(8))};
  }

  const SplatLayers& layers_;
  const int64_t left_, upper_;
  Block blocks_[kBlocks];
};

// ---- Whole pictures -----------------------------------------------------------------------------

// Adds up a part's overlaps into its splats' rows of `totals`.
void gather_sums(const SplatLayers& layers, const Bins& bins, int64_t part, const Overlap* overlaps,
                 const OverlapSums* sums, const Bool* has_sums, float* totals) {
  for (int64_t tile = 0; tile < bins.n_tiles; ++tile) {
    for (int64_t k = bins.end(part - 1, tile), end = bins.end(part, tile); k < end; ++k) {
      if (!has_sums[k]) continue;
      float* total = totals + int64_t(overlaps[k].splat) * kFootprintSumsSize;
      const float* own = reinterpret_cast<const float*>(sums + k);
      put_first<true, 4>(total, own);
      put_first<true, 4>(total + 4, own + 4);
      put_first<true, 3>(total + 8, own + 8);
    }
  }
  for_items_where(
      part * bins.part_size, min(layers.n, (part + 1) * bins.part_size),
      [&](Items items) { return is_drawn(layers.depths, items); },
      [&](Items items) {
        const auto footprint = Footprint::of(read<kFootprintSize>(layers.footprints, items));
        auto row = read<kFootprintSumsSize>(totals, items);
        row.set_slice(0, gradient_from_moments(footprint, row.slice<6>(0)));
        write(totals, items, row);
      });
}

// Draws and replays each tile. gradient_at(block, pixels, score) gives the gradient by a drawn
// block's RGBA, and may add to a score, whose sum goes to `total_score`. Returns as a kernel does.
template <class GradientAt>
int64_t differentiate(const Host& host, const SplatLayers& layers, float* totals,
                      float& total_score, const GradientAt& gradient_at) {
  Arena arena(host);
  Bins bins(layers, arena);
  if (!arena.fits()) return arena.bytes();
  bins.count(host);
  if (bins.n_overlaps > layers.max_overlaps) return 0;
  Overlap* overlaps = arena.take<Overlap>(bins.n_overlaps);
  OverlapSums* sums = arena.take<OverlapSums>(bins.n_overlaps);
  Bool* has_sums = arena.take<Bool>(bins.n_overlaps);
  float* scores = arena.take<float>(bins.n_tiles);
  const auto keys = arena.take_each<Key>(host.n_threads, 2 * bins.most_in_tile);
  const auto strokes = arena.take_each<Stroke>(host.n_threads, bins.most_in_tile);
  const auto weights = arena.take_each<Floats>(host.n_threads, kBlocks * bins.most_in_tile);
  if (!arena.fits()) return arena.bytes();
  bins.fill(host, overlaps);

  parallel_tasks(host, bins.n_tiles, [&](int64_t number, int thread) {
    const int64_t start = bins.start(number), n = bins.start(number + 1) - start;
    const Tape begin = {strokes[thread], weights[thread]};
    Tile tile(layers, bins, number);
    const Tape end = tile.draw<true>(overlaps + start, n, keys[thread], begin);
    Floats score = {};
    tile.for_pixels([&](Block& block, const Items& pixels) NGP_LAMBDA {
      const Vec<4> d = gradient_at(block, pixels, score);
      repeat<3>([&](int c) NGP_LAMBDA { block.color[c] = pixels.live ? d[c] : Floats{}; });
      block.behind = pixels.live ? -d[3] * block.light : Floats{};
    });
    scores[number] = sum_over_lanes(score);
    std::fill_n(has_sums + start, n, false);
    tile.replay(begin, end, sums + start, has_sums + start);
  });
  parallel_tasks(host, bins.n_parts, [&](int64_t part, int) {
    gather_sums(layers, bins, part, overlaps, sums, has_sums, totals);
  });
  total_score = std::accumulate(scores, scores + bins.n_tiles, 0.0);
  return 0;
}

}  // namespace

NGP_KERNEL(RasterizeSplats) {
  Arena arena(host);
  Bins bins(args.layers, arena);
  if (!arena.fits()) return arena.bytes();
  bins.count(host);
  *args.n_overlaps = bins.n_overlaps;
  if (bins.n_overlaps > args.layers.max_overlaps) return 0;
  Overlap* overlaps = arena.take<Overlap>(bins.n_overlaps);
  const auto keys = arena.take_each<Key>(host.n_threads, 2 * bins.most_in_tile);
  if (!arena.fits()) return arena.bytes();
  bins.fill(host, overlaps);

  parallel_tasks(host, bins.n_tiles, [&](int64_t number, int thread) {
    const int64_t start = bins.start(number);
    Tile tile(args.layers, bins, number);
    tile.draw<false>(overlaps + start, bins.start(number + 1) - start, keys[thread]);
    tile.for_pixels([&](const Block& block, const Items& pixels) NGP_LAMBDA {
      const Vec<3>& color = block.color;
      write(args.picture, pixels, Vec<4>{color[0], color[1], color[2], 1.f - block.light});
    });
  });
  return 0;
}

NGP_KERNEL(RasterizeSplatsBackward) {
  float no_score;
  return differentiate(host, args.layers, args.sums, no_score,
                       [&](const Block&, const Items& pixels, Floats&)
                           NGP_LAMBDA { return read<4>(args.d_picture, pixels); });
}

NGP_KERNEL(CompareSplats) {
  const auto gradient_at = [&](const Block& block, const Items& pixels, Floats& score) NGP_LAMBDA {
    const Ints bytes = read<1>(reinterpret_cast<const int32_t*>(args.photo), pixels)[0];
    const auto photo =
        Vec<4>::of([&](int c) NGP_LAMBDA { return to_floats(bytes >> 8 * c & 255); });
    Ints weights = splat<Ints>(255);
    if (args.weights)
      for (int lane = 0; lane < kLanes; ++lane) weights[lane] = args.weights[pixels.index[lane]];
    const PixelLoss loss(args, block.color, block.light, photo, to_floats(weights & pixels.live));
    score += loss.squared_error;
    return loss.d_pixel;
  };
  return differentiate(host, args.layers, args.sums, *args.squared_error, gradient_at);
}

}  // namespace ngp
