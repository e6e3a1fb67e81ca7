// Real orthonormal spherical harmonics with the Condon-Shortley sign, at index l^2 + l + m.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

struct SphericalHarmonicsForward {  // GPU: n_directions threads, compiled for degree
  int32_t degree;
  int64_t n_directions;
  const float* directions;  // [n_directions, 3]
  float* values;            // [n_directions, degree * degree]
};

struct SphericalHarmonicsBackward {  // GPU: n_directions threads, compiled for degree
  int32_t degree;
  int64_t n_directions;
  const float* directions;  // [n_directions, 3]
  const float* d_values;    // [n_directions, degree * degree]
  float* d_directions;      // [n_directions, 3]
};

// Y(l, +-m) is a normalised Legendre polynomial in z times the real or imaginary part of
// (x + iy)^m. The loops unroll, so every square root is taken by the compiler.
template <int Degree, class T>
NGP_INLINE void spherical_harmonics(T x, T y, T z, T one, T* values) {
  T real = one, imaginary = one * 0.f;
  float diagonal = 0.28209479177387814f;  // the polynomial for l = m, a constant
  NGP_UNROLL
  for (int m = 0; m < Degree; ++m) {
    T legendre = one * diagonal, before = one * 0.f;
    NGP_UNROLL
    for (int l = m; l < Degree; ++l) {
      values[l * l + l - m] = legendre * imaginary;
      values[l * l + l + m] = legendre * real;
      const float up = sqrt((4.f * (l + 1) * (l + 1) - 1) / ((l + 1) * (l + 1) - m * m));
      const T next = (z * legendre - before) * up;
      before = legendre * (1 / up);
      legendre = next;
    }
    diagonal *= -sqrt((2.f * m + 3) / (2 * m + 2) * (m == 0 ? 2 : 1));
    const T turned = real * x - imaginary * y;
    imaginary = real * y + imaginary * x;
    real = turned;
  }
}

// A value with its derivatives by x, y and z, so that the one recurrence also gives the gradient.
template <class T>
struct Dual {
  T value, by[3];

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

}  // namespace ngp
