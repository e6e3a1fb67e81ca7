// The binary contract between Python and the kernels: one argument struct per kernel.
//
// ngp/native/abi.py mirrors every struct and states each array's shape. Arrays are contiguous and
// row-major. Pointers marked optional may be null.
#pragma once

#include "ngp/native/include/scalar.h"

namespace ngp {

enum Storage : int32_t { kFloat, kHalf };
enum Activation : int32_t {
  kNone,
  kRelu,
  kLeakyRelu,
  kSigmoid,
  kTanh,
  kExp,
  kSoftplus,
  kSquareplus
};

// ---- Hash grid ----------------------------------------------------------------------------------

struct Level {
  int64_t resolution;  // cells along an axis
  int64_t hash_mask;   // 0 where every vertex has an entry of its own
  int64_t start;       // first entry in the table
  int64_t n_entries;   // a multiple of 16
};

struct Grid {
  int32_t n_dims;
  int32_t n_features;  // of one level
  int32_t n_levels;
  int32_t n_active_levels;  // the finer ones give zeros and learn nothing
  int32_t storage;
  int64_t n_entries;
  const Level* levels;
  void* table;
};

struct HashGridForward {
  Grid grid;
  int64_t n_points;
  const float* points;  // clamped to the unit cube; NaN counts as 0
  float* features;
};

struct HashGridBackward {
  Grid grid;
  int64_t n_points;
  const float* points;
  const float* d_features;
  float* d_points;  // optional
  float* d_table;   // optional
};

// ---- Lattice ------------------------------------------------------------------------------------

enum Interpolation : int32_t { kNearest, kLinear, kSmoothstep };
// How a vertex's coordinates, each times its stride, make an index. hash_grid.h explains kPaired.
enum Addressing : int64_t { kSum, kXor, kPaired };

struct LatticeLevel {
  int64_t start;  // first entry in the table
  int64_t n_entries;
  int64_t addressing;
  int64_t modulus;  // of the index
  int64_t strides[4];
};

// A multiresolution grid in tiny-cuda-nn's layouts or, if `clamped`, in that of Grid.
struct Lattice {
  int32_t n_dims;
  int32_t n_features;
  int32_t n_levels;
  int32_t interpolation;
  int32_t clamped;
  int64_t n_entries;
  const LatticeLevel* levels;
  const float* scales;  // each level's cells in a unit of length
  const float* table;
};

// With `tangents`, both kernels put the features' derivative along them in the features' place.
struct LatticeForward {
  Lattice lattice;
  int64_t n_points;
  const float* points;
  const float* tangents;  // optional
  float* features;
};

struct LatticeBackward {
  Lattice lattice;
  int64_t n_points;
  const float* points;
  const float* tangents;  // optional
  const float* d_features;
  float* d_points;  // optional
  float* d_table;   // optional
};

// ---- Adam ---------------------------------------------------------------------------------------

struct AdamRule {
  float rate;  // with the bias corrections folded in
  float beta1;
  float beta2;
  float epsilon;
  float decay;    // the part of itself that a value loses when it moves
  uint32_t seed;  // of the stochastic rounding to 16 bits
};

// Moments are float beside float values, and bfloat16 beside half values.
struct AdamDense {
  AdamRule rule;
  int32_t storage;
  int64_t n_values;
  void* values;
  void* means;
  void* squares;
  const float* gradient;
};

// The same update of a grid's table, with the gradient still in the form it left the network in.
struct AdamFactored {
  AdamRule rule;
  Grid grid;
  void* means;
  void* squares;
  int64_t n_points;
  const float* points;
  const float* d_features;
};

// ---- Spherical harmonics ------------------------------------------------------------------------

struct SphericalHarmonicsForward {
  int32_t degree;
  int64_t n_directions;
  const float* directions;
  float* values;
};

struct SphericalHarmonicsBackward {
  int32_t degree;
  int64_t n_directions;
  const float* directions;
  const float* d_values;
  float* d_directions;
};

// ---- MLP ----------------------------------------------------------------------------------------

struct Mlp {
  int32_t n_inputs;
  int32_t n_outputs;
  int32_t width;
  int32_t n_hidden_layers;
  int32_t activation;
  int32_t output_activation;
  int32_t has_biases;
  int64_t n_weights;
  const float* weights;  // layer after layer: the matrix as [outputs, inputs], then its biases
};

struct MlpForward {
  Mlp mlp;
  int64_t n_rows;
  const float* inputs;
  float* outputs;
};

// With `tangents`, the outputs' derivative along them takes the outputs' place, and is written too.
struct MlpBackward {
  Mlp mlp;
  int64_t n_rows;
  const float* inputs;
  const float* d_outputs;
  float* d_inputs;
  float* d_weights;
  const float* tangents;   // optional
  float* output_tangents;  // optional like them
};

// ---- Occupancy and marching ---------------------------------------------------------------------

// Picks the cells whose density is looked at next. Runs twice: without `cells` it counts each
// x-slab's picks into `slab_ends`; once those are summed up, it writes the picks.
struct OccupancyProbes {
  int32_t resolution;
  uint32_t seed;
  float occupied_share;  // chance of an occupied cell,
  float border_share;    // of one that touches an occupied cell,
  float empty_share;     // and of any other
  const uint8_t* clearance;
  int64_t* slab_ends;
  int64_t n_probes;
  int64_t* cells;  // optional
  float* points;   // optional; a random place in the cell, in the unit cube
};

struct OccupancyClearance {
  int32_t resolution;
  int32_t reach;  // clearances are capped at this
  const uint8_t* occupied;
  uint8_t* clearance;  // Chebyshev distance, in cells, to the nearest occupied cell
};

struct Volume {
  int32_t resolution;
  int32_t contracted;
  float step;
  float near;
  const uint8_t* clearance;
  const float* box;  // rays are cut to it: lower corner, upper corner
};

struct Rays {
  int64_t n_rays;
  const float* origins;
  const float* directions;  // unit length
  const float* jitter;      // optional; in [0, 1), the middle of the step by default
};

// Runs twice: without `distances` it counts each ray's samples into `offsets[ray + 1]`; once those
// are summed up, it writes the samples.
struct March {
  Volume volume;
  Rays rays;
  int64_t* offsets;
  int64_t n_samples;
  float* distances;  // optional
  float* arcs;       // optional
  float* points;     // optional; in the unit cube
};

// Steps through nested boxes of cells. A step counts if its middle is in an occupied cell of the
// first box that holds it. Runs twice, like March.
struct Traverse {
  int32_t n_boxes;
  int32_t n_x, n_y, n_z;
  float step;
  float cone;     // a step from the distance t has the length max(step, cone * t)
  float growth;   // ln(1 + cone)
  int64_t limit;  // of one ray's steps
  const float* boxes;
  const uint8_t* occupied;
  Rays rays;           // of any length, without jitter
  const float* nears;  // where the first step starts
  const float* fars;
  int64_t* offsets;
  int64_t n_samples;
  float* starts;  // optional
  float* ends;    // optional
};

// ---- Compositing --------------------------------------------------------------------------------

struct Samples {
  int64_t n_rays;
  int64_t n_samples;
  int32_t n_channels;
  float min_transmittance;
  const int64_t* offsets;
  const float* thickness;  // density times step length
  const float* values;
  const float* distances;
  const float* arcs;     // where the distortion loss places each sample,
  const float* lengths;  // and how long it takes it to be
};

struct CompositeForward {
  Samples samples;
  float* values;
  float* opacity;
  float* depth;
  float* distortion;
};

struct CompositeBackward {
  Samples samples;
  const float* d_values;
  const float* d_opacity;
  const float* d_depth;
  const float* d_distortion;
  float* d_sample_thickness;
  float* d_sample_values;
};

// Walks each ray with a state. At each sample it writes the state, and then makes it
// factor * state + term. Running sums, running products and their derivatives all have this form.
struct Scan {
  int64_t n_rays;
  int64_t n_samples;
  int32_t reversed;
  float initial;
  const int64_t* offsets;
  const float* factors;  // optional; 1 by default
  const float* terms;    // optional; 0 by default
  float* states;
};

// ---- The fused path -----------------------------------------------------------------------------

struct Field {
  Volume volume;
  Grid grid;
  Mlp sample_mlp;  // grid features -> 15 appearance features, then the log of the density
  Mlp ray_mlp;     // 16 harmonics, then the ray's mean appearance features -> colour
  float min_transmittance;
  float min_alpha;             // fainter samples are dropped,
  int32_t faint_period;        // except on every so-manyth ray; 0 for none
  float min_gradient_density;  // density that should rise has the gradient of at least this density
};

// What the backward pass needs of a forward pass. Each tile of rays writes its samples to a chain
// of pages.
struct Tape {
  int64_t n_rays;
  int64_t n_tiles;
  int64_t n_pages;
  int64_t page_floats;
  float* rays;     // optional, like the next two: without them nothing is recorded
  int64_t* tiles;  // per tile: its last page and its number of samples
  float* pages;    // running out is no fault: `tiles` then tells how many are needed
};

struct TraceForward {
  Field field;
  Rays rays;
  Tape tape;
  float* color;  // premultiplied by opacity
  float* opacity;
  float* depth;
  float* distortion;
};

struct TraceBackward {
  Field field;
  Rays rays;
  Tape tape;
  const float* d_color;
  const float* d_opacity;
  const float* d_depth;
  const float* d_distortion;
  int64_t n_samples;
  float* points;  // these two are the table's gradient, factored
  float* d_features;
  float* d_sample_weights;
  float* d_ray_weights;
};

// ---- Pictures -----------------------------------------------------------------------------------

struct Camera {
  float world_from_camera[3][4];
  float fx, fy, cx, cy;
  float distortion[6];  // k1, k2, k3, k4, p1, p2
  float fisheye;        // 1 if radii on the sensor stand for angles, 0 if for their tangents
  float width, height;
};

// The fused path for every pixel of one camera.
struct RenderFrame {
  Field field;
  int64_t height;
  int64_t width;
  const Camera* camera;
  const float* background;
  float* color;    // over the background
  float* opacity;  // optional
  float* depth;    // optional; along the ray
};

// Results are clamped to [0, 1].
struct Resize {
  int64_t n_channels;  // up to 4
  int64_t from_height;
  int64_t from_width;
  int64_t height;
  int64_t width;
  const float* picture;
  float* resized;
};

// The loss of a batch of training rays, with its gradient. Each ray adds a Huber loss on its colour
// over its background, and its distortion, weighted by chance^(-1/4).
struct PhotoLoss {
  int64_t n_rays;
  float knee;
  float distortion_weight;
  const float* color;
  const float* opacity;
  const float* distortion;
  const float* backgrounds;
  const float* targets;
  const float* pdf;
  float* loss;       // the mean over the rays
  float* errors;     // each ray's root mean square error
  float* gradients;  // by color, then opacity, then distortion
};

// Draws training pixels by rejection: a patch stands with its error as the chance. Slot k holds the
// error of patch k * patch_stride modulo n_patches, so that a sweep through neighbouring slots
// reads memory in order and yet visits patches all over the photos.
struct DrawRays {
  int64_t n_images;
  int64_t n_pixels;
  int64_t n_patches;
  int64_t patch_stride;
  int64_t n_rays;
  uint32_t seed;
  int32_t patch_size;
  int32_t footprint;  // a ray stands for a square of pixels with this side
  float error_scale;  // chance = clamp(error * error_scale, min_chance, 1)
  float min_chance;
  const Camera* cameras;
  const int64_t* starts;  // per image: its first pixel and its first patch
  const uint8_t* pixels;  // RGBA, straight alpha
  const float* errors;
  float* origins;
  float* directions;
  float* jitter;
  float* backgrounds;  // a random colour
  float* targets;      // the footprint's mean over that colour
  float* pdf;
  int64_t* slots;
  int64_t* images;
  float* places;  // the footprint's centre, in its image's pixel coordinates
};

// Moves the error of each ray's patch towards the ray's own, if that is finite.
struct NoteErrors {
  int64_t n_patches;
  int64_t n_rays;
  float renewal;  // the say that one ray has
  const int64_t* slots;
  const float* pdf;
  const float* ray_errors;
  float* errors;
  float* sums;  // over the rays, of error, error^2 / chance and 1 / chance
};

}  // namespace ngp
