// A batch of training rays, drawn where the error is. A block makes a sweep, a try in each thread.
#include "ngp/cuda/kernels/block.cuh"
#include "ngp/native/include/draw_rays.h"

namespace ngp {

static_assert(kThreads >= kRaysPerSweep);

NGP_KERNEL(DrawRays, DrawRays) {
  const float scale = *args.error_scale;
  for_each_block(ceil_div(args.n_rays, kRaysPerSweep), [&](int64_t sweep) {
    const int64_t first = sweep * kRaysPerSweep;
    const int n = int(min<int64_t>(kRaysPerSweep, args.n_rays - first));
    const uint32_t key = random_bits(args.seed, uint32_t(first)), n_patches = args.n_patches;
    const uint32_t first_slot = scale_below(scramble(key), n_patches);
    for (int n_picked = 0, tries = threadIdx.x; n_picked < n; tries += kThreads) {
      const uint32_t slot = (first_slot + tries) % n_patches;
      const float probability = clamp(args.errors[slot] * scale, args.min_pdf, 1.f);
      const bool accepted = random_unit(key, tries + 1) < probability || tries >= kMaxTries;
      const uint32_t accepted_lanes = lanes_where(accepted);
      const BlockScan::Result scan = shared<BlockScan>().add_up(__popc(accepted_lanes));
      if (const int rank = n_picked + scan.before + rank_in(accepted_lanes, lane());
          accepted && rank < n) {
        args.slots[first + rank] = slot;
        args.pdf[first + rank] = probability;
      }
      n_picked += scan.total;
    }
    __syncthreads();
    if (const int rank = threadIdx.x; rank < n)
      write_ray(args, first + rank, pick_pixel(args, key, rank, args.slots[first + rank]));
  });
}

}  // namespace ngp
