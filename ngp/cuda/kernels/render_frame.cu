// A whole picture through the fused path. A bundle is 2 x 2 pixels, whose rays meet the same cells.
#include "ngp/cuda/kernels/trace.cuh"
#include "ngp/native/include/render_frame.h"

namespace ngp {

struct TracePixels {
  RenderFrame frame;
  Records records;
};

static_assert(kBundle == 2 * 2);

NGP_KERNEL(TracePixels, TracePixels) {
  const RenderFrame& frame = args.frame;
  Tracer& tracer = Tracer::of(frame.field);
  const uint32_t n_columns = ceil_div(frame.width, 2);
  for_each_bundle<4>(args.records, n_columns * ceil_div(frame.height, 2), [&](uint32_t bundle) {
    const int x = bundle % n_columns * 2 + tile_row(0) % 2;
    const int y = bundle / n_columns * 2 + tile_row(0) / 2;
    const bool real = tile_row(0) < kBundle && x < frame.width && y < frame.height;
    const int64_t pixel = y * frame.width + x;

    float origin[3], direction[3];
    pixel_direction(*frame.camera, x + 0.5f, y + 0.5f, direction);
    const float inverse_length = 1 / sqrt(dot(direction, direction));
    for (int axis = 0; axis < 3; ++axis) {
      origin[axis] = frame.camera->world_from_camera[axis][3];
      direction[axis] *= inverse_length;
    }
    const Segment<float> segment =
        segment_of(frame.field.volume, origin, direction, pixel_jitter(frame, x, y));
    const Traced traced = tracer.trace(frame.field, args.records, segment, real ? pixel : -1);
    if (!real || lane() % 4 != 0) return;

    const RayRecord& record = traced.record;
    for (int c = 0; c < 3; ++c) {
      const float behind = frame.background[c];
      frame.color[3 * pixel + c] = behind + record.opacity * (record.color[c] - behind);
    }
    if (!frame.opacity) return;
    frame.opacity[pixel] = record.opacity;
    frame.depth[pixel] = traced.depth();
  });
}

}  // namespace ngp
