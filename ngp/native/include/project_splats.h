// From 3D Gaussians to their footprints on a picture, as in EWA splatting (Zwicker et al. 2001).
#pragma once

#include "ngp/native/include/footprint.h"
#include "ngp/native/include/lens.h"
#include "ngp/native/include/spherical_harmonics.h"

namespace ngp {

struct Gaussians {
  int64_t n;
  int32_t n_harmonics;
  const float* positions;       // [n, 3]
  const float* log_scales;      // [n, 3]
  const float* rotations;       // [n, 4]: w, x, y, z, of any length
  const float* opacity_logits;  // [n]
  const float* harmonics;       // [n, n_harmonics, 3]
};

struct SplatView {
  const Camera* camera;  // []
  float lens_radius;     // of the picture's corners before distortion, or 0 for a pinhole
  float blur;            // the variance that every footprint gains, in square pixels
  float near;            // no centre at this depth or less is drawn
};

struct ProjectSplats {  // GPU: splats.n threads, compiled for splats.n_harmonics
  Gaussians splats;
  SplatView view;
  float* footprints;  // [splats.n, kFootprintSize] zeroed
  float* depths;      // [splats.n] zeroed: which stays so where a splat is not drawn
};

// Only for a pinhole.
struct ProjectSplatsBackward {  // GPU: splats.n threads, compiled for splats.n_harmonics
  Gaussians splats;
  SplatView view;
  const float* footprints;    // [splats.n, kFootprintSize]
  const float* depths;        // [splats.n]
  const float* d_footprints;  // [splats.n, kFootprintSize]
  float* d_positions;         // [splats.n, 3] zeroed
  float* d_log_scales;        // [splats.n, 3] zeroed
  float* d_rotations;         // [splats.n, 4] zeroed
  float* d_opacity_logits;    // [splats.n] zeroed
  float* d_harmonics;         // [splats.n, splats.n_harmonics, 3] zeroed
};

// As in 3DGS, the Jacobian is taken no further outside the picture than this part of its side.
constexpr float kGuardBand = 0.15f;
constexpr float kWidestAngle = 3.f;  // A fisheye is singular straight behind it.
constexpr float kLargestVariance = 1e12f;

constexpr int bands_of(int n_harmonics) {
  return n_harmonics < 9 ? 1 + n_harmonics / 4 : 2 + n_harmonics / 8;
}

// Quaternions are (w, x, y, z). `sign` is 1 to turn by one of unit length, and -1 to turn back.
NGP_INLINE Vec<3> rotate(const Vec<4>& q, const Vec<3>& v, float sign = 1) {
  const Vec<3> axis = q.slice<3>(1), twice = cross(axis, v + v);
  return v + twice * (sign * q[0]) + cross(axis, twice);
}

// q (0, v): twice the rate at which q changes while it turns about its own axes by v.
NGP_INLINE Vec<4> spin(const Vec<4>& q, const Vec<3>& v) {
  const Vec<3> axis = q.slice<3>(1), turned = v * q[0] + cross(axis, v);
  return {-dot(axis, v), turned[0], turned[1], turned[2]};
}

// A point's angle to the axis, over its distance `across` it. Three halvings shorten the series.
NGP_INLINE Real angle_over_radius(Real across_squared, Real z, Real distance) {
  Real ratio = 1.f / (distance + z);  // the tangent of half the angle, over the radius
  repeat<2>([&](int) NGP_LAMBDA { ratio /= 1.f + sqrt(1.f + across_squared * ratio * ratio); });
  const Real square = across_squared * ratio * ratio;
  Real series = {};
  repeat<8>([&](int k) NGP_LAMBDA { series = 1.f / (15 - 2 * k) - square * series; });
  return 8.f * ratio * series;
}

// Where a lens images a point, and the derivative of that place by the point.
struct Imaged {
  Vec<2> place;
  Vec<3> by_point[2];
  Real depth;
  Mask valid;
};

NGP_INLINE Vec<2> guarded(const Camera& camera, const Vec<2>& ideal) {
  const auto within = [](Real u, float side, float center, float focal) NGP_LAMBDA {
    return clamp(u, (-kGuardBand * side - center) / focal,
                 ((1 + kGuardBand) * side - center) / focal);
  };
  return {within(ideal[0], camera.width, camera.cx, camera.fx),
          within(ideal[1], camera.height, camera.cy, camera.fy)};
}

NGP_INLINE Imaged through_pinhole(const Camera& camera, const Vec<3>& point) {
  const Real k = 1.f / point[2], zero = {};
  const Vec<2> place = point.slice<2>(0) * k, at = guarded(camera, place);
  return {place, {{k, zero, -k * at[0]}, {zero, k, -k * at[1]}}, point[2], point[2] > 0.f};
}

NGP_INLINE Imaged through_fisheye(const Vec<3>& point, float lens_radius) {
  const Real x = point[0], y = point[1], z = point[2], zero = {};
  const Real across = x * x + y * y, square = across + z * z, distance = sqrt(square);
  const Real k = angle_over_radius(across, z, distance);
  const Real bend = (z / square - k) / (across + 1e-12f * square);
  const Vec<3> k_by_point = {bend * x, bend * y, -1.f / square};
  const float widest = min(kWidestAngle, (1 + 2 * kGuardBand) * lens_radius);
  return {{k * x, k * y},
          {Vec<3>{k, zero, zero} + k_by_point * x, Vec<3>{zero, k, zero} + k_by_point * y},
          distance,
          k * k * across < widest * widest};
}

// The polynomial may fold beyond the picture's corners, so there it goes on in proportion.
NGP_INLINE void distort(const Camera& camera, float lens_radius, Imaged& imaged) {
  const auto [k1, k2, k3, k4, p1, p2] = camera.distortion;
  const Real overshoot = max(sqrt(dot(imaged.place, imaged.place)) / lens_radius, splat<Real>(1.f));
  const Real u = imaged.place[0] / overshoot, v = imaged.place[1] / overshoot, r2 = u * u + v * v;
  const Real radial = 1.f + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4)));
  const Real slope = 2 * k1 + r2 * (4 * k2 + r2 * (6 * k3 + r2 * (8 * k4)));
  const Real gain = radial + 2 * p2 * u + 2 * p1 * v;
  const Real xx = radial + u * (slope * u + 6 * p2) + 2 * p1 * v;
  const Real yy = radial + v * (slope * v + 6 * p1) + 2 * p2 * u;
  const Real xy = u * (slope * v + 2 * p1) + 2 * p2 * v;
  const Vec<3> by_x = imaged.by_point[0], by_y = imaged.by_point[1];
  imaged.place = Vec<2>{gain * u + p2 * r2, gain * v + p1 * r2} * overshoot;
  imaged.by_point[0] = by_x * xx + by_y * xy;
  imaged.by_point[1] = by_x * xy + by_y * yy;
}

