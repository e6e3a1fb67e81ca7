#include <algorithm>

#include "ngp/cpu/kernels/trace.h"
#include "ngp/native/include/spherical_harmonics.h"

namespace ngp {

static_assert(sizeof(RayState) == kTapeRayFloats * sizeof(float));
static_assert(sizeof(Page) == kPageHeaderFloats * sizeof(float) && kPageSamples == kBlock);

Tracer::Tracer(const Field& field, Access access, const Host& host, Arena& arena)
    : field(field),
      sample_mlp(field.sample_mlp, arena),
      ray_mlp(field.ray_mlp, arena),
      rows(arena.take_each<float>(host.n_threads,
                                  max(sample_mlp.row_floats(), ray_mlp.row_floats()))),
      host_(host),
      encoder_(encoder_for(field.grid, access)),
      features_(arena.take_each<float>(host.n_threads, kBlock * sample_mlp.input_stride())) {}

void Tracer::pack() {
  sample_mlp.pack();
  ray_mlp.pack();
  std::fill(features_[0], features_[host_.n_threads], 0.f);  // the encoder leaves the padding
}

void Tracer::gather(const Tile& tile, int64_t first_ray, RayState* states, Recorder* recorder,
                    int thread) const {
  // A smaller batch wastes fewer samples behind a surface; a larger one runs the MLP better.
  constexpr int kBatch = 32;
  const float step = field.volume.step, min_transmittance = field.min_transmittance;
  const int stride = sample_mlp.input_stride();
  float* features = features_[thread];

  float min_alphas[kMaxTile];
  std::fill_n(states, tile.n_rays, RayState{});
  std::fill_n(min_alphas, tile.n_rays, field.min_alpha);
  if (const int period = field.faint_period) {
    for (int64_t ray = round_up(first_ray, period) - first_ray; ray < tile.n_rays; ray += period)
      min_alphas[ray] = 0;
  }

  Wavefront wavefront(field.volume, tile);
  for (Queue queue; wavefront.fill(queue, kBatch);) {
    for_blocks(0, queue.count, kBlock, [&](int64_t first, int n) {
      encoder_(field.grid, queue.points[0] + first, Queue::kCapacity, n, features, stride);
      const float* outputs = sample_mlp.forward(features, n, rows[thread]);

      alignas(64) float densities[kBlock] = {}, alphas[kBlock];
      for (int i = 0; i < n; ++i) densities[i] = outputs[i * kChannels + kDensityChannel];
      for (int i = 0; i < n; i += kLanes) {
        const Floats density = exp(min(splat<Floats>(kMaxLogDensity), load(densities + i)));
        store(densities + i, density);
        store(alphas + i, 1.f - exp(-step * density));
      }

      int kept[kBlock], n_kept = 0;
      for (int i = 0; i < n; ++i) {
        kept[n_kept] = i;
        n_kept += !(alphas[i] < min_alphas[queue.rays[first + i]]);
      }
      for (int k = 0; k < n_kept; ++k) {
        const int i = kept[k], at = first + i, ray = queue.rays[at];
        RayState& state = states[ray];
        const float transmittance = state.sums.transmittance;
        if (transmittance < min_transmittance) continue;
        const float w = state.sums.add(alphas[i], queue.distances[at], queue.arcs[at], step);
        for (int c = 0; c < kChannels; c += kLanes)
          store(state.channels + c,
                load(state.channels + c) + w * squash(load(outputs + i * kChannels + c)));
        if (recorder) {
          recorder->add({{queue.points[0][at], queue.points[1][at], queue.points[2][at]},
                         queue.distances[at],
                         queue.arcs[at],
                         transmittance,
                         densities[i],
                         alphas[i],
                         ray},
                        i, features, rows[thread]);
        }
      }
    });
    wavefront.retire([&](int ray) { return states[ray].sums.transmittance < min_transmittance; });
  }
}

void Tracer::ray_inputs(const Tile& tile, const RayState* states, const int32_t* rays, int n,
                        float (*inputs)[kHarmonics + kChannels]) {
  for_blocks(0, n, kLanes, [&](int64_t first, int count) {
    alignas(64) float direction[3][kLanes] = {};
    for (int axis = 0; axis < 3; ++axis)
      for (int i = 0; i < count; ++i) direction[axis][i] = tile.directions[axis][rays[first + i]];
    Floats harmonics[kHarmonics];
    spherical_harmonics<4>(load(direction[0]), load(direction[1]), load(direction[2]),
                           splat<Floats>(1.f), harmonics);
    for (int i = 0; i < count; ++i) {
      float* row = inputs[first + i];
      const RayState& state = states[rays[first + i]];
      for (int k = 0; k < kHarmonics; ++k) row[k] = harmonics[k][i];
      for (int c = 0; c < kChannels; c += kLanes)
        store(row + kHarmonics + c, load(state.channels + c) * inverse_weight(state.sums));
    }
  });
}

NGP_KERNEL(TraceForward) {
  Arena arena(host);
  Tracer tracer(args.field, Access::kScattered, host, arena);
  if (!arena.fits()) return arena.bytes();
  tracer.pack();
  const Tape& tape = args.tape;
  alignas(64) std::atomic<int64_t> n_pages_taken{0};
  const int tile_size = tape.rays ? kTapeTile : kMaxTile;
  parallel_ranges(host, args.rays.n_rays, tile_size, [&](int64_t begin, int64_t end, int thread) {
    Tile tile;
    tile.read(args.rays, begin, end - begin);
    RayState states[kMaxTile];
    if (tape.rays) {
      Recorder recorder(tape, n_pages_taken, begin / kTapeTile, tracer.sample_mlp,
                        /*with_activations=*/false);
      tracer.gather(tile, begin, states, &recorder, thread);
      std::copy_n(states, tile.n_rays, reinterpret_cast<RayState*>(tape.rays) + begin);
    } else {
      tracer.gather(tile, begin, states, nullptr, thread);
    }
    for (int ray = 0; ray < tile.n_rays; ++ray) {
      const RayState& state = states[ray];
      std::fill_n(args.color + (begin + ray) * 3, 3, 0.f);
      args.opacity[begin + ray] = opacity_of(state.sums, args.field.min_transmittance);
      args.depth[begin + ray] = state.sums.distance * inverse_weight(state.sums);
      args.distortion[begin + ray] = state.sums.distortion;
    }
    tracer.shade(tile, states, thread, [&](int n, const int32_t* rays, float*, float* colors) {
      for (int i = 0; i < n; ++i, colors += tracer.ray_mlp.output_stride())
        for (int c = 0; c < 3; ++c)
          args.color[(begin + rays[i]) * 3 + c] = args.opacity[begin + rays[i]] * colors[c];
    });
  });
  return 0;
}

}  // namespace ngp
