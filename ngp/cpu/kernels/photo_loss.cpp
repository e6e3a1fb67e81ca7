// The training loss and its gradient, in one pass.
#include "ngp/cpu/kernels/host.h"
#include "ngp/native/include/photo_loss.h"

namespace ngp {

NGP_KERNEL(PhotoLoss) {
  constexpr int kRaysPerTask = 1024;
  const int64_t n = args.objective.batch.n_rays, n_tasks = ceil_div(n, kRaysPerTask);
  Arena arena(host);
  float* sums = arena.take<float>(n_tasks);
  if (!arena.fits()) return arena.bytes();
  parallel_ranges(host, n, kRaysPerTask, [&](int64_t begin, int64_t end, int) {
    float sum = 0;
    for (int64_t ray = begin; ray < end; ++ray) score_ray(args, ray, sum);
    sums[begin / kRaysPerTask] = sum;
  });
  *args.objective.loss = 0;
  for (int64_t task = 0; task < n_tasks; ++task) *args.objective.loss += sums[task];
  return 0;
}

}  // namespace ngp
