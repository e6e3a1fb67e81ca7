// The colour of each fragment, summed into its pixel. The backward pass computes it again.
#pragma once

#include "ngp/native/include/phong.h"
#include "ngp/native/include/texture.h"
#include "ngp/native/include/triangle.h"

namespace ngp {

// Fragments of less weight, which is most of those behind a surface, are not shaded.
NGP_INLINE Mask shows(const Shading& shading, Index fragment) {
  return shading.weights ? gather<1>(shading.weights, fragment)[0] > 1e-9f : fragment >= 0;
}

// What both passes know of a fragment before lighting it.
struct Surface {
  const Shading& shading;
  Index face, row;
  Vec<3> barycentrics;
  Real weight;
  Finish finish;
  Vec<3> tint, texel;  // Their product is the albedo.
  Lookup lookup = {};

  NGP_INLINE Surface(const Shading& all, Index fragment) : shading(all) {
    const Real one = splat<Real>(1.f);
    face = gather<1>(all.hits.faces, fragment)[0];
    row = gather<1>(all.face_finishes, face)[0];
    barycentrics = gather<3>(all.barycentrics, fragment);
    weight = all.weights ? gather<1>(all.weights, fragment)[0] : one;
    finish = gather_common<kFinishColumns>(all.finishes, row);
    tint = texel = {one, one, one};
    if (all.colors.values) tint = interpolate<3>(all.colors);
    if (!all.uvs.values) return;
    const Real level = all.levels ? gather<1>(all.levels, fragment)[0] : Real{};
    lookup = {interpolate<2>(all.uvs), gather_common<1>(all.finish_maps, row)[0] + truncate(level),
              level - floor(level)};
    texel = {};
    lookup.for_each_texel(all.maps, [&](Index at, Real share, const Vec<2>&) NGP_LAMBDA {
      texel = texel + gather<3>(all.maps.texels, at) * share;
    });
  }

  template <int N>
  NGP_INLINE Vec<N> interpolate(const Attribute& attribute) const {
    const auto at = gather_corners<N>(attribute.values, gather<3>(attribute.corners, face));
    return at[0] * barycentrics[0] + at[1] * barycentrics[1] + at[2] * barycentrics[2];
  }

  NGP_INLINE Phong light() const {
    return Phong(finish, interpolate<3>(shading.positions), interpolate<3>(shading.normals));
  }

  NGP_INLINE Vec<3> irradiance(Real diffuse) const {
    return finish.slice<3>(kAmbient) + finish.slice<3>(kDiffuse) * diffuse;
  }

  NGP_INLINE Vec<3> color(Real diffuse, Real specular) const {
    return irradiance(diffuse) * tint * texel + finish.slice<3>(kSpecular) * specular;
  }
};

NGP_INLINE void shade(const ShadeForward& args, Items items) {
  const Surface surface(args.shading, items.index);
  Real diffuse = {}, specular = {};
  if (args.shading.normals.values) {
    const Phong phong = surface.light();
    diffuse = phong.diffuse, specular = phong.specular;
  }
  const Vec<3> color = surface.color(diffuse, specular) * surface.weight;
  add<4>(args.image, gather<1>(args.shading.hits.pixels, items.index)[0],
         {color[0], color[1], color[2], surface.weight}, items.live);
}

NGP_INLINE void shade(const ShadeBackward& args, Items items) {
  const Shading& shading = args.shading;
  const Surface surface(shading, items.index);
  const Vec<4> d_pixel = gather<4>(args.d_image, gather<1>(shading.hits.pixels, items.index)[0]);
  const Vec<3> d_color = d_pixel.slice<3>(0) * surface.weight;
  const Vec<3> d_irradiance = d_color * surface.tint * surface.texel;

  Vec<3> d_barycentrics = {};
  const auto spread = [&](const Attribute& attribute, float* d_values,
                          const auto& d_value) NGP_LAMBDA {
    constexpr int kChannels = sizeof d_value / sizeof(Real);
    const auto rows = gather<3>(attribute.corners, surface.face);
    repeat<3>([&](int k) NGP_LAMBDA {
      d_barycentrics[k] += dot(gather<kChannels>(attribute.values, rows[k]), d_value);
      if (d_values) add(d_values, rows[k], d_value * surface.barycentrics[k], items.live);
    });
  };

  Finish d_finish = {};
  Real diffuse = {}, specular = {};
  if (shading.normals.values) {
    const Phong phong = surface.light();
    diffuse = phong.diffuse, specular = phong.specular;
    Vec<3> d_position, d_normal;
    phong.backward(surface.finish, dot(d_irradiance, surface.finish.slice<3>(kDiffuse)),
                   dot(d_color, surface.finish.slice<3>(kSpecular)), d_position, d_normal,
                   d_finish);
    spread(shading.positions, args.d_positions, d_position);
    spread(shading.normals, args.d_normals, d_normal);
  }
  if (args.d_finishes) {
    d_finish.set_slice(kAmbient, d_irradiance);
    d_finish.set_slice(kDiffuse, d_irradiance * diffuse);
    d_finish.set_slice(kSpecular, d_color * specular);
    add_common(args.d_finishes, surface.row, d_finish, items.live);
  }

  const Vec<3> d_albedo = d_color * surface.irradiance(diffuse);
  if (shading.colors.values) spread(shading.colors, args.d_colors, d_albedo * surface.texel);
  if (shading.uvs.values) {
    const Lookup& lookup = surface.lookup;
    const Vec<3> d_texel = d_albedo * surface.tint;
    Vec<2> d_uv = {};
    lookup.for_each_texel(shading.maps, [&](Index at, Real, const Vec<2>& slopes) NGP_LAMBDA {
      d_uv = d_uv + slopes * dot(gather<3>(shading.maps.texels, at), d_texel);
    });
    spread(shading.uvs, args.d_uvs, d_uv);
    const Vec<kLookupFloats> record = {lookup.uv[0],    lookup.uv[1], to_floats(lookup.map),
                                       lookup.fraction, d_texel[0],   d_texel[1],
                                       d_texel[2]};
    if (args.lookups) scatter(args.lookups, items.index, record, items.live);
  }

  if (args.d_barycentrics) scatter(args.d_barycentrics, items.index, d_barycentrics, items.live);
  const Real d_weight = dot(d_pixel.slice<3>(0), surface.color(diffuse, specular)) + d_pixel[3];
  if (args.d_weights) scatter<1>(args.d_weights, items.index, {d_weight}, items.live);
}

}  // namespace ngp
