// Front-to-back compositing of one ray, and its derivative.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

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
