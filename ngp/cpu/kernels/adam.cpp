// Adam that leaves a value and its moments alone when its gradient is zero or not finite.
#include <algorithm>

#include "ngp/cpu/kernels/hash_grid.h"
#include "ngp/native/include/random.h"

namespace ngp {
namespace {

template <class Value, class Moment>
struct Parameter {
  Value* values;
  Moment* means;
  Moment* squares;

  // Updates the vector at `at`. Its rounding noise is that of position `index`.
  NGP_INLINE void update(const AdamRule& rule, int64_t at, int64_t index, Floats gradient) const {
    constexpr float kLargest = 1e18f;  // its square is still a float
    const Ints moved = (gradient != 0.f) & (abs(gradient) < kLargest);
    const Floats value = load_floats(values + at);
    const bool has_momentum = rule.beta1 != 0;  // without it, the means are never touched
    const Floats mean = has_momentum ? load_floats(means + at) : Floats{};
    const Floats square = load_floats(squares + at);
    const Floats new_mean = mean + (1 - rule.beta1) * (gradient - mean);
    const Floats new_square = square + (1 - rule.beta2) * (gradient * gradient - square);
    const Floats new_value = value - rule.rate * new_mean / (sqrt(new_square) + rule.epsilon);
    const Uints noise = random_bits(rule.seed, Uints(lane_numbers()) + uint32_t(index));
    store_rounded(values + at, moved ? new_value : value, noise >> 16);
    if (has_momentum) store_rounded(means + at, moved ? new_mean : mean, noise & 0xFFFF);
    store_rounded(squares + at, moved ? new_square : square, noise & 0xFFFF);
  }

  void update_range(const AdamRule& rule, int64_t begin, int64_t end, const float* gradient) const {
    for (; begin + kLanes <= end; begin += kLanes)
      update(rule, begin, begin, load(gradient + begin));
    if (const int n = end - begin) {
      Value last_values[kLanes] = {};
      Moment last_means[kLanes] = {}, last_squares[kLanes] = {};
      float last_gradient[kLanes] = {};
      std::copy_n(values + begin, n, last_values);
      std::copy_n(means + begin, n, last_means);
      std::copy_n(squares + begin, n, last_squares);
      std::copy_n(gradient + begin, n, last_gradient);
      Parameter{last_values, last_means, last_squares}.update(rule, 0, begin, load(last_gradient));
      std::copy_n(last_values, n, values + begin);
      std::copy_n(last_means, n, means + begin);
      std::copy_n(last_squares, n, squares + begin);
    }
  }

  // Visits only vectors with a gradient, and zeroes it. Listing them first avoids a branch that
  // cannot be predicted, and tells what to prefetch.
  void update_touched(const AdamRule rule, int64_t first, int64_t count, float* gradient) const {
    constexpr int kChunk = 256;
    for_blocks(0, count, kChunk * kLanes, [&](int64_t begin, int n) {
      int touched[kChunk], n_touched = 0;
      for (int i = 0; i < n; i += kLanes) {
        touched[n_touched] = i;
        n_touched += lane_bits(load(gradient + begin + i) != 0.f) != 0;
      }
      for (int k = 0; k < n_touched; ++k) {
        const int64_t at = begin + touched[k];
        update(rule, first + at, first + at, load(gradient + at));
        store(gradient + at, Floats{});
      }
    });
  }
};

template <class Body>
void with_parameter(int32_t storage, void* values, void* means, void* squares, const Body& body) {
  if (storage == kHalf) {
    body(Parameter<Half, BFloat16>{(Half*)values, (BFloat16*)means, (BFloat16*)squares});
  } else {
    body(Parameter<float, float>{(float*)values, (float*)means, (float*)squares});
  }
}

}  // namespace

NGP_KERNEL(AdamDense) {
  with_parameter(args.storage, args.values, args.means, args.squares, [&](auto parameter) {
    parallel_ranges(host, args.n_values, 1 << 15, [&](int64_t begin, int64_t end, int) {
      parameter.update_range(args.rule, begin, end, args.gradient);
    });
  });
  return 0;
}

NGP_KERNEL(AdamFactored) {
  Arena arena(host);
  TableGradient gradient(args.grid, args.n_points, args.points, args.d_features, host, arena);
  if (!arena.fits()) return arena.bytes();
  with_parameter(args.grid.storage, args.grid.table, args.means, args.squares, [&](auto parameter) {
    gradient.for_each_slice([&](int64_t first, int64_t count, float* sums) {
      parameter.update_touched(args.rule, first, count, sums);
    });
  });
  return 0;
}

}  // namespace ngp
