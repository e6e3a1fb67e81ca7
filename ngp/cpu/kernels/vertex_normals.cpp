#include "ngp/cpu/kernels/lanes.h"
#include "ngp/native/include/vertex_normals.h"

namespace ngp {

NGP_KERNEL(VertexNormals) {
  return parallel_sums(host, args, {{&VertexNormals::sums, 3 * args.n_vertices}}, args.n_faces,
                       [](const VertexNormals& own, int64_t begin, int64_t end) {
                         for_items(begin, end, [&](Items faces) { add_normals(own, faces); });
                       });
}

}  // namespace ngp
