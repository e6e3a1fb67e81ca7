// Marching one ray with a whole warp, which looks at 32 steps at once.
#pragma once

#include "ngp/cuda/kernels/block.cuh"
#include "ngp/native/include/march.h"

namespace ngp {

constexpr bool kContracted = NGP_CONTRACTED;

struct Place {
  float point[3];  // in the unit cube
  float offset, distance, arc;

  NGP_INLINE static Place on(const Segment<float>& segment, float phase, float step) {
    Place place;
    place.arc = phase * step;
    place.offset = segment.line.place<kContracted>(place.arc, place.point);
    place.distance = segment.approach + place.offset;
    return place;
  }
};

NGP_INLINE Segment<float> segment_of(const Volume& volume, const Rays& rays, int64_t ray) {
  const float *from = rays.origins + 3 * ray, *along = rays.directions + 3 * ray;
  const float origin[] = {from[0], from[1], from[2]}, direction[] = {along[0], along[1], along[2]};
  return segment_of(volume, origin, direction, rays.jitter ? rays.jitter[ray] : 0.5f);
}

// Looks at 32 steps from the phase `next`, and moves that past them. A lane whose cell is occupied
// calls found(rank, phase, place), ranked among those that do. Returns how many did.
template <class Found>
NGP_INLINE int advance(const Volume& volume, const Segment<float>& segment, float& next,
                       const Found& found) {
  const float phase = next + lane();
  const bool inside = phase < segment.last_phase;
  const Place place = Place::on(segment, inside ? phase : next, volume.step);
  const int32_t clearance = volume.clearance[cell_of(place.point, volume.resolution)];
  const uint32_t occupied = lanes_where(inside && clearance == 0);
  if (occupied >> lane() & 1) found(rank_in(occupied, lane()), phase, place);
  const float leap = segment.line.leap<kContracted>(place.arc, place.offset, clearance,
                                                    volume.resolution, volume.step);
  next = from_lane(kLanes - 1, inside ? phase + leap : phase);
  return __popc(occupied);
}

}  // namespace ngp
