// Which pixels a face covers.
#pragma once

#include "ngp/native/include/triangle.h"

namespace ngp {

constexpr int kTileSide = 16;  // pixels along the side of a tile

struct Raster {
  Triangles triangles;
  int64_t n_images;
  const int64_t* first_faces;  // [n_images + 1]: of each image, then the end
  float blur_radius;           // in pixels
  int32_t n_layers;            // the most fragments that a pixel keeps
  int32_t cull_backfaces;
};

// Runs twice: without `faces` to count each pixel's fragments, then with it to list them.
struct Rasterize {
  Raster raster;
  int64_t n_pixels;
  int64_t n_fragments;
  int32_t* offsets;  // [n_pixels + 1]: the first run counts from [1] on; the second reads the sums
  int32_t* nearest;  // [n_pixels]: a face from the first run, the nearest if only one is kept
  int32_t* pixels;   // [n_fragments] optional
  int32_t* faces;    // [n_fragments] optional
};

// The pixels that a face may touch: from `low` up to `high`, as (column, row).
struct Extent {
  Tuple<Index, 2> low, high;

  NGP_INLINE Extent(const Raster& raster, const Triangle& t) {
    constexpr float kFarthest = 1e15f;  // Products of coordinates stay finite. NaN fails too.
    Mask usable = Real{} == 0.f;
    repeat<3>([&](int k) NGP_LAMBDA {
      usable &= (abs(t.x[k]) < kFarthest) & (abs(t.y[k]) < kFarthest);
      usable &= (t.depth[k] > 0.f) & (t.depth[k] < 1e38f);
    });
    const auto along = [&](int axis, const Vec<3>& at, float size) NGP_LAMBDA {
      const Real first = min(min(at[0], at[1]), at[2]) - raster.blur_radius;
      const Real last = max(max(at[0], at[1]), at[2]) + raster.blur_radius;
      low[axis] = -truncate(floor(clamp(0.5f - first, -size, 0.f)));
      high[axis] = usable ? truncate(clamp(last + 0.5f, 0.f, size)) : 0;
    };
    along(0, t.x, raster.triangles.width);
    along(1, t.y, raster.triangles.height);
  }

  NGP_INLINE Mask exists() const { return (low[0] < high[0]) & (low[1] < high[1]); }
};

// The pixels around a face that count as its own.
struct Blur {
  Real squared_radius;  // 0 if the face is culled, or thinner than the rounding of its coordinates
  Vec<3> scales;        // 1 / the length of each side

  static NGP_INLINE Blur of(const Raster& raster, const Triangle& t) {
    if (raster.blur_radius == 0) return {Real{}, Vec<3>{}};
    const Vec<3> dx = sides(t.x), dy = sides(t.y);
    const Real area = dx[1] * dy[2] - dy[1] * dx[2];
    const Real length = abs(dx[1]) + abs(dy[1]) + abs(dx[2]) + abs(dy[2]);
    const Real least = 1e-7f * (abs(t.x[0]) + abs(t.y[0]) + length) * length;
    const Mask shows = (raster.cull_backfaces ? -area : abs(area)) > least;
    const Vec<3> squares = dx * dx + dy * dy;
    return {shows ? raster.blur_radius * raster.blur_radius : 0.f,
            Vec<3>::of([&](int k) NGP_LAMBDA { return inverse_sqrt(squares[k]); })};
  }

  NGP_INLINE Mask reaches_origin(const Triangle& t) const {
    const Vec<3> dx = sides(t.x), dy = sides(t.y), across = t.areas() * scales;
    Real least = squared_radius;
    repeat<3>([&](int k) NGP_LAMBDA {
      const Real before = t.x[next(k)] * dx[k] + t.y[next(k)] * dy[k];
      const Real after = -(t.x[previous(k)] * dx[k] + t.y[previous(k)] * dy[k]);
      const Real along = max(max(before, after), Real{}) * scales[k];
      least = min(across[k] * across[k] + along * along, least);
    });
    return least < squared_radius;
  }

  static NGP_INLINE Vec<3> sides(const Vec<3>& at) {
    return {at[2] - at[1], at[0] - at[2], at[1] - at[0]};
  }
};

// Whether the origin lies in a triangle, decided so that a surface has neither cracks nor overlaps
// (Woop, Benthin and Wald, "Watertight Ray/Triangle Intersection", 2013). A shared vertex rounds
// alike in each of its faces, and two rounded products are in their true order unless they are
// equal. An origin that is exactly on a side counts as a hair to the right, and less than that
// below.
NGP_INLINE Mask holds_origin(const Raster& raster, const Triangle& t) {
  Vec<3> left = Vec<3>::of([&](int k) NGP_LAMBDA { return t.x[next(k)] * t.y[previous(k)]; });
  Vec<3> right = Vec<3>::of([&](int k) NGP_LAMBDA { return t.y[next(k)] * t.x[previous(k)]; });
  if (any((left[0] == right[0]) | (left[1] == right[1]) | (left[2] == right[2]))) {
    repeat<3>([&](int side) NGP_LAMBDA {
      const int a = next(side), b = previous(side);
      const Real exact = exact_difference(t.x[a], t.y[b], t.y[a], t.x[b]);
      left[side] = exact != 0.f ? exact : t.y[a] != t.y[b] ? t.y[a] - t.y[b] : t.x[b] - t.x[a];
    });
    right = Vec<3>{};
  }
  const Mask front = (left[0] < right[0]) & (left[1] < right[1]) & (left[2] < right[2]);
  const Mask back = (left[0] > right[0]) & (left[1] > right[1]) & (left[2] > right[2]);
  return raster.cull_backfaces ? front : Mask(front | back);
}

struct Hit {
  Mask exists;
  Real depth;
};

// Without `WithDepth` that is 1, wherever it is sure to be positive.
template <bool WithDepth>
NGP_INLINE Hit hit_at(const Raster& raster, const Triangle& face, const Blur& blur, Index column,
                      Index row) {
  const Triangle triangle = face.around(column, row);
  Mask covered = holds_origin(raster, triangle);
  if (raster.blur_radius > 0) covered |= blur.reaches_origin(triangle);
  if (!WithDepth && raster.triangles.clamped) return {covered, splat<Real>(1.f)};
  const Real depth = dot(Barycentrics(raster.triangles, triangle).weights, triangle.depth);
  return {Mask(covered & (depth > 0.f)), depth};
}

}  // namespace ngp
