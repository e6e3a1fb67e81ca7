// A whole picture through the fused path, in square tiles, whose rays meet the same cells.
#include "ngp/cpu/kernels/trace.h"
#include "ngp/native/include/render_frame.h"

namespace ngp {
namespace {

constexpr int kSide = 16;
static_assert(kSide * kSide == kMaxTile);

void aim(const RenderFrame& frame, int left, int top, Tile& tile) {
  const Camera& camera = *frame.camera;
  tile.n_rays = kMaxTile;
  for (int i = 0; i < kMaxTile; i += kLanes) {
    const Floats u = to_floats(lane_numbers() + left + i % kSide) + 0.5f;
    Floats direction[3];
    pixel_direction(camera, u, splat<Floats>(top + i / kSide + 0.5f), direction);
    const Floats inverse_length = 1.f / sqrt(dot(direction, direction));
    for (int axis = 0; axis < 3; ++axis) {
      store(tile.origins[axis] + i, splat<Floats>(camera.world_from_camera[axis][3]));
      store(tile.directions[axis] + i, direction[axis] * inverse_length);
    }
    store(tile.jitter + i, pixel_jitter(frame, lane_numbers(), i / kSide));
  }
}

}  // namespace

NGP_KERNEL(RenderFrame) {
  Arena arena(host);
  Tracer tracer(args.field, Access::kCoherent, host, arena);
  if (!arena.fits()) return arena.bytes();
  tracer.pack();
  const int64_t n_columns = ceil_div(args.width, kSide);
  parallel_tasks(host, n_columns * ceil_div(args.height, kSide), [&](int64_t task, int thread) {
    const int left = task % n_columns * kSide, top = task / n_columns * kSide;
    Tile tile;
    aim(args, left, top, tile);
    RayState states[kMaxTile];
    tracer.gather(tile, 0, states, nullptr, thread);
    float colors[kMaxTile][3];
    for (auto& color : colors) std::memcpy(color, args.background, sizeof color);
    tracer.shade(tile, states, thread, [&](int n, const int32_t* rays, float*, float* shades) {
      for (int i = 0; i < n; ++i, shades += tracer.ray_mlp.output_stride()) {
        float* color = colors[rays[i]];
        const float opacity = opacity_of(states[rays[i]].sums, args.field.min_transmittance);
        for (int c = 0; c < 3; ++c) color[c] += opacity * (shades[c] - color[c]);
      }
    });
    const int width = min<int>(kSide, args.width - left),
              height = min<int>(kSide, args.height - top);
    const int64_t corner = top * args.width + left;
    copy_rows(args.color + 3 * corner, 3 * args.width, colors[0], 3 * kSide, height, 3 * width);
    for (int y = 0; args.opacity && y < height; ++y) {
      for (int x = 0; x < width; ++x) {
        const RayState& state = states[y * kSide + x];
        args.opacity[corner + y * args.width + x] =
            opacity_of(state.sums, args.field.min_transmittance);
        args.depth[corner + y * args.width + x] = state.sums.distance * inverse_weight(state.sums);
      }
    }
  });
  return 0;
}

}  // namespace ngp
