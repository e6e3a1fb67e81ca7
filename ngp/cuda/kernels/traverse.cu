// A warp for each ray, with a step in each lane.
#include "ngp/cuda/kernels/block.cuh"
#include "ngp/native/include/traverse.h"

namespace ngp {

NGP_KERNEL(Traverse, Traverse) {
  for_each_warp(args.rays.n_rays, [&](int64_t ray) {
    const RaySteps steps(args, ray);
    const int64_t limit = args.starts ? args.offsets[ray + 1] - args.offsets[ray] : args.limit;
    int64_t count = 0;
    for (int32_t first = steps.first; first < steps.last && count < limit; first += kLanes) {
      const float number = float(first + lane());
      const float start = steps.distance(number), end = steps.distance(number + 1);
      const int32_t cell = steps.cell_at(0.5f * (start + end));
      const bool counts = cell >= 0 && args.occupied[cell];
      const uint32_t taken = lanes_where(counts);
      if (const int64_t k = count + rank_in(taken, lane()); args.starts && counts && k < limit) {
        args.starts[args.offsets[ray] + k] = start;
        args.ends[args.offsets[ray] + k] = end;
      }
      count += __popc(taken);
    }
    if (!args.starts && lane() == 0) args.offsets[ray + 1] = min(count, limit);
  });
}

}  // namespace ngp
