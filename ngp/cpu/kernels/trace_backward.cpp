// The gradient of the fused path: the ray MLP first, then the tape's samples from back to front.
#include <algorithm>

#include "ngp/cpu/kernels/trace.h"

namespace ngp {
namespace {

// The loss's derivatives by everything that a ray has gathered.
struct RayGradient {
  alignas(64) float d_channels[kChannels];
  RayAdjoint adjoint;
};

void through_shading(const TraceBackward& args, const Tracer& tracer, int64_t first_ray, int n_rays,
                     RayGradient* gradients, float* d_weights, int thread) {
  const RayState* states = reinterpret_cast<const RayState*>(args.tape.rays) + first_ray;
  for (int64_t ray = 0, at = first_ray; ray < n_rays; ++ray, ++at) {
    gradients[ray] = {
        {},
        adjoint_of(states[ray].sums, args.d_opacity[at], args.d_depth[at], args.d_distortion[at])};
  }

  Tile tile;
  tile.read(args.rays, first_ray, n_rays);
  const Network& mlp = tracer.ray_mlp;
  tracer.shade(tile, states, thread, [&](int n, const int32_t* rays, float* inputs, float* colors) {
    const int stride = mlp.output_stride();
    float* d_colors = mlp.d_outputs(tracer.rows[thread]);
    std::fill_n(d_colors, n * stride, 0.f);
    for (int i = 0; i < n; ++i) {
      for (int c = 0; c < 3; ++c) {
        const float d_color = args.d_color[(first_ray + rays[i]) * 3 + c];
        d_colors[i * stride + c] =
            d_color * opacity_of(states[rays[i]].sums, args.field.min_transmittance);
        gradients[rays[i]].adjoint.d_weight += d_color * colors[i * stride + c];
      }
    }
    const float* d_inputs = mlp.backward(inputs, n, tracer.rows[thread], d_weights);
    for (int i = 0; i < n; ++i) {
      const RayState& state = states[rays[i]];
      RayGradient& gradient = gradients[rays[i]];
      const int at = i * mlp.input_stride() + kHarmonics;
      Floats along_mean = {};
      for (int c = 0; c < kChannels; c += kLanes) {
        const Floats d_sum = load(d_inputs + at + c) * inverse_weight(state.sums);
        store(gradient.d_channels + c, d_sum);
        along_mean += d_sum * load(inputs + at + c);
      }
      if (state.sums.weight > kMinWeight)
        gradient.adjoint.d_weight -= sum_lanes<kLanes>(along_mean);
    }
  });
}

// Writes the page's points and feature gradients from row `first` of the results.
void through_page(const TraceBackward& args, const Tracer& tracer, Page& page, int64_t first,
                  RayGradient* gradients, float* d_weights, int thread) {
  const Network& mlp = tracer.sample_mlp;
  const float step = args.field.volume.step, min_gradient_density = args.field.min_gradient_density;
  const float* outputs = mlp.forward(page.features(), page.count, tracer.rows[thread]);
  float* d_outputs = mlp.d_outputs(tracer.rows[thread]);
  for (int i = page.count - 1; i >= 0; --i) {
    const Page::Sample& sample = page.samples[i];
    RayGradient& gradient = gradients[sample.ray];
    Floats products = {};
    for (int c = 0; c < kChannels; c += kLanes) {
      const Floats d_channels = load(gradient.d_channels + c);
      const Floats squashed = squash(load(outputs + i * kChannels + c));
      products += d_channels * squashed;
      store(d_outputs + i * kChannels + c,
            sample.transmittance * sample.alpha * d_channels * squash_slope(squashed));
    }
    const float d_density = step * gradient.adjoint.step_back(sample.transmittance, sample.alpha,
                                                              sum_lanes<kLanes>(products),
                                                              sample.distance, sample.arc, step);
    d_outputs[i * kChannels + kDensityChannel] =
        d_log_density(d_density, sample.density, min_gradient_density);
    std::copy_n(sample.point, 3, args.points + (first + i) * 3);
  }
  const int width = args.field.sample_mlp.n_inputs;
  const float* d_features =
      mlp.backward(page.features(), page.count, tracer.rows[thread], d_weights);
  copy_rows(args.d_features + first * width, width, d_features, mlp.input_stride(), page.count,
            width);
}

}  // namespace

NGP_KERNEL(TraceBackward) {
  const Tape& tape = args.tape;
  Arena arena(host);
  Tracer tracer(args.field, Access::kScattered, host, arena);
  const int64_t task_size = gradient_task_size(tape.n_tiles, 1);
  const int64_t n_tasks = ceil_div(tape.n_tiles, task_size);
  const auto d_sample_mlp = arena.take_each<float>(n_tasks, tracer.sample_mlp.gradient_floats());
  const auto d_ray_mlp = arena.take_each<float>(n_tasks, tracer.ray_mlp.gradient_floats());
  int64_t* tile_ends = arena.take<int64_t>(tape.n_tiles);
  if (!arena.fits()) return arena.bytes();
  tracer.pack();
  for (int64_t tile = 0, end = 0; tile < tape.n_tiles; ++tile)
    tile_ends[tile] = end += tape.tiles[2 * tile + 1];

  parallel_ranges(host, tape.n_tiles, task_size, [&](int64_t begin, int64_t end, int thread) {
    const int64_t task = begin / task_size;
    std::fill_n(d_sample_mlp[task], d_sample_mlp.stride, 0.f);
    std::fill_n(d_ray_mlp[task], d_ray_mlp.stride, 0.f);
    for (int64_t tile = begin; tile < end; ++tile) {
      RayGradient gradients[kTapeTile];
      const int n_rays = min<int64_t>(kTapeTile, tape.n_rays - tile * kTapeTile);
      through_shading(args, tracer, tile * kTapeTile, n_rays, gradients, d_ray_mlp[task], thread);
      for (int64_t index = tape.tiles[2 * tile], first = tile_ends[tile]; index >= 0;) {
        Page& page = *Page::at(tape, index);
        first -= page.count;
        through_page(args, tracer, page, first, gradients, d_sample_mlp[task], thread);
        index = page.previous;
      }
    }
  });
  tracer.sample_mlp.sum_gradients(host, d_sample_mlp, n_tasks, args.d_sample_weights);
  tracer.ray_mlp.sum_gradients(host, d_ray_mlp, n_tasks, args.d_ray_weights);
  return 0;
}

}  // namespace ngp
