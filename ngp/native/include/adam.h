// Adam that leaves a value and its moments alone when its gradient is zero or not finite.
#pragma once

#include "ngp/native/include/hash_grid.h"
#include "ngp/native/include/random.h"

namespace ngp {

struct AdamRule {
  float rate;  // with the bias corrections folded in
  float beta1;
  float beta2;
  float epsilon;
  float decay;    // the part of itself that a value loses when it moves
  uint32_t seed;  // of the stochastic rounding to 16 bits
};

struct AdamDense {  // GPU: ceil_div(n_values, 4) threads
  AdamRule rule;
  Storage storage;
  int64_t n_values;
  void* values;           // [n_values] float or Half by storage, in place
  void* means;            // [n_values] float or BFloat16 by storage, in place
  void* squares;          // [n_values] float or BFloat16 by storage, in place
  const float* gradient;  // [n_values]
};

// Of a grid's table, whose storage and size they are given.
struct Moments {
  Storage storage;
  int64_t n_values;
  void* means;    // [n_values] float or BFloat16 by storage, in place
  void* squares;  // [n_values] float or BFloat16 by storage, in place
};

// The same update of a grid's table, with the gradient still in the form it left the network in.
struct AdamFactored {
  AdamRule rule;
  Grid grid;
  Moments moments;
  int64_t n_points;
  int64_t n_columns;        // of which the first are the grid's features
  const float* points;      // [n_points, grid.n_dims]
  const float* d_features;  // [n_points, n_columns]
};

constexpr float kLargestGradient = 1e18f;  // its square is still a float

template <class T>
struct AdamState {
  T value, mean, square;

  template <bool HasMomentum>
  NGP_INLINE AdamState stepped(const AdamRule& rule, T gradient) const {
    const auto moved = (gradient != 0.f) & (abs(gradient) < kLargestGradient);
    const T new_mean = HasMomentum ? mean + (1 - rule.beta1) * (gradient - mean) : gradient;
    const T new_square = square + (1 - rule.beta2) * (gradient * gradient - square);
    const T new_value =
        (1 - rule.decay) * value - quotient(rule.rate * new_mean, sqrt(new_square) + rule.epsilon);
    return {moved ? new_value : value, moved ? new_mean : mean, moved ? new_square : square};
  }
};

// The high half rounds the value at `index`, and the low half its moments. One value's noise has to
// be random from step to step, but may depend on its neighbours'.
template <class Uint>
NGP_INLINE Uint rounding_noise(uint32_t scrambled_seed, Uint index) {
  return index * kGolden + scrambled_seed;
}

}  // namespace ngp
