// The inputs of a backdrop's MLP, for training rays: grid features, and then the camera's code.
#pragma once

#include "ngp/native/include/hash_grid.h"

namespace ngp {

constexpr int kCodeSize = 5;

struct BackdropView {
  float frame[3][3];  // Its rows are the dataset's axes in the backdrop's frame.
  float code[5];
};

struct EncodeBackdrop {
  Grid grid;  // of two dimensions
  int64_t n_images;
  int64_t n_rays;
  float scale;                // from a direction's stereographic projection to the unit square
  const BackdropView* views;  // [n_images]
  const int64_t* images;      // [n_rays]
  const float* directions;    // [n_rays, 3]
  float* places;              // [n_rays, 2]
  float* inputs;              // [n_rays, grid.n_levels * grid.n_features + kCodeSize]
};

// Writes all but the ray's features.
NGP_INLINE void place_on_backdrop(const EncodeBackdrop& args, int64_t ray) {
  const BackdropView& view = args.views[args.images[ray]];
  float local[3] = {};
  for (int axis = 0; axis < 3; ++axis)
    for (int k = 0; k < 3; ++k) local[k] += view.frame[axis][k] * args.directions[3 * ray + axis];
  for (int k = 0; k < 2; ++k)
    args.places[2 * ray + k] = local[k] * (args.scale / (1.001f + local[2])) + 0.5f;
  const int width = args.grid.n_levels * args.grid.n_features + kCodeSize;
  for (int k = 0; k < kCodeSize; ++k) args.inputs[(ray + 1) * width - kCodeSize + k] = view.code[k];
}

}  // namespace ngp
