// A warp for each ray. Maps of the form factor * state + term compose to one of the same form, so
// 32 samples take five rounds.
#include "ngp/cuda/kernels/block.cuh"
#include "ngp/native/include/scan.h"

namespace ngp {

NGP_KERNEL(Scan, Scan) {
  for_each_warp(args.n_rays, [&](int64_t ray) {
    const Walk walk(args, ray);
    float state = args.initial;
    for (int64_t k = lane(); k - lane() < walk.count; k += kLanes) {
      const bool present = k < walk.count;
      float factor = present && args.factors ? args.factors[walk[k]] : 1.f;
      float term = present && args.terms ? args.terms[walk[k]] : 0.f;
      NGP_UNROLL
      for (int gap = 1; gap < kLanes; gap *= 2) {
        const float earlier_factor = __shfl_up_sync(kAllLanes, factor, gap);
        const float earlier_term = __shfl_up_sync(kAllLanes, term, gap);
        if (lane() < gap) continue;
        term += factor * earlier_term;
        factor *= earlier_factor;
      }
      const float after = factor * state + term, before = __shfl_up_sync(kAllLanes, after, 1);
      if (present) args.states[walk[k]] = lane() == 0 ? state : before;
      state = from_lane(kLanes - 1, after);
    }
  });
}

}  // namespace ngp
