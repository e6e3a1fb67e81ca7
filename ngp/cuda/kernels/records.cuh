// What the fused forward pass writes down about each ray and each sample that counted.
#pragma once

#include "ngp/cuda/kernels/memory.cuh"
#include "ngp/native/include/trace.h"

namespace ngp {

constexpr int kRayInputs = kHarmonics + kDensityChannel;
constexpr int kSampleCounter = 17;

// Some samples of one ray that lie side by side in the records, front to back.
struct Run {
  int32_t first, count;
};

struct alignas(16) RayRecord {
  float opacity;
  float color[3];  // not premultiplied
  RaySums sums;
  Run last;
};

struct alignas(16) SampleRecord {
  struct alignas(16) Place {
    float point[3];
    float distance, arc, transmittance, density, alpha;
    Run previous;  // the ray's run before this sample's, or an empty one
  } place;
  Half squashed[kChannels];
};

constexpr int kRayRecordFloats = 12;
constexpr int kSampleRecordFloats = 20;
static_assert(sizeof(RayRecord) == 4 * kRayRecordFloats);
static_assert(sizeof(SampleRecord) == 4 * kSampleRecordFloats);

// What the backward pass needs of a forward pass. The samples that counted are packed without gaps,
// in the order that warps came by with them. Without the optional arrays nothing is recorded.
struct Records {
  int64_t n_rays;
  int64_t capacity;
  int32_t n_features;
  RayRecord* rays;        // [n_rays, kRayRecordFloats] float, optional
  float* ray_inputs;      // [n_rays, kRayInputs] optional
  SampleRecord* samples;  // [capacity, kSampleRecordFloats] float, optional
  float* features;        // [capacity, n_features] optional
  // The first counts bundles of rays taken, and the last, a cache line away, samples. Running out
  // of capacity is no fault: the last then tells how much is needed.
  int64_t* counters;  // [9, 2] zeroed
};

}  // namespace ngp
