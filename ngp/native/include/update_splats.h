// One step of Adam on the splats that a picture showed, straight from their footprints' gradients.
//
// A splat moves and turns in its own axes, by parts of its own size, so one rate suits the largest
// and the smallest. The higher harmonics have no moments: they follow the colour's gradient, scaled
// as that of the constant one is. That saves most of the optimizer's memory traffic, and changes a
// colour least in the directions that no photo has.
#pragma once

#include "ngp/native/include/project_splats.h"

namespace ngp {

// Position, log scales, rotation vector, opacity logit and colour.
constexpr int kSplatFreedoms = 13;
// Their means, their squares, and the number of updates.
constexpr int kSplatMomentsSize = 2 * kSplatFreedoms + 1;

struct SplatRule {
  float position_rate;  // in deviations, blur included
  float scale_rate;
  float rotation_rate;
  float opacity_rate;
  float color_rate;      // of the constant harmonic
  float harmonics_rate;  // of the others
  float beta1;
  float beta2;
  float epsilon;
  float area_cost;    // a loss on the product of a footprint's deviations, as drawing takes time
  float least_scale;  // of a splat's axes, in pixels
  float most_scale;
};

struct UpdateSplats {  // GPU: n threads, compiled for n_harmonics
  int64_t n;
  int32_t n_harmonics;
  SplatView view;
  SplatRule rule;
  const float* footprints;  // [n, kFootprintSize]
  const float* sums;        // [n, kFootprintSumsSize]
  float* positions;         // [n, 3] in place
  float* log_scales;        // [n, 3] in place
  float* rotations;         // [n, 4] in place
  float* opacity_logits;    // [n] in place
  float* harmonics;         // [n, n_harmonics, 3] in place
  float* moments;           // [n, kSplatMomentsSize] in place
  float* uses;              // [n, 2] in place: sums of each one's FootprintUse
};

// The ranges that an SPZ file holds.
constexpr float kMostLogit = 6.f, kMostConstant = 3.3f, kMostHarmonic = 0.99f;

NGP_INLINE Mask was_shown(const UpdateSplats& args, const Items& items) {
  return FootprintUse::of(read<kFootprintSumsSize>(args.sums, items)).weight > 0.f;
}

template <int K>
NGP_INLINE void update(const UpdateSplats& args, const Items& items) {
  constexpr int kScales = 3, kTurn = 6, kOpacity = 9, kColor = 10;
  const SplatRule& rule = args.rule;
  const Vec<kFootprintSumsSize> sums = read<kFootprintSumsSize>(args.sums, items);
  add(args.uses, items.index, sums.slice<2>(kFootprintSize), items.live);

  const Vec<3> position = read<3>(args.positions, items);
  const Vec<3> log_scales = read<3>(args.log_scales, items);
  const Real logit = read<1>(args.opacity_logits, items)[0];
  const ProjectedShape shape(args.view, position, log_scales, read<4>(args.rotations, items));
  const Real pixel = inverse_sqrt(dot(shape.imaged.by_point[0], shape.imaged.by_point[0]));
  const Vec<3> sizes = Vec<3>::of([&](int k) NGP_LAMBDA {
    return sqrt(shape.scales[k] * shape.scales[k] + args.view.blur * pixel * pixel);
  });

  Footprint d = Footprint::of(sums);
  const Real half_cost = rule.area_cost / 2 * sqrt(shape.variance_x * shape.variance_y);
  d.variance_x += half_cost / shape.variance_x;
  d.variance_y += half_cost / shape.variance_y;
  const ShapeGradient d_shape = shape.gradient(d);
  const Vec<3> color = Footprint::of(read<kFootprintSize>(args.footprints, items)).color;
  Vec<kSplatFreedoms> gradient;
  gradient.set_slice(0, d_shape.position * sizes);
  gradient.set_slice(kScales, d_shape.log_scales);
  gradient.set_slice(kTurn, d_shape.turn);
  gradient[kOpacity] = d.log_opacity / (1.f + exp(logit));
  // A colour that is cut off at 0 can still rise.
  repeat<3>([&](int c) NGP_LAMBDA {
    gradient[kColor + c] = color[c] > 0.f ? d.color[c] : min(d.color[c], Real{});
  });

  // The squares start as a plain mean, and the means from zero, which is a warm-up.
  Vec<kSplatMomentsSize> moments = read<kSplatMomentsSize>(args.moments, items);
  const Real n_updates = moments[2 * kSplatFreedoms] += 1.f;
  const Real forgetting = max(1.f / n_updates, splat<Real>(1 - rule.beta2));
  Vec<kSplatFreedoms> step;
  Vec<3> color_step;
  repeat<kSplatFreedoms>([&](int k) NGP_LAMBDA {
    Real &mean = moments[k], &square = moments[kSplatFreedoms + k];
    mean += (1 - rule.beta1) * (gradient[k] - mean);
    square += forgetting * (gradient[k] * gradient[k] - square);
    const Real scale = -inverse_sqrt(square + rule.epsilon * rule.epsilon);
    step[k] = scale * mean;
    if (k >= kColor) color_step[k - kColor] = scale * gradient[k];
  });
  write(args.moments, items, moments);

  const Vec<3> move = step.slice<3>(0) * sizes * splat<Real>(rule.position_rate);
  write(args.positions, items, position + rotate(shape.rotation, move));
  const Real least = log(rule.least_scale * pixel);
  const Real most = log(rule.most_scale * pixel);
  write(args.log_scales, items, Vec<3>::of([&](int k) NGP_LAMBDA {
          return min(max(log_scales[k] + rule.scale_rate * step[kScales + k], least), most);
        }));
  const Vec<3> half_turn = step.slice<3>(kTurn) * splat<Real>(rule.rotation_rate / 2);
  write(args.rotations, items, shape.rotation + spin(shape.rotation, half_turn));
  const Real new_logit = logit + rule.opacity_rate * step[kOpacity];
  write(args.opacity_logits, items, Vec<1>{min(new_logit, splat<Real>(kMostLogit))});

  const Vec<K> basis = harmonics_along<K>(shape.direction());
  const Vec<3 * K> harmonics = read<3 * K>(args.harmonics, items);
  color_step = color_step * splat<Real>(rule.harmonics_rate);
  write(args.harmonics, items, Vec<3 * K>::of([&](int k) NGP_LAMBDA {
          const Real change =
              k < 3 ? rule.color_rate * step[kColor + k % 3] : basis[k / 3] * color_step[k % 3];
          const float limit = k < 3 ? kMostConstant : kMostHarmonic;
          return clamp(harmonics[k] + change, -limit, limit);
        }));
}

}  // namespace ngp
