#include "ngp/cuda/kernels/lanes.cuh"
#include "ngp/native/include/photo_consistency.h"

namespace ngp {

NGP_KERNEL(PhotoConsistency, PhotoConsistency) {
  for_items(args.n_points, [&](Items items) { write_moments(args, items); });
}

}  // namespace ngp
