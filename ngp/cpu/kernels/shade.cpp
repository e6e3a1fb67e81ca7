#include "ngp/cpu/kernels/lanes.h"
#include "ngp/native/include/shade.h"

namespace ngp {
namespace {

template <class Args>
void shade_range(const Args& args, int64_t begin, int64_t end) {
  for_items_where(
      begin, end, [&](const Items& fragments) NGP_LAMBDA { return shows(args.shading, fragments); },
      [&](const Items& items) { shade(args, items); });
}

int64_t n_floats(const Attribute& attribute) { return attribute.n_values * attribute.n_channels; }

}  // namespace

// A task takes whole pixels, so that no two add to the same one.
NGP_KERNEL(ShadeForward) {
  const Hits& hits = args.shading.hits;
  const auto whole = [&](int64_t at) {
    return at < hits.n_fragments ? hits.offsets[hits.pixels[at]] : at;
  };
  parallel_ranges(host, hits.n_fragments, kItemsPerTask, [&](int64_t begin, int64_t end, int) {
    shade_range(args, whole(begin), whole(end));
  });
  return 0;
}

NGP_KERNEL(ShadeBackward) {
  const Shading& shading = args.shading;
  const Sum<ShadeBackward> sums[] = {
      {&ShadeBackward::d_finishes, shading.n_finishes * kFinishColumns},
      {&ShadeBackward::d_colors, n_floats(shading.colors)},
      {&ShadeBackward::d_uvs, n_floats(shading.uvs)},
      {&ShadeBackward::d_positions, n_floats(shading.positions)},
      {&ShadeBackward::d_normals, n_floats(shading.normals)},
  };
  return parallel_sums(host, args, sums, shading.hits.n_fragments, shade_range<ShadeBackward>);
}

// A copy of a texture for each thread would take too much memory. Instead each owns stripes of it,
// and goes through all the lookups.
NGP_KERNEL(TextureBackward) {
  constexpr int kLog2Stripe = 12, kMostOwners = 8;
  int n_owners = 1;
  while (2 * n_owners <= min<int64_t>(host.n_threads, kMostOwners)) n_owners *= 2;
  parallel_tasks(host, n_owners, [&](int32_t owner, int) {
    const auto owned = [&](Index texel)
                           NGP_LAMBDA { return (texel >> kLog2Stripe & (n_owners - 1)) == owner; };
    for_items(0, args.n_lookups, [&](const Items& items) { spread_lookups(args, items, owned); });
  });
  return 0;
}

}  // namespace ngp
