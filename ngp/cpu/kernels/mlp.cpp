#include <algorithm>

#include "ngp/cpu/kernels/matmul.h"
#include "ngp/cpu/kernels/mlp.h"

namespace ngp {
namespace {

// ReLU is not here: it is applied as the product leaves the registers.
void activate(Activation activation, float* values, int count) {
  if (activation == kNone || activation == kRelu) return;
  for (int i = 0; i < count; i += kLanes)
    store(values + i, activated(activation, load(values + i)));
}

void through_activation(Activation activation, const float* outputs, float* d_outputs, int count) {
  if (activation == kNone) return;
  for (int i = 0; i < count; i += kLanes)
    store(d_outputs + i,
          ngp::through_activation(activation, load(outputs + i), load(d_outputs + i)));
}

// Returns `rows` as they are if they need no padding, else a padded copy in `buffer`.
const float* padded(const float* rows, int n_rows, int width, float* buffer, int stride) {
  if (width == stride) return rows;
  std::fill_n(buffer, n_rows * stride, 0.f);
  copy_rows(buffer, stride, rows, width, n_rows, width);
  return buffer;
}

void multiply(const float* a, int a_stride, const float* b, int m, int n, int depth,
              float* product) {
  matmul({a, a_stride, 1}, b, m, n, depth,
         [=](int row, int column, Floats sum) { store(product + row * n + column, sum); });
}

// MlpBackward with tangents, for the `n` <= kBlock / 2 rows from `first`.
void differentiate_pairs(const MlpBackward& args, const Network& network, int64_t first, int n,
                         float* inputs, float* rows, float* gradient) {
  const int n_in = args.mlp.n_inputs, in_stride = network.input_stride();
  const int n_out = args.mlp.n_outputs, out_stride = network.output_stride();
  std::fill_n(inputs, 2 * n * in_stride, 0.f);
  copy_rows(inputs, in_stride, args.inputs + first * n_in, n_in, n, n_in);
  copy_rows(inputs + n * in_stride, in_stride, args.tangents + first * n_in, n_in, n, n_in);
  const float* tangents = network.forward_pairs(inputs, n, rows) + n * out_stride;
  copy_rows(args.output_tangents + first * n_out, n_out, tangents, out_stride, n, n_out);
  float* d_outputs = network.d_outputs(rows);
  std::fill_n(d_outputs, 2 * n * out_stride, 0.f);
  copy_rows(d_outputs + n * out_stride, out_stride, args.d_outputs + first * n_out, n_out, n,
            n_out);
  const float* d_inputs = network.backward_pairs(inputs, n, rows, gradient);
  copy_rows(args.d_inputs + first * n_in, n_in, d_inputs, in_stride, n, n_in);
}

}  // namespace

Network::Network(const Mlp& mlp, Arena& arena) : mlp_(mlp), n_layers_(mlp.n_hidden_layers + 1) {
  int64_t n_weights = 0;
  d_rows_ = d_size_ = gradient_floats_ = 0;
  for (int l = 0; l < n_layers_; ++l) {
    const bool last = l == n_layers_ - 1;
    Layer& layer = layers_[l];
    layer.n_true_in = l == 0 ? mlp.n_inputs : mlp.width;
    layer.n_true_out = last ? mlp.n_outputs : mlp.width;
    layer.n_in = round_up(layer.n_true_in, 16);
    layer.n_out = round_up(layer.n_true_out, 16);
    layer.activation = Activation(last ? mlp.output_activation : mlp.activation);
    layer.weights_at = n_weights;
    layer.gradient_at = gradient_floats_;
    layer.outputs_at = d_rows_;
    layer.by_input = arena.take<float>(layer.n_in * layer.n_out);
    layer.by_output = arena.take<float>(layer.n_in * layer.n_out);
    layer.biases = arena.take<float>(layer.n_out);
    n_weights += layer.n_true_out * (layer.n_true_in + mlp.has_biases);
    gradient_floats_ += layer.n_out * (layer.n_in + 1);
    d_rows_ += kBlock * layer.n_out;
    d_size_ = max<int64_t>(d_size_, kBlock * max(layer.n_in, layer.n_out));
  }
  row_floats_ = d_rows_ + 2 * d_size_;
}

void Network::pack() {
  for (int l = 0; l < n_layers_; ++l) {
    const Layer& layer = layers_[l];
    const float* matrix = mlp_.weights + layer.weights_at;
    std::fill_n(layer.by_output, layer.n_in * layer.n_out, 0.f);
    copy_rows(layer.by_output, layer.n_in, matrix, layer.n_true_in, layer.n_true_out,
              layer.n_true_in);
    for (int out = 0; out < layer.n_out; ++out)
      for (int in = 0; in < layer.n_in; ++in)
        layer.by_input[in * layer.n_out + out] = layer.by_output[out * layer.n_in + in];
    std::fill_n(layer.biases, layer.n_out, 0.f);
    if (mlp_.has_biases)
      std::copy_n(matrix + layer.n_true_in * layer.n_true_out, layer.n_true_out, layer.biases);
  }
}

float* Network::forward(const float* inputs, int n, float* rows) const {
  float* outputs = nullptr;
  for (int l = 0; l < n_layers_; ++l, inputs = outputs) {
    const Layer& layer = layers_[l];
    outputs = rows + layer.outputs_at;
    const Floats lowest = splat<Floats>(layer.activation == kRelu ? 0.f : -__builtin_inff());
    matmul({inputs, layer.n_in, 1}, layer.by_input, n, layer.n_out, layer.n_true_in,
           [=, biases = layer.biases, stride = layer.n_out](int row, int column, Floats sum) {
             store(outputs + row * stride + column, max(lowest, sum + load(biases + column)));
           });
    activate(layer.activation, outputs, n * layer.n_out);
  }
  return outputs;
}

NGP_INLINE void Network::add_gradient(const Layer& layer, const float* in, const float* d_out,
                                      int n, int n_biased, float* gradient) const {
  const int n_in = layer.n_in, n_out = layer.n_out;
  float* d_matrix = gradient + layer.gradient_at;
  matmul({d_out, 1, n_out}, in, layer.n_true_out, n_in, n, [=](int row, int column, Floats sum) {
    store(d_matrix + row * n_in + column, load(d_matrix + row * n_in + column) + sum);
  });
  for (int column = 0; mlp_.has_biases && column < n_out; column += kLanes) {
    float* d_biases = d_matrix + n_in * n_out + column;
    Floats sum = load(d_biases);
    for (int row = 0; row < n_biased; ++row) sum += load(d_out + row * n_out + column);
    store(d_biases, sum);
  }
}

float* Network::backward(const float* inputs, int n, const float* activations, float* rows,
                         float* gradient) const {
  float *d_out = rows + d_rows_, *d_in = d_out + d_size_;
  for (int l = n_layers_ - 1; l >= 0; --l, std::swap(d_out, d_in)) {
    const Layer& layer = layers_[l];
    const int n_in = layer.n_in, n_out = layer.n_out;
    const float* in = l == 0 ? inputs : activations + layers_[l - 1].outputs_at;
    const bool masked = l < n_layers_ - 1 && layer.activation == kRelu;
    if (!masked)
      through_activation(layer.activation, activations + layer.outputs_at, d_out, n * n_out);
    add_gradient(layer, in, d_out, n, n, gradient);
    // A ReLU before this layer masks the product as it leaves the registers.
    const bool keep_all = l == 0 || layers_[l - 1].activation != kRelu;
    const Ints kept = splat<Ints>(-int(keep_all));
    matmul({d_out, n_out, 1}, layer.by_output, n, n_in, layer.n_true_out,
           [=](int row, int column, Floats sum) {
             const int at = row * n_in + column;
             store(d_in + at, Ints(sum) & (kept | (load(in + at) > 0.f)));
           });
  }
  return d_out;
}

float* Network::forward_pairs(const float* inputs, int n, float* rows) const {
  float* outputs = nullptr;
  for (int l = 0; l < n_layers_; ++l, inputs = outputs) {
    const Layer& layer = layers_[l];
    const int n_out = layer.n_out;
    outputs = rows + layer.outputs_at;
    multiply(inputs, layer.n_in, layer.by_input, 2 * n, n_out, layer.n_true_in, outputs);
    float* tangents = outputs + n * n_out;
    for (int row = 0; row < n; ++row) {
      for (int column = 0, at = row * n_out; column < n_out; column += kLanes, at += kLanes) {
        const Floats output =
            activated(layer.activation, load(outputs + at) + load(layer.biases + column));
        store(outputs + at, output);
        store(tangents + at,
              ngp::through_activation(layer.activation, output, load(tangents + at)));
      }
    }
  }
  return outputs;
}

float* Network::backward_pairs(const float* inputs, int n, float* rows, float* gradient) const {
  // Without a curved activation the values' gradients stay zero, and their rows are skipped.
  const int skip = is_curved(mlp_.activation) || is_curved(mlp_.output_activation) ? 0 : n;
  float *d_out = rows + d_rows_, *d_in = d_out + d_size_;
  for (int l = n_layers_ - 1; l >= 0; --l, std::swap(d_out, d_in)) {
    const Layer& layer = layers_[l];
    const int n_in = layer.n_in, n_out = layer.n_out, half = n * n_out;
    const float* in = l == 0 ? inputs : rows + layers_[l - 1].outputs_at;
    const float* out = rows + layer.outputs_at;
    for (int at = 0; at < half; at += kLanes) {
      Floats d_output = load(d_out + at), d_tangent = load(d_out + half + at);
      pair_through_activation(layer.activation, load(out + at), load(out + half + at), d_output,
                              d_tangent);
      store(d_out + at, d_output);
      store(d_out + half + at, d_tangent);
    }
    const float* d_live = d_out + skip * n_out;
    add_gradient(layer, in + skip * n_in, d_live, 2 * n - skip, n - skip, gradient);
    std::fill_n(d_in, skip * n_in, 0.f);
    multiply(d_live, n_out, layer.by_output, 2 * n - skip, n_in, layer.n_true_out,
             d_in + skip * n_in);
  }
  return d_out;
}

void Network::sum_gradients(const Host& host, Shares<float> gradients, int64_t n_tasks,
                            float* d_weights) const {
  if (n_tasks == 0) {
    std::fill_n(d_weights, mlp_.n_weights, 0.f);
    return;
  }
  float* total = gradients[0];
  parallel_ranges(host, gradient_floats_, 512, [&](int64_t begin, int64_t end, int) {
    for (int64_t task = 1; task < n_tasks; ++task)
      for (int64_t i = begin; i < end; i += kLanes)
        store(total + i, load(total + i) + load(gradients[task] + i));
  });
  for (int l = 0; l < n_layers_; ++l) {
    const Layer& layer = layers_[l];
    const float* from = total + layer.gradient_at;
    float* to = d_weights + layer.weights_at;
    copy_rows(to, layer.n_true_in, from, layer.n_in, layer.n_true_out, layer.n_true_in);
    if (mlp_.has_biases)
      std::copy_n(from + layer.n_in * layer.n_out, layer.n_true_out,
                  to + layer.n_true_in * layer.n_true_out);
  }
}

NGP_KERNEL(MlpForward) {
  Arena arena(host);
  Network network(args.mlp, arena);
  const int n_in = args.mlp.n_inputs, n_out = args.mlp.n_outputs, stride = network.input_stride();
  const auto rows = arena.take_each<float>(host.n_threads, network.row_floats());
  const auto buffers = arena.take_each<float>(host.n_threads, kBlock * stride);
  if (!arena.fits()) return arena.bytes();
  network.pack();
  parallel_ranges(host, args.n_rows, 8 * kBlock, [&](int64_t begin, int64_t end, int thread) {
    for_blocks(begin, end, kBlock, [&](int64_t first, int n) {
      const float* inputs = padded(args.inputs + first * n_in, n, n_in, buffers[thread], stride);
      const float* outputs = network.forward(inputs, n, rows[thread]);
      copy_rows(args.outputs + first * n_out, n_out, outputs, network.output_stride(), n, n_out);
    });
  });
  return 0;
}

// Runs the forward pass again, which is cheaper than reading its activations back from memory.
NGP_KERNEL(MlpBackward) {
  Arena arena(host);
  Network network(args.mlp, arena);
  const int n_in = args.mlp.n_inputs, n_out = args.mlp.n_outputs, stride = network.input_stride();
  const int64_t task_size = gradient_task_size(args.n_rows, 8 * kBlock);
  const int64_t n_tasks = ceil_div(args.n_rows, task_size);
  const auto rows = arena.take_each<float>(host.n_threads, network.row_floats());
  const auto buffers = arena.take_each<float>(host.n_threads, kBlock * stride);
  const auto gradients = arena.take_each<float>(n_tasks, network.gradient_floats());
  if (!arena.fits()) return arena.bytes();
  network.pack();
  parallel_ranges(host, args.n_rows, task_size, [&](int64_t begin, int64_t end, int thread) {
    float* gradient = gradients[begin / task_size];
    std::fill_n(gradient, network.gradient_floats(), 0.f);
    if (args.tangents) {
      return for_blocks(begin, end, kBlock / 2, [&](int64_t first, int n) {
        differentiate_pairs(args, network, first, n, buffers[thread], rows[thread], gradient);
      });
    }
    for_blocks(begin, end, kBlock, [&](int64_t first, int n) {
      const float* inputs = padded(args.inputs + first * n_in, n, n_in, buffers[thread], stride);
      network.forward(inputs, n, rows[thread]);
      float* d_outputs = network.d_outputs(rows[thread]);
      std::fill_n(d_outputs, n * network.output_stride(), 0.f);
      copy_rows(d_outputs, network.output_stride(), args.d_outputs + first * n_out, n_out, n,
                n_out);
      const float* d_inputs = network.backward(inputs, n, rows[thread], rows[thread], gradient);
      copy_rows(args.d_inputs + first * n_in, n_in, d_inputs, stride, n, n_in);
    });
  });
  network.sum_gradients(host, gradients, n_tasks, args.d_weights);
  return 0;
}

}  // namespace ngp
