// The formulas of the fused path: march, encode, run the sample MLP, composite, and shade.
//
// Shading is deferred (Hedman et al. 2021). Samples give a density and appearance features, the
// features are composited, and the ray MLP turns their mean into a colour once per ray.
#pragma once

#include "ngp/native/include/composite.h"
#include "ngp/native/include/hash_grid.h"
#include "ngp/native/include/march.h"
#include "ngp/native/include/mlp.h"

namespace ngp {

struct Field {
  Volume volume;
  Grid grid;
  Mlp sample_mlp;  // grid features -> 15 appearance features, then the log of the density
  Mlp ray_mlp;     // 16 harmonics, then the ray's mean appearance features -> colour
  float min_transmittance;
  float min_alpha;             // samples of a lower alpha are dropped,
  int32_t faint_period;        // except on every so-manyth ray; 0 for none
  float min_gradient_density;  // density that should rise has the gradient of at least this one
};

constexpr int kTapeTile = 64;  // rays in a tile that is recorded for backward
constexpr int kTapeRayFloats = 21;
constexpr int kPageSamples = 48;
constexpr int kPageHeaderFloats = 448;  // which a row of grid features for each sample follows

// What a CPU's backward pass needs of a forward pass. Each tile of rays writes its samples to a
// chain of pages. Running out of them is no fault: `tiles` then tells how many are needed.
struct Tape {
  int64_t n_rays;
  int64_t n_tiles;
  int64_t n_pages;
  int64_t page_floats;
  float* rays;     // [n_rays, kTapeRayFloats] optional: without these three nothing is recorded
  int64_t* tiles;  // [n_tiles, 2] optional: the last page, and the number of samples
  float* pages;    // [n_pages, page_floats] optional
};

struct TraceForward {
  Field field;
  Rays rays;
  Tape tape;
  float* color;       // [rays.n_rays, 3]: premultiplied by opacity
  float* opacity;     // [rays.n_rays]
  float* depth;       // [rays.n_rays]
  float* distortion;  // [rays.n_rays]
};

struct TraceBackward {
  Field field;
  Rays rays;
  Tape tape;
  const float* d_color;       // [rays.n_rays, 3]
  const float* d_opacity;     // [rays.n_rays]
  const float* d_depth;       // [rays.n_rays]
  const float* d_distortion;  // [rays.n_rays]
  int64_t n_samples;
  float* points;            // [n_samples, 3]: these two are the table's gradient, factored
  float* d_features;        // [n_samples, field.sample_mlp.n_inputs]
  float* d_sample_weights;  // [field.sample_mlp.n_weights]
  float* d_ray_weights;     // [field.ray_mlp.n_weights]
};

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
