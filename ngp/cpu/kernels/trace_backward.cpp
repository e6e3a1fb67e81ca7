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
  for (int ray = 0; ray < n_rays; ++ray) {
    const RayState& state = states[ray];
    const float d_distance = args.d_depth[first_ray + ray] * state.inverse_weight();
    const float depth = state.sums.distance * state.inverse_weight();
    const float d_weight = state.sums.weight > kMinWeight ? -d_distance * depth : 0.f;
    gradients[ray] = {{},
                      RayAdjoint(state.sums, d_weight + args.d_opacity[first_ray + ray], d_distance,
                                 args.d_distortion[first_ray + ray])};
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
        d_colors[i * stride + c] = d_color * states[rays[i]].opacity(args.field);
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
        const Floats d_sum = load(d_inputs + at + c) * state.inverse_weight();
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
  const float step = args.field.volume.step, revival = args.field.revival;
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
    // Of a falling and a rising density, only the latter gets the larger of the two slopes.
    d_outputs[i * kChannels + kDensityChannel] =
        min(d_density * sample.density, d_density * max(sample.density, revival));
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
