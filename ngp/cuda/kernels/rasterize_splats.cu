// Overlaps are sorted by tile and depth. A warp takes 8 x 4 pixels of a tile, tests 32 of its
// splats at once, and passes round those that come near. For a gradient it goes through them a
// second time.
#include "ngp/cuda/kernels/lanes.cuh"
#include "ngp/native/include/rasterize_splats.h"

namespace ngp {

constexpr int kSplatTileSide = 16;

// Counts each splat's overlaps, or with their running sums lists them.
struct ListOverlaps {  // GPU: layers.n threads
  SplatLayers layers;
  int64_t* ends;  // [layers.n] zeroed
  int64_t n_overlaps;
  int64_t* keys;    // [n_overlaps] optional: the tile, and below it the depth's bits
  int32_t* splats;  // [n_overlaps] optional
};

struct SplatBins {
  int64_t n_tiles;
  int64_t n_overlaps;
  const int64_t* starts;  // [n_tiles + 1]
  const int32_t* splats;  // [n_overlaps]
};

struct DrawSplatBins {  // GPU: bins.n_tiles * 8 warps
  RasterizeSplats job;
  SplatBins bins;
};

struct ReplaySplatBins {  // GPU: bins.n_tiles * 8 warps
  RasterizeSplatsBackward job;
  SplatBins bins;
};

struct CompareSplatBins {  // GPU: bins.n_tiles * 8 warps
  CompareSplats job;
  SplatBins bins;
};

NGP_KERNEL(ListOverlaps, ListOverlaps) {
  const SplatLayers& layers = args.layers;
  for_each_thread(layers.n, [&](int64_t i) {
    if (!(layers.depths[i] > 0)) return;
    const auto footprint = Footprint::of(gather<kFootprintSize>(layers.footprints, i));
    const TileSpan span(layers, footprint, kSplatTileSide, kSplatTileSide);
    if (span.is_empty) return;
    const int width = span.last[0] - span.first[0] + 1;
    const int n = width * (span.last[1] - span.first[1] + 1);
    if (!args.keys) args.ends[i] = n;
    for (int k = 0; args.keys && k < n; ++k) {
      const int64_t row = span.first[1] + k / width, at = args.ends[i] - n + k;
      const int64_t tile = row * ceil_div(layers.width, kSplatTileSide) + span.first[0] + k % width;
      args.keys[at] = tile << 32 | __float_as_uint(layers.depths[i]);
      args.splats[at] = i;
    }
  });
}

// One splat at a lane's pixel.
struct Fragment {
  int32_t splat;
  Footprint footprint;
  float dx, dy, alpha, weight;
};

class WarpPixels {
 public:
  NGP_INLINE WarpPixels(const SplatLayers& layers, const SplatBins& bins, int64_t warp)
      : layers_(layers), bins_(bins), tile_(warp / 8) {
    const int n_columns = ceil_div(layers.width, kSplatTileSide);
    left_ = tile_ % n_columns * kSplatTileSide + warp % 2 * 8;
    upper_ = tile_ / n_columns * kSplatTileSide + warp % 8 / 2 * 4;
    const int column = left_ + lane() % 8, row = upper_ + lane() / 8;
    pixels.live = column < layers.width && row < layers.height;
    pixels.index = pixels.live ? row * layers.width + column : 0;
  }

  NGP_INLINE void draw() {
    walk([&](const Fragment& at) { color = color + at.footprint.color * at.weight; });
  }

  // After `draw`. What lies behind a splat is the whole, less what has been passed.
  NGP_INLINE void replay(const Vec<4>& d_pixel, float* sums) {
    const Vec<3> d_color = pixels.live ? d_pixel.slice<3>(0) : Vec<3>{};
    float behind = pixels.live ? dot(d_color, color) - d_pixel[3] * light : 0;
    walk([&](const Fragment& at) {
      const float own = at.weight * dot(d_color, at.footprint.color);
      behind -= own;
      const bool counts = at.weight > 0 && at.alpha < kMostAlpha;
      const float d = counts ? own - behind * quotient(at.alpha, 1 - at.alpha) : 0;
      const float d_x = d * at.dx, d_y = d * at.dy;
      Vec<kFootprintSumsSize> row;
      row.set_slice(0, gradient_from_moments(at.footprint,
                                             {d_x, d_y, d_x * at.dy, d_x * at.dx, d_y * at.dy, d}));
      row.set_slice(6, d_color * at.weight);
      row.set_slice(kFootprintSize, Vec<2>{at.weight, abs(d)});
      add_common(sums, at.splat, row, true);
    });
  }

