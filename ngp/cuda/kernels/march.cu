#include "ngp/cuda/kernels/march.cuh"

namespace ngp {

NGP_KERNEL(March, March) {
  for_each_warp(args.rays.n_rays, [&](int64_t ray) {
    int64_t next = args.distances ? args.offsets[ray] : 0;
    const int64_t end = args.distances ? args.offsets[ray + 1] : 0;
    const auto write = [&](int rank, float, const Place& place) {
      const int64_t at = next + rank;
      if (at >= end) return;
      args.distances[at] = place.distance;
      args.arcs[at] = place.arc;
      for (int axis = 0; axis < 3; ++axis) args.points[3 * at + axis] = place.point[axis];
    };
    const Segment<float> segment = segment_of(args.volume, args.rays, ray);
    for (float phase = segment.phase; phase < segment.last_phase;)
      next += advance(args.volume, segment, phase, write);
    if (!args.distances && lane() == 0) args.offsets[ray + 1] = next;
  });
}

}  // namespace ngp
