// Where a ray's samples lie.
//
// A ray is measured from its closest approach to the scene's centre. Samples sit at evenly spaced
// values of an "arc" coordinate s, at the offset u = reach * stretch(s) from that point. In a
// bounded scene u = s. In a contracted one the whole line maps to s in (-2, 2), so that steps grow
// with distance as the grid's cells do.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

struct Volume {
  int32_t resolution;
  int32_t contracted;
  float step;
  float near;
  const uint8_t* clearance;  // [resolution, resolution, resolution]
  const float* box;          // [2, 3]: the lower and upper corner. Rays are cut to it.
};

struct Rays {
  int64_t n_rays;
  const float* origins;     // [n_rays, 3]
  const float* directions;  // [n_rays, 3]: of unit length
  const float* jitter;      // [n_rays] optional: in [0, 1), the middle of the step by default
};

// Runs twice: without `distances` it counts each ray's samples into `offsets[ray + 1]`; once those
// are summed up, it writes the samples.
struct March {  // GPU: rays.n_rays warps, compiled for volume.contracted
  Volume volume;
  Rays rays;
  int64_t* offsets;  // [rays.n_rays + 1] zeroed
  int64_t n_samples;
  float* distances;  // [n_samples] optional
  float* arcs;       // [n_samples] optional
  float* points;     // [n_samples, 3] optional: in the unit cube
};

template <class T>
NGP_INLINE T offset_from_arc(T arc) {
  const T size = abs(arc);
  const T far = 1.f / (2.f - size);
  return size > 1.f ? (arc < 0.f ? -far : far) : arc;
}

template <class T>
NGP_INLINE T arc_from_offset(T offset) {
  const T size = abs(offset);
  const T far = 2.f - 1.f / size;
  return size > 1.f ? (offset < 0.f ? -far : far) : offset;
}

// Maps the scene into the unit cube. Contraction (Mip-NeRF 360's, in the maximum norm) gives the
// cube [-1, 1]^3 the middle half of each axis and the rest of space the remainder.
template <bool Contracted, class T>
NGP_INLINE void to_unit_cube(T (&point)[3]) {
  T scale = splat<T>(0.5f);
  if (Contracted) {
    const T inverse = 1.f / max(max_norm(point), splat<T>(1.f));
    scale = 0.25f * (2.f - inverse) * inverse;
  }
  for (T& x : point) x = clamp(x * scale + 0.5f, 0.f, 1.f);
}

// The least distance in the scene that crosses the unit cube, both in the maximum norm.
// Contraction shears by up to 4/3.
constexpr float scene_per_unit(bool contracted) { return contracted ? 3.f : 2.f; }

constexpr float kFar = 1e9f;

// The line that a ray lies on.
template <class T>
struct Line {
  T nearest[3];  // to the centre
  T direction[3];

  // Rays that pass far from the centre stretch their steps by that distance.
  NGP_INLINE T reach() const { return sqrt(max(dot(nearest, nearest), splat<T>(1.f))); }

  // Writes the place at `arc`, in the unit cube, and returns its offset.
  template <bool Contracted>
  NGP_INLINE T place(T arc, T (&point)[3]) const {
    const T offset = Contracted ? reach() * offset_from_arc(arc) : arc;
    for (int axis = 0; axis < 3; ++axis) point[axis] = nearest[axis] + offset * direction[axis];
    to_unit_cube<Contracted>(point);
    return offset;
  }

  // The steps to the next place that may be occupied. A cell's clearance less one is a number of
  // cells that are surely empty, in every direction. It is at least one, even if the arithmetic
  // overflows or rounds backwards, so every march ends.
  template <bool Contracted, class Int>
  NGP_INLINE T leap(T arc, T offset, Int clearance, int resolution, float step) const {
    const float cell_size = scene_per_unit(Contracted) / resolution;
    const T free = quotient(to_floats(max(clearance - 1, Int{})) * cell_size, max_norm(direction));
    const T free_arc = Contracted ? arc_from_offset((offset + free) / reach()) - arc : free;
    return to_floats(truncate(clamp(free_arc * (1 / step), 0.f, kFar)) + 1);
  }
};

// The part of a ray that lies in a volume's box. A phase is arc / step: an integer plus jitter.
template <class T>
struct Segment {
  Line<T> line;
  T approach;           // the distance to the nearest point
  T phase, last_phase;  // it has samples while the first is lower, and a broken ray has none
};

template <class T>
NGP_INLINE Segment<T> segment_of(const Volume& volume, const T (&origin)[3],
                                 const T (&direction)[3], T jitter) {
  Segment<T> segment;
  segment.approach = -dot(origin, direction);
  T enter = splat<T>(volume.near), leave = splat<T>(kFar);
  for (int axis = 0; axis < 3; ++axis) {
    const T inverse = 1.f / direction[axis];
    const T low = (volume.box[axis] - origin[axis]) * inverse;
    const T high = (volume.box[axis + 3] - origin[axis]) * inverse;
    enter = max(inverse < 0.f ? high : low, enter);
    leave = min(inverse < 0.f ? low : high, leave);
    segment.line.nearest[axis] = origin[axis] + segment.approach * direction[axis];
    segment.line.direction[axis] = direction[axis];
  }
  T first = enter - segment.approach, last = leave - segment.approach;
  if (volume.contracted) {
    first = arc_from_offset(first / segment.line.reach());
    last = arc_from_offset(last / segment.line.reach());
  }
  // No arc lies outside (-2, 2), which bounds the work on any input. With the jitter cut to eight
  // bits, adding whole steps to a phase is exact, so leaps land where steps would.
  jitter = floor(clamp(jitter, 0.f, 0.999f) * 256.f) * (1.f / 256);
  segment.phase = jitter - floor(jitter - clamp(first, -2.f, 2.f) / volume.step);
  const auto valid =
      (abs(dot(direction, direction) - 1.f) < 0.01f) & (dot(origin, origin) < kFar * kFar);
  segment.last_phase = valid ? clamp(last, -2.f, 2.f) / volume.step : splat<T>(-kFar);
  return segment;
}

// The index, in a grid with `side` cells an axis, of a point of the unit cube.
template <class T>
NGP_INLINE auto cell_of(const T (&point)[3], int side) {
  using Int = decltype(truncate(point[0]));
  Int cell = {};
  for (int axis = 0; axis < 3; ++axis)
    cell = cell * side + min(truncate(point[axis] * float(side)), splat<Int>(side - 1));
  return cell;
}

}  // namespace ngp
