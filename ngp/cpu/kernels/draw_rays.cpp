// A batch of training rays, drawn where the error is.
#include <algorithm>
#include <cmath>

#include "ngp/cpu/kernels/host.h"
#include "ngp/native/include/lens.h"
#include "ngp/native/include/random.h"

namespace ngp {
namespace {

constexpr int kRaysPerTask = 256;
// After this many tries in a task every patch stands, so it ends whatever the errors are.
constexpr int kMaxTries = 128 * kRaysPerTask;

// A square of pixels, by its top left one.
struct Pick {
  uint32_t image, x, y, side, key;
};

// Sweeps the slots from a random one, and keeps the first `n` that stand.
void pick_slots(const DrawRays& args, uint32_t key, int n, int32_t* slots, float* chances) {
  int32_t slot = scale_below(scramble(key), args.n_patches);
  for (int n_picked = 0, n_tries = 0; n_picked < n;) {
    const int n_left = min<int64_t>(kLanes, args.n_patches - slot);
    float last_errors[kLanes] = {};
    if (n_left < kLanes) std::copy_n(args.errors + slot, n_left, last_errors);
    const Floats errors = load(n_left < kLanes ? last_errors : args.errors + slot);
    const Floats chance = clamp(errors * args.error_scale, args.min_chance, 1.f);
    const Ints tries = lane_numbers() + n_tries;
    const Floats dice = to_floats(Ints(random_bits(key, Uints(tries) + 1) >> 8)) * 0x1p-24f;
    const Compactor stands(((dice < chance) | (tries >= kMaxTries)) & (lane_numbers() < n_left));
    stands.store(slots + n_picked, lane_numbers() + slot);
    stands.store(chances + n_picked, chance);
    n_picked += stands.count();
    n_tries += n_left;
    slot = slot + n_left < args.n_patches ? slot + n_left : 0;
  }
}

Pick pick_pixel(const DrawRays& args, uint32_t key, int64_t patch) {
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

const uint8_t* row_of(const DrawRays& args, const Pick& pick, uint32_t row) {
  const int64_t width = args.cameras[pick.image].width;
  return args.pixels + 4 * (args.starts[2 * pick.image] + (pick.y + row) * width + pick.x);
}

// With the colour premultiplied by alpha.
Vector<float, 4> mean_pixel(const DrawRays& args, const Pick& pick) {
  Vector<uint32_t, 4> sum = {};
  for (uint32_t row = 0; row < pick.side; ++row) {
    const uint8_t* pixel = row_of(args, pick, row);
    for (uint32_t column = 0; column < pick.side; ++column, pixel += 4)
      sum += Vector<uint32_t, 4>{pixel[0], pixel[1], pixel[2], 255} * uint32_t(pixel[3]);
  }
  return __builtin_convertvector(sum, Vector<float, 4>) / (255.f * 255 * pick.side * pick.side);
}

void write_ray(const DrawRays& args, int64_t ray, const Pick& pick) {
  const Camera& camera = args.cameras[pick.image];
  float direction[3];
  pixel_direction(camera, pick.x + 0.5f * pick.side, pick.y + 0.5f * pick.side, direction);
  const float inverse_length = 1 / std::sqrt(dot(direction, direction));
  const Vector<float, 4> pixel = mean_pixel(args, pick);
  for (int c = 0; c < 3; ++c) {
    const float background = random_unit(pick.key, 4 + c);
    args.origins[ray * 3 + c] = camera.world_from_camera[c][3];
    args.directions[ray * 3 + c] = direction[c] * inverse_length;
    args.backgrounds[ray * 3 + c] = background;
    args.targets[ray * 3 + c] = pixel[c] + (1 - pixel[3]) * background;
  }
  args.jitter[ray] = random_unit(pick.key, 7);
}

}  // namespace

NGP_KERNEL(DrawRays) {
  parallel_ranges(host, args.n_rays, kRaysPerTask, [&](int64_t begin, int64_t end, int) {
    const uint32_t key = random_bits(args.seed, uint32_t(begin));
    int32_t slots[kRaysPerTask + kLanes];
    float chances[kRaysPerTask + kLanes];
    pick_slots(args, key, end - begin, slots, chances);
    // Every pixel is a cache miss, so all are asked for before the first is read.
    Pick picks[kRaysPerTask];
    for (uint32_t i = 0; i < end - begin; ++i) {
      args.slots[begin + i] = slots[i];
      args.chances[begin + i] = chances[i];
      picks[i] =
          pick_pixel(args, random_bits(~key, i), slots[i] * args.patch_stride % args.n_patches);
    }
    for (int i = 0; i < end - begin; ++i)
      for (uint32_t row = 0; row < picks[i].side; ++row)
        __builtin_prefetch(row_of(args, picks[i], row));
    for (int64_t ray = begin; ray < end; ++ray) write_ray(args, ray, picks[ray - begin]);
  });
  return 0;
}

}  // namespace ngp
