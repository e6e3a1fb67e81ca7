#include "ngp/cuda/kernels/lanes.cuh"
#include "ngp/native/include/project_splats.h"

namespace ngp {

NGP_KERNEL(ProjectSplats, ProjectSplats) {
  for_items(args.splats.n, [&](Items items) { project<NGP_N_HARMONICS>(args, items); });
}

NGP_KERNEL(ProjectSplatsBackward, ProjectSplatsBackward) {
  for_items_where(
      args.splats.n, [&](Items items) { return is_drawn(args.depths, items); },
      [&](Items items) { project_backward<NGP_N_HARMONICS>(args, items); });
}

}  // namespace ngp
