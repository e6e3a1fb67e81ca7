// The formulas of the fused path: march, encode, run the sample MLP, composite, and shade.
//
// Shading is deferred (Hedman et al. 2021). Samples give a density and appearance features, the
// features are composited, and the ray MLP turns their mean into a colour once per ray.
#pragma once

#include "ngp/native/include/abi.h"
#include "ngp/native/include/composite.h"

namespace ngp {

constexpr int kChannels = 16;         // outputs of the sample MLP
constexpr int kDensityChannel = 15;   // the others are appearance features
constexpr int kHarmonics = 16;        // the ray MLP's inputs are these, then the channels
constexpr float kMaxLogDensity = 15;  // keeps the density's gradient finite
constexpr float kMinWeight = 1e-4f;   // the least that a ray's sums are divided by

// Appearance features are squashed into (-1, 1). Unbounded ones would let thin fog with huge
// features pass for a surface, and the density would never sharpen.
template <class T>
NGP_INLINE T squash(T x) {
  return quotient(x, 1.f + abs(x));
}

template <class T>
NGP_INLINE T squash_slope(T squashed) {
  return (1.f - abs(squashed)) * (1.f - abs(squashed));
}

// Of a falling and a rising density, only the latter gets the larger of the two slopes.
NGP_INLINE float d_log_density(float d_density, float density, float min_gradient_density) {
  return min(d_density * density, d_density * max(density, min_gradient_density));
}

// What turns a ray's sums into means.
NGP_INLINE float inverse_weight(const RaySums& sums) { return 1 / max(sums.weight, kMinWeight); }

// A ray that was stopped early counts as opaque.
NGP_INLINE float opacity_of(const RaySums& sums, float min_transmittance) {
  return sums.transmittance < min_transmittance ? 1.f : sums.weight;
}

// The start of a ray's way back, from all that it gave but its colour.
NGP_INLINE RayAdjoint adjoint_of(const RaySums& sums, float d_opacity, float d_depth,
                                 float d_distortion) {
  const float d_distance = d_depth * inverse_weight(sums);
  const float depth = sums.distance * inverse_weight(sums);
  const float d_weight = sums.weight > kMinWeight ? -d_distance * depth : 0.f;
  return RayAdjoint(sums, d_weight + d_opacity, d_distance, d_distortion);
}

}  // namespace ngp
