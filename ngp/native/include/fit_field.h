// The fused path, the loss and their gradients in one go, and Adam's step on the table.
#pragma once

#include "ngp/native/include/adam.h"
#include "ngp/native/include/photo_loss.h"
#include "ngp/native/include/trace.h"

namespace ngp {

// If the loss is not finite, the table stays and the gradients are zero or not finite. So it is
// on a GPU if more than `capacity` samples count; a CPU has no such limit.
struct FitField {
  Field field;
  Rays rays;
  Objective objective;
  AdamRule rule;
  Moments moments;
  int64_t capacity;
  float* d_sample_weights;  // [field.sample_mlp.n_weights]
  float* d_ray_weights;     // [field.ray_mlp.n_weights]
  int64_t* n_samples;       // []
};

}  // namespace ngp
