#include "ngp/cuda/kernels/lanes.cuh"
#include "ngp/native/include/shade.h"

namespace ngp {

template <class Args>
NGP_INLINE void shade_all(const Args& args) {
  for_items_where(
      args.shading.hits.n_fragments,
      [&](const Items& fragments) { return shows(args.shading, fragments); },
      [&](const Items& items) { shade(args, items); });
}

NGP_KERNEL(ShadeForward, ShadeForward) { shade_all(args); }

NGP_KERNEL(ShadeBackward, ShadeBackward) { shade_all(args); }

NGP_KERNEL(TextureBackward, TextureBackward) {
  for_items(args.n_lookups,
            [&](const Items& items) { spread_lookups(args, items, [](Index) { return true; }); });
}

}  // namespace ngp
