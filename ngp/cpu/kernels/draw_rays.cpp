// A batch of training rays, drawn where the error is.
#include <algorithm>

#include "ngp/cpu/kernels/host.h"
#include "ngp/native/include/draw_rays.h"

namespace ngp {
namespace {

// Sweeps the slots from a random one, and keeps the first `n` that are accepted.
void pick_slots(const DrawRays& args, uint32_t key, int n, int32_t* slots, float* pdf) {
  const float scale = *args.error_scale;
  int32_t slot = scale_below(scramble(key), args.n_patches);
  for (int n_picked = 0, n_tries = 0; n_picked < n;) {
    const int n_left = min<int64_t>(kLanes, args.n_patches - slot);
    float last_errors[kLanes] = {};
    if (n_left < kLanes) std::copy_n(args.errors + slot, n_left, last_errors);
    const Floats errors = load(n_left < kLanes ? last_errors : args.errors + slot);
    const Floats probability = clamp(errors * scale, args.min_pdf, 1.f);
    const Ints tries = lane_numbers() + n_tries;
    const Floats dice = to_floats(Ints(random_bits(key, Uints(tries) + 1) >> 8)) * 0x1p-24f;
    const Compactor accepted(((dice < probability) | (tries >= kMaxTries)) &
                             (lane_numbers() < n_left));
    accepted.store(slots + n_picked, lane_numbers() + slot);
    accepted.store(pdf + n_picked, probability);
    n_picked += accepted.count();
    n_tries += n_left;
    slot = slot + n_left < args.n_patches ? slot + n_left : 0;
  }
}

}  // namespace

NGP_KERNEL(DrawRays) {
  parallel_ranges(host, args.n_rays, kRaysPerSweep, [&](int64_t begin, int64_t end, int) {
    const uint32_t key = random_bits(args.seed, uint32_t(begin));
    int32_t slots[kRaysPerSweep + kLanes];
    float pdf[kRaysPerSweep + kLanes];
    pick_slots(args, key, end - begin, slots, pdf);
    // Every pixel is a cache miss, so all are asked for before the first is read.
    Pick picks[kRaysPerSweep];
    for (uint32_t i = 0; i < end - begin; ++i) {
      args.slots[begin + i] = slots[i];
      args.pdf[begin + i] = pdf[i];
      picks[i] = pick_pixel(args, key, i, slots[i]);
    }
    for (int i = 0; i < end - begin; ++i)
      for (uint32_t row = 0; row < picks[i].side; ++row)
        __builtin_prefetch(args.pixels + 4 * row_of(args, picks[i], row));
    for (int64_t ray = begin; ray < end; ++ray) write_ray(args, ray, picks[ray - begin]);
  });
  return 0;
}

}  // namespace ngp
