// The argument structs of kernels that only a GPU has. ngp/cuda/abi.py mirrors them.
#pragma once

#include "ngp/native/include/abi.h"
#include "ngp/native/include/mesh_abi.h"

namespace ngp {

// A table's gradient. It starts at zero.
struct TableSums {
  int64_t n_floats;
  int64_t n_halves;
  float* floats;  // for the first levels
  Half* halves;   // optional; for the rest, multiplied by the loss scale
  float* bound;   // optional like them; the loss scale is scale_for(bound)
};

struct Scatter {
  Grid grid;
  int64_t n_points;
  const float* points;
  const float* d_features;
  TableSums sums;
};

// AdamDense for a half table.
struct AdamScaled {
  AdamRule rule;
  TableSums sums;
  Half* values;
  BFloat16* means;
  BFloat16* squares;
};

// One axis of the distance transform: target[i] = min over k of max(|k|, source[i + k * stride]).
struct Spread {
  int32_t resolution;
  int32_t stride;
  const uint8_t* source;
  uint8_t* target;
};

struct RayRecord;
struct SampleRecord;

// What the backward pass needs of a forward pass. The samples that counted are packed without gaps,
// in the order that warps came by with them.
struct Records {
  int64_t n_rays;
  int64_t capacity;
  int32_t n_features;
  RayRecord* rays;  // optional, like the next three: without them nothing is recorded
  float* ray_inputs;
  SampleRecord* samples;
  float* features;
  // They start at zero. The first counts bundles of rays taken, and the last, a cache line away,
  // samples. Running out of capacity is no fault: the last then tells how much is needed.
  int64_t* counters;
};

struct TraceRays {
  Field field;
  Rays rays;
  Records records;
  float* color;  // as in TraceForward
  float* opacity;
  float* depth;
  float* distortion;
};

struct TracePixels {
  RenderFrame frame;
  Records records;
};

// The way back from the ray MLP's inputs to the sample MLP's outputs.
struct Replay {
  Records records;
  float step;
  float min_gradient_density;
  const float* d_color;
  const float* d_opacity;
  const float* d_depth;
  const float* d_distortion;
  const float* d_ray_inputs;
  int64_t n_samples;
  float* points;
  float* d_outputs;
};

// The faces that may touch each tile, in no particular order.
struct Bins {
  Raster raster;
  int64_t n_tiles;
  int64_t n_entries;
  int64_t* ends;     // without `entries`, counts; with them, each bin's start, moved to its end
  int32_t* entries;  // optional
};

struct RasterizeBins {
  Rasterize rasterize;
  Bins bins;
  float* depths;  // optional like the faces, which are sorted by them
};

}  // namespace ngp
