#include "ngp/cpu/kernels/lanes.h"
#include "ngp/native/include/photo_consistency.h"

namespace ngp {

NGP_KERNEL(PhotoConsistency) {
  parallel_ranges(host, args.n_points, kItemsPerTask, [&](int64_t begin, int64_t end, int) {
    for_items(begin, end, [&](Items items) { write_moments(args, items); });
  });
  return 0;
}

}  // namespace ngp
