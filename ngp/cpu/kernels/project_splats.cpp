#include "ngp/cpu/kernels/project_splats.h"
#include "ngp/native/include/project_splats.h"

namespace ngp {

NGP_KERNEL(ProjectSplats) {
  const auto body = [&](auto n_harmonics, int64_t begin, int64_t end) {
    for_items(begin, end, [&](Items items) { project<decltype(n_harmonics)::value>(args, items); });
  };
  parallel_splats(host, args.splats.n, args.splats.n_harmonics, body);
  return 0;
}

NGP_KERNEL(ProjectSplatsBackward) {
  const auto body = [&](auto n_harmonics, int64_t begin, int64_t end) {
    for_items_where(
        begin, end, [&](Items items) { return is_drawn(args.depths, items); },
        [&](Items items) { project_backward<decltype(n_harmonics)::value>(args, items); });
  };
  parallel_splats(host, args.splats.n, args.splats.n_harmonics, body);
  return 0;
}

}  // namespace ngp
