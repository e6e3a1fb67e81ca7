// The argument structs of the mesh kernels. ngp/native/mesh_abi.py mirrors them, as in abi.h.
//
// A fragment is a face seen at a pixel. Fragments are packed: pixel after pixel through the whole
// batch of images, and from near to far within a pixel. Arrays that are named d_* and have no row
// per fragment are sums: they arrive as zeros, and the kernel adds to them.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

struct VertexNormals {
  int64_t n_vertices;
  int64_t n_faces;
  const float* vertices;
  const int32_t* faces;
  const float* d_normals;  // optional; with it, `sums` is the gradient by the vertices
  float* sums;             // of the cross products of the faces around each vertex
};

// ---- Visibility ---------------------------------------------------------------------------------

constexpr int kTileSide = 16;  // pixels along the side of a tile

struct Triangles {
  int64_t n_vertices;
  int64_t n_faces;
  const float* screen;  // column and row in pixels, and depth
  const int32_t* faces;
  int32_t width;
  int32_t height;
  int32_t perspective;  // whether barycentrics are corrected for it
  int32_t clamped;      // whether negative barycentrics become 0
};

struct Raster {
  Triangles triangles;
  int64_t n_images;
  const int64_t* first_faces;  // of each image, then the end
  float blur_radius;           // in pixels
  int32_t n_layers;            // the most fragments that a pixel keeps
  int32_t cull_backfaces;
};

// Runs twice: without `faces` to count each pixel's fragments, then with it to list them.
struct Rasterize {
  Raster raster;
  int64_t n_pixels;
  int64_t n_fragments;
  int32_t* offsets;  // the first run writes counts from [1] on; the second reads their running sum
  int32_t* nearest;  // from the first run: a face of each pixel, the nearest if it keeps only one
  int32_t* pixels;   // optional
  int32_t* faces;    // optional
};

struct Hits {
  int64_t n_pixels;
  int64_t n_fragments;
  const int32_t* offsets;  // each pixel's first fragment, then the end
  const int32_t* pixels;
  const int32_t* faces;
};

struct LocateForward {
  Triangles triangles;
  Hits hits;
  float* barycentrics;
  float* depths;
  float* distances;  // squared, to the nearest edge, and negative inside
};

struct LocateBackward {
  Triangles triangles;
  Hits hits;
  const float* d_barycentrics;
  const float* d_depths;
  const float* d_distances;
  float* d_screen;
};

// ---- Blending -----------------------------------------------------------------------------------

struct Layers {
  int64_t pixels_per_image;
  int64_t n_pixels;
  int64_t n_fragments;
  const int32_t* offsets;
  const float* depths;
  const float* distances;
  const float* scales;  // of each image: sigma, the softness in depth, the background's depth
};

struct BlendForward {
  Layers layers;
  float* weights;        // each fragment's share of its pixel's colour
  float* transmittance;  // of each pixel; arrives as ones
};

struct BlendBackward {
  Layers layers;
  const float* weights;
  const float* transmittance;
  const float* d_weights;
  const float* d_transmittance;
  float* d_depths;
  float* d_distances;
};

// ---- Shading ------------------------------------------------------------------------------------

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

struct Attribute {
  int64_t n_faces;
  int64_t n_values;
  int64_t n_channels;
  const float* values;     // optional
  const int32_t* corners;  // optional like them; each face's three rows of `values`
};

struct Maps {
  int64_t n_maps;
  int64_t n_texels;
  const int32_t* maps;
  const float* texels;  // RGB; each map's top row comes first
};

struct Shading {
  Hits hits;
  int64_t n_finishes;
  const float* barycentrics;
  const float* weights;  // optional; 1 without
  const float* levels;   // optional; how many maps past the finish's own, with a fraction
  const int32_t* face_finishes;
  const float* finishes;
  const int32_t* finish_maps;  // optional like `uvs`
  Attribute colors;
  Attribute uvs;
  Attribute positions;  // from the camera; with `normals`, for lighting
  Attribute normals;
  Maps maps;
};

struct ShadeForward {
  Shading shading;
  float* image;  // arrives as zeros; each pixel's weighted sum of (red, green, blue, 1)
};

// Every result is optional, and arrives as zeros.
struct ShadeBackward {
  Shading shading;
  const float* d_image;
  float* d_barycentrics;
  float* d_weights;
  float* d_finishes;
  float* d_colors;
  float* d_uvs;
  float* d_positions;
  float* d_normals;
  float* lookups;  // for TextureBackward: u, v, the map and its fraction, the colour's gradient
};

struct TextureBackward {
  Maps maps;
  int64_t n_lookups;
  const float* lookups;
  float* d_texels;
};

constexpr int kLookupFloats = 7;

struct Backdrop {
  int64_t n_pixels;
  int64_t n_colors;
  int32_t pixels_per_color;  // After the last colour comes the first again.
  int32_t backward;
  const float* source;  // ShadeForward's image or, backward, the gradient of the result
  const float* alpha;   // optional; without it, the image's fourth channel
  const float* colors;
  float* result;
};

}  // namespace ngp
