#include "ngp/cpu/kernels/march.h"

namespace ngp {

void Tile::read(const Rays& rays, int64_t first, int n) {
  n_rays = n;
  for (int i = 0; i < round_up(n, kLanes); ++i) {
    const int64_t ray = first + min(i, n - 1);
    for (int axis = 0; axis < 3; ++axis) {
      origins[axis][i] = rays.origins[ray * 3 + axis];
      directions[axis][i] = rays.directions[ray * 3 + axis];
    }
    jitter[i] = rays.jitter ? rays.jitter[ray] : 0.5f;
  }
}

NGP_INLINE Line<Floats> Wavefront::line_at(int slot) const {
  Line<Floats> line;
  for (int axis = 0; axis < 3; ++axis) {
    line.nearest[axis] = load(nearest_[axis] + slot);
    line.direction[axis] = load(directions_[axis] + slot);
  }
  return line;
}

NGP_INLINE int Wavefront::keep(Ints mask, const Segment<Floats>& segment, Ints ray, int slot) {
  const Compactor live(mask & (segment.phase < segment.last_phase));
  for (int axis = 0; axis < 3; ++axis) {
    live.store(nearest_[axis] + slot, segment.line.nearest[axis]);
    live.store(directions_[axis] + slot, segment.line.direction[axis]);
  }
  live.store(approaches_ + slot, segment.approach);
  live.store(phases_ + slot, segment.phase);
  live.store(last_phases_ + slot, segment.last_phase);
  live.store(rays_ + slot, ray);
  return live.count();
}

Wavefront::Wavefront(const Volume& volume, const Tile& tile) : volume_(volume) {
  for (int i = 0; i < tile.n_rays; i += kLanes) {
    Floats origin[3], direction[3];
    for (int axis = 0; axis < 3; ++axis) {
      origin[axis] = load(tile.origins[axis] + i);
      direction[axis] = load(tile.directions[axis] + i);
    }
    const Ints ray = lane_numbers() + i;
    const Segment<Floats> segment = segment_of(volume, origin, direction, load(tile.jitter + i));
    n_live_ += keep(ray < tile.n_rays, segment, ray, n_live_);
  }
}

template <bool Contracted>
void Wavefront::advance(Queue& queue) {
  const int side = volume_.resolution, n_slots = n_live_;
  const float step = volume_.step;

  // The lookups have a loop to themselves, where nothing waits for them and their misses overlap.
  alignas(64) float points[3][kSlots], offsets[kSlots];
  alignas(64) int32_t cells[kSlots], clearances[kSlots];
  for (int slot = 0; slot < n_slots; slot += kLanes) {
    Floats point[3];
    store(offsets + slot, line_at(slot).place<Contracted>(load(phases_ + slot) * step, point));
    for (int axis = 0; axis < 3; ++axis) store(points[axis] + slot, point[axis]);
    store(cells + slot, cell_of(point, side));
  }
  const uint8_t* grid = volume_.clearance;
  for (int slot = 0; slot < n_slots; slot += kLanes) {
#pragma GCC unroll 16
    for (int i = slot; i < slot + kLanes; ++i) clearances[i] = opaque<int32_t>(grid[cells[i]]);
  }

  int n_live = 0, n_queued = queue.count;
  for (int slot = 0; slot < n_slots; slot += kLanes) {
    Segment<Floats> segment = {line_at(slot), load(approaches_ + slot), load(phases_ + slot),
                               load(last_phases_ + slot)};
    const Floats arc = segment.phase * step, offset = load(offsets + slot);
    const Ints ray = load(rays_ + slot), clearance = load(clearances + slot);
    const Ints valid = (lane_numbers() + slot < n_slots) & (segment.phase < segment.last_phase);

    const Compactor found(valid & (clearance == 0));
    for (int axis = 0; axis < 3; ++axis)
      found.store(queue.points[axis] + n_queued, load(points[axis] + slot));
    found.store(queue.distances + n_queued, segment.approach + offset);
    found.store(queue.arcs + n_queued, arc);
    found.store(queue.rays + n_queued, ray);
    n_queued += found.count();

    segment.phase += segment.line.leap<Contracted>(arc, offset, clearance, side, step);
    n_live += keep(valid, segment, ray, n_live);
  }
  n_live_ = n_live;
  queue.count = n_queued;
}

bool Wavefront::fill(Queue& queue, int wanted) {
  queue.count = 0;
  while (n_live_ > 0 && queue.count < wanted)
    volume_.contracted ? advance<true>(queue) : advance<false>(queue);
  return queue.count > 0;
}

NGP_KERNEL(March) {
  parallel_ranges(host, args.rays.n_rays, kMaxTile, [&](int64_t begin, int64_t end, int) {
    Tile tile;
    tile.read(args.rays, begin, end - begin);
    Wavefront wavefront(args.volume, tile);
    int64_t counts[kMaxTile] = {};
    for (Queue queue; wavefront.fill(queue, kBlock);) {
      for (int i = 0; i < queue.count; ++i) {
        const int64_t rank = counts[queue.rays[i]]++;
        if (!args.distances) continue;
        const int64_t at = args.offsets[begin + queue.rays[i]] + rank;
        args.distances[at] = queue.distances[i];
        args.arcs[at] = queue.arcs[i];
        for (int axis = 0; axis < 3; ++axis) args.points[at * 3 + axis] = queue.points[axis][i];
      }
    }
    for (int i = 0; !args.distances && i < tile.n_rays; ++i)
      args.offsets[begin + i + 1] = counts[i];
  });
  return 0;
}

}  // namespace ngp
