// The fused path: march, encode, run the sample MLP and composite, for a tile of rays at a time.
#pragma once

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

  // Rows of grid features follow the struct.
  float* features() { return reinterpret_cast<float*>(this + 1); }
  static Page* at(const Tape& tape, int64_t index) {
    return reinterpret_cast<Page*>(tape.pages + index * tape.page_floats);
  }
};

// Appends one tile's samples to the tape.
class Recorder {
 public:
  Recorder(const Tape& tape, std::atomic<int64_t>& n_pages_taken, int64_t tile, int stride)
      : tape_(tape), n_pages_taken_(n_pages_taken), tile_(tile), stride_(stride) {}
  ~Recorder() {
    tape_.tiles[2 * tile_] = index_;
    tape_.tiles[2 * tile_ + 1] = count_;
  }

  NGP_INLINE void add(const Page::Sample& sample, const float* features) {
    const int row = count_++ % kBlock;
    if (row == 0) turn_page();
    if (!page_) return;
    page_->count = row + 1;
    page_->samples[row] = sample;
    copy_rows(page_->features() + row * stride_, 0, features, 0, 1, stride_);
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
  const int stride_;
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

  const Field& field;
  Network sample_mlp, ray_mlp;
  Shares<float> rows;  // for either network

 private:
  static void ray_inputs(const Tile& tile, const RayState* states, const int32_t* rays, int n,
                         float (*inputs)[kHarmonics + kChannels]);

  const Host& host_;
  Encoder encoder_;
  Shares<float> features_;
};

}  // namespace ngp
