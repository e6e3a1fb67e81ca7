#include "ngp/cpu/kernels/lanes.h"
#include "ngp/native/include/depth_fusion.h"

namespace ngp {

NGP_KERNEL(DepthFusion) {
  parallel_ranges(host, args.n_points, kItemsPerTask, [&](int64_t begin, int64_t end, int) {
    for_items(begin, end, [&](Items items) { write_votes(args, items); });
  });
  return 0;
}

}  // namespace ngp
