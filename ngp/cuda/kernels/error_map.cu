// Upkeep of the patches' errors.
#include "ngp/cuda/kernels/block.cuh"
#include "ngp/native/include/error_map.h"

namespace ngp {

// Rays may share a patch, so each tries until nobody has come between its read and its write.
NGP_INLINE void move_towards(float* kept, float error, float rate) {
  uint32_t* bits = reinterpret_cast<uint32_t*>(kept);
  for (uint32_t expected, found = *bits;;) {
    const float former = __uint_as_float(expected = found);
    found = atomicCAS(bits, expected, __float_as_uint(former + rate * (error - former)));
    if (found == expected) return;
  }
}

NGP_KERNEL(UpdateErrorMap, UpdateErrorMap) {
  float sums[3] = {};
  for_each_thread(args.n_rays, [&](int64_t ray) {
    const float error = args.ray_errors[ray], weight = 1 / args.pdf[ray];
    if (error <= kLargestFloat) move_towards(args.errors + args.slots[ray], error, args.rate);
    sums[0] += error;
    sums[1] += error * error * weight;
    sums[2] += weight;
  });
  for (int k = 0; k < 3; ++k) add_to_total(args.sums + k, sums[k]);
}

}  // namespace ngp
