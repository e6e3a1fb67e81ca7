// Points as undistorted views see them, and grey pictures that take one load to sample.
#pragma once

#include "ngp/native/include/tuple.h"

namespace ngp {

struct Pinhole {
  float camera_from_world[3][4];
  float fx, fy, cx, cy;
};

// A point in a camera's frame, and its place in a picture whose first pixel's centre is (0.5, 0.5).
struct Projected {
  Vec<3> local;
  Real x, y;
  Real pixel;  // how long one is there

  NGP_INLINE Projected(const Pinhole& view, const Vec<3>& point) {
    repeat<3>([&](int k) NGP_LAMBDA {
      const float* row = view.camera_from_world[k];
      local[k] = row[0] * point[0] + row[1] * point[1] + row[2] * point[2] + row[3];
    });
    const Real inverse = 1.f / local[2];
    x = view.fx * local[0] * inverse + view.cx;
    y = view.fy * local[1] * inverse + view.cy;
    pixel = local[2] * (1 / view.fx);
  }

  NGP_INLINE Mask is_inside(int64_t width, int64_t height) const {
    return (local[2] > 0.f) & (x >= 0.f) & (x < float(width)) & (y >= 0.f) & (y < float(height));
  }

  // The number of its cell, in a map with `scale` cells a pixel. It is clamped to the map.
  NGP_INLINE Index cell(int64_t n_columns, int64_t n_rows, float scale = 1) const {
    return truncate(clamp(y * scale, 0.f, float(n_rows - 1))) * int32_t(n_columns) +
           truncate(clamp(x * scale, 0.f, float(n_columns - 1)));
  }

  // The cosine between a `normal` in the world and the direction to the eye.
  NGP_INLINE Real facing(const Pinhole& view, const Vec<3>& normal) const {
    Real along = {};
    repeat<3>([&](int k) NGP_LAMBDA {
      const float* row = view.camera_from_world[k];
      along -= local[k] * (row[0] * normal[0] + row[1] * normal[1] + row[2] * normal[2]);
    });
    return along * inverse_sqrt(dot(local, local));
  }
};

// Bilinear, and clamped to the picture, whose pixel centres are at whole numbers. A quad has the
// greys of a pixel and three neighbours as bytes.
NGP_INLINE Real sample_quads(const int32_t* quads, int64_t width, int64_t height, Index first_pixel,
                             Real x, Real y) {
  x = clamp(x, 0.f, float(width - 1));
  y = clamp(y, 0.f, float(height - 1));
  const Index column = truncate(x), row = truncate(y);
  const Index quad = gather<1>(quads, first_pixel + row * int32_t(width) + column)[0];
  const Vec<4> grey = Vec<4>::of([&](int k) NGP_LAMBDA { return to_floats(quad >> 8 * k & 255); });
  x -= to_floats(column);
  const Real top = grey[0] + x * (grey[1] - grey[0]), bottom = grey[2] + x * (grey[3] - grey[2]);
  return top + (y - to_floats(row)) * (bottom - top);
}

}  // namespace ngp
