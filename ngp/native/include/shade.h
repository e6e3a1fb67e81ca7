// The colour of each fragment, summed into its pixel. The backward pass computes it again.
#pragma once

#include "ngp/native/include/phong.h"
#include "ngp/native/include/texture.h"
#include "ngp/native/include/triangle.h"

namespace ngp {

struct Attribute {
  int64_t n_faces;
  int64_t n_values;
  int64_t n_channels;
  const float* values;     // [n_values, n_channels] optional
  const int32_t* corners;  // [n_faces, 3] optional: each face's rows of `values`
};

struct Shading {
  Hits hits;
  int64_t n_finishes;
  const float* barycentrics;     // [hits.n_fragments, 3]
  const float* weights;          // [hits.n_fragments] optional: 1 without
  const float* levels;           // [hits.n_fragments] optional: maps past the finish's own
  const int32_t* face_finishes;  // [colors.n_faces]
  const float* finishes;         // [n_finishes, kFinishColumns]
  const int32_t* finish_maps;    // [n_finishes] optional: needed with `uvs`
  Attribute colors;
  Attribute uvs;
  Attribute positions;  // from the camera; with `normals`, for lighting
  Attribute normals;
  Maps maps;
};

struct ShadeForward {  // GPU: shading.hits.n_fragments threads
  Shading shading;
  float* image;  // [shading.hits.n_pixels, 4] zeroed: the weighted sum of (red, green, blue, 1)
};

struct ShadeBackward {  // GPU: shading.hits.n_fragments threads
  Shading shading;
  const float* d_image;   // [shading.hits.n_pixels, 4]
  float* d_barycentrics;  // [shading.hits.n_fragments, 3] optional, zeroed
  float* d_weights;       // [shading.hits.n_fragments] optional, zeroed
  float* d_finishes;      // [shading.n_finishes, kFinishColumns] optional, zeroed
  float* d_colors;        // [shading.colors.n_values, 3] optional, zeroed
  float* d_uvs;           // [shading.uvs.n_values, 2] optional, zeroed
  float* d_positions;     // [shading.positions.n_values, 3] optional, zeroed
  float* d_normals;       // [shading.normals.n_values, 3] optional, zeroed
  float* lookups;         // [shading.hits.n_fragments, kLookupFloats] optional, zeroed
};

// Spreads the lookups of ShadeBackward over their texels.
struct TextureBackward {  // GPU: n_lookups threads
  Maps maps;
  int64_t n_lookups;
  const float* lookups;  // [n_lookups, kLookupFloats]
  float* d_texels;       // [maps.n_texels, 3] zeroed
};

// Fragments of less weight, which is most of those behind a surface, are not shaded.
NGP_INLINE Mask shows(const Shading& shading, const Items& fragments) {
  return shading.weights ? read<1>(shading.weights, fragments)[0] > 1e-8f : fragments.live;
}

// An attribute at the corners of each lane's face.
template <int N>
struct Corners {
  Tuple<Index, 3> rows;
  Tuple<Vec<N>, 3> values;

  NGP_INLINE Vec<N> fetch(const Attribute& attribute, const Tuple<Index, 3>& at,
                          const Vec<3>& weights) {
    rows = at;
    values = gather_corners<N>(attribute.values, rows);
    return values[0] * weights[0] + values[1] * weights[1] + values[2] * weights[2];
  }

  NGP_INLINE void backward(const Vec<N>& d_value, const Vec<3>& weights, Mask live,
                           Vec<3>& d_weights, float* d_values) const {
    repeat<3>([&](int k) NGP_LAMBDA {
      d_weights[k] += dot(values[k], d_value);
      if (d_values) add(d_values, rows[k], d_value * weights[k], live);
    });
  }
};

// What both passes know of a fragment. Members for attributes that are missing stay unset.
struct Surface {
  Index row;  // of its finish
  Finish finish;
  Vec<3> barycentrics;
  Real weight;
  Corners<3> positions, normals, colors;
  Corners<2> uvs;
  Phong phong;
  Lookup lookup;
  Vec<3> tint, texel;  // Their product is the albedo.

  NGP_INLINE Surface(const Shading& all, const Items& fragments) {
    const Real one = splat<Real>(1.f);
    const Index face = read<1>(all.hits.faces, fragments)[0];
    row = all.n_finishes > 1 ? gather<1>(all.face_finishes, face)[0] : Index{};
    finish = gather_common<kFinishColumns>(all.finishes, row);
    barycentrics = read<3>(all.barycentrics, fragments);
    weight = all.weights ? read<1>(all.weights, fragments)[0] : one;
    tint = texel = {one, one, one};
    phong.diffuse = phong.specular = Real{};

    if (all.normals.values) {
      const auto rows = gather<3>(all.normals.corners, face);
      phong.light_up(finish, positions.fetch(all.positions, rows, barycentrics),
                     normals.fetch(all.normals, rows, barycentrics));
    }
    if (all.colors.values) {
      const bool known = all.normals.values && all.colors.corners == all.normals.corners;
      tint = colors.fetch(all.colors, known ? normals.rows : gather<3>(all.colors.corners, face),
                          barycentrics);
    }
    if (all.uvs.values) {
      const Real level = all.levels ? read<1>(all.levels, fragments)[0] : Real{};
      lookup = {uvs.fetch(all.uvs, gather<3>(all.uvs.corners, face), barycentrics),
                gather_common<1>(all.finish_maps, row)[0] + truncate(level), level - floor(level)};
      texel = {};
      lookup.for_each_texel(all.maps, [&](Index at, Real share, const Vec<2>&) NGP_LAMBDA {
        texel = texel + gather<3>(all.maps.texels, at) * share;
      });
    }
  }