// The derivatives of a loss by a splat's shape, in the splat's own axes.
struct ShapeGradient {
  Vec<3> position;  // only through the footprint's centre
  Vec<3> log_scales;
  Vec<3> turn;         // by a rotation vector
  Vec<3> by_point[2];  // by the Jacobian
};

// Some splats as one camera sees them.
struct ProjectedShape {
  Vec<3> offset;  // from the camera, in the world's axes
  Vec<3> point;   // the same in the camera's axes
  Vec<3> scales;
  Vec<4> rotation;
  Real inverse_length;  // of the stored quaternion
  Imaged imaged;        // in pixels, and by a point in the splat's own axes
  Vec<3> spans[2];      // the x and the y on the picture of the splat's three half-axes
  Real slope, variance_x, variance_y;

  NGP_INLINE ProjectedShape(const SplatView& view, const Vec<3>& position, const Vec<3>& log_scales,
                            const Vec<4>& quaternion) {
    const Camera& camera = *view.camera;
    offset =
        Vec<3>::of([&](int k) NGP_LAMBDA { return position[k] - camera.world_from_camera[k][3]; });
    point = to_camera(camera, offset);
    scales = Vec<3>::of([&](int k) NGP_LAMBDA { return exp(log_scales[k]); });
    inverse_length = inverse_sqrt(dot(quaternion, quaternion));
    rotation = quaternion * inverse_length;

    imaged = camera.fisheye != 0 ? through_fisheye(point, view.lens_radius)
                                 : through_pinhole(camera, point);
    if (view.lens_radius > 0) distort(camera, view.lens_radius, imaged);
    imaged.place = {imaged.place[0] * camera.fx + camera.cx,
                    imaged.place[1] * camera.fy + camera.cy};
    repeat<2>([&](int k) NGP_LAMBDA {
      const Vec<3> row = imaged.by_point[k] * splat<Real>(k ? camera.fy : camera.fx);
      imaged.by_point[k] = rotate(rotation, to_world(camera, row), -1);
      spans[k] = imaged.by_point[k] * scales;
    });

    // What is left of x once the shear is taken out is a sum of squares, so nothing cancels.
    variance_y = dot(spans[1], spans[1]) + view.blur;
    slope = dot(spans[0], spans[1]) / variance_y;
    const Vec<3> unsheared = spans[0] - spans[1] * slope;
    variance_x = dot(unsheared, unsheared) + view.blur * (1.f + slope * slope);
  }

