// Bicubic enlargement of a picture.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

struct Resize {        // GPU: height * width threads
  int64_t n_channels;  // up to 4
  int64_t from_height;
  int64_t from_width;
  int64_t height;
  int64_t width;
  const float* picture;  // [from_height, from_width, n_channels]
  float* resized;        // [height, width, n_channels]: clamped to [0, 1]
};

// The four source pixels that make one result, under Keys' kernel with a = -3/4.
struct Taps {
  int32_t at[4];
  float weights[4];

  NGP_INLINE Taps(int64_t index, int64_t n_from, int64_t n_to) {
    constexpr float a = -0.75f;
    const double place = (index + 0.5) * n_from / n_to - 0.5,
                 whole = double(int64_t(place + 1) - 1);
    for (int k = 0; k < 4; ++k) {
      const float d = abs(whole + k - 1 - place);
      at[k] = clamp(int64_t(whole) + k - 1, int64_t(0), n_from - 1);
      weights[k] = d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : a * (((d - 5) * d + 8) * d - 4);
    }
  }
};

}  // namespace ngp
