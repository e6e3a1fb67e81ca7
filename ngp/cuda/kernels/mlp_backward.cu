// The MLP's gradients. Each warp takes 16 rows forward again and back, and leaves every layer's
// inputs and output gradients in shared memory. Then the warps divide the weights among them, and
// each sums its tiles over the rows of the whole block.
//
// For second derivatives, the 16 rows are 8 pairs of a value and its tangent.
#include "ngp/cuda/kernels/mlp.cuh"

namespace ngp {

using Shape = MlpShape<NGP_MLP>;
constexpr int kLast = Shape::kLast;
constexpr int kRows = Shape::kPairs ? kTile / 2 : kTile;  // of the batch, in a tile

struct Activations {
  SharedTile inputs[Shape::first_input(kLast) + Shape::in_tiles(kLast)];
  SharedTile d_outputs[Shape::first_output(kLast) + Shape::out_tiles(kLast)];
  float unscales[kLast + 1];  // each layer's gradients have a loss scale of their own
};

struct BlockMemory {
  Network<Shape> network;
  Activations per_warp[kWarps];
};

// A value that is not finite spoils its own row in any case, and must not cost the others digits.
template <int N>
NGP_INLINE float largest_finite(const FloatTile (&tiles)[N]) {
  float largest = 0;
  NGP_UNROLL
  for (int i = 0; i < 8 * N; ++i) {
    const float size = abs(tiles[i / 8].rows[i / 4 % 2][i % 4]);
    largest = size <= kLargestFloat ? max(size, largest) : largest;
  }
  return warp_max(largest);
}

// Past this row, a tile that starts at `first` has nothing of the batch.
NGP_INLINE int64_t end_of(const MlpBackward& args, int64_t first) {
  return Shape::kPairs ? min(args.n_rows, first + kRows) : args.n_rows;
}

// The gradient by a layer's sums, from that by its outputs, which are output_at(side, k).
template <int Layer, class OutputAt>
NGP_INLINE FloatTile through_layer(const OutputAt& output_at, FloatTile d) {
  constexpr Activation kActivation = Shape::activation(Layer);
  if constexpr (Shape::kPairs) {
    NGP_UNROLL
    for (int k = 0; k < 4; ++k)
      pair_through_activation(kActivation, output_at(0, k), output_at(1, k), d.rows[0][k],
                              d.rows[1][k]);
    return d;
  } else {
    return FloatTile::of([&](int side, int k) {
      return through_activation(kActivation, output_at(side, k), d.rows[side][k]);
    });
  }
}

// Takes the gradient by a layer's sums down to the network's inputs. All results are multiplied by
// `gain`.
template <int Layer>
NGP_INLINE void descend(const MlpBackward& args, const Network<Shape>& network, Activations& saved,
                        int64_t first, const FloatTile (&d_sums)[Shape::out_tiles(Layer)],
                        float gain = 1) {
  constexpr int kInTiles = Shape::in_tiles(Layer), kOutTiles = Shape::out_tiles(Layer);
  const float scale = scale_for(largest_finite(d_sums)), unscale = 1 / scale;
  if (lane() == 0) saved.unscales[Layer] = gain * unscale;
  Tile scaled[kOutTiles];
  NGP_UNROLL
  for (int out = 0; out < kOutTiles; ++out) {
    scaled[out] = Tile::of(d_sums[out], scale);
    saved.d_outputs[Shape::first_output(Layer) + out].store(scaled[out]);
  }

  const auto d_inputs = [&](int in) {
    FloatTile sums = {};
    NGP_UNROLL
    for (int out = 0; out < kOutTiles; ++out) {
      const SharedTile& weights = network.weights[Shape::number_of({Layer, out, in})];
      multiply_add(sums, scaled[out], weights.load_transposed());
    }
    return FloatTile::of([&](int side, int k) { return unscale * sums.rows[side][k]; });
  };
  if constexpr (Layer == 0) {
    NGP_UNROLL
    for (int in = 0; in < kInTiles; ++in) {
      const FloatTile d = d_inputs(in);
      store_tile<Shape::kInputs>(
          args.d_inputs, end_of(args, first), first, in,
          FloatTile::of([&](int side, int k) { return gain * d.rows[side][k]; }));
    }
  } else {
    FloatTile below[kInTiles];
    NGP_UNROLL
    for (int in = 0; in < kInTiles; ++in) {
      const FloatTile d_hidden = d_inputs(in);
      const Tile hidden = saved.inputs[Shape::first_input(Layer) + in].reload();
      below[in] =
          through_layer<Layer - 1>([&](int side, int k) { return hidden.at(side, k); }, d_hidden);
    }
    descend<Layer - 1>(args, network, saved, first, below, gain);
  }
}

NGP_INLINE void forward_backward(const MlpBackward& args, const Network<Shape>& network,
                                 Activations& saved, int64_t first) {
  constexpr int kOutTiles = Shape::out_tiles(kLast);
  FloatTile outputs[kOutTiles], d_sums[kOutTiles];
  NGP_UNROLL
  for (int out = 0; out < kOutTiles; ++out)
    d_sums[out] = load_tile<Shape::kOutputs>(args.d_outputs, args.n_rows, first, out);
  network.forward_rows(args.inputs, args.n_rows, first, outputs, saved.inputs);
  NGP_UNROLL
  for (int out = 0; out < kOutTiles; ++out) {
    d_sums[out] = through_layer<kLast>([&](int side, int k) { return outputs[out].rows[side][k]; },
                                       d_sums[out]);
  }
  descend<kLast>(args, network, saved, first, d_sums);
}

// Every result is linear in the tangents, so they are scaled to a size that suits halves.
NGP_INLINE void forward_backward_in_pairs(const MlpBackward& args, const Network<Shape>& network,
                                          Activations& saved, int64_t first) {
  constexpr int kInTiles = Shape::in_tiles(0), kOutTiles = Shape::out_tiles(kLast);
  constexpr float kHeadroom = 1024;  // for tangents to grow on their way through the layers
  const int64_t end = end_of(args, first);
  FloatTile tangents[kInTiles];
  NGP_UNROLL
  for (int in = 0; in < kInTiles; ++in)
    tangents[in] = load_tile<Shape::kInputs>(args.tangents, end, first, in);
  const float scale = scale_for(largest_finite(tangents)) / kHeadroom, gain = 1 / scale;
  Tile inputs[kInTiles];
  NGP_UNROLL
  for (int in = 0; in < kInTiles; ++in) {
    const FloatTile values = load_tile<Shape::kInputs>(args.inputs, end, first, in);
    inputs[in] = Tile::of(FloatTile::of([&](int side, int k) {
      return side ? scale * tangents[in].rows[0][k] : values.rows[0][k];
    }));
  }
  FloatTile outputs[kOutTiles], d_sums[kOutTiles];
  network.forward(inputs, outputs, saved.inputs);
  NGP_UNROLL
  for (int out = 0; out < kOutTiles; ++out) {
    const auto output_at = [&](int side, int k) { return outputs[out].rows[side][k]; };
    store_tile<Shape::kOutputs>(args.output_tangents, end, first, out,
                                FloatTile::of([&](int, int k) { return gain * output_at(1, k); }));
    const Quad d_tangents = load_tile<Shape::kOutputs>(args.d_outputs, end, first, out).rows[0];
    d_sums[out] = through_layer<kLast>(output_at, {Quad{}, d_tangents});
  }
  descend<kLast>(args, network, saved, first, d_sums, gain);
}

// Adds the gradient of a tile of weights, over the first `n_warps`.
NGP_INLINE void sum_over_rows(const Activations* per_warp, int n_warps, WeightTile tile,
                              FloatTile& sums) {
  const bool is_biases = Shape::kBiases && tile.in == Shape::in_tiles(tile.layer);
  for (const Activations* saved = per_warp; saved < per_warp + n_warps; ++saved) {
    const SharedTile* inputs = saved->inputs + Shape::first_input(tile.layer);
    const SharedTile* d_outputs = saved->d_outputs + Shape::first_output(tile.layer);
    FloatTile scaled = {};
    multiply_add(scaled, d_outputs[tile.out].load_transposed(),
                 is_biases ? tile_of_ones<Shape, true>() : inputs[tile.in].load_transposed());
    const float unscale = saved->unscales[tile.layer];
    sums = FloatTile::of(
        [&](int side, int k) { return sums.rows[side][k] + unscale * scaled.rows[side][k]; });
  }
}

NGP_INLINE void hand_in(float* d_weights, WeightTile tile, const FloatTile& sums) {
  NGP_UNROLL
  for (int i = 0; i < 8; ++i) {
    if (const int at = Shape::weight_at(tile, i / 4, i % 4); at >= 0)
      atomicAdd(d_weights + at, sums.rows[i / 4][i % 4]);
  }
}

// `d_weights` must start at zero.
NGP_KERNEL(MlpBackward, MlpBackward) {
  BlockMemory& block = shared<BlockMemory>();
  block.network.stage(args.mlp);

  // A warp keeps the sums of its first tiles in registers to the end, and hands in others at once.
  constexpr int kTiles = Shape::n_weight_tiles(), kShare = (kTiles + kWarps - 1) / kWarps;
  constexpr int kKept = kShare < 8 ? kShare : 8;
  FloatTile kept[kKept] = {};
  const auto for_each_kept = [&](const auto& body) {
    NGP_UNROLL
    for (int k = 0; k < kKept; ++k) {
      if (const int number = k * kWarps + warp_number(); number < kTiles)
        body(Shape::tile_numbered(number), kept[k]);
    }
  };

  for_each_block(ceil_div(args.n_rows, kWarps * kRows), [&](int64_t index) {
    const int64_t first = index * kWarps * kRows;
    const int n_warps = int(min<int64_t>(kWarps, ceil_div(args.n_rows - first, kRows)));
    __syncthreads();  // The weights are in place, and the last activations have been read.
    if (const int warp = warp_number(); warp < n_warps) {
      Activations& saved = block.per_warp[warp];
      if constexpr (Shape::kPairs) {
        forward_backward_in_pairs(args, block.network, saved, first + warp * kRows);
      } else {
        forward_backward(args, block.network, saved, first + warp * kRows);
      }
    }
    __syncthreads();
    for_each_kept([&](WeightTile tile, FloatTile& sums) {
      sum_over_rows(block.per_warp, n_warps, tile, sums);
    });
    for (int number = kKept * kWarps + warp_number(); number < kTiles; number += kWarps) {
      FloatTile sums = {};
      sum_over_rows(block.per_warp, n_warps, Shape::tile_numbered(number), sums);
      hand_in(args.d_weights, Shape::tile_numbered(number), sums);
    }
  });
  for_each_kept([&](WeightTile tile, FloatTile& sums) { hand_in(args.d_weights, tile, sums); });
}

}  // namespace ngp
