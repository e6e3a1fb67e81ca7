// Moves the error of each ray's patch towards the ray's own, if that is finite.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

struct UpdateErrorMap {  // GPU: n_rays threads
  int64_t n_patches;
  int64_t n_rays;
  float rate;               // the weight of one ray in its patch's moving average
  const int64_t* slots;     // [n_rays]
  const float* pdf;         // [n_rays]
  const float* ray_errors;  // [n_rays]
  float* errors;            // [n_patches] in place
  float* sums;              // [3] zeroed: over the rays, of error, error^2 / pdf and 1 / pdf
};

}  // namespace ngp
