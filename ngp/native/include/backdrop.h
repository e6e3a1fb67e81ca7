// Fills what a picture's faces leave of each pixel with the background, or gives that gradient.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

struct Backdrop {  // GPU: n_pixels threads
  int64_t n_pixels;
  int64_t n_colors;
  int32_t pixels_per_color;  // After the last colour comes the first again.
  int32_t backward;
  const float* source;  // [n_pixels, 4]: ShadeForward's image or, backward, the result's gradient
  const float* alpha;   // [n_pixels] optional: without it, the image's fourth channel
  const float* colors;  // [n_colors, 3]
  float* result;        // [n_pixels, 4]
};

NGP_INLINE void backdrop(const Backdrop& args, const Items& pixels) {
  const Index run = divide(pixels.index, args.pixels_per_color);
  const Vec<3> behind =
      gather_common<3>(args.colors, run - divide(run, args.n_colors) * int32_t(args.n_colors));
  Vec<4> pixel = read<4>(args.source, pixels);
  if (args.backward) {
    pixel[3] = (args.alpha ? Real{} : pixel[3]) - dot(pixel.slice<3>(0), behind);
  } else {
    pixel.set_slice(0, pixel.slice<3>(0) + behind * (1.f - pixel[3]));
    if (args.alpha) pixel[3] = read<1>(args.alpha, pixels)[0];
  }
  write(args.result, pixels, pixel);
}

}  // namespace ngp
