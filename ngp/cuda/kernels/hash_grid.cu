// The hash grid's features.
#include "ngp/cuda/kernels/hash_grid.cuh"

namespace ngp {

// A thread for each quad, so that a warp writes one stretch of memory.
NGP_KERNEL(HashGridForward, HashGridForward) {
  constexpr int kQuads = (kEncoded + 3) / 4;
  for_each_thread(args.n_points * kQuads, [&](int64_t quad) {
    const int64_t index = quad / kQuads;
    const int column = 4 * int(quad % kQuads);
    float point[kDims];
    load_point(args.points, index, point);
    store_quad<kEncoded>(args.features + index * kEncoded, column,
                         encode(args.grid, point, column));
  });
}

}  // namespace ngp
