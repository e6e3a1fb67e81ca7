#include "ngp/cpu/kernels/lanes.h"
#include "ngp/native/include/blend.h"

namespace ngp {

constexpr int kPixelsPerTask = 256;

NGP_KERNEL(BlendForward) {
  parallel_items(host, args.layers.n_pixels, kPixelsPerTask,
                 [&](Items pixels) { blend(args, pixels); });
  return 0;
}

NGP_KERNEL(BlendBackward) {
  parallel_items(host, args.layers.n_pixels, kPixelsPerTask,
                 [&](Items pixels) { blend(args, pixels); });
  return 0;
}

}  // namespace ngp
