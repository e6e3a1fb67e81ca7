// The training loss of a ray, and its gradient. The backend supplies exp() and log().
#pragma once

#include "ngp/native/include/composite.h"
#include "ngp/native/include/lens.h"

namespace ngp {

// Of the rays that DrawRays gave.
struct Batch {
  int64_t n_rays;
  const float* directions;   // [n_rays, 3]
  const float* backgrounds;  // [n_rays, 3]
  const float* targets;      // [n_rays, 3]
  const float* pdf;          // [n_rays]: infinite for a ray that is masked
  const int64_t* images;     // [n_rays]
  const float* places;       // [n_rays, 2]
};

// What stereo says about a window of a photo.
struct StereoWindow {
  float highest, lowest;  // the range of a ray's nearness
  float weight;           // of that range: 1 if the window has a match
  float label;
};

// A window's label. Only the first surely hides the backdrop, and only the last surely shows it.
constexpr float kSurface = 0, kEither = 1, kBackdrop = 2;
constexpr int kOutlineSide = 128;  // cells along each side of a photo
constexpr int kRegionsSide = 20;   // likewise
constexpr int kInsideOutline = 2;

// What is known of the photos besides their colours.
struct Priors {
  int64_t n_images;
  int64_t n_pixels;
  int64_t n_maps;
  int64_t height;
  int64_t width;
  float depth_scale;            // from `depths` to the normalised frame
  int32_t backdrop_is_sky;      // A scene under a sky may have its colour by chance.
  const Camera* cameras;        // [n_images]
  const int64_t* starts;        // [n_images, 2]
  const StereoWindow* windows;  // [n_maps, height, width] optional
  const int64_t* maps;          // [n_images] optional: each photo's map of windows
  const uint8_t* outlines;      // [n_images, kOutlineSide, kOutlineSide] optional: of a subject
  const float* gains;           // [n_images, 3] optional
  const float* outlier_limits;  // [n_images, kRegionsSide, kRegionsSide] optional: squared errors
  const float* depths;          // [n_pixels] optional: along the camera's axis, or 0
};

// What became of a ray.
struct RayScore {
  float error;        // the root mean square of the residual, or a small one for an outlier
  float residual[3];  // what is seen, less the target
  float color[3];     // with the backdrop and the gains, and without the random background
  float opacity, depth;
  float is_matched;
};

// A ray adds a Huber loss on its colour and its distortion, weighted by pdf^(-1/4): undoing the
// sampler's bias in full would hand most of the gradient to rays that are already right. The other
// terms hold its depth to the priors, and keep matter from before the backdrop.
struct Objective {
  Batch batch;
  Priors priors;
  float distortion_weight;
  float nearness_weight;
  float depth_weight;
  int32_t field_first;    // The backdrop learns only where it surely shows.
  const float* backdrop;  // [batch.n_rays, 3] optional: its colours
  float* loss;            // [] zeroed: the mean over the rays
  RayScore* scores;       // [batch.n_rays]
  float* d_backdrop;      // [batch.n_rays, 3] optional
};

struct PhotoLoss {  // GPU: objective.batch.n_rays threads
  Objective objective;
  const float* color;       // [objective.batch.n_rays, 3]: premultiplied
  const float* opacity;     // [objective.batch.n_rays]
  const float* depth;       // [objective.batch.n_rays]
  const float* distortion;  // [objective.batch.n_rays]
  float* d_color;           // [objective.batch.n_rays, 3]
  float* d_opacity;         // [objective.batch.n_rays]
  float* d_depth;           // [objective.batch.n_rays]
  float* d_distortion;      // [objective.batch.n_rays]
};

constexpr float kColorKnee = 0.2f, kNearnessKnee = 0.05f, kDepthKnee = 0.02f;
constexpr float kLeastDepth = 1e-3f;
constexpr float kNearnessReach = 24;  // Beyond it a distance counts by its inverse, not its log.
// What no other photo contradicts is still learned from so little weight, as Adam scales it up.
constexpr float kOutlierWeight = 0.03f, kOutlierError = 0.02f;
// Losses on the opacity of a ray that surely shows the backdrop, of one that has its colour to
// within a photo's noise, and of one that has about its colour.
constexpr float kSureWeight = 0.01f, kSameWeight = 0.01f, kAlikeWeight = 0.001f;
constexpr float kSame = 0.02f, kAlike = 0.06f, kUnlike = 0.075f;  // root mean squares

// The cell that a ray falls in, of a map that is stretched over its photo.
NGP_INLINE int64_t map_cell(const Batch& batch, const Camera* cameras, int64_t ray, int64_t map,
                            int height, int width) {
  const Camera& camera = cameras[batch.images[ray]];
  const int x = int(batch.places[2 * ray] * (width / camera.width));
  const int y = int(batch.places[2 * ray + 1] * (height / camera.height));
  return (map * height + min(y, height - 1)) * width + min(x, width - 1);
}

NGP_INLINE int64_t region_of(const Batch& batch, const Camera* cameras, int64_t ray) {
  return map_cell(batch, cameras, ray, batch.images[ray], kRegionsSide, kRegionsSide);
}

// All that the priors hold for one ray.
struct RayPriors {
  StereoWindow window = {0, 0, 0, kSurface};
  float outlier_limit = infinity();
  float distance = 0;

