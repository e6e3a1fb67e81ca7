#include "ngp/cpu/kernels/lanes.h"
#include "ngp/native/include/locate.h"

namespace ngp {

NGP_KERNEL(LocateForward) {
  parallel_ranges(host, args.hits.n_fragments, kItemsPerTask, [&](int64_t begin, int64_t end, int) {
    for_items(begin, end, [&](const Items& items) { locate(args, items); });
  });
  return 0;
}

NGP_KERNEL(LocateBackward) {
  return parallel_sums(host, args, {{&LocateBackward::d_screen, 3 * args.triangles.n_vertices}},
                       args.hits.n_fragments,
                       [](const LocateBackward& own, int64_t begin, int64_t end) {
                         for_items(begin, end, [&](Items items) { locate(own, items); });
                       });
}

}  // namespace ngp
