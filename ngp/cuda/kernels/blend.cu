#include "ngp/cuda/kernels/lanes.cuh"
#include "ngp/native/include/blend.h"

namespace ngp {

NGP_KERNEL(BlendForward, BlendForward) {
  for_items(args.layers.n_pixels, [&](Items pixels) { blend(args, pixels); });
}

NGP_KERNEL(BlendBackward, BlendBackward) {
  for_items(args.layers.n_pixels, [&](Items pixels) { blend(args, pixels); });
}

}  // namespace ngp
