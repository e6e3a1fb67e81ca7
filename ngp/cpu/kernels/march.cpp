#include "ngp/cpu/kernels/march.h"

namespace ngp {
namespace {

// Rays that pass far from the centre stretch their steps by that distance.
NGP_INLINE Floats reach_of(const Floats (&nearest)[3]) {
  return sqrt(max(dot(nearest, nearest), splat<Floats>(1.f)));
}

}  // namespace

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

Wavefront::Wavefront(const Volume& volume, const Tile& tile) : volume_(volume) {
  for (int i = 0; i < tile.n_rays; i += kLanes) {
    Floats origin[3], direction[3], nearest[3];
    Floats enter = splat<Floats>(volume.near), leave = splat<Floats>(kFar);
    for (int axis = 0; axis < 3; ++axis) {
      origin[axis] = load(tile.origins[axis] + i);
      direction[axis] = load(tile.directions[axis] + i);
      const Floats inverse = 1.f / direction[axis];
      const Floats low = (volume.box[axis] - origin[axis]) * inverse;
      const Floats high = (volume.box[axis + 3] - origin[axis]) * inverse;
      enter = max(inverse < 0.f ? high : low, enter);
      leave = min(inverse < 0.f ? low : high, leave);
    }
    const Floats approach = -dot(origin, direction);
    for (int axis = 0; axis < 3; ++axis) nearest[axis] = origin[axis] + approach * direction[axis];
    Floats first = enter - approach, last = leave - approach;
    if (volume.contracted) {
      first = arc_from_offset(first / reach_of(nearest));
      last = arc_from_offset(last / reach_of(nearest));
    }
    // No arc lies outside (-2, 2), which bounds the work on any input. With the jitter cut to
    // eight bits, adding whole steps to a phase is exact, so leaps land where steps would.
    const Floats jitter = floor(clamp(load(tile.jitter + i), 0.f, 0.999f) * 256.f) * (1.f / 256);
    const Floats phase = jitter - floor(jitter - clamp(first, -2.f, 2.f) / volume.step);
    const Floats last_phase = clamp(last, -2.f, 2.f) / volume.step;
    const Ints ray = lane_numbers() + i;
    const Ints sound = (abs(dot(direction, direction) - 1.f) < 0.01f) & (abs(approach) < kFar);

    const Compactor live((ray < tile.n_rays) & sound & (phase < last_phase));
    for (int axis = 0; axis < 3; ++axis) {
      live.store(nearest_[axis] + n_live_, nearest[axis]);
      live.store(directions_[axis] + n_live_, direction[axis]);
    }
    live.store(approaches_ + n_live_, approach);
    live.store(phases_ + n_live_, phase);
    live.store(last_phases_ + n_live_, last_phase);
    live.store(rays_ + n_live_, ray);
    n_live_ += live.count();
  }
}

template <bool Contracted>
void Wavefront::advance(Queue& queue) {
  const int side = volume_.resolution, n_slots = n_live_;
  const float step = volume_.step, cell_size = scene_per_unit(Contracted) / side;
  const auto read = [](const float (&rows)[3][kSlots], int slot, Floats(&vectors)[3]) {
    for (int axis = 0; axis < 3; ++axis) vectors[axis] = load(rows[axis] + slot);
  };

  // The lookups have a loop to themselves, where nothing waits for them and their misses overlap.
  alignas(64) float points[3][kSlots], offsets[kSlots];
  alignas(64) int32_t cells[kSlots], clearances[kSlots];
  for (int slot = 0; slot < n_slots; slot += kLanes) {
    Floats nearest[3], direction[3], point[3];
    read(nearest_, slot, nearest);
    read(directions_, slot, direction);
    const Floats arc = load(phases_ + slot) * step;
    const Floats offset = Contracted ? reach_of(nearest) * offset_from_arc(arc) : arc;
    for (int axis = 0; axis < 3; ++axis) point[axis] = nearest[axis] + offset * direction[axis];
    to_unit_cube<Contracted>(point);
    Ints cell = {};
    for (int axis = 0; axis < 3; ++axis) {
      cell = cell * side + min(truncate(point[axis] * float(side)), splat<Ints>(side - 1));
      store(points[axis] + slot, point[axis]);
    }
    store(offsets + slot, offset);
    store(cells + slot, cell);
  }
  const uint8_t* grid = volume_.clearance;
  for (int slot = 0; slot < n_slots; slot += kLanes) {
#pragma GCC unroll 16
    for (int i = slot; i < slot + kLanes; ++i) clearances[i] = opaque<int32_t>(grid[cells[i]]);
  }

  int n_live = 0, n_queued = queue.count;
  for (int slot = 0; slot < n_slots; slot += kLanes) {
    Floats nearest[3], direction[3], point[3];
    read(nearest_, slot, nearest);
    read(directions_, slot, direction);
    read(points, slot, point);
    const Floats phase = load(phases_ + slot), last_phase = load(last_phases_ + slot);
    const Floats approach = load(approaches_ + slot), offset = load(offsets + slot);
    const Floats arc = phase * step;
    const Ints ray = load(rays_ + slot), clearance = load(clearances + slot);
    const Ints valid = (lane_numbers() + slot < n_slots) & (phase < last_phase);

    const Compactor found(valid & (clearance == 0));
    for (int axis = 0; axis < 3; ++axis) found.store(queue.points[axis] + n_queued, point[axis]);
    found.store(queue.distances + n_queued, approach + offset);
    found.store(queue.arcs + n_queued, arc);
    found.store(queue.rays + n_queued, ray);
    n_queued += found.count();

    // The clearance less one is a number of cells that are surely empty, in every direction.
    const Floats free = to_floats(max(clearance - 1, Ints{})) * cell_size / max_norm(direction);
    const Floats free_arc =
        Contracted ? arc_from_offset((offset + free) / reach_of(nearest)) - arc : free;
    const Floats next_phase = phase + to_floats(truncate(free_arc * (1 / step)) + 1);

    const Compactor live(valid & (next_phase < last_phase));
    for (int axis = 0; axis < 3; ++axis) {
      live.store(nearest_[axis] + n_live, nearest[axis]);
      live.store(directions_[axis] + n_live, direction[axis]);
    }
    live.store(approaches_ + n_live, approach);
    live.store(phases_ + n_live, next_phase);
    live.store(last_phases_ + n_live, last_phase);
    live.store(rays_ + n_live, ray);
    n_live += live.count();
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