  NGP_INLINE Vec<3> direction() const { return offset * inverse_sqrt(dot(offset, offset)); }

  NGP_INLINE ShapeGradient gradient(const Footprint& d) const {
    const Real d_shear = d.slope / variance_y;
    const Vec<3> unsheared = spans[0] - spans[1] * slope;
    const Vec<3> d_x = unsheared * (2.f * d.variance_x) + spans[1] * d_shear;
    const Vec<3> d_y = spans[1] * (2.f * d.variance_y) + unsheared * d_shear - d_x * slope;
    const Vec<3> d_rows[] = {d_x * scales, d_y * scales};
    const auto& rows = imaged.by_point;
    return {rows[0] * d.x + rows[1] * d.y,
            spans[0] * d_x + spans[1] * d_y,
            cross(d_rows[0], rows[0]) + cross(d_rows[1], rows[1]),
            {d_rows[0], d_rows[1]}};
  }

  static NGP_INLINE Vec<3> to_camera(const Camera& camera, const Vec<3>& v) {
    const auto& m = camera.world_from_camera;
    return Vec<3>::of([&](int k)
                          NGP_LAMBDA { return v[0] * m[0][k] + v[1] * m[1][k] + v[2] * m[2][k]; });
  }

  static NGP_INLINE Vec<3> to_world(const Camera& camera, const Vec<3>& v) {
    const auto& m = camera.world_from_camera;
    return Vec<3>::of([&](int k)
                          NGP_LAMBDA { return v[0] * m[k][0] + v[1] * m[k][1] + v[2] * m[k][2]; });
  }
};

NGP_INLINE ProjectedShape projected_shape(const Gaussians& splats, const SplatView& view,
                                          const Items& items) {
  return {view, read<3>(splats.positions, items), read<3>(splats.log_scales, items),
          read<4>(splats.rotations, items)};
}

template <int K>
NGP_INLINE Vec<K> harmonics_along(const Vec<3>& direction) {
  Vec<K> values;
  spherical_harmonics<bands_of(K)>(direction[0], direction[1], direction[2], splat<Real>(1.f),
                                   values.values);
  return values;
}

template <int K>
NGP_INLINE void project(const ProjectSplats& args, Items items) {
  const Camera& camera = *args.view.camera;
  const ProjectedShape shape = projected_shape(args.splats, args.view, items);
  const Real logit = read<1>(args.splats.opacity_logits, items)[0];
  Footprint footprint = {shape.imaged.place[0], shape.imaged.place[1], shape.slope,
                         shape.variance_x,      shape.variance_y,      -log(1.f + exp(-logit))};
  // Each comparison fails for NaN.
  const Vec<2> reach = footprint.reach();
  items.live &= shape.imaged.valid & (shape.imaged.depth > args.view.near) & (abs(logit) < 1e38f) &
                (logit > -20.f) & (footprint.log_opacity > kLogLeastAlpha) &
                (abs(shape.imaged.depth) < 1e38f) & (dot(reach, reach) < kLargestVariance) &
                (abs(footprint.x - camera.width / 2) < reach[0] + camera.width / 2) &
                (abs(footprint.y - camera.height / 2) < reach[1] + camera.height / 2);
  if (!any(items.live)) return;

  const Vec<K> basis = harmonics_along<K>(shape.direction());
  const Vec<3 * K> harmonics = read<3 * K>(args.splats.harmonics, items);
  Vec<3> color = Vec<3>::of([](int) NGP_LAMBDA { return splat<Real>(0.5f); });
  repeat<K>([&](int k)
                NGP_LAMBDA { color = color + harmonics.template slice<3>(3 * k) * basis[k]; });
  items.live &= abs(sum(color)) < 1e30f;
  footprint.color = Vec<3>::of([&](int c) NGP_LAMBDA { return max(color[c], Real{}); });
  write(args.footprints, items, footprint.row());
  write(args.depths, items, Vec<1>{shape.imaged.depth});
}

