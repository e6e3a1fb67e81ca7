// Upkeep of the occupancy grid, whose cells are indexed [x, y, z].
#pragma once

#include "ngp/native/include/random.h"

namespace ngp {

// Picks the cells whose density is looked at next. Runs twice: without `cells` it counts each
// x-slab's picks into `slab_ends`; once those are summed up, it writes the picks.
struct OccupancyProbes {  // GPU: resolution blocks
  int32_t resolution;
  uint32_t seed;
  float occupied_share;      // the probability of an occupied cell,
  float border_share;        // of one that touches an occupied cell,
  float empty_share;         // and of any other
  const uint8_t* clearance;  // [resolution, resolution, resolution]
  int64_t* slab_ends;        // [resolution]
  int64_t n_probes;
  int64_t* cells;  // [n_probes] optional
  float* points;   // [n_probes, 3] optional: a random place in the cell, in the unit cube
};

// Each cell's Chebyshev distance to the nearest occupied one, at most `reach`.
struct OccupancyClearance {
  int32_t resolution;
  int32_t reach;
  const Bool* occupied;  // [resolution, resolution, resolution]
  uint8_t* clearance;    // [resolution, resolution, resolution]
};

}  // namespace ngp
