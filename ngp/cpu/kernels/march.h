// Marching a tile of rays through the occupancy grid as one wavefront.
//
// In a round, every live ray looks at one cell, with a ray in each lane. In an occupied cell it
// queues a sample and takes one step; elsewhere it leaps as far as the cell's clearance allows.
// Finished rays are packed out, so lanes stay full however much the rays differ.
#pragma once

#include "ngp/cpu/kernels/host.h"
#include "ngp/native/include/march.h"

namespace ngp {

constexpr int kMaxTile = 256;

// The rays of a tile, by coordinate.
struct Tile {
  int n_rays;
  alignas(64) float origins[3][kMaxTile];
  alignas(64) float directions[3][kMaxTile];
  alignas(64) float jitter[kMaxTile];

  void read(const Rays& rays, int64_t first, int n);
};

// Samples in the order they were found, which along each ray is front to back.
struct Queue {
  static constexpr int kCapacity = kMaxTile + 2 * kBlock;
  int count;
  alignas(64) float points[3][kCapacity];  // in the unit cube
  alignas(64) float distances[kCapacity];
  alignas(64) float arcs[kCapacity];
  alignas(64) int32_t rays[kCapacity];
};

class Wavefront {
 public:
  Wavefront(const Volume& volume, const Tile& tile);

  // Refills the queue with at least `wanted` <= kBlock samples, or with all that are left.
  // Returns false when there are none.
  bool fill(Queue& queue, int wanted);

  // Ends the rays for which is_done(ray) holds.
  template <class IsDone>
  NGP_INLINE void retire(const IsDone& is_done) {
    for (int slot = 0; slot < n_live_; ++slot)
      last_phases_[slot] = is_done(rays_[slot]) ? -kFar : last_phases_[slot];
  }

 private:
  static constexpr int kSlots = kMaxTile + kLanes;

  template <bool Contracted>
  void advance(Queue& queue);
  Line<Floats> line_at(int slot) const;
  // Packs the rays of `mask` that have not ended into the slots from `slot`, and counts them.
  int keep(Ints mask, const Segment<Floats>& segment, Ints ray, int slot);

  const Volume& volume_;
  int n_live_ = 0;
  // The members of each live ray's Segment.
  alignas(64) float nearest_[3][kSlots];
  alignas(64) float directions_[3][kSlots];
  alignas(64) float approaches_[kSlots];
  alignas(64) float phases_[kSlots];
  alignas(64) float last_phases_[kSlots];
  alignas(64) int32_t rays_[kSlots];
};

}  // namespace ngp
