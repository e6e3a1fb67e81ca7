// Where a ray's samples lie.
//
// A ray is measured from its closest approach to the scene's centre. Samples sit at evenly spaced
// values of an "arc" coordinate s, at the offset u = reach * stretch(s) from that point. In a
// bounded scene u = s. In a contracted one the whole line maps to s in (-2, 2), so that steps grow
// with distance as the grid's cells do.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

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

}  // namespace ngp
