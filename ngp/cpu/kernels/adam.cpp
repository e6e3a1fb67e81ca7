// Adam, a vector of values at a time.
#include <algorithm>

#include "ngp/cpu/kernels/adam.h"

namespace ngp {
namespace {

// The methods work on a copy of it, which no store can alias, so its members stay in registers.
template <class Value, class Moment, bool HasMomentum>
struct Parameter {
  AdamRule rule;
  Value* values;
  Moment* means;  // never touched without momentum
  Moment* squares;

  // Updates the vector at `at`. Its rounding noise is that of position `index`.
  NGP_INLINE void update(int64_t at, int64_t index, Floats gradient) const {
    const AdamState<Floats> state = {load_floats(values + at),
                                     HasMomentum ? load_floats(means + at) : Floats{},
                                     load_floats(squares + at)};
    const auto [value, mean, square] = state.stepped<HasMomentum>(rule, gradient);
    const Uints noise =
        rounding_noise(rule.seed + uint32_t(index) * kGolden, Uints(lane_numbers()));
    store_rounded(values + at, value, noise >> 16);
    if (HasMomentum) store_rounded(means + at, mean, noise & 0xFFFF);
    store_rounded(squares + at, square, noise & 0xFFFF);
  }

  void update_range(int64_t begin, int64_t end, const float* gradient) const {
    for (const Parameter copy = *this; begin + kLanes <= end; begin += kLanes)
      copy.update(begin, begin, load(gradient + begin));
    if (const int n = end - begin) {
      Value last_values[kLanes] = {};
      Moment last_means[kLanes] = {}, last_squares[kLanes] = {};
      float last_gradient[kLanes] = {};
      std::copy_n(values + begin, n, last_values);
      std::copy_n(means + begin, n, last_means);
      std::copy_n(squares + begin, n, last_squares);
      std::copy_n(gradient + begin, n, last_gradient);
      Parameter{rule, last_values, last_means, last_squares}.update(0, begin, load(last_gradient));
      std::copy_n(last_values, n, values + begin);
      std::copy_n(last_means, n, means + begin);
      std::copy_n(last_squares, n, squares + begin);
    }
  }

  // Visits only vectors with a gradient, and zeroes it. Listing them first avoids a branch that
  // cannot be predicted.
  void update_touched(int64_t first, int64_t count, float* gradient) const {
    constexpr int kChunk = 128 * kLanes;
    const Parameter copy = *this;
    for (int64_t begin = 0; begin < count; begin += kChunk) {
      const int n = min<int64_t>(kChunk, count - begin);
      int touched[kChunk / kLanes], n_touched = 0;
      for (int i = 0; i < n; i += kLanes) {
        touched[n_touched] = i;
        n_touched += lane_bits(load(gradient + begin + i) != 0.f) != 0;
      }
      for (int k = 0; k < n_touched; ++k) {
        const int64_t at = begin + touched[k];
        copy.update(first + at, first + at, load(gradient + at));
        store(gradient + at, Floats{});
      }
    }
  }
};

// Calls body(parameter) with the arrays' types, and whether there is momentum, in its type.
template <class Args, class Body>
void with_parameter(AdamRule rule, const Args& args, void* values, const Body& body) {
  rule.seed = scramble(rule.seed);
  const auto with_types = [&](auto* typed_values, auto* means) {
    using Value = std::remove_pointer_t<decltype(typed_values)>;
    using Moment = std::remove_pointer_t<decltype(means)>;
    Moment* squares = static_cast<Moment*>(args.squares);
    if (rule.beta1 == 0)
      return body(Parameter<Value, Moment, false>{rule, typed_values, means, squares});
    body(Parameter<Value, Moment, true>{rule, typed_values, means, squares});
  };
  if (args.storage == kHalf) return with_types((Half*)values, (BFloat16*)args.means);
  with_types((float*)values, (float*)args.means);
}

}  // namespace

NGP_KERNEL(AdamDense) {
  with_parameter(args.rule, args, args.values, [&](auto parameter) {
    parallel_ranges(host, args.n_values, 1 << 15, [&](int64_t begin, int64_t end, int) {
      parameter.update_range(begin, end, args.gradient);
    });
  });
  return 0;
}

void TableUpdate::operator()(int64_t first, int64_t count, float* gradient) const {
  with_parameter(rule, moments, grid.table,
                 [&](auto parameter) { parameter.update_touched(first, count, gradient); });
}

NGP_KERNEL(AdamFactored) {
  Arena arena(host);
  RowsGradient gradient(args.grid, args.n_points, host, arena);
  if (!arena.fits()) return arena.bytes();
  const TableUpdate update = {args.rule, args.grid, args.moments};
  gradient.sum(args.points, args.d_features, args.n_columns, update);
  return 0;
}

}  // namespace ngp
