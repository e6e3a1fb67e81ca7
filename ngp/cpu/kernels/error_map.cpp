// Upkeep of the patches' errors, on one thread, since rays may share a patch.
#include "ngp/cpu/kernels/host.h"
#include "ngp/native/include/error_map.h"

namespace ngp {

NGP_KERNEL(UpdateErrorMap) {
  double sums[3] = {};
  for (int64_t ray = 0; ray < args.n_rays; ++ray) {
    const float error = args.ray_errors[ray], weight = 1 / args.pdf[ray];
    float& kept = args.errors[args.slots[ray]];
    if (error < __builtin_inff()) kept += args.rate * (error - kept);
    sums[0] += error;
    sums[1] += error * error * weight;
    sums[2] += weight;
  }
  for (int k = 0; k < 3; ++k) args.sums[k] = sums[k];
  return 0;
}

}  // namespace ngp
