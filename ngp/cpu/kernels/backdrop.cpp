#include "ngp/cpu/kernels/lanes.h"
#include "ngp/native/include/backdrop.h"

namespace ngp {

NGP_KERNEL(Backdrop) {
  parallel_ranges(host, args.n_pixels, 4 * kItemsPerTask, [&](int64_t begin, int64_t end, int) {
    for_items(begin, end, [&](const Items& pixels) { backdrop(args, pixels); });
  });
  return 0;
}

}  // namespace ngp
