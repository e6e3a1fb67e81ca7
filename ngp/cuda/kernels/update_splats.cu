#include "ngp/cuda/kernels/lanes.cuh"
#include "ngp/native/include/update_splats.h"

namespace ngp {

NGP_KERNEL(UpdateSplats, UpdateSplats) {
  for_items_where(
      args.n, [&](Items items) { return was_shown(args, items); },
      [&](Items items) { update<NGP_N_HARMONICS>(args, items); });
}

}  // namespace ngp
