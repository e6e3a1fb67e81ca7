#include "ngp/cuda/kernels/lanes.cuh"
#include "ngp/native/include/depth_fusion.h"

namespace ngp {

NGP_KERNEL(DepthFusion, DepthFusion) {
  for_items(args.n_points, [&](Items items) { write_votes(args, items); });
}

}  // namespace ngp
