// Adam, four values a thread. Where all four gradients are zero, nothing else is read or written.
#include "ngp/cuda/kernels/memory.cuh"
#include "ngp/cuda/kernels/table_gradient.cuh"
#include "ngp/native/include/adam.h"

namespace ngp {

// AdamDense for a half table.
struct AdamScaled {  // GPU: (sums.n_floats + sums.n_halves) / 4 threads
  AdamRule rule;
  TableSums sums;
  Half* values;       // [sums.n_floats + sums.n_halves] in place
  BFloat16* means;    // [sums.n_floats + sums.n_halves] in place
  BFloat16* squares;  // [sums.n_floats + sums.n_halves] in place
};

// Stochastic rounding: up, with the probability of the part that is cut off. `noise` holds 16
// random bits. A value that the type holds exactly stays as it is.
NGP_INLINE void round_into(float& to, float value, uint32_t) { to = value; }

NGP_INLINE void round_into(BFloat16& to, float value, uint32_t noise) {
  to = BFloat16((__float_as_uint(value) + noise) >> 16);
}

NGP_INLINE void round_into(Half& to, float value, uint32_t noise) {
  to = to_half(__uint_as_float((__float_as_uint(value) + (noise >> 3)) & ~0x1FFFu));
}

template <class Value, class Moment>
struct Parameter {
  AdamRule rule;
  Value* values;
  Moment* means;  // never touched without momentum
  Moment* squares;

  template <bool HasMomentum, int N>
  NGP_INLINE void update(int64_t at, const Pack<float, N>& scaled, float unscale) const {
    bool touched = false;
    for (int k = 0; k < N; ++k) touched |= scaled[k] != 0;
    if (!touched) return;
    auto value = load<N>(values + at);
    auto mean = HasMomentum ? load<N>(means + at) : Pack<Moment, N>{},
         square = load<N>(squares + at);
    NGP_UNROLL
    for (int k = 0; k < N; ++k) {
      const AdamState<float> state = {to_float(value[k]), to_float(mean[k]), to_float(square[k])};
      const AdamState<float> next = state.stepped<HasMomentum>(rule, unscale * scaled[k]);
      const uint32_t noise = rounding_noise(scramble(rule.seed), uint32_t(at + k));
      round_into(value[k], next.value, noise >> 16);
      round_into(mean[k], next.mean, noise & 0xFFFF);
      round_into(square[k], next.square, noise & 0xFFFF);
    }
    store(values + at, value);
    if (HasMomentum) store(means + at, mean);
    store(squares + at, square);
  }

  // Updates `n` values from `first`, N at a time.
  template <int N, class Gradient>
  NGP_INLINE void update_range(int64_t first, int64_t n, const Gradient* gradient,
                               float unscale = 1) const {
    for_each_thread(n / N, [&](int64_t pack) {
      const int64_t at = first + N * pack;
      const Pack<float, N> scaled = load_floats<N>(gradient + N * pack);
      rule.beta1 != 0 ? update<true>(at, scaled, unscale) : update<false>(at, scaled, unscale);
    });
  }
};

template <class Value, class Moment>
NGP_INLINE void update_dense(const AdamDense& args) {
  const Parameter<Value, Moment> parameter = {args.rule, static_cast<Value*>(args.values),
                                              static_cast<Moment*>(args.means),
                                              static_cast<Moment*>(args.squares)};
  const int64_t n_left = args.n_values % 4, n_whole = args.n_values - n_left;
  parameter.template update_range<4>(0, n_whole, args.gradient);
  parameter.template update_range<1>(n_whole, n_left, args.gradient + n_whole);
}

NGP_KERNEL(AdamDense, AdamDense) {
  args.storage == kHalf ? update_dense<Half, BFloat16>(args) : update_dense<float, float>(args);
}

// Levels are multiples of 16 entries, so no value is left over.
NGP_KERNEL(AdamScaled, AdamScaled) {
  const Parameter<Half, BFloat16> parameter = {args.rule, args.values, args.means, args.squares};
  const TableSums& sums = args.sums;
  parameter.update_range<4>(0, sums.n_floats, sums.floats);
  parameter.update_range<4>(sums.n_floats, sums.n_halves, sums.halves, 1 / scale_for(*sums.bound));
}

}  // namespace ngp
