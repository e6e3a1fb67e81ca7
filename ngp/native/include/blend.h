// Soft blending (Liu et al., "Soft Rasterizer", 2019), a lane for each pixel.
//
// A fragment covers its pixel with the chance sigmoid(-distance / sigma). Its share of the colour
// is in proportion to that chance times exp(-depth / softness), and the background has a share too.
#pragma once

#include "ngp/native/include/mesh_abi.h"

namespace ngp {

// Keeps the sum of the shares positive. That of a fragment in front is its chance.
constexpr float kLeastBackground = 1e-10f;

struct PixelLayers {
  const Layers& layers;
  Index first, count;
  Real sharpness, steepness;  // 1 / sigma and 1 / softness
  Real front;                 // the depth that shares are relative to
  Real background;            // its share, but for the lower limit

  NGP_INLINE PixelLayers(const Layers& all, Items pixels) : layers(all) {
    first = gather<1>(all.offsets, pixels.index)[0];
    count = pixels.live ? gather<1>(all.offsets + 1, pixels.index)[0] - first : 0;
    first = count > 0 ? first : 0;
    const Index image = divide(pixels.index, all.n_pixels / all.n_images);
    const Vec<3> scales = gather_common<3>(all.scales, image);
    sharpness = 1.f / scales[0];
    steepness = 1.f / scales[1];
    front = any(count > 0) ? min(gather<1>(all.depths, first)[0], scales[2]) : Real{};
    background = exp((front - scales[2]) * steepness);
  }

  // Calls body(fragments) for the nearest of each pixel, then the second nearest, and so on.
  template <class Body>
  NGP_INLINE void for_each(const Body& body) const {
    for (int k = 0; any(count > k); ++k) body(Items{count > k ? first + k : first, count > k});
  }

  // The chances that a fragment covers the pixel, and that it does not.
  NGP_INLINE Vec<2> chances(Index fragment) const {
    const Real odds =
        exp(min(gather<1>(layers.distances, fragment)[0] * sharpness, splat<Real>(80.f)));
    const Real covers = quotient(splat<Real>(1.f), 1.f + odds);
    return {covers, odds * covers};
  }
};

NGP_INLINE void blend(const BlendForward& args, Items pixels) {
  const PixelLayers pixel(args.layers, pixels);
  Real transmittance = splat<Real>(1.f);
  Real total = max(pixel.background, splat<Real>(kLeastBackground));
  pixel.for_each([&](Items fragments) NGP_LAMBDA {
    const Vec<2> chances = pixel.chances(fragments.index);
    const Real behind = gather<1>(args.layers.depths, fragments.index)[0] - pixel.front;
    // Rounding may put a fragment a little before the first.
    const Real share = chances[0] * exp(min(-behind * pixel.steepness, splat<Real>(40.f)));
    scatter<1>(args.weights, fragments.index, {share}, fragments.live);
    total += fragments.live ? share : 0.f;
    transmittance *= fragments.live ? chances[1] : 1.f;
  });
  const Real scale = 1.f / total;
  pixel.for_each([&](Items fragments) NGP_LAMBDA {
    const Vec<1> share = gather<1>(args.weights, fragments.index);
    scatter(args.weights, fragments.index, share * scale, fragments.live);
  });
  scatter<1>(args.transmittance, pixels.index, {transmittance}, pixels.live);
}

NGP_INLINE void blend(const BlendBackward& args, Items pixels) {
  const PixelLayers pixel(args.layers, pixels);
  if (!any(pixel.count > 0)) return;
  const Real d_log_transmittance = gather<1>(args.d_transmittance, pixels.index)[0] *
                                   gather<1>(args.transmittance, pixels.index)[0];
  Real mean = {};
  pixel.for_each([&](Items fragments) NGP_LAMBDA {
    const Vec<1> weight = gather<1>(args.weights, fragments.index);
    mean += fragments.live ? dot(weight, gather<1>(args.d_weights, fragments.index)) : 0.f;
  });
  // Moving `front` changes nothing, unless the background's share is held at its limit. The first
  // fragment's weight over its chance is 1 / the total of the shares.
  const Real scale = gather<1>(args.weights, pixel.first)[0] / pixel.chances(pixel.first)[0];
  Real d_front = pixel.background < kLeastBackground ? kLeastBackground * scale * mean : 0.f;
  pixel.for_each([&](Items fragments) NGP_LAMBDA {
    const Vec<2> chances = pixel.chances(fragments.index);
    const Real d_log_share = gather<1>(args.weights, fragments.index)[0] *
                             (gather<1>(args.d_weights, fragments.index)[0] - mean);
    const Real d_depth = (d_front - d_log_share) * pixel.steepness;
    const Real d_odds = d_log_transmittance * chances[0] - d_log_share * chances[1];
    scatter<1>(args.d_depths, fragments.index, {d_depth}, fragments.live);
    scatter<1>(args.d_distances, fragments.index, {d_odds * pixel.sharpness}, fragments.live);
    d_front = Real{};
  });
}

}  // namespace ngp
