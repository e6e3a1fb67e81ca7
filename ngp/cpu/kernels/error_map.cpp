// Rays may share a patch, a region or a photo, so each kind of sum is one thread's.
#include "ngp/cpu/kernels/host.h"
#include "ngp/native/include/error_map.h"

namespace ngp {

NGP_KERNEL(UpdateErrorMap) {
  const int64_t n_rays = args.batch.n_rays;
  const auto add = [](float& sum, float term) { sum += term; };
  parallel_tasks(host, 3, [&](int64_t task, int) {
    if (task == 0 && args.regions)
      for (int64_t ray = 0; ray < n_rays; ++ray) add_to_region(args, ray, add);
    if (task == 1 && args.exposures)
      for (int64_t ray = 0; ray < n_rays; ++ray) add_to_exposure(args, ray, add);
    if (task != 2) return;
    float sums[3] = {};
    for (int64_t ray = 0; ray < n_rays; ++ray) {
      float& kept = args.errors[args.slots[ray]];
      if (const float error = noted_error(args, ray); error < infinity())
        kept += args.rate * (error - kept);
      add_to_sums(args, ray, sums);
    }
    for (int k = 0; k < 3; ++k) args.sums[k] = sums[k];
  });
  return 0;
}

}  // namespace ngp