  RayPriors() = default;
  NGP_INLINE RayPriors(const Batch& batch, const Priors& priors, int64_t ray) {
    const int64_t image = batch.images[ray];
    const auto cell = [&](int64_t map, int height, int width) {
      return map_cell(batch, priors.cameras, ray, map, height, width);
    };
    if (priors.windows)
      window = priors.windows[cell(priors.maps[image], priors.height, priors.width)];
    if (priors.outlines && window.label == kEither &&
        priors.outlines[cell(image, kOutlineSide, kOutlineSide)] == kInsideOutline)
      window.label = kSurface;
    if (priors.outlier_limits)
      outlier_limit = priors.outlier_limits[region_of(batch, priors.cameras, ray)];
    if (priors.depths) {
      const Camera& camera = priors.cameras[image];
      float cosine = 0;
      for (int axis = 0; axis < 3; ++axis)
        cosine += batch.directions[3 * ray + axis] * camera.world_from_camera[axis][2];
      const int64_t pixel = priors.starts[2 * image] + cell(0, camera.height, camera.width);
      distance = priors.depth_scale * priors.depths[pixel] / cosine;
    }
  }
};

// Adds the Huber loss of `error` to `loss`, and returns its slope.
NGP_INLINE float add_huber(float error, float knee, float weight, float& loss) {
  const float slope = clamp(error, -knee, knee);
  loss += weight * slope * (error - 0.5f * slope);
  return weight * slope;
}

// How far a ray ends from where it should. Texture outweighs stereo's range, and blankness cannot.
NGP_INLINE float add_depth_losses(const Objective& objective, const RayPriors& known,
                                  const Rendered& ray, float& loss) {
  float d_depth = 0;
  if (const float weight = objective.nearness_weight * known.window.weight * ray.opacity) {
    const float inverse = 1 / max(ray.depth, kLeastDepth), shifted = inverse + 1 / kNearnessReach;
    const float nearness = log(shifted);
    const float error = nearness - clamp(nearness, known.window.lowest, known.window.highest);
    const float slope = add_huber(error, kNearnessKnee, weight * (1 / kNearnessKnee), loss);
    d_depth -= ray.depth >= kLeastDepth ? slope * inverse * inverse / shifted : 0.f;
  }
  if (known.distance > 0) {
    const float ratio = ray.depth / known.distance, weight = objective.depth_weight / kDepthKnee;
    const float slope = add_huber(log(max(ratio, kLeastDepth)), kDepthKnee, weight, loss);
    d_depth += ratio >= kLeastDepth ? slope / ray.depth : 0.f;
  }
  return d_depth;
}

// The part that the backdrop plays in a ray.
struct Showing {
  bool shows = false, learns = false;
  float opacity_weight = 0;

