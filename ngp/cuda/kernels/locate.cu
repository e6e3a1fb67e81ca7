#include "ngp/cuda/kernels/lanes.cuh"
#include "ngp/native/include/locate.h"

namespace ngp {

NGP_KERNEL(LocateForward, LocateForward) {
  for_items(args.hits.n_fragments, [&](Items items) { locate(args, items); });
}

NGP_KERNEL(LocateBackward, LocateBackward) {
  for_items(args.hits.n_fragments, [&](Items items) { locate(args, items); });
}

}  // namespace ngp
