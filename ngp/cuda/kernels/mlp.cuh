// The fully fused MLP. A warp takes 16 rows through every layer in its registers, with half
// operands and float sums. The weights wait in shared memory.
#pragma once

#include "ngp/cuda/kernels/tile.cuh"
#include "ngp/native/include/mlp.h"

namespace ngp {

// A tile of a layer's matrix. Biases are the first column of one more tile, after the inputs.
struct WeightTile {
  int layer, out, in;
};

// With `Pairs`, a tile holds 8 rows of values on side 0 and their tangents on side 1, so that each
// lane has both of a pair.
template <int Inputs, int Outputs, int Width, int HiddenLayers, int HiddenActivation,
          int OutputActivation, int Biases, bool Pairs = false>
struct MlpShape {
  static constexpr bool kPairs = Pairs;
  static constexpr int kInputs = Inputs, kOutputs = Outputs, kLast = HiddenLayers, kBiases = Biases;
  static constexpr int kWidthTiles = n_tiles(Width);

  static constexpr int n_in(int layer) { return layer == 0 ? Inputs : Width; }
  static constexpr int n_out(int layer) { return layer == kLast ? Outputs : Width; }
  static constexpr int in_tiles(int layer) { return n_tiles(n_in(layer)); }
  static constexpr int out_tiles(int layer) { return n_tiles(n_out(layer)); }
  static constexpr Activation activation(int layer) {
    return Activation(layer == kLast ? OutputActivation : HiddenActivation);
  }

  // Tiles are numbered layer after layer: those of the weights, of the inputs and of the outputs.
  static constexpr int number_of(WeightTile tile) {
    const int before =
        tile.layer == 0
            ? 0
            : kWidthTiles * (in_tiles(0) + Biases + (tile.layer - 1) * (kWidthTiles + Biases));
    return before + tile.out * (in_tiles(tile.layer) + Biases) + tile.in;
  }
  static constexpr int n_weight_tiles() { return number_of({kLast, out_tiles(kLast), 0}); }
  static constexpr int first_input(int layer) {
    return layer == 0 ? 0 : in_tiles(0) + (layer - 1) * kWidthTiles;
  }
  static constexpr int first_output(int layer) { return layer * kWidthTiles; }

  NGP_INLINE static WeightTile tile_numbered(int number) {
    int layer = 0;
    NGP_UNROLL
    for (int next = 1; next <= kLast; ++next) layer += number >= number_of({next, 0, 0});
    const int within = number - number_of({layer, 0, 0}), n_columns = in_tiles(layer) + Biases;
    return {layer, within / n_columns, within % n_columns};
  }

  // Where one of this lane's elements of a tile is in the flat weights, or -1 if it is padding.
  NGP_INLINE static int weight_at(WeightTile tile, int side, int k) {
    const int layer = tile.layer;
    const int first = layer == 0 ? 0 : Width * (Inputs + Biases + (layer - 1) * (Width + Biases));
    const int out = tile.out * kTile + tile_row_feature(side);
    const int in = tile.in * kTile + tile_column() + k;
    if (out >= n_out(layer)) return -1;
    if (in < n_in(layer)) return first + out * n_in(layer) + in;
    return in == in_tiles(layer) * kTile ? first + n_out(layer) * n_in(layer) + out : -1;
  }
};

// What biases are multiplied by: 1 for a value and 0 for a tangent.
template <class Shape, bool Transposed = false>
NGP_INLINE Tile tile_of_ones() {
  return Tile::of(FloatTile::of(
      [](int side, int k) { return Shape::kPairs && (Transposed ? k / 2 : side) ? 0.f : 1.f; }));
}

// An MLP in shared memory.
template <class Shape>
struct Network {
  static constexpr int kInTiles = Shape::in_tiles(0), kOutTiles = Shape::out_tiles(Shape::kLast);

  SharedTile weights[Shape::n_weight_tiles()];

  // For the whole block, which must then pass a barrier.
  NGP_INLINE void stage(const Mlp& mlp) {
    for (int number = warp_number(); number < Shape::n_weight_tiles(); number += kWarps) {
      const WeightTile tile = Shape::tile_numbered(number);
      weights[number].store(Tile::of(FloatTile::of([&](int side, int k) {
        const int at = Shape::weight_at(tile, side, k);
        return at < 0 ? 0.f : mlp.weights[at];
      })));
    }
  }

  // With `saved`, every layer's inputs are left there for the backward pass.
  template <int Layer = 0>
  NGP_INLINE void forward(const Tile (&inputs)[Shape::in_tiles(Layer)],
                          FloatTile (&outputs)[kOutTiles], SharedTile* saved = nullptr) const {
    NGP_UNROLL
    for (int in = 0; in < Shape::in_tiles(Layer); ++in)
      if (saved) saved[Shape::first_input(Layer) + in].store(inputs[in]);
    if constexpr (Layer == Shape::kLast) {
      NGP_UNROLL
      for (int out = 0; out < kOutTiles; ++out) outputs[out] = neurons<Layer>(inputs, out);
    } else {
      Tile hidden[Shape::kWidthTiles];
      NGP_UNROLL
      for (int out = 0; out < Shape::kWidthTiles; ++out)
        hidden[out] = Tile::of(neurons<Layer>(inputs, out));
      forward<Layer + 1>(hidden, outputs, saved);
    }
  }

  template <int Layer>
  NGP_INLINE FloatTile neurons(const Tile (&inputs)[Shape::in_tiles(Layer)], int out) const {
    constexpr int kTiles = Shape::in_tiles(Layer);
    const SharedTile* row = weights + Shape::number_of({Layer, out, 0});
    FloatTile sums = {};
    NGP_UNROLL
    for (int in = 0; in < kTiles; ++in) multiply_add(sums, inputs[in], row[in].load());
    if constexpr (Shape::kBiases) multiply_add(sums, tile_of_ones<Shape>(), row[kTiles].load());
    return FloatTile::of([&](int side, int k) {
      constexpr Activation kActivation = Shape::activation(Layer);
      if (!Shape::kPairs || side == 0) return activated(kActivation, sums.rows[side][k]);
      return through_activation(kActivation, activated(kActivation, sums.rows[0][k]),
                                sums.rows[1][k]);
    });
  }

  // Runs the 16 rows from `first` of a matrix in global memory.
  NGP_INLINE void forward_rows(const float* matrix, int64_t n_rows, int64_t first,
                               FloatTile (&outputs)[kOutTiles], SharedTile* saved = nullptr) const {
    Tile inputs[kInTiles];
    NGP_UNROLL
    for (int in = 0; in < kInTiles; ++in)
      inputs[in] = Tile::of(load_tile<Shape::kInputs>(matrix, n_rows, first, in));
    forward(inputs, outputs, saved);
  }
};

}  // namespace ngp
