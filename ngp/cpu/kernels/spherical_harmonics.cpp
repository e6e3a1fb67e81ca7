// Spherical harmonics, with a direction in each lane.
#include "ngp/native/include/spherical_harmonics.h"

#include "ngp/cpu/kernels/host.h"

namespace ngp {
namespace {

// A value with its derivatives by x, y and z, so that the one recurrence also gives the gradient.
struct Dual {
  Floats value, by[3];

  Dual operator*(float k) const { return {value * k, {by[0] * k, by[1] * k, by[2] * k}}; }
  Dual operator-(const Dual& b) const { return *this + b * -1.f; }
  Dual operator+(const Dual& b) const {
    return {value + b.value, {by[0] + b.by[0], by[1] + b.by[1], by[2] + b.by[2]}};
  }
  Dual operator*(const Dual& b) const {
    Dual product = {value * b.value, {}};
    for (int axis = 0; axis < 3; ++axis) product.by[axis] = by[axis] * b.value + value * b.by[axis];
    return product;
  }
};

// The harmonics of a lower degree are the first ones of a higher.
template <class T>
void evaluate(int degree, const T (&direction)[3], T one, T (&values)[64]) {
  const auto& [x, y, z] = direction;
  if (degree <= 4) return spherical_harmonics<4>(x, y, z, one, values);
  spherical_harmonics<8>(x, y, z, one, values);
}

// Calls body(first, n, direction) for each vector of directions.
template <class Body>
void for_directions(const Host& host, int64_t count, const float* directions, const Body& body) {
  parallel_ranges(host, count, 2048, [&](int64_t begin, int64_t end, int) {
    for_blocks(begin, end, kLanes, [&](int64_t first, int n) {
      Floats direction[3] = {};
      for (int lane = 0; lane < n; ++lane)
        for (int axis = 0; axis < 3; ++axis)
          direction[axis][lane] = directions[(first + lane) * 3 + axis];
      body(first, n, direction);
    });
  });
}

}  // namespace

NGP_KERNEL(SphericalHarmonicsForward) {
  const int width = args.degree * args.degree;
  const auto body = [&](int64_t first, int n, const Floats(&direction)[3]) {
    Floats values[64];
    evaluate(args.degree, direction, splat<Floats>(1.f), values);
    for (int lane = 0; lane < n; ++lane)
      for (int k = 0; k < width; ++k) args.values[(first + lane) * width + k] = values[k][lane];
  };
  for_directions(host, args.n_directions, args.directions, body);
  return 0;
}

NGP_KERNEL(SphericalHarmonicsBackward) {
  const int width = args.degree * args.degree;
  const auto body = [&](int64_t first, int n, const Floats(&direction)[3]) {
    const Floats one = splat<Floats>(1.f);
    Dual inputs[3] = {}, values[64];
    for (int axis = 0; axis < 3; ++axis) inputs[axis].value = direction[axis];
    for (int axis = 0; axis < 3; ++axis) inputs[axis].by[axis] = one;
    evaluate(args.degree, inputs, Dual{one, {}}, values);
    for (int lane = 0; lane < n; ++lane) {
      const float* d_values = args.d_values + (first + lane) * width;
      for (int axis = 0; axis < 3; ++axis) {
        float sum = 0;
        for (int k = 0; k < width; ++k) sum += d_values[k] * values[k].by[axis][lane];
        args.d_directions[(first + lane) * 3 + axis] = sum;
      }
    }
  };
  for_directions(host, args.n_directions, args.directions, body);
  return 0;
}

}  // namespace ngp
