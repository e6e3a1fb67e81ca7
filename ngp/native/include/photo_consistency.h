// How well the views agree on the grey of points on a surface, and how that changes as each point
// moves along its normal: the terms of a Gauss-Newton step.
#pragma once

#include "ngp/native/include/pinhole.h"

namespace ngp {

constexpr int kGreysPerUnit = 48;       // Pictures hold 128 + this * a value.
constexpr float kLeastFacing = 0.05f;   // the cosine at which a view still counts as seeing a point
constexpr float kDepthTolerance = 2.f;  // in pixels of the depth map, where it is seen head on

// With v a view's value, g its derivative along the normal, and means over the views that see the
// point away from any outline, weighted by how finely they resolve it:
enum Moment {
  kTotalWeight,
  kMeanValue,
  kValueVariance,
  kCovariance,  // of v and g
  kSlopeVariance,
  kOutlineContrast,  // the mean over all views that see it, of v^2 if it is near an outline there
  kMoments,
};

struct PhotoConsistency {  // GPU: n_points threads
  int64_t n_points;
  int64_t n_views;
  int64_t height;
  int64_t width;
  int64_t n_rows;
  int64_t n_columns;
  float pixel;           // A view with pixels no longer than this has the full weight.
  const float* points;   // [n_points, 3]
  const float* normals;  // [n_points, 3]
  const Pinhole* views;  // [n_views]
  const int32_t* quads;  // [n_views, height, width]
  const float* depths;   // [n_views, n_rows, n_columns]: negated near outlines, and 0 if unusable
  float* moments;        // [n_points, kMoments]
};

NGP_INLINE Real value_at(const PhotoConsistency& args, int64_t view, const Vec<3>& point) {
  const Projected at(args.views[view], point);
  const int32_t* quads = args.quads + view * args.height * args.width;
  const Real grey = sample_quads(quads, args.width, args.height, Index{}, at.x - 0.5f, at.y - 0.5f);
  return (grey - 128.f) * (1.f / kGreysPerUnit);
}

NGP_INLINE void write_moments(const PhotoConsistency& args, const Items& items) {
  const Vec<3> point = read<3>(args.points, items), normal = read<3>(args.normals, items);
  const float scale = float(args.n_columns) / args.width;
  Real total = {}, v = {}, g = {}, vv = {}, vg = {}, gg = {}, contrast = {}, n_seeing = {};
  for (int64_t view = 0; view < args.n_views; ++view) {
    const Projected at(args.views[view], point);
    const Real facing = at.facing(args.views[view], normal);
    Mask seen = at.is_inside(args.width, args.height) & (facing > kLeastFacing);
    if (!any(seen)) continue;
    const Real depth = gather<1>(args.depths + view * args.n_rows * args.n_columns,
                                 at.cell(args.n_columns, args.n_rows, scale))[0];
    seen &= (depth != 0.f) &
            ((at.local[2] - abs(depth)) * facing < at.pixel * (kDepthTolerance / scale));
    if (!any(seen)) continue;

    const Real pixel = seen ? at.pixel : 1.f;
    const Real outer = value_at(args, view, point + normal * (0.5f * pixel));
    const Real inner = value_at(args, view, point - normal * (0.5f * pixel));
    const Real value = 0.5f * (outer + inner), slope = (outer - inner) / pixel;
    const Real fineness = facing * min(args.pixel / pixel, splat<Real>(1.f));
    const Real weight = seen & (depth > 0.f) ? fineness * fineness : 0.f;
    total += weight;
    v += weight * value;
    g += weight * slope;
    vv += weight * value * value;
    vg += weight * value * slope;
    gg += weight * slope * slope;
    contrast += seen & (depth < 0.f) ? value * value : 0.f;
    n_seeing += seen ? splat<Real>(1.f) : 0.f;
  }
  const Real share = 1.f / max(total, splat<Real>(1e-6f));
  v *= share;
  g *= share;
  write<kMoments>(args.moments, items,
                  {total, v, vv * share - v * v, vg * share - v * g, gg * share - g * g,
                   contrast / max(n_seeing, splat<Real>(1.f))});
}

}  // namespace ngp
