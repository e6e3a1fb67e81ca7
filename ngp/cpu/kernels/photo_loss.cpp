// The training loss and its gradient, in one pass.
#include <cmath>

#include "ngp/cpu/kernels/host.h"

namespace ngp {

NGP_KERNEL(PhotoLoss) {
  constexpr int kRaysPerTask = 1024;
  const int64_t n = args.n_rays, n_tasks = ceil_div(n, kRaysPerTask);
  Arena arena(host);
  float* sums = arena.take<float>(n_tasks);
  if (!arena.fits()) return arena.bytes();
  parallel_ranges(host, n, kRaysPerTask, [&](int64_t begin, int64_t end, int) {
    const float knee = args.knee, distortion_weight = args.distortion_weight, share = 1.f / n;
    float sum = 0;
    for (int64_t ray = begin; ray < end; ++ray) {
      const float weight = share / std::sqrt(std::sqrt(args.chances[ray]));
      const float light = 1 - args.opacity[ray];
      float loss = distortion_weight * args.distortion[ray], square = 0, d_opacity = 0;
      for (int64_t at = 3 * ray; at < 3 * ray + 3; ++at) {
        const float background = args.backgrounds[at];
        const float error = args.color[at] + light * background - args.targets[at];
        const float slope = clamp(error, -knee, knee);
        loss += slope * (error - 0.5f * slope);
        square += error * error;
        d_opacity -= slope * background;
        args.gradients[at] = weight * slope;
      }
      args.gradients[3 * n + ray] = weight * d_opacity;
      args.gradients[4 * n + ray] = weight * distortion_weight;
      args.errors[ray] = std::sqrt(square * (1.f / 3));
      sum += weight * loss;
    }
    sums[begin / kRaysPerTask] = sum;
  });
  *args.loss = 0;
  for (int64_t task = 0; task < n_tasks; ++task) *args.loss += sums[task];
  return 0;
}

}  // namespace ngp
