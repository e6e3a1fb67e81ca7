// Phong's reflection model, with the camera at the origin.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

// The columns of `finishes`, whose rows are materials under a light. Three colours come first, each
// the product of the light's and the material's. The light is at (x, y, z) / w from the camera.
enum FinishColumn {
  kAmbient = 0,
  kDiffuse = 3,
  kSpecular = 6,
  kShininess = 9,
  kLight = 10,
  kFinishColumns = 14
};

using Finish = Vec<kFinishColumns>;

// A vector's direction. That of zero is zero.
struct Direction {
  Vec<3> unit;
  Real scale;

  static NGP_INLINE Direction of(const Vec<3>& vector) {
    const Real squared = dot(vector, vector),
               scale = squared > 1e-30f ? inverse_sqrt(squared) : 0.f;
    return {vector * scale, scale};
  }

  NGP_INLINE Vec<3> backward(const Vec<3>& d_unit) const {
    return (d_unit - unit * dot(unit, d_unit)) * scale;
  }
};

struct Phong {
  Direction normal, light, sight;  // `sight` points away from the camera
  Real incidence, facing;          // normal . light and normal . sight
  Real alignment;                  // of the mirrored light with the way to the camera
  Real diffuse, specular;          // the factors of those two colours

  NGP_INLINE void light_up(const Finish& finish, const Vec<3>& position, const Vec<3>& raw_normal) {
    normal = Direction::of(raw_normal);
    light = Direction::of(finish.slice<3>(kLight) - position * finish[kLight + 3]);
    sight = Direction::of(position);
    incidence = dot(normal.unit, light.unit);
    facing = dot(normal.unit, sight.unit);
    alignment = dot(light.unit, sight.unit) - 2.f * incidence * facing;
    const Mask shines = (incidence > 0.f) & (alignment > 1e-20f);
    alignment = shines ? alignment : 1.f;
    diffuse = max(incidence, Real{});
    specular = shines ? exp(finish[kShininess] * log(alignment)) : 0.f;
  }

  // Writes the gradients by the position, the normal, the shininess and the light.
  NGP_INLINE void backward(const Finish& finish, Real d_diffuse, Real d_specular,
                           Vec<3>& d_position, Vec<3>& d_normal, Finish& d_finish) const {
    const Real d_alignment = d_specular * specular * finish[kShininess] / alignment;
    const Real d_incidence = (incidence > 0.f ? d_diffuse : 0.f) - 2.f * facing * d_alignment;
    const Real d_facing = -2.f * incidence * d_alignment;
    const Vec<3> d_light = light.backward(normal.unit * d_incidence + sight.unit * d_alignment);
    d_normal = normal.backward(light.unit * d_incidence + sight.unit * d_facing);
    d_position = sight.backward(normal.unit * d_facing + light.unit * d_alignment) -
                 d_light * finish[kLight + 3];
    d_finish[kShininess] = d_specular * specular * log(alignment);
    d_finish.set_slice(kLight, d_light);
  }
};

}  // namespace ngp
