#include "ngp/cpu/kernels/lanes.h"
#include "ngp/native/include/patch_cost.h"

namespace ngp {

NGP_KERNEL(PatchCost) {
  constexpr int kWindowsPerTask = 256;
  parallel_ranges(host, args.n_views * args.n_rows * args.n_columns, kWindowsPerTask,
                  [&](int64_t begin, int64_t end, int) {
                    for_items(begin, end, [&](Items windows) { write_costs(args, windows); });
                  });
  return 0;
}

}  // namespace ngp
