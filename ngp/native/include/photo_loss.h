// The training loss.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

// The loss of a batch of training rays, with its gradient. Each ray adds a Huber loss on its colour
// over its background, and its distortion, weighted by pdf^(-1/4).
struct PhotoLoss {  // GPU: n_rays threads
  int64_t n_rays;
  float knee;
  float distortion_weight;
  const float* color;        // [n_rays, 3]
  const float* opacity;      // [n_rays]
  const float* distortion;   // [n_rays]
  const float* backgrounds;  // [n_rays, 3]
  const float* targets;      // [n_rays, 3]
  const float* pdf;          // [n_rays]
  float* loss;               // [] zeroed: the mean over the rays
  float* errors;             // [n_rays]: root mean square
  float* gradients;          // [5 * n_rays]: by color, then opacity, then distortion
};

// Writes the ray's error and gradients, and returns what it adds to the loss.
NGP_INLINE float score_ray(const PhotoLoss& args, int64_t ray) {
  const int64_t n = args.n_rays;
  const float knee = args.knee, distortion_weight = args.distortion_weight;
  const float weight = 1 / (n * sqrt(sqrt(args.pdf[ray])));
  const float light = 1 - args.opacity[ray];
  float loss = distortion_weight * args.distortion[ray], square = 0, d_opacity = 0;
  for (int64_t at = 3 * ray; at < 3 * ray + 3; ++at) {
    const float background = args.backgrounds[at];
    const float error = args.color[at] + light * background - args.targets[at];
    const float slope = clamp(error, -knee, knee);
    loss += slope * (error - 0.5f * slope);
    square += error * error;
    d_opacity -= slope * background;
    args.gradients[at] = weight * slope;
  }
  args.gradients[3 * n + ray] = weight * d_opacity;
  args.gradients[4 * n + ray] = weight * distortion_weight;
  args.errors[ray] = sqrt(square * (1.f / 3));
  return weight * loss;
}

}  // namespace ngp
