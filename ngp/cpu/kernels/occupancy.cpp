// Upkeep of the occupancy grid, whose cells are indexed [x, y, z].
#include <algorithm>

#include "ngp/cpu/kernels/host.h"
#include "ngp/native/include/occupancy.h"

namespace ngp {
namespace {

constexpr int kByteLanes = sizeof(Bytes);

// One axis of the distance transform: to[i] = min over k of max(|k|, from[i + k * stride]), where k
// goes at most `below` down and `above` up. It may write up to a vector past `count`.
void spread(const uint8_t* from, uint8_t* to, int64_t count, int64_t stride, int below, int above) {
  for (int64_t i = 0; i < count; i += kByteLanes) {
    Bytes nearest = load<kByteLanes>(from + i);
    for (int k = -below; k <= above; ++k) {
      const Bytes there = load<kByteLanes>(from + i + k * stride);
      nearest = min(nearest, max(there, splat<Bytes>(uint8_t(abs(k)))));
    }
    store(to + i, nearest);
  }
}

}  // namespace

NGP_KERNEL(OccupancyClearance) {
  const int64_t side = args.resolution, area = side * side;
  const int reach = args.reach;
  Arena arena(host);
  const auto planes = arena.take_each<uint8_t>(side, area + 2 * kByteLanes);
  const auto slabs = arena.take_each<uint8_t>(host.n_threads, area + 2 * kByteLanes);
  const auto lines = arena.take_each<uint8_t>(host.n_threads, side + 2 * reach + kByteLanes);
  if (!arena.fits()) return arena.bytes();
  const auto below = [&](int64_t i) { return min<int>(i, reach); };
  const auto above = [&](int64_t i) { return min<int>(side - 1 - i, reach); };

  parallel_tasks(host, side, [&](int64_t x, int thread) {
    uint8_t *line = lines[thread] + reach, *slab = slabs[thread];
    std::fill_n(lines[thread], lines.stride, reach);
    for (int64_t y = 0; y < side; ++y) {
      const uint8_t* occupied = args.occupied + x * area + y * side;
      for (int64_t z = 0; z < side; ++z) line[z] = occupied[z] ? 0 : reach;
      spread(line, slab + y * side, side, 1, reach, reach);
    }
    for (int64_t y = 0; y < side; ++y)
      spread(slab + y * side, planes[x] + y * side, side, side, below(y), above(y));
  });
  parallel_tasks(host, side, [&](int64_t x, int thread) {
    spread(planes[x], slabs[thread], area, planes.stride, below(x), above(x));
    std::copy_n(slabs[thread], area, args.clearance + x * area);
  });
  return 0;
}

NGP_KERNEL(OccupancyProbes) {
  const int64_t side = args.resolution, area = side * side;
  parallel_tasks(host, side, [&](int64_t x, int) {
    int64_t next = args.cells && x > 0 ? args.slab_ends[x - 1] : 0;
    for (int64_t first = x * area; first < (x + 1) * area; first += kLanes) {
      const Ints clearance = __builtin_convertvector(load(args.clearance + first), Ints);
      const Floats share = clearance == 0   ? splat<Floats>(args.occupied_share)
                           : clearance == 1 ? splat<Floats>(args.border_share)
                                            : splat<Floats>(args.empty_share);
      const Uints keys = random_bits(args.seed, Uints(lane_numbers()) + uint32_t(first));
      uint32_t picks = lane_bits(to_floats(Ints(keys >> 8)) * 0x1p-24f < share);
      if (!args.cells) next += __builtin_popcount(picks);
      for (; args.cells && picks; picks &= picks - 1, ++next) {
        const int lane = __builtin_ctz(picks);
        const uint32_t in_slab = first + lane - x * area;
        const uint32_t cell[] = {uint32_t(x), in_slab / uint32_t(side), in_slab % uint32_t(side)};
        args.cells[next] = first + lane;
        for (int axis = 0; axis < 3; ++axis)
          args.points[next * 3 + axis] = (cell[axis] + random_unit(keys[lane], axis)) / side;
      }
    }
    if (!args.cells) args.slab_ends[x] = next;
  });
  return 0;
}

}  // namespace ngp
