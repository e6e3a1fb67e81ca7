// The counts that one training step hands to the next. They live on the device, so that the host
// need not wait for them.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

struct Counts {
  double n_rays, n_samples;  // of all steps
  double last_rays, samples_per_ray;
  double n_bad_steps, n_empty_steps;         // in a row: with no finite loss, and with no sample
  double mean_error, mean_square, n_scored;  // running: of the rays as drawn, and of all pixels
  double next_rays, next_footprint, next_scale;  // one rank's arguments of the next DrawRays
};

struct CountStep {  // GPU: 1 threads
  int64_t n_rays;   // of all ranks. With none, only the next step is sized.
  int32_t n_ranks;
  float batch_size;          // the samples that the next step should train
  float blurred_pixels;      // Targets are blurred until there have been so many rays.
  const float* loss;         // []
  const int64_t* n_samples;  // [] optional
  const float* sums;         // [3]: as UpdateErrorMap gives them
  Counts* counts;            // [] in place
};

constexpr int kRaysMultiple = 64;
constexpr int kFewestSamplesPerRay = 2;  // that a batch is sized for
constexpr int kMostFootprint = 6;
constexpr double kErrorCap = 1.75;  // Patches beyond so many mean errors are all equally likely.

NGP_INLINE void count_step(const CountStep& args) {
  Counts counts = *args.counts;
  if (args.n_rays) {
    counts.n_rays += counts.last_rays = args.n_rays;
    const bool is_finite = abs(*args.loss) < infinity();
    counts.n_bad_steps = is_finite ? 0 : counts.n_bad_steps + 1;
    if (is_finite && args.n_samples) {
      const double n_samples = *args.n_samples;
      counts.n_samples += n_samples;
      counts.samples_per_ray += 0.2 * (n_samples / args.n_rays - counts.samples_per_ray);
      counts.n_empty_steps = n_samples ? 0 : counts.n_empty_steps + 1;
    }
    if (args.sums[2] != 0 && args.sums[0] < infinity()) {
      counts.n_scored += 1;
      counts.mean_error += 0.05 * (double(args.sums[0]) / args.n_rays - counts.mean_error);
      counts.mean_square += max(0.05, 1 / counts.n_scored) *
                            (double(args.sums[1]) / args.sums[2] - counts.mean_square);
    }
  }
  const double n_rays = args.batch_size / max<double>(kFewestSamplesPerRay, counts.samples_per_ray);
  counts.next_rays = kRaysMultiple * (int64_t(n_rays / kRaysMultiple / args.n_ranks) + 1);
  const float side = sqrt(args.blurred_pixels / float(counts.n_rays + counts.next_rays));
  counts.next_footprint = floor(clamp(side + 0.5f, 1, kMostFootprint));
  counts.next_scale = 1 / (kErrorCap * counts.mean_error + 1e-6);
  *args.counts = counts;
}

}  // namespace ngp
