// The steps of a ray through nested boxes. A step's place follows from its number alone, so a
// vector or a warp looks at many steps of one ray at once. The backend supplies exp().
#pragma once

#include "ngp/native/include/march.h"

namespace ngp {

// A step counts if its middle is in an occupied cell of the first box that holds it. Runs twice,
// like March.
struct Traverse {  // GPU: rays.n_rays warps
  int32_t n_boxes;
  int32_t n_x, n_y, n_z;
  float step;
  float cone;            // a step from the distance t has the length max(step, cone * t)
  float growth;          // ln(1 + cone)
  int64_t limit;         // of one ray's steps
  const float* boxes;    // [n_boxes, 6]
  const Bool* occupied;  // [n_boxes, n_x, n_y, n_z]
  Rays rays;             // of any length, without jitter
  const float* nears;    // [rays.n_rays]: where the first step starts
  const float* fars;     // [rays.n_rays]
  int64_t* offsets;      // [rays.n_rays + 1] zeroed
  int64_t n_samples;
  float* starts;  // [n_samples] optional
  float* ends;    // [n_samples] optional
};

class RaySteps {
 public:
  // Only the steps from `first` to before `last` can count. A broken ray has none.
  int32_t first = 0, last = 0;

  NGP_INLINE RaySteps(const Traverse& args, int64_t ray) : args_(args), near_(args.nears[ray]) {
    for (int axis = 0; axis < 3; ++axis) {
      origin_[axis] = args.rays.origins[3 * ray + axis];
      direction_[axis] = args.rays.directions[3 * ray + axis];
    }
    far_ = args.fars[ray];
    n_even_ = kMostSteps;
    if (args.cone > 0)
      n_even_ = clamp(-floor((near_ - args.step / args.cone) / args.step), 0.f, kMostSteps);
    float enter = kEndless, leave = -kEndless;
    for (int box = 0; box < args.n_boxes; ++box) widen(args.boxes + 6 * box, enter, leave);
    enter = max(enter, near_), leave = min(leave, far_);
    const float size = dot(origin_, origin_) + dot(direction_, direction_) + abs(near_);
    if (!(enter < leave && size < kEndless && max_norm(direction_) > 0)) return;
    if (const float end = number_at(leave); end < kMostSteps) {
      first = truncate(clamp(number_at(enter), 1.f, kMostSteps)) - 1;
      last = truncate(max(end, 0.f)) + 2;
    }
  }

  // Where the step of some number starts.
  template <class T>
  NGP_INLINE T distance(T number) const {
    const T even = near_ + min(number, splat<T>(n_even_)) * args_.step;
    return args_.cone > 0 ? even * exp(max(number - n_even_, T{}) * args_.growth) : even;
  }

  // The number of the cell at a distance, counted through all boxes, or -1 if there is none.
  template <class T>
  NGP_INLINE auto cell_at(T distance) const {
    using Int = decltype(truncate(distance));
    const int32_t sides[] = {args_.n_x, args_.n_y, args_.n_z};
    Int found = splat<Int>(-1);
    for (int box = args_.n_boxes - 1; box >= 0; --box) {
      const float *low = args_.boxes + 6 * box, *high = low + 3;
      Int cell = splat<Int>(box);
      auto inside = distance < far_;
      NGP_UNROLL
      for (int axis = 0; axis < 3; ++axis) {
        const T x = origin_[axis] + distance * direction_[axis];
        const T scaled = (x - low[axis]) * (sides[axis] / (high[axis] - low[axis]));
        inside &= (x >= low[axis]) & (x <= high[axis]);
        cell = cell * sides[axis] + truncate(clamp(scaled, 0.f, sides[axis] - 1.f));
      }
      found = inside ? cell : found;
    }
    return found;
  }

 private:
  static constexpr float kMostSteps = 1 << 23;  // so that a float tells their middles apart
  static constexpr float kEndless = 1e30f;

  // Extends a span of distances by the part of the ray that is in a box.
  NGP_INLINE void widen(const float* box, float& enter, float& leave) const {
    float from = -kEndless, to = kEndless;
    for (int axis = 0; axis < 3; ++axis) {
      const float inverse = 1.f / direction_[axis];
      const float low = (box[axis] - origin_[axis]) * inverse;
      const float high = (box[axis + 3] - origin_[axis]) * inverse;
      from = max(inverse < 0 ? high : low, from);
      to = min(inverse < 0 ? low : high, to);
    }
    if (from < to) enter = min(enter, from), leave = max(leave, to);
  }

  // The inverse of distance().
  NGP_INLINE float number_at(float distance) const {
    const float turn = near_ + n_even_ * args_.step;
    if (distance <= turn || args_.cone == 0) return (distance - near_) / args_.step;
    return n_even_ + NGP_MATH(logf)(distance / turn) / args_.growth;
  }

  const Traverse& args_;
  float origin_[3], direction_[3];
  float near_, far_;
  float n_even_;  // steps before they start to grow
};

}  // namespace ngp
