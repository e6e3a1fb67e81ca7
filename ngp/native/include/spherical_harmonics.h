// Real orthonormal spherical harmonics with the Condon-Shortley sign, at index l^2 + l + m.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

// Y(l, +-m) is a normalised Legendre polynomial in z times the real or imaginary part of
// (x + iy)^m. The loops unroll, so every square root is taken by the compiler.
template <int Degree, class T>
NGP_INLINE void spherical_harmonics(T x, T y, T z, T one, T* values) {
  T real = one, imaginary = one * 0.f;
  float diagonal = 0.28209479177387814f;  // the polynomial for l = m, a constant
#pragma GCC unroll 8
  for (int m = 0; m < Degree; ++m) {
    T legendre = one * diagonal, before = one * 0.f;
#pragma GCC unroll 8
    for (int l = m; l < Degree; ++l) {
      values[l * l + l - m] = legendre * imaginary;
      values[l * l + l + m] = legendre * real;
      const float up = __builtin_sqrtf((4.f * (l + 1) * (l + 1) - 1) / ((l + 1) * (l + 1) - m * m));
      const T next = (z * legendre - before) * up;
      before = legendre * (1 / up);
      legendre = next;
    }
    diagonal *= -__builtin_sqrtf((2.f * m + 3) / (2 * m + 2) * (m == 0 ? 2 : 1));
    const T turned = real * x - imaginary * y;
    imaginary = real * y + imaginary * x;
    real = turned;
  }
}

}  // namespace ngp
