// The gradient of the fused path: the ray MLP first, then the tape's samples from back to front.
#include <algorithm>

#include "ngp/cpu/kernels/trace.h"

namespace ngp {

void Tracer::back_through_ray_mlp(int n, const int32_t* rays, const float* inputs,
                                  const RayState* states, RayGradient* gradients, float* d_weights,
                                  int thread) const {
  const float* d_inputs = ray_mlp.backward(inputs, n, rows[thread], rows[thread], d_weights);
  for (int i = 0; i < n; ++i) {
    const RayState& state = states[rays[i]];
    RayGradient& gradient = gradients[rays[i]];
    const int at = i * ray_mlp.input_stride() + kHarmonics;
    Floats along_mean = {};
    for (int c = 0; c < kChannels; c += kLanes) {
      const Floats d_sum = load(d_inputs + at + c) * inverse_weight(state.sums);
      store(gradient.d_channels + c, d_sum);
      along_mean += d_sum * load(inputs + at + c);
    }
    if (state.sums.weight > kMinWeight) gradient.adjoint.d_weight -= sum_lanes<kLanes>(along_mean);
  }
}

const float* Tracer::back_through_page(Page& page, const float* activations, RayGradient* gradients,
                                       float* d_weights, int thread) const {
  const float step = field.volume.step, min_gradient_density = field.min_gradient_density;
  const float* outputs = sample_mlp.outputs(activations);
  float* d_outputs = sample_mlp.d_outputs(rows[thread]);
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
  }
  return sample_mlp.backward(page.features(), page.count, activations, rows[thread], d_weights);
}

namespace {

// Writes the tile's points and feature gradients to the rows of the results before `end`. The
// sample MLP runs again, which is cheaper than reading its activations back from memory.
void back_through_tile(const TraceBackward& args, const Tracer& tracer, int64_t number, int64_t end,
                       float* d_sample_mlp, float* d_ray_mlp, int thread) {
  const Tape& tape = args.tape;
  const int64_t first_ray = number * kTapeTile;
  Tile tile;
  tile.read(args.rays, first_ray, min<int64_t>(kTapeTile, tape.n_rays - first_ray));
  const RayState* states = reinterpret_cast<const RayState*>(tape.rays) + first_ray;
  RayGradient gradients[kTapeTile];
  tracer.back_through_shading(tile, states, gradients, d_ray_mlp, thread, [&](int ray, Rendered) {
    const int64_t at = first_ray + ray;
    const float* d = args.d_color + 3 * at;
    return Rendered{
        {d[0], d[1], d[2]}, args.d_opacity[at], args.d_depth[at], args.d_distortion[at]};
  });

  const int width = args.field.sample_mlp.n_inputs, stride = tracer.sample_mlp.input_stride();
  for (int64_t index = tape.tiles[2 * number]; index >= 0;) {
    Page& page = *Page::at(tape, index);
    end -= page.count;
    tracer.sample_mlp.forward(page.features(), page.count, tracer.rows[thread]);
    const float* d_features =
        tracer.back_through_page(page, tracer.rows[thread], gradients, d_sample_mlp, thread);
    copy_rows(args.d_features + end * width, width, d_features, stride, page.count, width);
    for (int i = 0; i < page.count; ++i)
      std::copy_n(page.samples[i].point, 3, args.points + (end + i) * 3);
    index = page.previous;
  }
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
      back_through_tile(args, tracer, tile, tile_ends[tile], d_sample_mlp[task], d_ray_mlp[task],
                        thread);
    }
  });
  tracer.sample_mlp.sum_gradients(host, d_sample_mlp, n_tasks, args.d_sample_weights);
  tracer.ray_mlp.sum_gradients(host, d_ray_mlp, n_tasks, args.d_ray_weights);
  return 0;
}

}  // namespace ngp
