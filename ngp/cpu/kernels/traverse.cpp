// A ray at a time, with a step in each lane.
#include "ngp/cpu/kernels/host.h"
#include "ngp/native/include/traverse.h"

namespace ngp {
namespace {

// Returns the number of the ray's samples, up to `limit`, and writes them if there is a place to.
int64_t walk(const Traverse& args, int64_t ray, int64_t limit) {
  const RaySteps steps(args, ray);
  int64_t count = 0;
  for (int32_t first = steps.first; first < steps.last && count < limit; first += kLanes) {
    const Floats numbers = to_floats(first + lane_numbers());
    const Floats starts = steps.distance(numbers), ends = steps.distance(numbers + 1.f);
    const Ints cells = steps.cell_at(0.5f * (starts + ends)), safe = max(cells, Ints{});
    uint32_t taken = 0;
    for (int lane = 0; lane < kLanes; ++lane) taken |= (args.occupied[safe[lane]] != 0) << lane;
    for (taken &= lane_bits(cells >= 0); taken && count < limit; taken &= taken - 1, ++count) {
      if (!args.starts) continue;
      args.starts[args.offsets[ray] + count] = starts[__builtin_ctz(taken)];
      args.ends[args.offsets[ray] + count] = ends[__builtin_ctz(taken)];
    }
  }
  return count;
}

}  // namespace

NGP_KERNEL(Traverse) {
  parallel_ranges(host, args.rays.n_rays, 64, [&](int64_t begin, int64_t end, int) {
    for (int64_t ray = begin; ray < end; ++ray) {
      const int64_t limit = args.starts ? args.offsets[ray + 1] - args.offsets[ray] : args.limit;
      const int64_t count = walk(args, ray, limit);
      if (!args.starts) args.offsets[ray + 1] = count;
    }
  });
  return 0;
}

}  // namespace ngp
