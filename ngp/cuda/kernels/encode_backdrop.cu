#include "ngp/cuda/kernels/hash_grid.cuh"
#include "ngp/native/include/encode_backdrop.h"

namespace ngp {

NGP_KERNEL(EncodeBackdrop, EncodeBackdrop) {
  for_each_thread(args.n_rays, [&](int64_t ray) {
    place_on_backdrop(args, ray);
    float place[kDims];
    load_point(args.places, ray, place);
    for (int column = 0; column < kEncoded; column += 4) {
      const Quad features = encode(args.grid, place, column);
      for (int k = 0; k < 4 && column + k < kEncoded; ++k)
        args.inputs[ray * (kEncoded + kCodeSize) + column + k] = features[k];
    }
  });
}

}  // namespace ngp
