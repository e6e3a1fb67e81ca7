// A batch of training rays, drawn where the error is.
#include <cmath>

#include "ngp/cpu/kernels/host.h"
#include "ngp/native/include/lens.h"
#include "ngp/native/include/random.h"

namespace ngp {
namespace {

// After this many rejections the last pixel stands.
constexpr int kMaxTries = 64;
constexpr int kRaysPerTask = 256;

struct Pick {
  uint32_t image, x, y, key;
};

Pick pick_pixel(const DrawRays& args, int64_t ray) {
  const uint32_t ray_key = random_bits(args.seed, uint32_t(ray)), size = args.patch_size;
  for (uint32_t tries = 1;; ++tries) {
    const uint32_t key = random_bits(ray_key, tries);
    const uint32_t image = random_below(key, 0, args.n_images);
    const uint32_t width = args.cameras[image].width, height = args.cameras[image].height;
    const uint32_t x = random_below(key, 1, width), y = random_below(key, 2, height);
    const int64_t patch =
        args.starts[2 * image + 1] + y / size * ((width + size - 1) / size) + x / size;
    const float chance = clamp(args.errors[patch] * args.error_scale, args.min_chance, 1.f);
    if (random_unit(key, 3) < chance || tries == kMaxTries) {
      args.patches[ray] = patch;
      args.chances[ray] = chance;
      return {image, x, y, key};
    }
  }
}

const uint8_t* pixel_of(const DrawRays& args, const Pick& pick) {
  const int64_t width = args.cameras[pick.image].width;
  return args.pixels + 4 * (args.starts[2 * pick.image] + pick.y * width + pick.x);
}

void write_ray(const DrawRays& args, int64_t ray, const Pick& pick) {
  const Camera& camera = args.cameras[pick.image];
  float direction[3];
  pixel_direction(camera, pick.x + 0.5f, pick.y + 0.5f, direction);
  const float inverse_length = 1 / std::sqrt(dot(direction, direction));
  const uint8_t* pixel = pixel_of(args, pick);
  for (int c = 0; c < 3; ++c) {
    const float background = random_unit(pick.key, 4 + c);
    args.origins[ray * 3 + c] = camera.world_from_camera[c][3];
    args.directions[ray * 3 + c] = direction[c] * inverse_length;
    args.backgrounds[ray * 3 + c] = background;
    args.targets[ray * 3 + c] = background + pixel[3] / 255.f * (pixel[c] / 255.f - background);
  }
  args.jitter[ray] = random_unit(pick.key, 7);
}

}  // namespace

NGP_KERNEL(DrawRays) {
  parallel_ranges(host, args.n_rays, kRaysPerTask, [&](int64_t begin, int64_t end, int) {
    // Every pixel is a cache miss, so all are asked for before the first is read.
    Pick picks[kRaysPerTask];
    for (int64_t ray = begin; ray < end; ++ray) {
      picks[ray - begin] = pick_pixel(args, ray);
      __builtin_prefetch(pixel_of(args, picks[ray - begin]));
    }
    for (int64_t ray = begin; ray < end; ++ray) write_ray(args, ray, picks[ray - begin]);
  });
  return 0;
}

}  // namespace ngp
