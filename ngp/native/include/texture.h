// Bilinear lookups in a map.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

enum Wrap : int32_t { kClamp, kRepeat, kMirror, kZero };

// The columns of `maps`, whose rows are pictures: textures and their smaller copies.
enum MapColumn {
  kFirstTexel,
  kMapWidth,
  kMapHeight,
  kMapWrap,
  kMapNearest,
  kMapAligned,
  kMapColumns
};

struct Maps {
  int64_t n_maps;
  int64_t n_texels;
  const int32_t* maps;  // [n_maps, kMapColumns] optional
  const float* texels;  // [n_texels, 3] optional: RGB; each map's top row comes first
};

constexpr int kLookupFloats = 7;  // u, v, the map and its fraction, the colour's gradient

using Map = Tuple<Index, kMapColumns>;

// The two columns, or the two rows, around a coordinate.
struct TexelPair {
  Tuple<Index, 2> at;
  Vec<2> weights;
  Vec<2> slopes;  // of the weights, by the coordinate

  NGP_INLINE TexelPair(Real u, Index size, const Map& map) {
    const Mask repeats = map[kMapWrap] == int(kRepeat), mirrors = map[kMapWrap] == int(kMirror);
    u = clamp(u, -1e6f, 1e6f);
    u -= repeats ? floor(u) : mirrors ? 2.f * floor(0.5f * u + 0.5f) : 0.f;
    const Real direction = (mirrors & (u < 0.f)) ? -1.f : 1.f;
    const Real span = to_floats(size - map[kMapAligned]) * direction;
    const Real x = u * span - (map[kMapAligned] != 0 ? 0.f : 0.5f);
    const Real left = floor(min(max(x, splat<Real>(-2.f)), to_floats(size)));
    const Real exact = clamp(x - left, 0.f, 1.f);
    const Real fraction = map[kMapNearest] != 0 ? floor(exact + 0.5f) : exact;
    const Real slope = map[kMapNearest] != 0 ? 0.f : span;
    repeat<2>([&](int k) NGP_LAMBDA {
      const Index i = truncate(left) + k, inner = min(max(i, Index{}), size - 1);
      at[k] = (repeats & (i != inner)) ? size - 1 - inner : inner;
      const Mask counts = (i == inner) | (map[kMapWrap] != int(kZero));
      weights[k] = counts ? (k ? fraction : 1.f - fraction) : 0.f;
      slopes[k] = counts ? (k ? slope : -slope) : 0.f;
    });
  }
};

// A place in a texture, between one of its maps and the next smaller.
struct Lookup {
  Vec<2> uv;
  Index map;
  Real fraction;

  // As a row of `lookups`.
  NGP_INLINE Vec<kLookupFloats> with_gradient(const Vec<3>& d_color) const {
    return {uv[0], uv[1], to_floats(map), fraction, d_color[0], d_color[1], d_color[2]};
  }

  // Calls body(texel, weight, the weight's gradient by uv) for each texel that has a say.
  template <class Body>
  NGP_INLINE void for_each_texel(const Maps& maps, const Body& body) const {
    for (int level = 0; level < (any(fraction > 0.f) ? 2 : 1); ++level) {
      const Map one = gather_common<kMapColumns>(maps.maps, fraction > 0.f ? map + level : map);
      const TexelPair columns(uv[0], one[kMapWidth], one), rows(1.f - uv[1], one[kMapHeight], one);
      const Real share = level ? fraction : 1.f - fraction;
      repeat<4>([&](int k) NGP_LAMBDA {
        const Real across = columns.weights[k % 2] * share, down = rows.weights[k / 2];
        body(one[kFirstTexel] + rows.at[k / 2] * one[kMapWidth] + columns.at[k % 2], across * down,
             Vec<2>{columns.slopes[k % 2] * share * down, -across * rows.slopes[k / 2]});
      });
    }
  }
};

}  // namespace ngp
