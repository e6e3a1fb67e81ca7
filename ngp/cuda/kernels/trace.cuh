// The fused path in one kernel. A warp marches a ray, packs the samples that it finds into tiles of
// 16, encodes them straight into the first layer's operands, and composites them until the ray is
// opaque. Only the table, the occupancy grid and the records are in global memory.
//
// Warps take small bundles of rays from a counter, since rays differ greatly in cost. Ray g of a
// bundle belongs to the lanes of tile row g, which is where the ray MLP wants it.
#pragma once

#include "ngp/cuda/kernels/composite.cuh"
#include "ngp/cuda/kernels/hash_grid.cuh"
#include "ngp/cuda/kernels/march.cuh"
#include "ngp/cuda/kernels/mlp.cuh"
#include "ngp/cuda/kernels/records.cuh"
#include "ngp/native/include/spherical_harmonics.h"

namespace ngp {

constexpr int kBundle = 4;
constexpr bool kRecording = NGP_RECORDING;

// A ray's results. Each of its four lanes has a quad of the channels, and the first has the colour.
struct Traced {
  RayRecord record = {};
  Quad channels = {};

  NGP_INLINE float depth() const { return record.sums.distance * inverse_weight(record.sums); }
};

// A block's shared memory.
class Tracer {
 public:
  NGP_INLINE static Tracer& of(const Field& field) {
    Tracer& tracer = shared<Tracer>();
    tracer.sample_mlp_.stage(field.sample_mlp);
    tracer.ray_mlp_.stage(field.ray_mlp);
    __syncthreads();
    return tracer;
  }

  // Each lane brings its own ray's segment and number, or -1 if it has none.
  NGP_INLINE Traced trace(const Field& field, const Records& records, const Segment<float>& segment,
                          int64_t ray) {
    WarpMemory& own = warps_[warp_number()];
    const bool live = ray >= 0 && segment.phase < segment.last_phase, leads = lane() % 4 == 0;
    const bool keeps_all = field.faint_period && uint32_t(ray) % field.faint_period == 0;
    const uint32_t leaders = lanes_where(live && leads), keeping_all = lanes_where(keeps_all);
    __syncwarp();
    if (live && leads) own.segments[lane() / 4] = segment;
    __syncwarp();
    for (uint32_t left = leaders; left; left &= left - 1) {
      const int leader = __ffs(left) - 1;
      const float min_alpha = keeping_all >> leader & 1 ? 0.f : field.min_alpha;
      const Traced traced = gather(field, records, own.segments[leader / 4], min_alpha);
      if (lane() / 4 == leader / 4) own.results[lane()] = traced;
    }
    Traced mine = live ? own.results[lane()] : Traced{};
    mine.record.opacity = opacity_of(mine.record.sums, field.min_transmittance);
    if (kRecording || lanes_where(mine.record.sums.weight != 0))
      shade(records, live ? own.segments[lane() / 4].line : Line<float>{}, ray, mine);
    return mine;
  }

 private:
  using SampleMlp = Network<MlpShape<NGP_SAMPLE_MLP>>;
  static constexpr int kQueue = 64;  // holds a tile less one, and a sample from each lane

  // A warp's own memory. While it works on one ray, the others wait here and not in registers.
  struct WarpMemory {
    float queue[kQueue];  // a ring of the phases of samples that wait for a tile
    Segment<float> segments[kBundle];
    Traced results[4 * kBundle];
  };

  NGP_INLINE Traced gather(const Field& field, const Records& records,
                           const Segment<float>& segment, float min_alpha) {
    float* queue = warps_[warp_number()].queue;
    Traced traced;
    WarpSums sums;
    float next = segment.phase;
    for (int head = 0, tail = 0; !sums.stopped(field.min_transmittance); head += kTile) {
      while (tail - head < kTile && next < segment.last_phase) {
        tail += advance(field.volume, segment, next, [&](int rank, float phase, const Place&) {
          queue[(tail + rank) % kQueue] = phase;
        });
      }
      if (tail <= head) break;
      // Row g + 8 * side holds sample 2g + side. Spare rows repeat the last, whose loads are free.
      __syncwarp();
      const int first = head + 2 * tile_row(0);
      const float phases[] = {queue[min(first, tail - 1) % kQueue],
                              queue[min(first + 1, tail - 1) % kQueue]};
      __syncwarp();
      blend(field, records, segment, phases, tail - first, min_alpha, sums, traced);
    }
    traced.record.sums = sums.total();
    for (int k = 0; k < 4; ++k) traced.channels[k] = warp_sum<4>(traced.channels[k]);
    return traced;
  }