// The gradient by the centre that comes through the direction in which the harmonics are read.
template <int K>
NGP_INLINE Vec<3> through_direction(const ProjectedShape& shape, const Vec<3 * K>& harmonics,
                                    const Vec<3>& d_color) {
  const Vec<3> direction = shape.direction();
  const Real one = splat<Real>(1.f), zero = {};
  Dual<Real> basis[K];
  spherical_harmonics<bands_of(K), Dual<Real>>({direction[0], {one, zero, zero}},
                                               {direction[1], {zero, one, zero}},
                                               {direction[2], {zero, zero, one}}, {one, {}}, basis);
  Vec<3> d = {};
  repeat<K>([&](int k) NGP_LAMBDA {
    const Vec<3> by = {basis[k].by[0], basis[k].by[1], basis[k].by[2]};
    d = d + by * dot(harmonics.template slice<3>(3 * k), d_color);
  });
  return (d - direction * dot(d, direction)) * inverse_sqrt(dot(shape.offset, shape.offset));
}

// The gradient by the centre, in the camera's axes, that comes through a pinhole's place and its
// Jacobian. Both of that one's rows are in proportion to 1 / z, as they are to the scales.
NGP_INLINE Vec<3> through_lens(const Camera& camera, const ProjectedShape& shape,
                               const Footprint& d, const ShapeGradient& d_shape) {
  const Real k = 1.f / shape.point[2];
  const Vec<2> ideal = shape.point.slice<2>(0) * k, at = guarded(camera, ideal);
  const Vec<2> d_ideal = Vec<2>::of([&](int axis) NGP_LAMBDA {
    const Vec<3> d_row = rotate(shape.rotation, d_shape.by_point[axis]);
    const Real d_at = at[axis] == ideal[axis] ? k * shape.to_camera(camera, d_row)[2] : Real{};
    return axis ? camera.fy * (d.y - d_at) : camera.fx * (d.x - d_at);
  });
  return Vec<3>{d_ideal[0], d_ideal[1], -dot(d_ideal, ideal) - sum(d_shape.log_scales)} * k;
}

template <int K>
NGP_INLINE void project_backward(const ProjectSplatsBackward& args, const Items& items) {
  const Camera& camera = *args.view.camera;
  const ProjectedShape shape = projected_shape(args.splats, args.view, items);
  const Footprint drawn = Footprint::of(read<kFootprintSize>(args.footprints, items));
  const Footprint d = Footprint::of(read<kFootprintSize>(args.d_footprints, items));
  const ShapeGradient d_shape = shape.gradient(d);
  write(args.d_log_scales, items, d_shape.log_scales);
  write(args.d_rotations, items, spin(shape.rotation, d_shape.turn) * (2.f * shape.inverse_length));
  const Real logit = read<1>(args.splats.opacity_logits, items)[0];
  write(args.d_opacity_logits, items, Vec<1>{d.log_opacity / (1.f + exp(logit))});

  const Vec<3> d_color =
      Vec<3>::of([&](int c) NGP_LAMBDA { return drawn.color[c] > 0.f ? d.color[c] : Real{}; });
  const Vec<K> basis = harmonics_along<K>(shape.direction());
  write(args.d_harmonics, items,
        Vec<3 * K>::of([&](int k) NGP_LAMBDA { return basis[k / 3] * d_color[k % 3]; }));
  write(args.d_positions, items,
        shape.to_world(camera, through_lens(camera, shape, d, d_shape)) +
            through_direction<K>(shape, read<3 * K>(args.splats.harmonics, items), d_color));
}

}  // namespace ngp
