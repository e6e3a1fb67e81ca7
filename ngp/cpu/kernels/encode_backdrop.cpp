#include "ngp/cpu/kernels/hash_grid.h"
#include "ngp/native/include/encode_backdrop.h"

namespace ngp {

NGP_KERNEL(EncodeBackdrop) {
  const int width = args.grid.n_levels * args.grid.n_features + kCodeSize;
  const Encoder encoder = encoder_for(args.grid, Access::kScattered);
  parallel_ranges(host, args.n_rays, 8 * kBlock, [&](int64_t begin, int64_t end, int) {
    for_blocks(begin, end, kBlock, [&](int64_t first, int n) {
      float coordinates[2][kBlock] = {};
      for (int i = 0; i < n; ++i) {
        place_on_backdrop(args, first + i);
        for (int axis = 0; axis < 2; ++axis)
          coordinates[axis][i] = args.places[2 * (first + i) + axis];
      }
      encoder(args.grid, coordinates[0], kBlock, n, args.inputs + first * width, width);
    });
  });
  return 0;
}

}  // namespace ngp
