// A few values side by side: a point, a colour, a row of a table.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

// Calls body(0) to body(N - 1), unrolled, so that what it indexes can stay in registers.
template <int N, class Body>
NGP_INLINE void repeat(const Body& body) {
  if constexpr (N > 0) {
    repeat<N - 1>(body);
    body(N - 1);
  }
}

template <class T, int N>
struct Tuple {
  T values[N];

  NGP_INLINE T& operator[](int k) { return values[k]; }
  NGP_INLINE const T& operator[](int k) const { return values[k]; }

  // The tuple of make(0) to make(N - 1).
  template <class Make>
  static NGP_INLINE Tuple of(const Make& make) {
    Tuple made;
    repeat<N>([&](int k) NGP_LAMBDA { made[k] = make(k); });
    return made;
  }

  template <int Length>
  NGP_INLINE Tuple<T, Length> slice(int first) const {
    return Tuple<T, Length>::of([&](int k) NGP_LAMBDA { return values[first + k]; });
  }

  template <int Length>
  NGP_INLINE void set_slice(int first, const Tuple<T, Length>& part) {
    repeat<Length>([&](int k) NGP_LAMBDA { values[first + k] = part[k]; });
  }

  friend NGP_INLINE Tuple operator+(const Tuple& a, const Tuple& b) {
    return of([&](int k) NGP_LAMBDA { return a[k] + b[k]; });
  }

  friend NGP_INLINE Tuple operator-(const Tuple& a, const Tuple& b) {
    return of([&](int k) NGP_LAMBDA { return a[k] - b[k]; });
  }

  friend NGP_INLINE Tuple operator*(const Tuple& a, const Tuple& b) {
    return of([&](int k) NGP_LAMBDA { return a[k] * b[k]; });
  }

  friend NGP_INLINE Tuple operator*(const Tuple& a, T factor) {
    return of([&](int k) NGP_LAMBDA { return a[k] * factor; });
  }

  friend NGP_INLINE T sum(const Tuple& a) {
    T total = a[0];
    repeat<N - 1>([&](int k) NGP_LAMBDA { total = total + a[k + 1]; });
    return total;
  }

  friend NGP_INLINE T dot(const Tuple& a, const Tuple& b) { return sum(a * b); }
};

// The two others of three, in cyclic order.
constexpr int next(int k) { return (k + 1) % 3; }
constexpr int previous(int k) { return (k + 2) % 3; }

template <class T>
NGP_INLINE Tuple<T, 3> cross(const Tuple<T, 3>& a, const Tuple<T, 3>& b) {
  return {a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]};
}

}  // namespace ngp
