#include "ngp/cuda/kernels/lanes.cuh"
#include "ngp/native/include/vertex_normals.h"

namespace ngp {

NGP_KERNEL(VertexNormals, VertexNormals) {
  for_items(args.n_faces, [&](Items faces) { add_normals(args, faces); });
}

}  // namespace ngp
