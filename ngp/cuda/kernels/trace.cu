#include "ngp/cuda/kernels/trace.cuh"

namespace ngp {

struct TraceRays {
  TraceForward trace;
  Records records;
};

NGP_KERNEL(TraceRays, TraceRays) {
  const TraceForward& trace = args.trace;
  Tracer& tracer = Tracer::of(trace.field);
  for_each_bundle<1>(args.records, ceil_div(trace.rays.n_rays, kBundle), [&](int64_t bundle) {
    const int64_t ray = bundle * kBundle + tile_row(0);
    const bool real = tile_row(0) < kBundle && ray < trace.rays.n_rays;
    const Segment<float> segment = segment_of(trace.field.volume, trace.rays, real ? ray : 0);
    const Traced traced = tracer.trace(trace.field, args.records, segment, real ? ray : -1);
    if (!real || lane() % 4 != 0) return;
    const RayRecord& record = traced.record;
    for (int c = 0; c < 3; ++c) trace.color[3 * ray + c] = record.opacity * record.color[c];
    trace.opacity[ray] = record.opacity;
    trace.depth[ray] = traced.depth();
    trace.distortion[ray] = record.sums.distortion;
  });
}

}  // namespace ngp
