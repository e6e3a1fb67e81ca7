// A triangle as a pixel sees it. Like all the mesh headers, this follows a backend's lanes header.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

struct Triangles {
  int64_t n_vertices;
  int64_t n_faces;
  const float* screen;   // [n_vertices, 3]: column and row in pixels, and depth
  const int32_t* faces;  // [n_faces, 3]
  int32_t width;
  int32_t height;
  int32_t perspective;  // whether barycentrics are corrected for it
  int32_t clamped;      // whether negative barycentrics become 0
};

// A fragment is a face seen at a pixel. Fragments are packed: pixel after pixel through the whole
// batch of images, and from near to far within a pixel.
struct Hits {
  int64_t n_pixels;
  int64_t n_fragments;
  const int32_t* offsets;  // [n_pixels + 1]: each pixel's first fragment, then the end
  const int32_t* pixels;   // [n_fragments]
  const int32_t* faces;    // [n_fragments]
};

// The three rows of `values` that `rows` name.
template <int N>
NGP_INLINE Tuple<Vec<N>, 3> gather_corners(const float* values, const Tuple<Index, 3>& rows) {
  return Tuple<Vec<N>, 3>::of([&](int k) NGP_LAMBDA { return gather<N>(values, rows[k]); });
}

// Side k lies opposite corner k.
struct Triangle {
  Vec<3> x, y, depth;

  static NGP_INLINE Triangle of(const Tuple<Vec<3>, 3>& corners) {
    const auto column = [&](int c) NGP_LAMBDA {
      return Vec<3>{corners[0][c], corners[1][c], corners[2][c]};
    };
    return {column(0), column(1), column(2)};
  }

  // With the centre of a pixel as the origin, which all that follows assumes.
  NGP_INLINE Triangle around(Index column, Index row) const {
    const Real u = to_floats(column) + 0.5f, v = to_floats(row) + 0.5f;
    return {x - Vec<3>{u, u, u}, y - Vec<3>{v, v, v}, depth};
  }

  // Twice the signed area between the origin and each side. Front faces have a negative sum.
  NGP_INLINE Vec<3> areas() const { return cross(x, y); }
};

// The weights of the corners at the origin.
struct Barycentrics {
  Vec<3> weights;
  Vec<3> parts;    // before they are divided by their total
  Vec<3> factors;  // parts / areas
  Real scale;      // 1 / the total; 0 where that is lost in rounding, and all corners count alike

  NGP_INLINE Barycentrics(const Triangles& options, const Triangle& triangle) {
    const Vec<3> areas = triangle.areas();
    const Real sign = sum(areas) < 0.f ? -1.f : 1.f;
    Real size = {};
    repeat<3>([&](int k) NGP_LAMBDA {
      factors[k] = options.perspective ? sign * (triangle.depth[0] / triangle.depth[k]) : sign;
      if (options.clamped) factors[k] = sign * areas[k] >= 0.f ? factors[k] : 0.f;
      parts[k] = factors[k] * areas[k];
      size += abs(parts[k]);
    });
    const Mask valid = sum(parts) > 1e-6f * size + 1e-20f;
    scale = valid ? 1.f / sum(parts) : 0.f;
    weights = Vec<3>::of([&](int k) NGP_LAMBDA { return valid ? parts[k] * scale : 1.f / 3; });
  }
};

// The point of a triangle's outline that is nearest to the origin.
struct NearestPoint {
  Real x, y;
  Real squared_distance;
  Vec<3> weights;  // of the corners

  NGP_INLINE explicit NearestPoint(const Triangle& triangle) {
    *this = NearestPoint(triangle, 2);
    repeat<2>([&](int k) NGP_LAMBDA {
      const NearestPoint other(triangle, 1 - k);
      const Mask nearer = other.squared_distance < squared_distance;
      x = nearer ? other.x : x;
      y = nearer ? other.y : y;
      squared_distance = nearer ? other.squared_distance : squared_distance;
      repeat<3>([&](int c) NGP_LAMBDA { weights[c] = nearer ? other.weights[c] : weights[c]; });
    });
  }

  // On one side. The foot comes from the area, which stays precise when both ends are far away.
  NGP_INLINE NearestPoint(const Triangle& t, int side) {
    const int a = next(side), b = previous(side);
    const Real dx = t.x[b] - t.x[a], dy = t.y[b] - t.y[a];
    const Real inverse = quotient(splat<Real>(1.f), dx * dx + dy * dy + 1e-30f);
    const Real along = -(t.x[a] * dx + t.y[a] * dy) * inverse, across = t.areas()[side] * inverse;
    x = along <= 0.f ? t.x[a] : along >= 1.f ? t.x[b] : across * dy;
    y = along <= 0.f ? t.y[a] : along >= 1.f ? t.y[b] : across * -dx;
    squared_distance = x * x + y * y;
    weights[side] = Real{};
    weights[b] = clamp(along, 0.f, 1.f);
    weights[a] = 1.f - weights[b];
  }
};

}  // namespace ngp