  // A ray that surely meets a surface keeps its random background, which makes that opaque. But
  // stereo's windows span small gaps, so a ray of the backdrop's colour is never one of those.
  NGP_INLINE Showing(const Objective& objective, float label, int64_t ray, bool counts) {
    const bool may_show = label != kSurface, is_sure = label == kBackdrop;
    if (!objective.backdrop || !counts || (objective.priors.backdrop_is_sky && !may_show)) return;
    float square = 0;
    for (int64_t at = 3 * ray; at < 3 * ray + 3; ++at) {
      const float difference = objective.backdrop[at] - objective.batch.targets[at];
      square += difference * difference * (1.f / 3);
    }
    shows = may_show || square < kUnlike * kUnlike;
    if (!shows) return;
    // The rim of a round object stands still in the photos too, so at first it is the field's.
    learns = objective.field_first ? is_sure : may_show;
    opacity_weight = is_sure ? kSureWeight : kAlikeWeight * exp(square * (-1 / (kAlike * kAlike)));
    if (objective.field_first && !is_sure)  // Later it would wear such a rim away.
      opacity_weight += kSameWeight * exp(square * (-1 / (kSame * kSame)));
  }
};

// Writes ray number `at`'s score, adds its share of the mean to `total`, and returns its gradient.
// The gains only shift the error: the gradient passes them as if they were 1.
NGP_INLINE Rendered score_ray(const Objective& objective, int64_t at, const RayPriors& known,
                              const Rendered& ray, float& total) {
  const Batch& batch = objective.batch;
  const bool counts = batch.pdf[at] < infinity();
  const Showing backdrop(objective, known.window.label, at, counts);
  const float light = 1 - ray.opacity, *gains = objective.priors.gains;

  RayScore score = {0, {}, {}, ray.opacity, ray.depth, float(known.window.weight == 1)};
  float behind[3];
  for (int c = 0; c < 3; ++c) {
    behind[c] = (backdrop.shows ? objective.backdrop : batch.backgrounds)[3 * at + c];
    float color = ray.color[c] + (backdrop.shows ? light * behind[c] : 0.f);
    if (gains) color = min(1.f, color * gains[3 * batch.images[at] + c]);
    score.color[c] = color;
    score.residual[c] =
        color + (backdrop.shows ? 0.f : light * behind[c]) - batch.targets[3 * at + c];
  }
  const float square = dot(score.residual, score.residual) * (1.f / 3);
  const bool is_outlier = square > known.outlier_limit && !score.is_matched;
  score.error = !counts ? 0.f : is_outlier ? kOutlierError : sqrt(square);
  objective.scores[at] = score;

  const float share = 1.f / batch.n_rays;
  const float weight = share * (is_outlier ? kOutlierWeight : 1.f) / sqrt(sqrt(batch.pdf[at]));
  Rendered d = {{}, share * backdrop.opacity_weight, 0, weight * objective.distortion_weight};
  total += d.opacity * ray.opacity + d.distortion * ray.distortion;
  for (int c = 0; c < 3; ++c) {
    d.color[c] = add_huber(score.residual[c], kColorKnee, weight, total);
    d.opacity -= d.color[c] * behind[c];
    if (objective.d_backdrop)
      objective.d_backdrop[3 * at + c] = backdrop.learns ? light * d.color[c] : 0.f;
  }
  float depth_losses = 0;
  if (counts) d.depth = share * add_depth_losses(objective, known, ray, depth_losses);
  total += share * depth_losses;
  return d;
}

NGP_INLINE void score_ray(const PhotoLoss& args, int64_t ray, float& total) {
  const Objective& objective = args.objective;
  const float* color = args.color + 3 * ray;
  const Rendered rendered = {
      {color[0], color[1], color[2]}, args.opacity[ray], args.depth[ray], args.distortion[ray]};
  const RayPriors known(objective.batch, objective.priors, ray);
  const Rendered d = score_ray(objective, ray, known, rendered, total);
  for (int c = 0; c < 3; ++c) args.d_color[3 * ray + c] = d.color[c];
  args.d_opacity[ray] = d.opacity;
  args.d_depth[ray] = d.depth;
  args.d_distortion[ray] = d.distortion;
}

}  // namespace ngp