  // One tile of samples, of which this lane's rows hold `n_mine`, if that is under 2.
  NGP_INLINE void blend(const Field& field, const Records& records, const Segment<float>& segment,
                        const float (&phases)[2], int n_mine, float min_alpha, WarpSums& sums,
                        Traced& traced) const {
    const float step = field.volume.step;
    const Place places[] = {Place::on(segment, phases[0], step),
                            Place::on(segment, phases[1], step)};
    Tile features[SampleMlp::kInTiles];
    NGP_UNROLL
    for (int in = 0; in < SampleMlp::kInTiles; ++in) {
      __syncwarp();  // Keeps the compiler from starting more loads than there are registers for.
      const int column = in * kTile + tile_column();
      features[in] = Tile::of({{encode(field.grid, places[0].point, column),
                                encode(field.grid, places[1].point, column)}});
    }
    FloatTile outputs[1];
    sample_mlp_.forward(features, outputs);

    // Lane 4g + side composites the sample of that row, so samples and lanes have the same order.
    const int group = lane() / 4 * 4, own_side = lane() % 4;
    const float upper = from_lane(group + 3, outputs[0].rows[0][3]);
    const float lower = from_lane(group + 3, outputs[0].rows[1][3]);
    const float density = exp(min(float(kMaxLogDensity), own_side ? lower : upper));
    const float alpha = 1 - exp(-step * density);
    const Place place = Place::on(segment, own_side ? phases[1] : phases[0], step);
    const bool present = own_side < min(n_mine, 2) && !(alpha < min_alpha);
    const WarpSums::Share share =
        sums.add(present, alpha, place.distance, place.arc, step, field.min_transmittance);
    if (!share.counted) return;

    const Run previous = traced.record.last;
    bool recorded = false;
    if constexpr (kRecording) {
      const int count = __popc(share.counted);
      const int64_t first = take_from(records.counters + kSampleCounter, count);
      recorded = first + count <= records.capacity;
      traced.record.last = {int32_t(first), count};
    }
    NGP_UNROLL
    for (int side = 0; side < 2; ++side) {
      const float weight = from_lane(group + side, share.weight);
      if (!(share.counted >> (group + side) & 1)) continue;
      Pack<Half, 4> halves;
      for (int k = 0; k < 4; ++k) {
        // Rounded as in the records, so that the backward pass sees the very same ray.
        halves[k] = to_half(squash(outputs[0].rows[side][k]));
        traced.channels[k] += weight * to_float(halves[k]);
      }
      if (!recorded) continue;
      const int64_t slot = traced.record.last.first + rank_in(share.counted, group + side);
      SampleRecord& record = records.samples[slot];
      store(record.squashed + tile_column(), halves);
      NGP_UNROLL
      for (int in = 0; in < SampleMlp::kInTiles; ++in) {
        store_quad<kEncoded>(records.features + slot * kEncoded, in * kTile + tile_column(),
                             features[in].quad(side));
      }
      if (side != own_side) continue;
      record.place = {{place.point[0], place.point[1], place.point[2]},
                      place.distance,
                      place.arc,
                      share.transmittance,
                      density,
                      alpha,
                      previous};
    }
  }

  NGP_INLINE void shade(const Records& records, const Line<float>& line, int64_t ray,
                        Traced& traced) const {
    float harmonics[kHarmonics];
    spherical_harmonics<4>(line.direction[0], line.direction[1], line.direction[2], 1.f, harmonics);
    FloatTile seen_from = {}, mean = {};
    NGP_UNROLL
    for (int k = 0; k < kHarmonics; ++k)
      if (k / 4 == lane() % 4) seen_from.rows[0][k % 4] = harmonics[k];
    for (int k = 0; k < 4; ++k)
      mean.rows[0][k] = traced.channels[k] * inverse_weight(traced.record.sums);
    FloatTile colors[1];
    ray_mlp_.forward({Tile::of(seen_from), Tile::of(mean)}, colors);
    const bool hit = traced.record.sums.weight != 0;
    for (int c = 0; c < 3; ++c) traced.record.color[c] = hit ? colors[0].rows[0][c] : 0.f;

    if (!kRecording || ray < 0) return;
    float* inputs = records.ray_inputs + ray * kRayInputs;
    store_quad<kRayInputs>(inputs, tile_column(), seen_from.rows[0]);
    store_quad<kRayInputs>(inputs, kHarmonics + tile_column(), mean.rows[0]);
    if (lane() % 4 == 0) records.rays[ray] = traced.record;
  }

  SampleMlp sample_mlp_;
  Network<MlpShape<NGP_RAY_MLP>> ray_mlp_;
  WarpMemory warps_[kWarps];
};

// Calls body(bundle) with the whole warp, for bundles that no other warp gets.
template <int AtOnce, class Body>
NGP_INLINE void for_each_bundle(const Records& records, uint32_t n, const Body& body) {
  for (uint32_t bundle = 0;; ++bundle) {
    if (bundle % AtOnce == 0) bundle = uint32_t(take_from(records.counters, AtOnce));
    if (bundle >= n) return;
    body(bundle);
  }
}

}  // namespace ngp
