// From a place on the sensor to a ray, through OpenCV's perspective and fisheye lens models.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

struct Camera {
  float world_from_camera[3][4];
  float fx, fy, cx, cy;
  float distortion[6];  // k1, k2, k3, k4, p1, p2
  float fisheye;        // 1 if radii on the sensor stand for angles, 0 if for their tangents
  float width, height;
};

// Inverts the distortion by Newton's method, on the plane z = 1. The search leaves from the centre
// and halves any step that would cross the polynomial's fold, beyond which lie false solutions.
template <class T>
NGP_INLINE void undistort(const float (&distortion)[6], T& x, T& y) {
  constexpr int kNewtonSteps = 10;
  constexpr float kMinDeterminant = 1e-3f;
  const auto [k1, k2, k3, k4, p1, p2] = distortion;
  if (k1 == 0 && k2 == 0 && k3 == 0 && k4 == 0 && p1 == 0 && p2 == 0) return;
  const T seen_x = x, seen_y = y;
  T step_x = x, step_y = y;
  x = y = T{};
  for (int step = 0; step < kNewtonSteps; ++step) {
    const T u = x + step_x, v = y + step_y, r2 = u * u + v * v;
    const T radial = 1.f + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4)));
    const T slope = 2 * k1 + r2 * (4 * k2 + r2 * (6 * k3 + r2 * (8 * k4)));
    const T gain = radial + 2 * p2 * u + 2 * p1 * v;
    const T error_x = seen_x - gain * u - p2 * r2, error_y = seen_y - gain * v - p1 * r2;
    const T xx = radial + u * (slope * u + 6 * p2) + 2 * p1 * v;
    const T yy = radial + v * (slope * v + 6 * p1) + 2 * p2 * u;
    const T xy = u * (slope * v + 2 * p1) + 2 * p2 * v;
    const T determinant = xx * yy - xy * xy, inverse = 1.f / determinant;
    const auto accept = (determinant > kMinDeterminant) & (xx > 0.f);
    x = accept ? u : x;
    y = accept ? v : y;
    step_x = accept ? (yy * error_x - xy * error_y) * inverse : 0.5f * step_x;
    step_y = accept ? (xx * error_y - xy * error_x) * inverse : 0.5f * step_y;
  }
}

// Turns a point whose radius is its ray's angle to the axis into that ray's unit direction.
// The series for sin(angle) / angle and cos(angle) are exact to rounding up to half a turn.
template <class T>
NGP_INLINE void unroll_fisheye(T& x, T& y, T& z) {
  const T square = x * x + y * y;
  T sinc = splat<T>(1.f);
  z = sinc;
  for (int n = 18; n > 0; n -= 2) {
    sinc = 1.f - square * sinc * (1.f / (n * (n + 1)));
    z = 1.f - square * z * (1.f / (n * (n - 1)));
  }
  x *= sinc;
  y *= sinc;
}

// The direction through pixel coordinates (u, v), not yet of unit length.
template <class T>
NGP_INLINE void pixel_direction(const Camera& camera, T u, T v, T (&direction)[3]) {
  T x = (u - camera.cx) * (1 / camera.fx), y = (v - camera.cy) * (1 / camera.fy);
  T z = splat<T>(1.f);
  undistort(camera.distortion, x, y);
  if (camera.fisheye != 0) unroll_fisheye(x, y, z);
  for (int axis = 0; axis < 3; ++axis) {
    const float* row = camera.world_from_camera[axis];
    direction[axis] = row[0] * x + row[1] * y + row[2] * z;
  }
}

}  // namespace ngp
