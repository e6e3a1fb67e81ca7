// The votes of depth maps on how far points are in front of the surface (Curless and Levoy 1996).
//
// A pixel of a map is a plane and a weight. The plane is the m for which m . x = 1 in the camera's
// frame, so it is 0 where a ray meets nothing. A negative weight only votes for empty space.
#pragma once

#include "ngp/native/include/pinhole.h"

namespace ngp {

constexpr float kLeastCosine = 0.1f;  // A steeper plane would reach far behind its outline.
constexpr float kSupportBands = 1.5f;

struct DepthFusion {  // GPU: n_points threads
  int64_t n_points;
  int64_t n_views;
  int64_t height;
  int64_t width;
  float band;            // No vote is larger, and a view has none on what is further behind,
  float band_pixels;     // or than so many of its pixels.
  const float* points;   // [n_points, 3]
  const Pinhole* views;  // [n_views]
  const float* planes;   // [n_views, height, width, 4]
  float* sums;  // [n_points, 3]: of weighted votes, their weights, and those of surfaces nearby
};

NGP_INLINE void write_votes(const DepthFusion& args, const Items& items) {
  const Vec<3> point = read<3>(args.points, items);
  Vec<3> sums = {};
  for (int64_t v = 0; v < args.n_views; ++v) {
    const Projected at(args.views[v], point);
    const Mask inside = at.is_inside(args.width, args.height);
    if (!any(inside)) continue;
    const Vec<4> found =
        gather<4>(args.planes + 4 * v * args.height * args.width, at.cell(args.width, args.height));
    const Real trust = inside ? found[3] : 0.f;
    if (!any(trust != 0.f)) continue;

    const Vec<3> plane = found.slice<3>(0);
    const Real range = sqrt(dot(at.local, at.local) + 1e-12f);
    const Real scale = max(inverse_sqrt(dot(plane, plane) + 1e-30f), kLeastCosine * range);
    const Real ahead = (1.f - dot(plane, at.local)) * scale;
    const Real band = max(at.pixel * args.band_pixels, splat<Real>(args.band));
    const Real fading =
        clamp(2.f * (trust < 0.f ? ahead / band - 0.5f : ahead / band + 1.f), 0.f, 1.f);
    const Real weight = abs(trust) * min(scale / range, splat<Real>(1.f)) * fading;
    sums[0] += weight * clamp(ahead, -args.band, args.band);
    sums[1] += weight;
    sums[2] += (trust > 0.f) & (abs(ahead) < kSupportBands * band) ? trust : 0.f;
  }
  write<3>(args.sums, items, sums);
}

}  // namespace ngp
