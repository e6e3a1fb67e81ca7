// A splat on a picture: a 2D Gaussian, with an opacity and a colour.
#pragma once

#include "ngp/native/include/tuple.h"

namespace ngp {

constexpr int kFootprintSize = 9;
// A footprint's gradient, and then its `FootprintUse`.
constexpr int kFootprintSumsSize = 11;

// The rules of the reference renderer of 3DGS.
constexpr float kLogLeastAlpha = -5.54126355f;  // 1 / 255
constexpr float kMostAlpha = 0.99f;

// At an offset (dx, dy) from the centre, the logarithm of alpha is
//
//   log_opacity - (dx - slope dy)^2 / (2 variance_x) - dy^2 / (2 variance_y).
//
// So variance_x is that along a row of pixels. Unlike a conic's entries, these do not cancel when a
// splat is long and thin.
struct Footprint {
  Real x, y, slope, variance_x, variance_y, log_opacity;
  Vec<3> color;

  template <int N>
  static NGP_INLINE Footprint of(const Vec<N>& row) {
    return {row[0], row[1], row[2], row[3], row[4], row[5], row.template slice<3>(6)};
  }

  NGP_INLINE Vec<kFootprintSize> row() const {
    return {x, y, slope, variance_x, variance_y, log_opacity, color[0], color[1], color[2]};
  }

  // The square of the deviations at which alpha is the least that is drawn.
  NGP_INLINE Real cutoff() const { return 2.f * (log_opacity - kLogLeastAlpha); }

  // Half the sides of the box around all that is drawn.
  NGP_INLINE Vec<2> reach() const {
    return {sqrt(cutoff() * (variance_x + slope * slope * variance_y)),
            sqrt(cutoff() * variance_y)};
  }
};

NGP_INLINE Mask is_drawn(const float* depths, const Items& items) {
  return read<1>(depths, items)[0] > 0.f;
}

// Sums over a footprint's pixels that tell where splats are idle, and where more are needed.
struct FootprintUse {
  Real weight;  // its shares of their colours
  Real error;   // the sizes of the loss's derivatives by log alpha, which cannot cancel

  static NGP_INLINE FootprintUse of(const Vec<kFootprintSumsSize>& row) {
    return {row[kFootprintSize], row[kFootprintSize + 1]};
  }
};

}  // namespace ngp
