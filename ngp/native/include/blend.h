// Soft blending (Liu et al., "Soft Rasterizer", 2019). The lanes share one pixel's fragments.
//
// A fragment covers its pixel with the probability sigmoid(-distance / sigma). Its share of the
// colour is in proportion to that probability times exp(-depth / softness), and the background has
// a share too.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

struct Layers {
  int64_t pixels_per_image;
  int64_t n_pixels;
  int64_t n_fragments;
  const int32_t* offsets;  // [n_pixels + 1]
  const float* depths;     // [n_fragments]
  const float* distances;  // [n_fragments]
  const float* scales;     // [n_pixels / pixels_per_image, 3]: sigma, softness, background's depth
};

struct BlendForward {  // GPU: layers.n_pixels threads
  Layers layers;
  float* weights;        // [layers.n_fragments]: each one's share of its pixel's colour
  float* transmittance;  // [layers.n_pixels] ones
};

struct BlendBackward {  // GPU: layers.n_pixels threads
  Layers layers;
  const float* weights;          // [layers.n_fragments]
  const float* transmittance;    // [layers.n_pixels]
  const float* d_weights;        // [layers.n_fragments]
  const float* d_transmittance;  // [layers.n_pixels]
  float* d_depths;               // [layers.n_fragments]
  float* d_distances;            // [layers.n_fragments]
};

// The least share of the background, which keeps their sum positive. That of a fragment in front is
// its probability.
constexpr float kLeastBackground = 1e-10f;

// Of a pixel that has fragments.
struct PixelLayers {
  const Layers& layers;
  int32_t first, end;
  float sharpness, steepness;  // 1 / sigma and 1 / softness
  float front;                 // the depth that shares are relative to
  Real background;             // its share, but for the lower limit

  NGP_INLINE PixelLayers(const Layers& all, uint32_t pixel)
      : layers(all), first(all.offsets[pixel]), end(all.offsets[pixel + 1]) {
    const float* scales = all.scales + 3 * (pixel / uint32_t(all.pixels_per_image));
    sharpness = 1.f / scales[0];
    steepness = 1.f / scales[1];
    front = min(all.depths[first], scales[2]);
    background = exp(splat<Real>((front - scales[2]) * steepness));
  }

  template <class Body>
  NGP_INLINE void for_each(const Body& body) const {
    for (int64_t k = first; k < end; k += kLanes) body(items_from(k, end, layers.n_fragments));
  }

  // The probabilities that a fragment covers the pixel, and that it does not.
  NGP_INLINE Vec<2> probabilities(Real distance) const {
    const Real odds = exp(min(distance * sharpness, splat<Real>(80.f)));
    const Real covers = quotient(splat<Real>(1.f), 1.f + odds);
    return {covers, odds * covers};
  }
};

NGP_INLINE void blend(const BlendForward& args, uint32_t number) {
  const PixelLayers pixel(args.layers, number);
  Real transmittance = splat<Real>(1.f), total = {};
  pixel.for_each([&](const Items& fragments) NGP_LAMBDA {
    const Vec<2> probabilities = pixel.probabilities(read<1>(args.layers.distances, fragments)[0]);
    const Real behind = read<1>(args.layers.depths, fragments)[0] - pixel.front;
    // Rounding may put a fragment a little before the first.
    const Real share = probabilities[0] * exp(min(-behind * pixel.steepness, splat<Real>(40.f)));
    write<1>(args.weights, fragments, {share});
    total += fragments.live ? share : 0.f;
    transmittance *= fragments.live ? probabilities[1] : 1.f;
  });
  const Real scale =
      1.f / (sum_over_lanes(total) + max(pixel.background, splat<Real>(kLeastBackground)));
  pixel.for_each([&](const Items& fragments) NGP_LAMBDA {
    write(args.weights, fragments, read<1>(args.weights, fragments) * scale);
  });
  args.transmittance[number] = product_over_lanes(transmittance);
}

NGP_INLINE void blend(const BlendBackward& args, uint32_t number) {
  const PixelLayers pixel(args.layers, number);
  const float d_log_transmittance = args.d_transmittance[number] * args.transmittance[number];
  Real products = {};
  pixel.for_each([&](const Items& fragments) NGP_LAMBDA {
    products += fragments.live
                    ? dot(read<1>(args.weights, fragments), read<1>(args.d_weights, fragments))
                    : 0.f;
  });
  const float mean = sum_over_lanes(products);
  pixel.for_each([&](const Items& fragments) NGP_LAMBDA {
    const Vec<2> probabilities = pixel.probabilities(read<1>(args.layers.distances, fragments)[0]);
    const Real weight = read<1>(args.weights, fragments)[0];
    const Real d_log_share = weight * (read<1>(args.d_weights, fragments)[0] - mean);
    // Moving `front` changes nothing, unless the background's share is held at its limit. The first
    // fragment's weight over its probability is 1 / the total of the shares.
    const Mask moves_front =
        (fragments.index == pixel.first) & (pixel.background < kLeastBackground);
    const Real d_front =
        moves_front ? kLeastBackground * quotient(weight, probabilities[0]) * mean : 0.f;
    const Real d_odds = d_log_transmittance * probabilities[0] - d_log_share * probabilities[1];
    write<1>(args.d_depths, fragments, {(d_front - d_log_share) * pixel.steepness});
    write<1>(args.d_distances, fragments, {d_odds * pixel.sharpness});
  });
}

}  // namespace ngp
