#include "ngp/cuda/kernels/lanes.cuh"
#include "ngp/native/include/view_blend.h"

namespace ngp {

NGP_KERNEL(ViewBlend, ViewBlend) {
  for_items_where(
      args.n_points, [&](Items items) { return is_visible(args, items); },
      [&](Items items) { add_view(args, items); });
}

}  // namespace ngp
