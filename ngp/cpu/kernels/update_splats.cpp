#include "ngp/cpu/kernels/project_splats.h"
#include "ngp/native/include/update_splats.h"

namespace ngp {

NGP_KERNEL(UpdateSplats) {
  const auto body = [&](auto n_harmonics, int64_t begin, int64_t end) {
    for_items_where(
        begin, end, [&](Items items) { return was_shown(args, items); },
        [&](Items items) { update<decltype(n_harmonics)::value>(args, items); });
  };
  parallel_splats(host, args.n, args.n_harmonics, body);
  return 0;
}

}  // namespace ngp
