// From a slot that was drawn to a training ray. A sweep tries slot after slot from a random one.
#pragma once

#include "ngp/native/include/lens.h"
#include "ngp/native/include/random.h"

namespace ngp {

// Draws training pixels by rejection sampling, with each patch's error as its pdf. Slot k holds the
// error of patch k * patch_stride modulo n_patches, so that a sweep through neighbouring slots
// reads memory in order and yet visits patches all over the photos.
struct DrawRays {  // GPU: n_rays threads
  int64_t n_images;
  int64_t n_pixels;
  int64_t n_patches;
  int64_t patch_stride;
  int64_t n_rays;
  uint32_t seed;
  int32_t patch_size;
  int32_t footprint;  // a ray stands for a square of pixels with this side
  float min_pdf;
  const double* error_scale;  // []: pdf = clamp(error * error_scale, min_pdf, 1), not normalised
  const Camera* cameras;      // [n_images]
  const int64_t* starts;      // [n_images, 2]: the first pixel and the first patch
  const uint8_t* pixels;      // [n_pixels, 4]: RGBA, straight alpha
  const Bool* usable;   // [n_pixels] optional: a ray that stands for any other gets an infinite pdf
  const float* errors;  // [n_patches]
  float* origins;       // [n_rays, 3]
  float* directions;    // [n_rays, 3]
  float* jitter;        // [n_rays]
  float* backgrounds;   // [n_rays, 3]: a random colour
  float* targets;       // [n_rays, 3]: the footprint's mean over that colour
  float* pdf;           // [n_rays]
  int64_t* slots;       // [n_rays]
  int64_t* images;      // [n_rays]
  float* places;        // [n_rays, 2]: the footprint's centre, in its image's pixel coordinates
};

constexpr int kRaysPerSweep = 256;
// After this many tries every patch is accepted, so a sweep ends whatever the errors are.
constexpr int kMaxTries = 128 * kRaysPerSweep;

// A square of pixels, by its top left one.
struct Pick {
  uint32_t image, x, y, side, key;
};

// The square of ray number `rank` of a sweep, in the patch whose error `slot` holds.
NGP_INLINE Pick pick_pixel(const DrawRays& args, uint32_t sweep_key, uint32_t rank, int64_t slot) {
  const uint32_t key = random_bits(~sweep_key, rank);
  const int64_t patch = slot * args.patch_stride % args.n_patches;
  uint32_t image = 0;
  for (uint32_t count = args.n_images; count > 1; count -= count / 2)
    image += (args.starts[2 * (image + count / 2) + 1] <= patch) * (count / 2);
  const uint32_t width = args.cameras[image].width, height = args.cameras[image].height;
  const uint32_t size = args.patch_size, n_columns = (width + size - 1) / size;
  const uint32_t in_image = patch - args.starts[2 * image + 1];
  const uint32_t left = in_image % n_columns * size, top = in_image / n_columns * size;
  const int x = left + scale_below(random_bits(key, 0u), min(size, width - left));
  const int y = top + scale_below(random_bits(key, 1u), min(size, height - top));
  const uint32_t side = min<uint32_t>(args.footprint, min(width, height));
  return {image, uint32_t(clamp<int>(x - side / 2, 0, int(width - side))),
          uint32_t(clamp<int>(y - side / 2, 0, int(height - side))), side, key};
}

// The first pixel of one of its rows.
NGP_INLINE int64_t row_of(const DrawRays& args, const Pick& pick, uint32_t row) {
  const int64_t width = args.cameras[pick.image].width;
  return args.starts[2 * pick.image] + (pick.y + row) * width + pick.x;
}

NGP_INLINE bool is_usable(const DrawRays& args, const Pick& pick) {
  bool all = true;
  for (uint32_t row = 0; args.usable && row < pick.side; ++row)
    for (uint32_t column = 0; column < pick.side; ++column)
      all &= args.usable[row_of(args, pick, row) + column] != 0;
  return all;
}

// With the colour premultiplied by alpha.
NGP_INLINE void mean_pixel(const DrawRays& args, const Pick& pick, float (&mean)[4]) {
  uint32_t sum[4] = {};
  for (uint32_t row = 0; row < pick.side; ++row) {
    const uint8_t* pixel = args.pixels + 4 * row_of(args, pick, row);
    for (uint32_t column = 0; column < pick.side; ++column, pixel += 4)
      for (int c = 0; c < 4; ++c) sum[c] += (c < 3 ? pixel[c] : 255) * pixel[3];
  }
  for (int c = 0; c < 4; ++c) mean[c] = sum[c] / (255.f * 255 * pick.side * pick.side);
}

NGP_INLINE void write_ray(const DrawRays& args, int64_t ray, const Pick& pick) {
  const Camera& camera = args.cameras[pick.image];
  const float u = pick.x + 0.5f * pick.side, v = pick.y + 0.5f * pick.side;
  float direction[3];
  pixel_direction(camera, u, v, direction);
  const float inverse_length = 1 / sqrt(dot(direction, direction));
  float pixel[4];
  mean_pixel(args, pick, pixel);
  for (int c = 0; c < 3; ++c) {
    const float background = random_unit(pick.key, 4 + c);
    args.origins[ray * 3 + c] = camera.world_from_camera[c][3];
    args.directions[ray * 3 + c] = direction[c] * inverse_length;
    args.backgrounds[ray * 3 + c] = background;
    args.targets[ray * 3 + c] = pixel[c] + (1 - pixel[3]) * background;
  }
  if (!is_usable(args, pick)) args.pdf[ray] = infinity();
  args.jitter[ray] = random_unit(pick.key, 7);
  args.images[ray] = pick.image;
  args.places[ray * 2] = u;
  args.places[ray * 2 + 1] = v;
}

}  // namespace ngp
