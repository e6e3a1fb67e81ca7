// Sums of face normals, each as long as twice its face's area, or the gradient of those sums.
#pragma once

#include "ngp/native/include/triangle.h"

namespace ngp {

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
