// Faces are sorted into bins by tile, without a cap. A warp then takes a patch of a tile's pixels.
// It reads 32 of the bin's faces at once, and passes round those whose extent meets the patch.
#include "ngp/cuda/kernels/lanes.cuh"
#include "ngp/native/include/rasterize.h"

namespace ngp {

// The faces that may touch each tile, in no particular order.
struct Bins {  // GPU: raster.triangles.n_faces threads
  Raster raster;
  int64_t n_tiles;
  int64_t n_entries;
  int64_t* ends;     // [n_tiles] in place: counts; with `entries`, each start moves to its end
  int32_t* entries;  // [n_entries] optional
};

struct RasterizeBins {  // GPU: bins.n_tiles * kTileSide * kTileSide threads
  Rasterize rasterize;
  Bins bins;
  float* depths;  // [rasterize.n_fragments] optional: the faces are sorted by them
};

constexpr int kPatchWidth = 8, kPatchHeight = kLanes / kPatchWidth;
constexpr int kPatchesAcross = kTileSide / kPatchWidth, kPatches = kTileSide * kTileSide / kLanes;

NGP_INLINE Triangle triangle_of(const Triangles& triangles, Index face) {
  return Triangle::of(gather_corners<3>(triangles.screen, gather<3>(triangles.faces, face)));
}

NGP_INLINE int n_tiles_along(int n_pixels) { return (n_pixels + kTileSide - 1) / kTileSide; }

NGP_INLINE int image_of(const Raster& raster, Index face) {
  int low = 0, high = raster.n_images;
  while (high - low > 1) {
    const int middle = low + (high - low) / 2;
    if (raster.first_faces[middle] <= face) {
      low = middle;
    } else {
      high = middle;
    }
  }
  return low;
}

NGP_KERNEL(Bins, Bins) {
  const Raster& raster = args.raster;
  const int n_across = n_tiles_along(raster.triangles.width),
            n_down = n_tiles_along(raster.triangles.height);
  // Enters a face in every step-th of the `n` tiles of a rectangle.
  const auto enter = [&](Index face, int corner, int width, int n, int first, int step) {
    for (int k = first; k < n; k += step) {
      int64_t* end = args.ends + corner + k / width * n_across + k % width;
      const auto place = atomicAdd(reinterpret_cast<unsigned long long*>(end), 1ull);
      if (args.entries) args.entries[place] = face;
    }
  };
  for_items(raster.triangles.n_faces, [&](Items faces) {
    const Extent extent(raster, triangle_of(raster.triangles, faces.index));
    const int left = extent.low[0] / kTileSide, top = extent.low[1] / kTileSide;
    const int corner = (image_of(raster, faces.index) * n_down + top) * n_across + left;
    const int width = n_tiles_along(extent.high[0]) - left;
    const int n = faces.live && extent.exists() ? width * (n_tiles_along(extent.high[1]) - top) : 0;
    const bool large = n > 8;
    if (!large) enter(faces.index, corner, width, n, 0, 1);
    for_lanes_where(large, [&](int k) {
      enter(from_lane(k, faces.index), from_lane(k, corner), from_lane(k, width), from_lane(k, n),
            lane(), kLanes);
    });
  });
}

// Calls body(face, depth) for each face of a bin that this lane's pixel sees.
template <class Body>
NGP_INLINE void draw(const Bins& bins, int64_t tile, int left, int top, const Body& body) {
  const Raster& raster = bins.raster;
  const int64_t end = bins.ends[tile];
  for (int64_t first = tile ? bins.ends[tile - 1] : 0; first < end; first += kLanes) {
    const Index own = bins.entries[min(first + lane(), end - 1)];
    const Triangle triangle = triangle_of(raster.triangles, own);
    const Extent extent(raster, triangle);
    const Blur blur = Blur::of(raster, triangle);
    const bool meets = extent.low[0] < left + kPatchWidth && extent.high[0] > left &&
                       extent.low[1] < top + kPatchHeight && extent.high[1] > top;
    for_lanes_where(meets && first + lane() < end, [&](int k) {
      const auto fetch = [&](const Vec<3>& v) {
        return Vec<3>::of([&](int c) { return from_lane(k, v[c]); });
      };
      const Index face = from_lane(k, own);
      const Hit hit =
          hit_at<true>(raster, {fetch(triangle.x), fetch(triangle.y), fetch(triangle.depth)},
                       {from_lane(k, blur.squared_radius), fetch(blur.scales)},
                       left + lane() % kPatchWidth, top + lane() / kPatchWidth);
      if (hit.exists) body(face, hit.depth);
    });
  }
}

NGP_INLINE bool precedes(float depth, Index face, float other_depth, Index other_face) {
  return depth < other_depth || (depth == other_depth && face < other_face);
}

NGP_KERNEL(RasterizeBins, RasterizeBins) {
  const Rasterize& out = args.rasterize;
  const int width = out.raster.triangles.width, height = out.raster.triangles.height;
  const int n_across = n_tiles_along(width), n_down = n_tiles_along(height);
  for_each_warp(args.bins.n_tiles * kPatches, [&](int64_t warp) {
    const int tile = warp / kPatches, patch = warp % kPatches;
    const int left = tile % n_across * kTileSide + patch % kPatchesAcross * kPatchWidth;
    const int top = tile / n_across % n_down * kTileSide + patch / kPatchesAcross * kPatchHeight;
    const int column = left + lane() % kPatchWidth, row = top + lane() / kPatchWidth;
    const bool inside = column < width && row < height;
    const int pixel = inside ? (tile / (n_across * n_down) * height + row) * width + column : 0;

    if (!out.faces) {
      int count = 0, nearest = 0;
      float least = kLargestFloat;
      draw(args.bins, tile, left, top, [&](Index face, float depth) {
        if (count++ == 0 || precedes(depth, face, least, nearest)) least = depth, nearest = face;
      });
      if (inside)
        out.offsets[pixel + 1] = min(count, out.raster.n_layers), out.nearest[pixel] = nearest;
      return;
    }

    // An insertion sort, in the pixel's own part of the results.
    const int first = out.offsets[pixel], room = inside ? out.offsets[pixel + 1] - first : 0;
    int32_t* faces = out.faces + first;
    int count = 0;
    if (out.raster.n_layers > 1) {
      float* depths = args.depths + first;
      draw(args.bins, tile, left, top, [&](Index face, float depth) {
        int k = count;
        for (; k > 0 && precedes(depth, face, depths[k - 1], faces[k - 1]); --k)
          if (k < room) depths[k] = depths[k - 1], faces[k] = faces[k - 1];
        if (k < room) depths[k] = depth, faces[k] = face;
        count = min(count + 1, room);
      });
    }
    for (int k = count; k < room; ++k) faces[k] = out.nearest[pixel];
    for (int k = 0; k < room; ++k) out.pixels[first + k] = pixel;
  });
}

}  // namespace ngp
