// The matching cost of PatchMatch stereo: how unlike a window of one view looks in others, if it
// lies on a given plane.
//
// Windows are 8 x 8 pixels, one every kWindowStride, and the 32 black squares of their chessboard
// are the taps. A plane is the inverse depth at a window's centre and its change from pixel to
// pixel. Pixel centres are at whole numbers here.
#pragma once

#include "ngp/native/include/pinhole.h"

namespace ngp {

constexpr int kWindowStride = 4;
constexpr int kWindowTaps = 32;
constexpr float kGreyReach = 30;  // A tap this many levels from the centre's has half the weight.
constexpr float kBlankVariance = 0.6f;  // A window with less matches anything, and costs 1.
constexpr float kNoiseVariance = 0.2f;

struct PatchCost {  // GPU: n_views * n_rows * n_columns threads
  int64_t n_views;
  int64_t height;
  int64_t width;
  int64_t n_rows;
  int64_t n_columns;
  int64_t n_sources;
  int64_t n_planes;
  const int32_t* quads;  // [n_views, height, width]: a pixel's grey and three neighbours', as bytes
  const int32_t* sources;  // [n_views, n_sources]: the views that each is compared with
  const float* warps;      // [n_views, n_sources, 12]: (x, y, 1, inverse depth) to a source's pixel
  const float* planes;     // [n_planes, n_views, n_rows, n_columns, 3]
  float* costs;            // [n_planes, n_views, n_rows, n_columns]: the best two sources' 1 - NCC
};

constexpr float tap_x(int tap) { return tap % 4 * 2 + tap / 4 % 2 - 3.5f; }
constexpr float tap_y(int tap) { return tap / 4 - 3.5f; }

NGP_INLINE Real grey_at(const PatchCost& args, Index first_pixel, Real x, Real y) {
  return sample_quads(args.quads, args.width, args.height, first_pixel, x, y);
}

struct Window {
  Real x, y, mean = {}, variance = {};
  Real weights[kWindowTaps];     // They sum to 1.
  Real deviations[kWindowTaps];  // from the mean, times the weights

  NGP_INLINE Window(const PatchCost& args, Index first_pixel, Index row, Index column)
      : x((to_floats(column) + 0.5f) * float(kWindowStride) - 0.5f),
        y((to_floats(row) + 0.5f) * float(kWindowStride) - 0.5f) {
    const Real centre = grey_at(args, first_pixel, x, y);
    Real total = {};
    repeat<kWindowTaps>([&](int tap) NGP_LAMBDA {
      deviations[tap] = grey_at(args, first_pixel, x + tap_x(tap), y + tap_y(tap));
      const Real unlike = (deviations[tap] - centre) * (1 / kGreyReach);
      total += weights[tap] = 1.f / (1.f + unlike * unlike);
      mean += weights[tap] * deviations[tap];
    });
    total = 1.f / total;
    mean *= total;
    repeat<kWindowTaps>([&](int tap) NGP_LAMBDA {
      const Real deviation = deviations[tap] - mean;
      deviations[tap] = (weights[tap] *= total) * deviation;
      variance += deviations[tap] * deviation;
    });
  }

  // It is 1 where the source does not see the window's centre.
  NGP_INLINE Real cost_in(const PatchCost& args, Index first_pixel, const Vec<12>& warp,
                          const Vec<3>& plane) const {
    Vec<3> centre, across, down;
    repeat<3>([&](int k) NGP_LAMBDA {
      const Vec<4> row = warp.slice<4>(4 * k);
      centre[k] = row[0] * x + row[1] * y + row[2] + row[3] * plane[0];
      across[k] = row[0] + row[3] * plane[1];
      down[k] = row[1] + row[3] * plane[2];
    });
    const Mask seen = (centre[0] > 0.f) & (centre[0] < centre[2] * float(args.width - 1)) &
                      (centre[1] > 0.f) & (centre[1] < centre[2] * float(args.height - 1));
    if (!any(seen)) return splat<Real>(1.f);
    Real sum = {}, squares = {}, products = {};
    repeat<kWindowTaps>([&](int tap) NGP_LAMBDA {
      const Vec<3> at = centre + across * splat<Real>(tap_x(tap)) + down * splat<Real>(tap_y(tap));
      const Real inverse = 1.f / at[2];
      const Real grey = grey_at(args, first_pixel, at[0] * inverse, at[1] * inverse) - mean;
      sum += weights[tap] * grey;
      squares += weights[tap] * grey * grey;
      products += deviations[tap] * grey;
    });
    const Real spreads = (variance + kNoiseVariance) * (abs(squares - sum * sum) + kNoiseVariance);
    return seen ? 1.f - products / sqrt(spreads) : splat<Real>(1.f);
  }
};

NGP_INLINE void write_costs(const PatchCost& args, const Items& windows) {
  const int32_t n_pixels = args.height * args.width, n_sources = args.n_sources;
  const int64_t n_windows = args.n_views * args.n_rows * args.n_columns;
  const Index line = divide(windows.index, args.n_columns), view = divide(line, args.n_rows);
  const Window window(args, view * n_pixels, line - view * int32_t(args.n_rows),
                      windows.index - line * int32_t(args.n_columns));
  const Mask textured = window.variance > kBlankVariance;
  for (int64_t k = 0; k < args.n_planes; ++k) {
    const Vec<3> plane = read<3>(args.planes + 3 * k * n_windows, windows);
    Real best = splat<Real>(1.f), second = best;
    for (int32_t source = 0; source < n_sources && any(textured); ++source) {
      const Index pair = view * n_sources + source;
      const Real cost = window.cost_in(args, gather_common<1>(args.sources, pair)[0] * n_pixels,
                                       gather_common<12>(args.warps, pair), plane);
      second = min(max(best, cost), second);
      best = min(cost, best);
    }
    const Real cost = textured ? 0.5f * (best + second) : splat<Real>(1.f);
    write<1>(args.costs + k * n_windows, windows, {cost});
  }
}

}  // namespace ngp
