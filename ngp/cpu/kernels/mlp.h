// The fully fused MLP: a block of rows passes through every layer without leaving the cache.
#pragma once

#include "ngp/cpu/kernels/host.h"
#include "ngp/native/include/mlp.h"

namespace ngp {

// An MLP's weights, laid out for the matrix kernel. Every width is padded to a multiple of 16.
//
// A thread brings its own `rows`: row_floats() of memory for one block's activations and gradients.
class Network {
 public:
  static constexpr int kMaxLayers = 17;

  Network(const Mlp& mlp, Arena& arena);
  void pack();  // once the arena fits

  int input_stride() const { return layers_[0].n_in; }
  int output_stride() const { return layers_[n_layers_ - 1].n_out; }
  int64_t row_floats() const { return row_floats_; }
  int64_t gradient_floats() const { return gradient_floats_; }

  // `inputs` has input_stride() floats a row, with finite padding. Returns the outputs.
  float* forward(const float* inputs, int n, float* rows) const;

  // forward() leaves its activations in the first activation_floats() of `rows`.
  int64_t activation_floats() const { return d_rows_; }
  const float* outputs(const float* activations) const {
    return activations + layers_[n_layers_ - 1].outputs_at;
  }
  NGP_INLINE void copy_activations(float* to, int to_row, const float* from, int from_row) const {
    for (const Layer* layer = layers_; layer < layers_ + n_layers_; ++layer) {
      const int64_t at = layer->outputs_at, n = layer->n_out;
      for (int64_t k = 0; k < n; k += kLanes)
        store(to + at + to_row * n + k, load(from + at + from_row * n + k));
    }
  }

  // The caller fills d_outputs(), with zero padding. backward() then adds to `gradient` and
  // returns the gradient by the inputs.
  float* d_outputs(float* rows) const { return rows + d_rows_; }
  float* backward(const float* inputs, int n, const float* activations, float* rows,
                  float* gradient) const;

  // The same two for `n` <= kBlock / 2 rows of values that are followed by `n` rows of tangents.
  float* forward_pairs(const float* inputs, int n, float* rows) const;
  float* backward_pairs(const float* inputs, int n, float* rows, float* gradient) const;

  // Sums the tasks' gradients in a fixed order and writes them in the layout of the weights.
  void sum_gradients(const Host& host, Shares<float> gradients, int64_t n_tasks,
                     float* d_weights) const;

 private:
  struct Layer {
    int n_in, n_out;            // padded
    int n_true_in, n_true_out;  // as in the weights
    Activation activation;
    int64_t weights_at, gradient_at, outputs_at;
    float* by_input;   // [n_in, n_out]
    float* by_output;  // [n_out, n_in]
    float* biases;
  };

  // Only the first `n_biased` of the `n` rows have had the biases added.
  void add_gradient(const Layer& layer, const float* in, const float* d_out, int n, int n_biased,
                    float* gradient) const;

  const Mlp& mlp_;
  Layer layers_[kMaxLayers];
  int n_layers_;
  int64_t d_rows_, d_size_, row_floats_, gradient_floats_;
};

// How many items a task takes when each task sums a weight gradient of its own. It depends on the
// items alone, so the sum has the same bits for any number of threads.
inline int64_t gradient_task_size(int64_t n_items, int64_t multiple) {
  constexpr int kMaxTasks = 128;
  return round_up(max<int64_t>(ceil_div(n_items, kMaxTasks), 1), multiple);
}

}  // namespace ngp
