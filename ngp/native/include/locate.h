// Where in its face each fragment lies, and how that moves with the vertices.
#pragma once

#include "ngp/native/include/triangle.h"

namespace ngp {

struct LocateForward {  // GPU: hits.n_fragments threads
  Triangles triangles;
  Hits hits;
  float* barycentrics;  // [hits.n_fragments, 3]
  float* depths;        // [hits.n_fragments]
  float* distances;     // [hits.n_fragments]: squared, to the nearest edge, and negative inside
};

struct LocateBackward {  // GPU: hits.n_fragments threads
  Triangles triangles;
  Hits hits;
  const float* d_barycentrics;  // [hits.n_fragments, 3]
  const float* d_depths;        // [hits.n_fragments]
  const float* d_distances;     // [hits.n_fragments]
  float* d_screen;              // [triangles.n_vertices, 3] zeroed
};

struct Location {
  Tuple<Index, 3> vertices;
  Triangle triangle;
  Barycentrics barycentrics;
  NearestPoint nearest;
  Real side;  // -1 inside and 1 outside

  static NGP_INLINE Location of(const Triangles& triangles, const Hits& hits,
                                const Items& fragments) {
    const auto vertices = gather<3>(triangles.faces, read<1>(hits.faces, fragments)[0]);
    const Index pixel = read<1>(hits.pixels, fragments)[0], line = divide(pixel, triangles.width);
    const Triangle triangle = Triangle::of(gather_corners<3>(triangles.screen, vertices))
                                  .around(pixel - line * triangles.width,
                                          line - divide(line, triangles.height) * triangles.height);
    const Vec<3> a = triangle.areas();
    const Mask inside = (min(min(a[0], a[1]), a[2]) > 0.f) | (max(max(a[0], a[1]), a[2]) < 0.f);
    return {vertices, triangle, Barycentrics(triangles, triangle), NearestPoint(triangle),
            inside ? -1.f : 1.f};
  }
};

NGP_INLINE void locate(const LocateForward& args, const Items& items) {
  const Location at = Location::of(args.triangles, args.hits, items);
  const Vec<3>& weights = at.barycentrics.weights;
  write(args.barycentrics, items, weights);
  write<1>(args.depths, items, {dot(weights, at.triangle.depth)});
  write<1>(args.distances, items, {at.side * at.nearest.squared_distance});
}

NGP_INLINE void locate(const LocateBackward& args, const Items& items) {
  const Location at = Location::of(args.triangles, args.hits, items);
  const Triangle& t = at.triangle;
  const Barycentrics& b = at.barycentrics;
  const Real d_depth = read<1>(args.d_depths, items)[0];
  const Real d_distance = 2.f * at.side * read<1>(args.d_distances, items)[0];

  const Vec<3> d_weights = read<3>(args.d_barycentrics, items) + t.depth * d_depth;
  const Real mean = dot(d_weights, b.weights);
  const Vec<3> d_parts = (d_weights - Vec<3>{mean, mean, mean}) * b.scale;
  const Vec<3> d_areas = d_parts * b.factors;
  const Vec<3> d_x = cross(t.y, d_areas) + at.nearest.weights * (d_distance * at.nearest.x);
  const Vec<3> d_y = cross(d_areas, t.x) + at.nearest.weights * (d_distance * at.nearest.y);
  repeat<3>([&](int k) NGP_LAMBDA {
    Real d_z = b.weights[k] * d_depth;
    if (args.triangles.perspective) d_z -= d_parts[k] * b.parts[k] / t.depth[k];
    add<3>(args.d_screen, at.vertices[k], {d_x[k], d_y[k], d_z}, items.live);
  });
}

}  // namespace ngp
