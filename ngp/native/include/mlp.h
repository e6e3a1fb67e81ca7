// The MLP, its activations and their derivatives. The backend supplies exp().
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

enum Activation : int32_t {
  kNone,
  kRelu,
  kLeakyRelu,
  kSigmoid,
  kTanh,
  kExp,
  kSoftplus,
  kSquareplus
};

struct Mlp {
  int32_t n_inputs;
  int32_t n_outputs;
  int32_t width;
  int32_t n_hidden_layers;
  Activation activation;
  Activation output_activation;
  int32_t has_biases;
  int64_t n_weights;
  const float* weights;  // [n_weights]: each layer's matrix as [outputs, inputs], then its biases
};

struct MlpForward {
  Mlp mlp;
  int64_t n_rows;
  const float* inputs;  // [n_rows, mlp.n_inputs]
  float* outputs;       // [n_rows, mlp.n_outputs]
};

// With `tangents`, the outputs' derivative along them takes the outputs' place, and is written too.
struct MlpBackward {
  Mlp mlp;
  int64_t n_rows;
  const float* inputs;     // [n_rows, mlp.n_inputs]
  const float* d_outputs;  // [n_rows, mlp.n_outputs]
  float* d_inputs;         // [n_rows, mlp.n_inputs]
  float* d_weights;        // [mlp.n_weights]
  const float* tangents;   // [n_rows, mlp.n_inputs] optional
  float* output_tangents;  // [n_rows, mlp.n_outputs] optional
};

constexpr float kLeak = 0.01f;
constexpr float kZoom = 10.f;  // Softplus and squareplus are f(10 x) / 10, as in tiny-cuda-nn.

// ln(1 + x) for x in [0, 1], as the series of 2 atanh(x / (2 + x)).
template <class T>
NGP_INLINE T log_of_one_plus(T x) {
  const T s = quotient(x, 2.f + x);
  T series = {};
  NGP_UNROLL
  for (int power = 13; power > 0; power -= 2) series = series * (s * s) + 2.f / power;
  return series * s;
}

// NaN stays NaN.
template <class T>
NGP_INLINE T activated(Activation activation, T x) {
  switch (activation) {
    case kRelu:
      return x < 0.f ? T{} : x;
    case kLeakyRelu:
      return x < 0.f ? kLeak * x : x;
    case kSigmoid:
      return 1.f / (1.f + exp(-x));
    case kTanh:
      return 2.f / (1.f + exp(-2.f * x)) - 1.f;
    case kExp:
      return exp(x);
    case kSoftplus:
      return max(T{}, x) + log_of_one_plus(exp(-kZoom * abs(x))) * (1 / kZoom);
    case kSquareplus:
      return 0.5f * (x + sqrt(x * x + 4 / (kZoom * kZoom)));
    default:
      return x;
  }
}

// Each activation's slope can be told from its output, so its input is never kept.
template <class T>
NGP_INLINE T through_activation(Activation activation, T output, T d_output) {
  switch (activation) {
    case kRelu:
      return output > 0.f ? d_output : T{};
    case kLeakyRelu:
      return output > 0.f ? d_output : kLeak * d_output;
    case kSigmoid:
      return d_output * output * (1.f - output);
    case kTanh:
      return d_output * (1.f - output * output);
    case kExp:
      return d_output * output;
    case kSoftplus:
      return d_output * (1.f - exp(-kZoom * output));
    case kSquareplus:
      return d_output * quotient(output * output, output * output + 1 / (kZoom * kZoom));
    default:
      return d_output;
  }
}

constexpr bool is_curved(int32_t activation) { return activation > kLeakyRelu; }

// The derivative of the slope by the output, which is the second derivative over the first.
template <class T>
NGP_INLINE T bend_of(Activation activation, T output) {
  switch (activation) {
    case kSigmoid:
      return 1.f - 2.f * output;
    case kTanh:
      return -2.f * output;
    case kExp:
      return splat<T>(1.f);
    case kSoftplus:
      return kZoom * exp(-kZoom * output);
    case kSquareplus: {
      const T root = kZoom * output * output + 1 / kZoom;
      return quotient(2.f * output, root * root);
    }
    default:
      return T{};
  }
}

// The way back through an activation for a value and its tangent, both known by their outputs.
template <class T>
NGP_INLINE void pair_through_activation(Activation activation, T output, T tangent, T& d_output,
                                        T& d_tangent) {
  d_output = through_activation(activation, output, d_output);
  if (is_curved(activation)) d_output += bend_of(activation, output) * tangent * d_tangent;
  d_tangent = through_activation(activation, output, d_tangent);
}

}  // namespace ngp
