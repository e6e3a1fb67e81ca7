// The training loss and its gradient, in one pass.
#include "ngp/cuda/kernels/block.cuh"
#include "ngp/native/include/photo_loss.h"

namespace ngp {

NGP_KERNEL(PhotoLoss, PhotoLoss) {
  float loss = 0;
  for_each_thread(args.objective.batch.n_rays, [&](int64_t ray) { score_ray(args, ray, loss); });
  add_to_total(args.objective.loss, loss);
}

}  // namespace ngp
