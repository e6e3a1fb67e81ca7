#include "ngp/cpu/kernels/lanes.h"
#include "ngp/native/include/view_blend.h"

namespace ngp {

NGP_KERNEL(ViewBlend) {
  parallel_ranges(host, args.n_points, kItemsPerTask, [&](int64_t begin, int64_t end, int) {
    for_items_where(
        begin, end, [&](Items items) { return is_visible(args, items); },
        [&](Items items) { add_view(args, items); });
  });
  return 0;
}

}  // namespace ngp
