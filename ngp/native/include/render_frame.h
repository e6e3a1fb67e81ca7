// The fused path for every pixel of one camera.
#pragma once

#include "ngp/native/include/lens.h"
#include "ngp/native/include/trace.h"

namespace ngp {

struct RenderFrame {
  Field field;
  int64_t height;
  int64_t width;
  int32_t staggered;        // whether neighbouring rays take their samples between each other's
  const Camera* camera;     // []
  const float* background;  // [3]
  float* color;             // [height, width, 3]: over the background
  float* opacity;           // [height, width] optional
  float* depth;             // [height, width] optional: along the ray
};

// With one jitter for all rays, depths lie on shells around the eye and show as terraces.
// Staggered, any 2 x 2 pixels have the four quarters of a step, in Bayer's order.
template <class Int>
NGP_INLINE auto pixel_jitter(const RenderFrame& frame, Int x, int y) {
  const Int quarter = (x * 2 + y % 2 * 3) & 3;
  return (to_floats(quarter) - 1.5f) * (frame.staggered ? 0.25f : 0.f) + 0.5f;
}

}  // namespace ngp
