// Keeps what a batch's errors tell: by patch, for drawing rays; by region, for finding passers-by;
// and by photo, for fitting exposures.
#pragma once

#include "ngp/native/include/photo_loss.h"

namespace ngp {

struct RegionSums {
  float residual[3];
  float n_rays, n_matched;
};

// The normal equations for the logarithms of a photo's gains.
struct ExposureSums {
  float push[3], stiffness[3];
};

struct UpdateErrorMap {  // GPU: batch.n_rays threads
  Batch batch;
  int64_t n_images;
  int64_t n_patches;
  float rate;               // the weight of one ray in its patch's moving average
  const Camera* cameras;    // [n_images]
  const int64_t* slots;     // [batch.n_rays]
  const RayScore* scores;   // [batch.n_rays]
  const Bool* is_wanted;    // [n_patches] optional: the others keep no error
  float* errors;            // [n_patches] in place
  RegionSums* regions;      // [n_images, kRegionsSide, kRegionsSide] optional, in place
  ExposureSums* exposures;  // [n_images] optional, in place
  float* sums;              // [3] zeroed: over the rays, of error, error^2 / pdf and 1 / pdf
};

constexpr float kSaturated = 0.98f;  // A brighter value may be clipped.
constexpr float kMostExposureError = 0.15f;

// Rays that are masked, or whose error is not finite, tell nothing about regions or photos.
NGP_INLINE bool is_telling(const UpdateErrorMap& args, int64_t ray) {
  const float (&residual)[3] = args.scores[ray].residual;
  return args.batch.pdf[ray] < infinity() && dot(residual, residual) < infinity();
}

// These two call add(sum, term).
template <class Add>
NGP_INLINE void add_to_region(const UpdateErrorMap& args, int64_t ray, const Add& add) {
  if (!is_telling(args, ray)) return;
  RegionSums& region = args.regions[region_of(args.batch, args.cameras, ray)];
  for (int c = 0; c < 3; ++c) add(region.residual[c], args.scores[ray].residual[c]);
  add(region.n_rays, 1.f);
  add(region.n_matched, args.scores[ray].is_matched);
}

template <class Add>
NGP_INLINE void add_to_exposure(const UpdateErrorMap& args, int64_t ray, const Add& add) {
  if (!is_telling(args, ray)) return;
  const RayScore& score = args.scores[ray];
  ExposureSums& photo = args.exposures[args.batch.images[ray]];
  for (int c = 0; c < 3; ++c) {
    const float slope = args.batch.targets[3 * ray + c] < kSaturated ? score.color[c] : 0.f;
    add(photo.push[c], -slope * clamp(score.residual[c], -kMostExposureError, kMostExposureError));
    add(photo.stiffness[c], slope * slope);
  }
}

// What a patch's error moves towards, if that is finite.
NGP_INLINE float noted_error(const UpdateErrorMap& args, int64_t ray) {
  return !args.is_wanted || args.is_wanted[args.slots[ray]] ? args.scores[ray].error : 0.f;
}

NGP_INLINE void add_to_sums(const UpdateErrorMap& args, int64_t ray, float (&sums)[3]) {
  const float error = args.scores[ray].error, weight = 1 / args.batch.pdf[ray];
  sums[0] += error;
  sums[1] += error * error * weight;
  sums[2] += weight;
}

}  // namespace ngp
