// The middle of the fused path's gradient. It runs between the backward kernels of the two MLPs,
// and takes a warp through each ray's records from back to front.
#include "ngp/cuda/kernels/composite.cuh"
#include "ngp/cuda/kernels/records.cuh"

namespace ngp {

// The way back from the ray MLP's inputs to the sample MLP's outputs.
struct Replay {  // GPU: records.n_rays warps
  Records records;
  float step;
  float min_gradient_density;
  const float* d_color;       // [records.n_rays, 3]
  const float* d_opacity;     // [records.n_rays]
  const float* d_depth;       // [records.n_rays]
  const float* d_distortion;  // [records.n_rays]
  const float* d_ray_inputs;  // [records.n_rays, kRayInputs]
  int64_t n_samples;
  float* points;     // [n_samples, 3]
  float* d_outputs;  // [n_samples, kChannels]
};

NGP_KERNEL(Replay, Replay) {
  const Records& records = args.records;
  for_each_warp(records.n_rays, [&](int64_t ray) {
    const RayRecord state = records.rays[ray];
    if (state.last.count == 0) return;
    RayAdjoint adjoint =
        adjoint_of(state.sums, args.d_opacity[ray], args.d_depth[ray], args.d_distortion[ray]);
    for (int c = 0; c < 3; ++c) adjoint.d_weight += args.d_color[3 * ray + c] * state.color[c];

    const int64_t means = ray * kRayInputs + kHarmonics;
    float d_channels[kDensityChannel], along_mean = 0;
    NGP_UNROLL
    for (int c = 0; c < kDensityChannel; ++c) {
      d_channels[c] = args.d_ray_inputs[means + c] * inverse_weight(state.sums);
      along_mean += d_channels[c] * records.ray_inputs[means + c];
    }
    if (state.sums.weight > kMinWeight) adjoint.d_weight -= along_mean;

    for (Run run = state.last; run.count > 0; run = records.samples[run.first].place.previous) {
      const int64_t slot = run.first + lane();
      const bool present = lane() < run.count;
      const SampleRecord sample = present ? records.samples[slot] : SampleRecord{};
      const SampleRecord::Place& place = sample.place;
      Pack<float, kChannels> d_outputs;
      float d_values = 0;
      NGP_UNROLL
      for (int c = 0; c < kDensityChannel; ++c) {
        const float squashed = to_float(sample.squashed[c]);
        d_values += d_channels[c] * squashed;
        d_outputs[c] = place.transmittance * place.alpha * d_channels[c] * squash_slope(squashed);
      }
      const float d_thickness = step_back_together(adjoint, place.transmittance, place.alpha,
                                                   d_values, place.distance, place.arc, args.step);
      if (!present) continue;
      d_outputs[kDensityChannel] =
          d_log_density(args.step * d_thickness, place.density, args.min_gradient_density);
      store(args.d_outputs + slot * kChannels, d_outputs);
      for (int axis = 0; axis < 3; ++axis) args.points[3 * slot + axis] = place.point[axis];
    }
  });
}

}  // namespace ngp
