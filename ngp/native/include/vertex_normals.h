// Sums of face normals, each as long as twice its face's area, or the gradient of those sums.
#pragma once

#include "ngp/native/include/triangle.h"

namespace ngp {

struct VertexNormals {  // GPU: n_faces threads
  int64_t n_vertices;
  int64_t n_faces;
  const float* vertices;   // [n_vertices, 3]
  const int32_t* faces;    // [n_faces, 3]
  const float* d_normals;  // [n_vertices, 3] optional: with it, `sums` is the vertices' gradient
  float* sums;             // [n_vertices, 3] zeroed: of the faces' cross products
};

NGP_INLINE void add_normals(const VertexNormals& args, const Items& faces) {
  const auto vertices = read<3>(args.faces, faces);
  const auto at = gather_corners<3>(args.vertices, vertices);
  const Vec<3> normal = cross(at[1] - at[0], at[2] - at[0]);
  const Mask finite = faces.live & (abs(sum(normal)) < 1e38f);
  Vec<3> d_normal = {};
  if (args.d_normals) d_normal = sum(gather_corners<3>(args.d_normals, vertices));
  repeat<3>([&](int k) NGP_LAMBDA {
    const Vec<3> part = args.d_normals ? cross(at[next(k)] - at[previous(k)], d_normal) : normal;
    add(args.sums, vertices[k], part, finite);
  });
}

}  // namespace ngp
