// Adds one picture to the colours of points on a surface, in two bands (Baumberg 2002). The base is
// shared by all views that see a point, so there are no seams. The detail is the best ones'.
#pragma once

#include "ngp/native/include/pinhole.h"

namespace ngp {

constexpr float kBlendTolerance = 1.5f;  // of the depth test, in pixels where it is seen head on
constexpr float kWidestQuality = 100;    // The largest power of it must fit a float.

struct ViewBlend {  // GPU: n_points threads
  int64_t n_points;
  int64_t height;
  int64_t width;
  float pixel;           // the length of a usual one, where a view's quality is 1
  float sharpness;       // the power of the quality that weighs the detail, up to 16
  const float* points;   // [n_points, 3]
  const float* normals;  // [n_points, 3]
  const Pinhole* view;   // []
  const float* depths;   // [height, width]: of the surface
  const float* layers;   // [height, width, 8]: detail and its trust, base and its, premultiplied
  float* sums;           // [n_points, 8] in place: of the same, weighted
};

NGP_INLINE Mask is_visible(const ViewBlend& args, const Items& items) {
  const Projected at(*args.view, read<3>(args.points, items));
  const Mask inside = at.is_inside(args.width, args.height);
  if (!any(inside)) return inside;
  const Real facing = at.facing(*args.view, read<3>(args.normals, items));
  const Real behind = at.local[2] - gather<1>(args.depths, at.cell(args.width, args.height))[0];
  return inside & (facing > 0.f) &
         (behind * max(facing, splat<Real>(0.2f)) < kBlendTolerance * at.pixel);
}

NGP_INLINE void add_view(const ViewBlend& args, const Items& items) {
  const Projected at(*args.view, read<3>(args.points, items));
  const Real x = clamp(at.x - 0.5f, 0.f, float(args.width - 1));
  const Real y = clamp(at.y - 0.5f, 0.f, float(args.height - 1));
  const Index left = truncate(x), top = truncate(y);
  const Index right = min(left + 1, splat<Index>(int32_t(args.width - 1)));
  const Index bottom = min(top + 1, splat<Index>(int32_t(args.height - 1)));
  const Real across = x - to_floats(left), down = y - to_floats(top);
  Vec<8> found = {};
  repeat<4>([&](int k) NGP_LAMBDA {
    const Index pixel = (k & 2 ? bottom : top) * int32_t(args.width) + (k & 1 ? right : left);
    const Real share = (k & 2 ? down : 1.f - down) * (k & 1 ? across : 1.f - across);
    found = found + gather<8>(args.layers, pixel) * share;
  });

  const Real facing = at.facing(*args.view, read<3>(args.normals, items));
  const Real quality = clamp(facing * args.pixel / at.pixel, 1 / kWidestQuality, kWidestQuality);
  // A view must lose its lead well before its trust is gone, or it would end in a seam.
  const Real trusted = max(quality * found[3], splat<Real>(1 / kWidestQuality));
  found.set_slice(0, found.slice<4>(0) * exp(args.sharpness * log(trusted)));
  found.set_slice(4, found.slice<4>(4) * (quality * quality));
  write<8>(args.sums, items, read<8>(args.sums, items) + found);
}

}  // namespace ngp
