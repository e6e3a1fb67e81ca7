// The grid encoding in any layout: the vertices around a point, their weights, and derivatives.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

enum Interpolation : int32_t { kNearest, kLinear, kSmoothstep };
// How a vertex's coordinates, each times its stride, make an index. hash_grid.h explains kPaired.
enum Addressing : int64_t { kSum, kXor, kPaired };

struct EncodingLevel {
  int64_t start;  // first entry in the table
  int64_t n_entries;
  Addressing addressing;
  int64_t modulus;  // of the index
  int64_t strides[4];
};

// A multiresolution grid in tiny-cuda-nn's layouts or, if `clamped`, in that of Grid.
struct GridEncoding {
  int32_t n_dims;
  int32_t n_features;
  int32_t n_levels;
  Interpolation interpolation;
  int32_t clamped;
  Storage storage;
  int64_t n_entries;
  const EncodingLevel* levels;  // [n_levels]
  const float* scales;          // [n_levels]: cells in a unit of length
  const void* table;            // [n_entries, n_features] float or Half by storage
};

// With `tangents`, both kernels put the features' derivative along them in the features' place.
struct GridEncodingForward {
  GridEncoding grid;
  int64_t n_points;
  const float* points;    // [n_points, grid.n_dims]
  const float* tangents;  // [n_points, grid.n_dims] optional
  float* features;        // [n_points, grid.n_levels * grid.n_features]
};

struct GridEncodingBackward {
  GridEncoding grid;
  int64_t n_points;
  const float* points;      // [n_points, grid.n_dims]
  const float* tangents;    // [n_points, grid.n_dims] optional
  const float* d_features;  // [n_points, grid.n_levels * grid.n_features]
  float* d_points;          // [n_points, grid.n_dims] optional
  float* d_table;           // [grid.n_entries, grid.n_features] optional
};

// A value, and how fast it changes as the point moves along its tangent. Where a kernel has no use
// for the rate, the compiler drops it.
template <class T>
struct Jet {
  T value, rate;

  NGP_INLINE Jet operator+(const Jet& b) const { return {value + b.value, rate + b.rate}; }
  NGP_INLINE Jet operator-(const Jet& b) const { return {value - b.value, rate - b.rate}; }
  NGP_INLINE Jet operator*(const Jet& b) const {
    return {value * b.value, rate * b.value + value * b.rate};
  }
};

// The slope along `axis` of the blend of a cell's corners. Bit a of a corner's number is its side
// on axis a. The corners are blended down one axis at a time, but along this one subtracted.
template <int D, class T>
NGP_INLINE T slope_along(int axis, const T (&corners)[1 << D], const T (&fraction)[D]) {
  T blend[1 << D];
  for (int k = 0; k < 1 << D; ++k) blend[k] = corners[k];
  NGP_UNROLL
  for (int a = 0; a < D; ++a) {
    for (int k = 0; k < 1 << (D - 1 - a); ++k) {
      const T rise = blend[2 * k + 1] - blend[2 * k];
      blend[k] = a == axis ? rise : blend[2 * k] + fraction[a] * rise;
    }
  }
  return blend[0];
}

// A point's cell at one level. Bit a of a corner's number is its side on axis a.
template <int D, class T, class Uint>
class Stencil {
 public:
  static constexpr int kCorners = 1 << D;

  NGP_INLINE Stencil(const GridEncoding& grid, int level, const T (&point)[D],
                     const T (&tangent)[D])
      : level_(grid.levels[level]) {
    const float scale = grid.scales[level];
    NGP_UNROLL
    for (int axis = 0; axis < D; ++axis) {
      const Place place = grid.clamped ? clamped(point[axis], scale) : open(point[axis], scale);
      const T w = place.fraction, pace = place.pace, rate = pace * tangent[axis];
      cell_[axis] = Uint(truncate(place.cell));
      if (grid.interpolation == kLinear) {
        blend_[axis] = {w, rate};
        pace_[axis] = {pace, T{}};
      } else if (grid.interpolation == kSmoothstep) {
        const T slope = 6.f * w * (1.f - w);
        blend_[axis] = {w * w * (3.f - 2.f * w), slope * rate};
        pace_[axis] = {slope * pace, (6.f - 12.f * w) * rate * pace};
      } else {
        blend_[axis] = pace_[axis] = {T{}, T{}};
      }
    }
  }

  // Each corner's entry within the level.
  NGP_INLINE void locate(Uint (&entries)[kCorners]) const {
    const uint32_t modulus = uint32_t(level_.modulus);
    const bool mixed = level_.addressing != kSum;
    // Doubling from the last axis leaves the first for the end, where addressings differ.
    entries[0] = Uint{};
    NGP_UNROLL
    for (int axis = D - 1; axis >= 0; --axis) {
      const uint32_t stride = uint32_t(level_.strides[axis]);
      const Uint low = cell_[axis] * stride, high = low + stride;
      const bool by_xor = axis == 0 ? level_.addressing == kXor : mixed;
      NGP_UNROLL
      for (int corner = 0; corner < kCorners; corner += 2 << axis) {
        entries[corner + (1 << axis)] = by_xor ? entries[corner] ^ high : entries[corner] + high;
        entries[corner] = by_xor ? entries[corner] ^ low : entries[corner] + low;
      }
    }
    const bool is_power_of_two = (modulus & (modulus - 1)) == 0;
    NGP_UNROLL
    for (int corner = 0; corner < kCorners; ++corner) {
      Uint& entry = entries[corner];
      entry = is_power_of_two ? entry & (modulus - 1) : modulo(entry, modulus);
      if (corner % 2 && level_.addressing == kPaired) entry = entries[corner - 1] + 1u;
    }
  }

  NGP_INLINE void weigh(Jet<T> (&weights)[kCorners]) const {
    weights[0] = {splat<T>(1.f), T{}};
    NGP_UNROLL
    for (int axis = 0; axis < D; ++axis) {
      NGP_UNROLL
      for (int corner = 0; corner < 1 << axis; ++corner) {
        weights[corner + (1 << axis)] = weights[corner] * blend_[axis];
        weights[corner] = weights[corner] - weights[corner + (1 << axis)];
      }
    }
  }

  // The derivative, by one coordinate, of the blend of a value at each corner.
  NGP_INLINE Jet<T> slope(int axis, const Jet<T> (&corners)[kCorners]) const {
    return pace_[axis] * slope_along<D>(axis, corners, blend_);
  }

 private:
  struct Place {
    T cell, fraction;
    T pace;  // the fraction's derivative by the coordinate
  };

  // As in hash_grid.h.
  NGP_INLINE static Place clamped(T x, float scale) {
    const T inside = clamp(x, 0.f, 1.f), scaled = inside * scale;
    const T cell = min(floor(scaled), splat<T>(scale - 1));
    return {cell, scaled - cell, inside == x ? splat<T>(scale) : T{}};
  }

  // Cells go on past the unit cube. A coordinate that is NaN, or whose cell has no 32-bit number,
  // counts as 0.
  NGP_INLINE static Place open(T x, float scale) {
    const T wanted = x * scale + 0.5f;
    const auto valid = abs(wanted) < 2147483648.f;
    const T scaled = valid ? wanted : splat<T>(0.5f), cell = floor(scaled);
    return {cell, scaled - cell, valid ? splat<T>(scale) : T{}};
  }

  const EncodingLevel& level_;
  Uint cell_[D];
  Jet<T> blend_[D];  // the upper side's weight on each axis,
  Jet<T> pace_[D];   // and its derivative by that coordinate
};

}  // namespace ngp
