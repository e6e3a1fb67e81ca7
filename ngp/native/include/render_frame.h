// The fused path for every pixel of one camera.
#pragma once

#include "ngp/native/include/lens.h"
#include "ngp/native/include/trace.h"

namespace ngp {

struct RenderFrame {
  Field field;
  int64_t height;
  int64_t width;
  const Camera* camera;     // []
  const float* background;  // [3]
  float* color;             // [height, width, 3]: over the background
  float* opacity;           // [height, width] optional
  float* depth;             // [height, width] optional: along the ray
};

}  // namespace ngp