  NGP_INLINE Vec<3> irradiance() const {
    return finish.slice<3>(kAmbient) + finish.slice<3>(kDiffuse) * phong.diffuse;
  }

  NGP_INLINE Vec<3> color() const {
    return irradiance() * tint * texel + finish.slice<3>(kSpecular) * phong.specular;
  }
};

NGP_INLINE void shade(const ShadeForward& args, const Items& fragments) {
  const Surface surface(args.shading, fragments);
  const Vec<3> color = surface.color() * surface.weight;
  add<4>(args.image, read<1>(args.shading.hits.pixels, fragments)[0],
         {color[0], color[1], color[2], surface.weight}, fragments.live);
}

NGP_INLINE void shade(const ShadeBackward& args, const Items& fragments) {
  const Shading& shading = args.shading;
  const Surface surface(shading, fragments);
  const Finish& finish = surface.finish;
  const Vec<4> d_pixel = gather<4>(args.d_image, read<1>(shading.hits.pixels, fragments)[0]);
  const Vec<3> d_color = d_pixel.slice<3>(0) * surface.weight;
  const Vec<3> d_irradiance = d_color * surface.tint * surface.texel;
  const Vec<3> d_albedo = d_color * surface.irradiance();
  if (args.d_weights)
    write<1>(args.d_weights, fragments, {dot(d_pixel.slice<3>(0), surface.color()) + d_pixel[3]});

  Vec<3> d_barycentrics = {};
  const auto spread = [&](const auto& corners, const auto& d_value, float* d_values) NGP_LAMBDA {
    corners.backward(d_value, surface.barycentrics, fragments.live, d_barycentrics, d_values);
  };

  Finish d_finish = {};
  if (shading.normals.values) {
    Vec<3> d_position, d_normal;
    surface.phong.backward(finish, dot(d_irradiance, finish.slice<3>(kDiffuse)),
                           dot(d_color, finish.slice<3>(kSpecular)), d_position, d_normal,
                           d_finish);
    spread(surface.positions, d_position, args.d_positions);
    spread(surface.normals, d_normal, args.d_normals);
  }
  if (args.d_finishes) {
    d_finish.set_slice(kAmbient, d_irradiance);
    d_finish.set_slice(kDiffuse, d_irradiance * surface.phong.diffuse);
    d_finish.set_slice(kSpecular, d_color * surface.phong.specular);
    add_common(args.d_finishes, surface.row, d_finish, fragments.live);
  }
  if (shading.colors.values) spread(surface.colors, d_albedo * surface.texel, args.d_colors);
  if (shading.uvs.values) {
    const Lookup& lookup = surface.lookup;
    const Vec<3> d_texel = d_albedo * surface.tint;
    if (args.lookups) write(args.lookups, fragments, lookup.with_gradient(d_texel));
    Vec<2> d_uv = {};
    if (args.d_uvs || args.d_barycentrics) {
      lookup.for_each_texel(shading.maps, [&](Index at, Real, const Vec<2>& slopes) NGP_LAMBDA {
        d_uv = d_uv + slopes * dot(gather<3>(shading.maps.texels, at), d_texel);
      });
    }
    spread(surface.uvs, d_uv, args.d_uvs);
  }
  if (args.d_barycentrics) write(args.d_barycentrics, fragments, d_barycentrics);
}

// Adds the gradients of some lookups to those texels for which owned(texel) holds.
template <class Owned>
NGP_INLINE void spread_lookups(const TextureBackward& args, const Items& items,
                               const Owned& owned) {
  const auto row = read<kLookupFloats>(args.lookups, items);
  const Vec<3> d_color = row.template slice<3>(4);
  const Mask matters =
      items.live & ((d_color[0] != 0.f) | (d_color[1] != 0.f) | (d_color[2] != 0.f));
  if (!any(matters)) return;
  const Lookup lookup = {row.template slice<2>(0), truncate(row[2]), row[3]};
  lookup.for_each_texel(args.maps, [&](Index texel, Real weight, const Vec<2>&) NGP_LAMBDA {
    add(args.d_texels, texel, d_color * weight, matters & owned(texel));
  });
}

}  // namespace ngp
