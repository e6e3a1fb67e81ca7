// Footprints, composited front to back; the gradients of that; and those of its loss on a photo.
#pragma once

#include "ngp/native/include/footprint.h"

namespace ngp {

struct SplatLayers {
  int64_t n;
  int64_t height;
  int64_t width;
  float min_transmittance;  // A pixel takes no more splats once less light than this is left.
  int64_t max_overlaps;     // of a splat with a tile. With more, nothing is drawn.
  const float* footprints;  // [n, kFootprintSize]
  const float* depths;      // [n]: which is 0 where a splat is not drawn
};

struct RasterizeSplats {
  SplatLayers layers;
  float* picture;       // [layers.height, layers.width, 4]: premultiplied RGBA
  int64_t* n_overlaps;  // [] zeroed
};

struct RasterizeSplatsBackward {
  SplatLayers layers;
  const float* d_picture;  // [layers.height, layers.width, 4]
  float* sums;             // [layers.n, kFootprintSumsSize] zeroed
};

// Draws the picture, and goes straight on to the gradients of its loss.
struct CompareSplats {
  SplatLayers layers;
  float knee;               // the error at which the loss turns from a square into a line
  float scale;              // of the loss
  const uint8_t* photo;     // [layers.height, layers.width, 4]: with straight alpha
  const uint8_t* weights;   // [layers.height, layers.width] optional: 255 is a whole pixel's
  const float* gains;       // [3]: the photo's exposure
  const float* background;  // [3]: for photo and picture alike
  float* sums;              // [layers.n, kFootprintSumsSize] zeroed
  float* squared_error;     // [] zeroed: weighted, and summed over pixels and channels
};

// Charbonnier's loss at some pixels, whose premultiplied `color` lets `light` through.
struct PixelLoss {
  Vec<4> d_pixel = {};
  Real squared_error = {};

  // `photo` and `weight` are bytes.
  NGP_INLINE PixelLoss(const CompareSplats& args, const Vec<3>& color, Real light,
                       const Vec<4>& photo, Real weight) {
    const Real alpha = photo[3] * (1.f / 255);
    weight *= 1.f / 255;
    repeat<3>([&](int c) NGP_LAMBDA {
      const float gain = args.gains[c], behind = args.background[c];
      const Real target = behind + alpha * (photo[c] * (1.f / 255) - behind);
      Real error = gain * color[c] + behind * light - target;
      // A clipped photo only says that the light was at least so bright.
      error = (photo[c] + photo[3] > 509.f) & (error > 0.f) ? Real{} : error;
      const Real d =
          args.scale * weight * error * inverse_sqrt(error * error + args.knee * args.knee);
      d_pixel[c] = gain * d;
      d_pixel[3] -= behind * d;
      squared_error += weight * error * error;
    });
  }
};

// Rasterizers sum the derivative by log alpha times dx, dy, dx dy, dx^2, dy^2 and 1. This turns
// those moments into the gradient by the footprint's first six members.
NGP_INLINE Vec<6> gradient_from_moments(const Footprint& footprint, const Vec<6>& moments) {
  const Real x = moments[0], y = moments[1], xy = moments[2], xx = moments[3], yy = moments[4];
  const Real slope = footprint.slope;
  const Real per_x = 1.f / footprint.variance_x, per_y = 1.f / footprint.variance_y;
  const Real d_x = (x - slope * y) * per_x, shear = xy - slope * yy;
  return {d_x,
          y * per_y - slope * d_x,
          shear * per_x,
          0.5f * (xx - slope * (xy + shear)) * per_x * per_x,
          0.5f * yy * per_y * per_y,
          moments[5]};
}

// The first and the last column, then row, of the tiles with pixels that a footprint may reach.
struct TileSpan {
  Index first[2], last[2];
  Mask is_empty;

  NGP_INLINE TileSpan(const SplatLayers& layers, const Footprint& footprint, int tile_width,
                      int tile_height) {
    const Vec<2> reach = footprint.reach();
    is_empty = Mask{};
    repeat<2>([&](int axis) NGP_LAMBDA {
      const float side = float(axis ? layers.height : layers.width);
      const float per_tile = 1.f / (axis ? tile_height : tile_width);
      const Real center = (axis ? footprint.y : footprint.x) - 0.5f;
      const Real low = -floor(clamp(reach[axis] - center, -side, 0.f));
      const Real high = floor(clamp(center + reach[axis], -1.f, side - 1));
      is_empty |= high < low;
      first[axis] = truncate(low * per_tile);
      last[axis] = truncate(high * per_tile);
    });
  }
};

}  // namespace ngp
