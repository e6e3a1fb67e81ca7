// Upkeep of the occupancy grid, whose cells are indexed [x, y, z].
#include "ngp/cuda/kernels/block.cuh"
#include "ngp/native/include/occupancy.h"

namespace ngp {

// One axis of the distance transform: target[i] = min over k of max(|k|, source[i + k * stride]).
struct Spread {  // GPU: resolution * resolution * resolution threads
  int32_t resolution;
  int32_t stride;
  const uint8_t* source;  // [resolution, resolution, resolution]
  uint8_t* target;        // [resolution, resolution, resolution]
};

// Cells that are as far away as the best so far cannot better it, which ends the search.
NGP_KERNEL(Spread, Spread) {
  const int side = args.resolution, stride = args.stride;
  for_each_thread(side * side * side, [&](int cell) {
    const int place = cell / stride % side;
    int nearest = args.source[cell];
    for (int k = 1; k < nearest; ++k) {
      if (place >= k) nearest = min(nearest, max<int>(k, args.source[cell - k * stride]));
      if (place + k < side) nearest = min(nearest, max<int>(k, args.source[cell + k * stride]));
    }
    args.target[cell] = uint8_t(nearest);
  });
}

// A block for each x-slab, and a warp for each stretch of it, so that picks come out in order.
NGP_KERNEL(OccupancyProbes, OccupancyProbes) {
  const int side = args.resolution, area = side * side, stretch = int(ceil_div(area, kWarps));
  for_each_block(side, [&](int x) {
    const int begin = x * area + warp_number() * stretch,
              end = min(begin + stretch, (x + 1) * area);
    const auto picks_from = [&](int first) {
      const int cell = first + lane(), clearance = cell < end ? args.clearance[cell] : 0;
      const float share = clearance == 0   ? args.occupied_share
                          : clearance == 1 ? args.border_share
                                           : args.empty_share;
      return lanes_where(cell < end && random_unit(args.seed, cell) < share);
    };
    int count = 0;
    for (int first = begin; first < end; first += kLanes) count += __popc(picks_from(first));
    const BlockScan::Result scan = shared<BlockScan>().add_up(count);
    if (!args.cells) {
      if (threadIdx.x == 0) args.slab_ends[x] = scan.total;
      return;
    }

    int64_t next = args.slab_ends[x] - scan.total + scan.before;
    for (int first = begin; first < end; first += kLanes) {
      const uint32_t picks = picks_from(first), cell = first + lane();
      if (picks >> lane() & 1) {
        const int64_t at = next + rank_in(picks, lane());
        const uint32_t corner[] = {cell / area, cell / side % side, cell % side};
        const uint32_t key = random_bits(args.seed, cell);
        args.cells[at] = cell;
        for (int axis = 0; axis < 3; ++axis)
          args.points[3 * at + axis] = (corner[axis] + random_unit(key, axis)) / side;
      }
      next += __popc(picks);
    }
  });
}

}  // namespace ngp
