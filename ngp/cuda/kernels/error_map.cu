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
  const auto add = [](float& sum, float term) { atomicAdd(&sum, term); };
  for_each_thread(args.batch.n_rays, [&](int64_t ray) {
    if (const float error = noted_error(args, ray); error < infinity())
      move_towards(args.errors + args.slots[ray], error, args.rate);
    if (args.regions) add_to_region(args, ray, add);
    if (args.exposures) add_to_exposure(args, ray, add);
    add_to_sums(args, ray, sums);
  });
  for (int k = 0; k < 3; ++k) add_to_total(args.sums + k, sums[k]);
}

}  // namespace ngp
