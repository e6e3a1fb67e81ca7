#include "ngp/cuda/kernels/lanes.cuh"
#include "ngp/native/include/blend.h"

namespace ngp {

template <class Args>
NGP_INLINE void blend_all(const Args& args) {
  const int32_t* offsets = args.layers.offsets;
  for_items(args.layers.n_pixels, [&](const Items& pixels) {
    for_lanes_where(pixels.live && offsets[pixels.index] < offsets[pixels.index + 1],
                    [&](int k) { blend(args, from_lane(k, pixels.index)); });
  });
}

NGP_KERNEL(BlendForward, BlendForward) { blend_all(args); }

NGP_KERNEL(BlendBackward, BlendBackward) { blend_all(args); }

}  // namespace ngp
