#include "ngp/cpu/kernels/lanes.h"
#include "ngp/native/include/blend.h"

namespace ngp {

template <class Args>
static int64_t blend_all(const Args& args, const Host& host) {
  const int32_t* offsets = args.layers.offsets;
  parallel_ranges(host, args.layers.n_pixels, 512, [&](int64_t pixel, int64_t end, int) {
    for (; pixel < end; ++pixel)
      if (offsets[pixel] < offsets[pixel + 1]) blend(args, pixel);
  });
  return 0;
}

NGP_KERNEL(BlendForward) { return blend_all(args, host); }

NGP_KERNEL(BlendBackward) { return blend_all(args, host); }

}  // namespace ngp
