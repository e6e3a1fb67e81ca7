// Which pixels a face covers.
#pragma once

#include "ngp/native/include/triangle.h"

namespace ngp {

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

// The squared radius of a face's blur. It has none if it is culled, or thinner than the rounding of
// its coordinates.
NGP_INLINE Real squared_blur(const Raster& raster, const Triangle& t) {
  const Real ax = t.x[1] - t.x[0], ay = t.y[1] - t.y[0], bx = t.x[2] - t.x[0], by = t.y[2] - t.y[0];
  const Real area = ax * by - ay * bx, length = abs(ax) + abs(ay) + abs(bx) + abs(by);
  const Real reach = abs(t.x[0]) + abs(t.y[0]) + length;
  const Mask shows = (raster.cull_backfaces ? -area : abs(area)) > 1e-7f * reach * length;
  return shows ? raster.blur_radius * raster.blur_radius : 0.f;
}

// Whether the origin lies in a triangle, decided so that a surface has neither cracks nor overlaps
// (Woop, Benthin and Wald, "Watertight Ray/Triangle Intersection", 2013). A shared vertex rounds
// alike in each of its faces, and two rounded products are in their true order unless they are
// equal. An origin that is exactly on a side counts as a hair to the right, and less than that
// below.
NGP_INLINE Mask holds_origin(const Raster& raster, const Triangle& t) {
  Mask front = Real{} == 0.f, back = front;
  repeat<3>([&](int side) NGP_LAMBDA {
    const int a = next(side), b = previous(side);
    Real left = t.x[a] * t.y[b], right = t.y[a] * t.x[b];
    if (any(left == right)) {
      const Real nudged = t.y[a] != t.y[b] ? t.y[a] - t.y[b] : t.x[b] - t.x[a];
      left = exact_difference(t.x[a], t.y[b], t.y[a], t.x[b]);
      left = left != 0.f ? left : nudged;
      right = Real{};
    }
    front &= left < right;
    back &= left > right;
  });
  return raster.cull_backfaces ? front : Mask(front | back);
}

struct Hit {
  Mask exists;
  Real depth;
};

NGP_INLINE Hit hit_at(const Raster& raster, const Triangle& face, Real squared_blur, Index column,
                      Index row) {
  const Triangle triangle = face.around(column, row);
  Mask covered = holds_origin(raster, triangle);
  if (raster.blur_radius > 0) covered |= NearestPoint(triangle).squared_distance < squared_blur;
  if (!any(covered)) return {covered, Real{}};
  const Real depth = dot(Barycentrics(raster.triangles, triangle).weights, triangle.depth);
  return {Mask(covered & (depth > 0.f)), depth};
}

}  // namespace ngp
