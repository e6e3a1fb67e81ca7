// Front-to-back compositing of one ray, and its derivative.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

struct Samples {
  int64_t n_rays;
  int64_t n_samples;
  int32_t n_channels;
  float min_transmittance;
  const int64_t* offsets;  // [n_rays + 1]
  const float* thickness;  // [n_samples]: density times step length
  const float* values;     // [n_samples, n_channels]
  const float* distances;  // [n_samples]
  const float* arcs;       // [n_samples]: where the distortion loss places each sample,
  const float* lengths;    // [n_samples]: and how long it takes it to be
};

struct CompositeForward {  // GPU: samples.n_rays warps
  Samples samples;
  float* values;      // [samples.n_rays, samples.n_channels]
  float* opacity;     // [samples.n_rays]
  float* depth;       // [samples.n_rays]
  float* distortion;  // [samples.n_rays]
};

struct CompositeBackward {  // GPU: samples.n_rays warps
  Samples samples;
  const float* d_values;      // [samples.n_rays, samples.n_channels]
  const float* d_opacity;     // [samples.n_rays]
  const float* d_depth;       // [samples.n_rays]
  const float* d_distortion;  // [samples.n_rays]
  float* d_sample_thickness;  // [samples.n_samples]
  float* d_sample_values;     // [samples.n_samples, samples.n_channels]
};

// A ray's render, or the loss's derivatives by that.
struct Rendered {
  float color[3], opacity, depth, distortion;
};

// Running sums over a ray's samples, each weighted by w = transmittance * alpha.
struct RaySums {
  float transmittance = 1;
  float weight = 0;
  float distance = 0;
  float arc = 0;
  float distortion = 0;  // Mip-NeRF 360, equation 15

  // Adds the next sample and returns its weight.
  NGP_INLINE float add(float alpha, float sample_distance, float sample_arc, float length) {
    const float w = transmittance * alpha;
    distortion += w * (2 * (sample_arc * weight - arc) + w * length * (1.f / 3));
    transmittance -= w;
    weight += w;
    distance += w * sample_distance;
    arc += w * sample_arc;
    return w;
  }
};

// Walks a ray back to front and gives the loss's derivative by each sample's thickness.
struct RayAdjoint {
  float d_weight, d_distance, d_distortion;  // derivatives by the sums
  float weight_balance, arc_balance;         // the sum before the sample, less the sum behind it
  float behind = 0;                          // sum of w * dL/dw over the samples already passed

  RayAdjoint() = default;
  NGP_INLINE RayAdjoint(const RaySums& sums, float d_weight, float d_distance, float d_distortion)
      : d_weight(d_weight),
        d_distance(d_distance),
        d_distortion(d_distortion),
        weight_balance(sums.weight),
        arc_balance(sums.arc) {}

  // `d_values` is the sample's values dotted with the derivative by their sums.
  NGP_INLINE float step_back(float transmittance, float alpha, float d_values, float distance,
                             float arc, float length) {
    const float w = transmittance * alpha;
    const float spread = 2 * (arc * weight_balance - arc_balance + w * length * (1.f / 3));
    const float d_w = d_values + d_weight + d_distance * distance + d_distortion * spread;
    const float d_thickness = (transmittance - w) * d_w - behind;
    weight_balance -= 2 * w;
    arc_balance -= 2 * w * arc;
    behind += w * d_w;
    return d_thickness;
  }
};

}  // namespace ngp
