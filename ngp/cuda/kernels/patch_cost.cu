#include "ngp/cuda/kernels/lanes.cuh"
#include "ngp/native/include/patch_cost.h"

namespace ngp {

NGP_KERNEL(PatchCost, PatchCost) {
  for_items(args.n_views * args.n_rows * args.n_columns,
            [&](Items windows) { write_costs(args, windows); });
}

}  // namespace ngp
