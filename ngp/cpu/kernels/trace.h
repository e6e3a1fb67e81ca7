// The fused path: march, encode, run the sample MLP and composite, for a tile of rays at a time.
#pragma once

#include <algorithm>

#include "ngp/cpu/kernels/hash_grid.h"
#include "ngp/cpu/kernels/march.h"
#include "ngp/cpu/kernels/mlp.h"
#include "ngp/native/include/trace.h"

namespace ngp {

// All that a ray has gathered. The tape keeps one for each ray.
struct RayState {
  float channels[kChannels];
  RaySums sums;
};

// The loss's derivatives by all that.
struct RayGradient {
  alignas(64) float d_channels[kChannels];
  RayAdjoint adjoint;
};

// Up to a block of the samples that counted, in the order they were composited.
struct Page {
  struct Sample {
    float point[3];
    float distance, arc, transmittance, density, alpha;
    int32_t ray;
  };
  int64_t previous;  // the tile's page before this one, or -1
  int64_t count;
  int64_t unused[6];  // aligns the features to a cache line
  Sample samples[kBlock];

  // Rows of grid features follow the struct, and then perhaps the sample MLP's activations.
  float* features() { return reinterpret_cast<float*>(this + 1); }
  float* activations(const Network& mlp) { return features() + kBlock * mlp.input_stride(); }
  static int64_t floats(const Network& mlp, bool with_activations) {
    return kPageHeaderFloats + kBlock * mlp.input_stride() +
           with_activations * mlp.activation_floats();
  }
  static Page* at(const Tape& tape, int64_t index) {
    return reinterpret_cast<Page*>(tape.pages + index * tape.page_floats);
  }
};

// Appends one tile's samples to the tape.
class Recorder {
 public:
  Recorder(const Tape& tape, std::atomic<int64_t>& n_pages_taken, int64_t tile, const Network& mlp,
           bool with_activations)
      : tape_(tape),
        n_pages_taken_(n_pages_taken),
        tile_(tile),
        mlp_(mlp),
        with_activations_(with_activations) {}
  ~Recorder() {
    tape_.tiles[2 * tile_] = index_;
    tape_.tiles[2 * tile_ + 1] = count_;
  }

  // The sample is number `i` of a block that went through the MLP.
  NGP_INLINE void add(const Page::Sample& sample, int i, const float* features,
                      const float* activations) {
    const int row = count_++ % kBlock, stride = mlp_.input_stride();
    if (row == 0) turn_page();
    if (!page_) return;
    page_->count = row + 1;
    page_->samples[row] = sample;
    for (int k = 0; k < stride; k += kLanes)
      store(page_->features() + row * stride + k, load(features + i * stride + k));
    if (with_activations_) mlp_.copy_activations(page_->activations(mlp_), row, activations, i);
  }

 private:
  void turn_page() {
    const int64_t previous = std::exchange(index_, n_pages_taken_++);
    page_ = index_ < tape_.n_pages ? Page::at(tape_, index_) : nullptr;
    if (page_) page_->previous = previous;
  }

  const Tape& tape_;
  std::atomic<int64_t>& n_pages_taken_;
  const int64_t tile_;
  const Network& mlp_;
  const bool with_activations_;
  Page* page_ = nullptr;
  int64_t index_ = -1;
  uint32_t count_ = 0;
};

// A field with its networks packed and a workspace for each thread.
class Tracer {
 public:
  Tracer(const Field& field, Access access, const Host& host, Arena& arena);
  void pack();  // once the arena fits

  // Marches the tile's rays to the end. `first_ray` numbers them for the field's faint_period.
  void gather(const Tile& tile, int64_t first_ray, RayState* states, Recorder* recorder,
              int thread) const;

  // Runs the ray MLP on the rays that met something. Calls visit(n, rays, inputs, colors) for each
  // block of them: `colors` has ray_mlp.output_stride() floats a row.
  template <class Visit>
  void shade(const Tile& tile, const RayState* states, int thread, const Visit& visit) const {
    int32_t rays[kMaxTile], n_hits = 0;
    for (int ray = 0; ray < tile.n_rays; ++ray) {
      rays[n_hits] = ray;
      n_hits += states[ray].sums.weight != 0;
    }
    for_blocks(0, n_hits, kBlock, [&](int64_t first, int n) {
      alignas(64) float inputs[kBlock][kHarmonics + kChannels];
      ray_inputs(tile, states, rays + first, n, inputs);
      visit(n, rays + first, inputs[0], ray_mlp.forward(inputs[0], n, rows[thread]));
    });
  }

  // Shades the tile's rays, asks differentiate(ray, rendered) for each one's gradient, and takes
  // that back through the ray MLP.
  template <class Differentiate>
  void back_through_shading(const Tile& tile, const RayState* states, RayGradient* gradients,
                            float* d_weights, int thread,
                            const Differentiate& differentiate) const {
    constexpr float kBlack[3] = {};
    const auto start = [&](int ray, const float* color, float* d_color) __attribute__((noinline)) {
      const RaySums& sums = states[ray].sums;
      const float opacity = opacity_of(sums, field.min_transmittance);
      const Rendered d =
          differentiate(ray, Rendered{{opacity * color[0], opacity * color[1], opacity * color[2]},
                                      opacity,
                                      sums.distance * inverse_weight(sums),
                                      sums.distortion});
      gradients[ray].adjoint = adjoint_of(sums, d.opacity, d.depth, d.distortion);
      for (int c = 0; d_color && c < 3; ++c) {
        d_color[c] = d.color[c] * opacity;
        gradients[ray].adjoint.d_weight += d.color[c] * color[c];
      }
    };
    for (int ray = 0; ray < tile.n_rays; ++ray) {
      if (states[ray].sums.weight != 0) continue;
      gradients[ray] = {};
      start(ray, kBlack, nullptr);
    }
    shade(tile, states, thread, [&](int n, const int32_t* rays, float* inputs, float* colors) {
      const int stride = ray_mlp.output_stride();
      float* d_colors = ray_mlp.d_outputs(rows[thread]);
      std::fill_n(d_colors, n * stride, 0.f);
      for (int i = 0; i < n; ++i) start(rays[i], colors + i * stride, d_colors + i * stride);
      back_through_ray_mlp(n, rays, inputs, states, gradients, d_weights, thread);
    });
  }

  // A tile's pages must come from last to first. Returns the rows of gradients by the features.
  const float* back_through_page(Page& page, const float* activations, RayGradient* gradients,
                                 float* d_weights, int thread) const;

  const Field& field;
  Network sample_mlp, ray_mlp;
  Shares<float> rows;  // for either network

 private:
  static void ray_inputs(const Tile& tile, const RayState* states, const int32_t* rays, int n,
                         float (*inputs)[kHarmonics + kChannels]);
  void back_through_ray_mlp(int n, const int32_t* rays, const float* inputs, const RayState* states,
                            RayGradient* gradients, float* d_weights, int thread) const;

  const Host& host_;
  Encoder encoder_;
  Shares<float> features_;
};

}  // namespace ngp
