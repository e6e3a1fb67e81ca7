#include "ngp/cuda/kernels/lanes.cuh"
#include "ngp/native/include/backdrop.h"

namespace ngp {

NGP_KERNEL(Backdrop, Backdrop) {
  for_items(args.n_pixels, [&](const Items& pixels) { backdrop(args, pixels); });
}

}  // namespace ngp