  Items pixels;
  Vec<3> color = {};
  float light;

 private:
  // Calls body(fragment), with the whole warp, for each splat that shows in any of its pixels.
  template <class Body>
  NGP_INLINE void walk(const Body& body) {
    light = pixels.live ? 1 : 0;
    const float x = left_ + lane() % 8 + 0.5f, y = upper_ + lane() / 8 + 0.5f;
    const int64_t end = bins_.starts[tile_ + 1];
    for (int64_t first = bins_.starts[tile_];
         first < end && any(light >= layers_.min_transmittance); first += kLanes) {
      const int32_t splat = bins_.splats[min(first + lane(), end - 1)];
      const auto row = gather<kFootprintSize>(layers_.footprints, splat);
      const Footprint own = Footprint::of(row);
      const Vec<2> reach = own.reach();
      const bool is_near = first + lane() < end && abs(own.x - (left_ + 4)) < reach[0] + 4 &&
                           abs(own.y - (upper_ + 2)) < reach[1] + 2;
      for_lanes_where(is_near, [&](int owner) {
        const auto it =
            Footprint::of(Vec<kFootprintSize>::of([&](int k) { return from_lane(owner, row[k]); }));
        const float dx = x - it.x, dy = y - it.y, along = dx - it.slope * dy;
        const float power = it.log_opacity - 0.5f * (quotient(along * along, it.variance_x) +
                                                     quotient(dy * dy, it.variance_y));
        const float alpha = min(exp(power), kMostAlpha);
        const bool counts = power >= kLogLeastAlpha && light >= layers_.min_transmittance;
        const float weight = counts ? alpha * light : 0;
        light -= weight;
        if (any(counts)) body(Fragment{from_lane(owner, splat), it, dx, dy, alpha, weight});
      });
    }
  }

  const SplatLayers& layers_;
  const SplatBins& bins_;
  int tile_, left_, upper_;
};

template <class Args, class Body>
NGP_INLINE void for_drawn_pixels(const Args& args, const Body& body) {
  for_each_warp(args.bins.n_tiles * 8, [&](int64_t warp) {
    WarpPixels drawn(args.job.layers, args.bins, warp);
    drawn.draw();
    body(drawn);
  });
}

NGP_KERNEL(DrawSplatBins, DrawSplatBins) {
  for_drawn_pixels(args, [&](const WarpPixels& drawn) {
    const Vec<3>& color = drawn.color;
    write(args.job.picture, drawn.pixels, Vec<4>{color[0], color[1], color[2], 1 - drawn.light});
  });
}

NGP_KERNEL(ReplaySplatBins, ReplaySplatBins) {
  for_drawn_pixels(args, [&](WarpPixels& drawn) {
    drawn.replay(read<4>(args.job.d_picture, drawn.pixels), args.job.sums);
  });
}

NGP_KERNEL(CompareSplatBins, CompareSplatBins) {
  const CompareSplats& job = args.job;
  for_drawn_pixels(args, [&](WarpPixels& drawn) {
    const auto bytes = read<4>(job.photo, drawn.pixels);
    const float weight = !drawn.pixels.live ? 0
                         : job.weights      ? job.weights[drawn.pixels.index]
                                            : 255;
    const auto photo = Vec<4>::of([&](int c) { return float(bytes[c]); });
    const PixelLoss loss(job, drawn.color, drawn.light, photo, weight);
    add_to_total(job.squared_error, loss.squared_error);
    drawn.replay(loss.d_pixel, job.sums);
  });
}

}  // namespace ngp
