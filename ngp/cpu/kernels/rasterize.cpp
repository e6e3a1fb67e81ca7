// Faces are sorted into bins by tile, in order and without a cap. A task then draws one tile's
// faces, with a vector on a block of its pixels, into buffers that stay in cache.
#include "ngp/cpu/kernels/lanes.h"
#include "ngp/native/include/rasterize.h"

namespace ngp {
namespace {

constexpr int kBlockWidth = kLanes == 4 ? 2 : 4, kBlockHeight = kLanes / kBlockWidth;
constexpr int kTilePixels = kTileSide * kTileSide;
constexpr float kInfinity = __builtin_inff();

// An Extent in memory.
struct Box {
  uint16_t left, top, right, bottom;
};

// A tile's buffers go block by block.
constexpr int slot_of(int x, int y) {
  const int block = y / kBlockHeight * (kTileSide / kBlockWidth) + x / kBlockWidth;
  return block * kLanes + y % kBlockHeight * kBlockWidth + x % kBlockWidth;
}

// Calls body(image, begin, end) on the images' pieces of a range of faces.
template <class Body>
void for_each_image(const Raster& raster, int64_t begin, int64_t end, const Body& body) {
  const int64_t* firsts = raster.first_faces;
  int64_t image = std::upper_bound(firsts, firsts + raster.n_images, begin) - firsts - 1;
  for (; begin < end; begin = firsts[++image]) body(image, begin, min(end, firsts[image + 1]));
}

class Bins {
 public:
  const int64_t n_across, n_down, n_tiles;

  // Of no use unless the arena then fits.
  Bins(const Raster& raster, const Host& host, Arena& arena)
      : n_across(ceil_div(raster.triangles.width, kTileSide)),
        n_down(ceil_div(raster.triangles.height, kTileSide)),
        n_tiles(raster.n_images * n_across * n_down),
        raster_(raster),
        n_parts_(min(host.n_threads, 1 + raster.triangles.n_faces / kItemsPerTask)),
        boxes_(arena.take<Box>(raster.triangles.n_faces)),
        places_(arena.take_each<int64_t>(n_parts_, n_tiles)) {
    if (!arena.fits()) return;
    for_each_part(host, [&](int64_t* counts, int64_t begin, int64_t end) {
      std::fill_n(counts, n_tiles, 0);
      for_items(begin, end, [&](const Items& faces) { measure(faces); });
      for_each_entry(begin, end, [&](int64_t tile, int32_t) { ++counts[tile]; });
    });
    int64_t n_entries = 0;
    for (int64_t tile = 0; tile < n_tiles; ++tile)
      for (int64_t part = 0; part < n_parts_; ++part)
        n_entries += std::exchange(places_[part][tile], n_entries);
    entries_ = arena.take<int32_t>(n_entries);
    if (!arena.fits()) return;
    for_each_part(host, [&](int64_t* places, int64_t begin, int64_t end) {
      for_each_entry(begin, end,
                     [&](int64_t tile, int32_t face) { entries_[places[tile]++] = face; });
    });
  }

  const int32_t* begin(int64_t tile) const { return tile ? end(tile - 1) : entries_; }
  const int32_t* end(int64_t tile) const { return entries_ + places_[n_parts_ - 1][tile]; }
  Box box(int32_t face) const { return boxes_[face]; }

 private:
  template <class Body>
  void for_each_part(const Host& host, const Body& body) const {
    const int64_t n = raster_.triangles.n_faces;
    parallel_tasks(host, n_parts_, [&](int64_t part, int) {
      body(places_[part], n * part / n_parts_, n * (part + 1) / n_parts_);
    });
  }

  NGP_INLINE void measure(const Items& faces) const {
    const auto vertices = read<3>(raster_.triangles.faces, faces);
    const Extent extent(raster_,
                        Triangle::of(gather_corners<3>(raster_.triangles.screen, vertices)));
    const auto packed = [&](const Tuple<Index, 2>& corner) NGP_LAMBDA {
      return Floats((corner[0] | corner[1] << 16) & extent.exists());
    };
    write<2>(reinterpret_cast<float*>(boxes_), faces, {packed(extent.low), packed(extent.high)});
  }

  template <class Body>
  void for_each_entry(int64_t begin, int64_t end, const Body& body) const {
    for_each_image(raster_, begin, end, [&](int64_t image, int64_t face, int64_t last) {
      for (; face < last; ++face) {
        const Box box = boxes_[face];
        for (int y = box.top / kTileSide; y * kTileSide < box.bottom; ++y)
          for (int x = box.left / kTileSide; x * kTileSide < box.right; ++x)
            body((image * n_down + y) * n_across + x, int32_t(face));
      }
    });
  }

  const Raster& raster_;
  const int64_t n_parts_;
  Box* const boxes_;
  const Shares<int64_t> places_;  // by part and tile: a count, then a start, then an end
  int32_t* entries_ = nullptr;
};

struct Tile {
  const Raster& raster;
  const Bins& bins;
  const int64_t number;
  const int left = number % bins.n_across * kTileSide,
            top = number / bins.n_across % bins.n_down * kTileSide;

  // Calls body(face, first slot, hit) on each block that a face may touch, in the faces' order.
  template <bool WithDepth, class Body>
  NGP_INLINE void draw(const Body& body) const {
    const Index columns = lane_numbers() % kBlockWidth + left,
                rows = lane_numbers() / kBlockWidth + top;
    const Raster raster = this->raster;  // a copy, which no store can be thought to change
    for (const int32_t *entry = bins.begin(number), *end = bins.end(number); entry < end; ++entry) {
      const int32_t* vertices = raster.triangles.faces + 3 * int64_t(*entry);
      const Triangle face = Triangle::of(Tuple<Vec<3>, 3>::of([&](int k) NGP_LAMBDA {
        const float* at = raster.triangles.screen + 3 * int64_t(vertices[k]);
        return Vec<3>{splat<Real>(at[0]), splat<Real>(at[1]), splat<Real>(at[2])};
      }));
      const Blur blur = Blur::of(raster, face);
      const Box box = bins.box(*entry);
      const int right = min(box.right - left, kTileSide), bottom = min(box.bottom - top, kTileSide);
      for (int y = max(box.top - top, 0) & -kBlockHeight; y < bottom; y += kBlockHeight)
        for (int x = max(box.left - left, 0) & -kBlockWidth; x < right; x += kBlockWidth)
          body(*entry, slot_of(x, y), hit_at<WithDepth>(raster, face, blur, columns + x, rows + y));
    }
  }

  // Calls body(pixel, slot) on those of its pixels that are in the image.
  template <class Body>
  NGP_INLINE void for_each_pixel(const Body& body) const {
    const int width = raster.triangles.width, height = raster.triangles.height;
    const int64_t first = (number / (bins.n_across * bins.n_down) * height + top) * width + left;
    for (int y = 0; y < min(kTileSide, height - top); ++y)
      for (int x = 0; x < min(kTileSide, width - left); ++x)
        body(first + y * width + x, slot_of(x, y));
  }
};

template <bool WithDepth>
void count(const Rasterize& args, const Tile& tile) {
  alignas(Real) float depths[kTilePixels];
  alignas(Index) int32_t faces[kTilePixels] = {}, counts[kTilePixels] = {};
  std::fill_n(depths, kTilePixels, kInfinity);
  tile.draw<WithDepth>([&](int32_t face, int slot, const Hit& hit) NGP_LAMBDA {
    const Mask nearer = hit.exists & (hit.depth < load(depths + slot));
    store(depths + slot, nearer ? hit.depth : load(depths + slot));
    store(faces + slot, nearer ? face : load(faces + slot));
    store(counts + slot, load(counts + slot) - hit.exists);
  });
  tile.for_each_pixel([&](int64_t pixel, int slot) {
    args.offsets[pixel + 1] = min(counts[slot], args.raster.n_layers);
    args.nearest[pixel] = faces[slot];
  });
}

// One pixel's fragments, with room for twice as many as it keeps.
struct Stack {
  float* depths;
  int32_t* faces;
  int count;

  // Calls body(rank, depth, face) on the nearest `n`. Ranks come from counting, which takes vectors
  // and no branches. Equal depths keep their order, which is that of the faces.
  template <class Body>
  NGP_INLINE void rank(int n, const Body& body) const {
    for (int first = 0; first < count; first += kLanes) {
      const Index own = Index(load(depths + first));
      Index ranks = {};
      // Positive floats are in the order of their bits, so one more makes a tie count.
      const auto count_before = [&](int k, Index limit) NGP_LAMBDA {
        ranks = splat<Index>(bits_as<int32_t>(depths[k])) < limit ? ranks + 1 : ranks;
      };
      const int last = min(count, first + kLanes);
      for (int k = 0; k < first; ++k) count_before(k, own + 1);
      for (int k = first; k < last; ++k)
        count_before(k, lane_numbers() > k - first ? own + 1 : own);
      for (int k = last; k < count; ++k) count_before(k, own);
      const Rows places(ranks);
      for (int k = first; k < last; ++k)
        if (places[k - first] < n) body(places[k - first], depths[k], faces[k]);
    }
  }
};

int room_for(const Raster& raster) { return round_up(2 * raster.n_layers, kLanes); }

void list(const Rasterize& args, const Tile& tile, float* depths, int32_t* faces) {
  const int n_layers = args.raster.n_layers, room = room_for(args.raster);
  const auto stack_at = [&](int slot) {
    return Stack{depths + slot * room, faces + slot * room, 0};
  };
  Stack stacks[kTilePixels], spare = stack_at(kTilePixels);
  for (int slot = 0; slot < kTilePixels; ++slot) stacks[slot] = stack_at(slot);
  alignas(Real) float limits[kTilePixels];
  std::fill_n(limits, kTilePixels, kInfinity);

  const auto prune = [&](int slot) {
    stacks[slot].rank(n_layers, [&](int rank, float depth, int32_t face) {
      spare.depths[rank] = depth, spare.faces[rank] = face;
    });
    spare.count = n_layers;
    limits[slot] = spare.depths[n_layers - 1];
    std::swap(spare, stacks[slot]);
  };
  tile.draw<true>([&](int32_t face, int first, const Hit& hit) NGP_LAMBDA {
    uint32_t lanes = lane_bits(hit.exists & (hit.depth < load(limits + first)));
    const Spilled<float> found(hit.depth);
    for (; lanes; lanes &= lanes - 1) {
      const int lane = __builtin_ctz(lanes);
      Stack& stack = stacks[first + lane];
      const int place = stack.count++;
      stack.depths[place] = found.at[lane];
      stack.faces[place] = face;
      if (place + 1 == room) prune(first + lane);
    }
  });
  tile.for_each_pixel([&](int64_t pixel, int slot) {
    const int32_t first = args.offsets[pixel], n = args.offsets[pixel + 1] - first;
    std::fill_n(args.pixels + first, n, pixel);
    // The compiler may have rounded the two runs differently, and no place may stay unwritten.
    if (stacks[slot].count < n) std::fill_n(args.faces + first, n, args.nearest[pixel]);
    stacks[slot].rank(n, [&](int rank, float, int32_t face) { args.faces[first + rank] = face; });
  });
}

void list_nearest(const Rasterize& args, const Host& host) {
  parallel_ranges(host, args.n_pixels, 1 << 14, [&](int64_t begin, int64_t end, int) {
    for (int64_t pixel = begin; pixel < end; ++pixel) {
      if (const int32_t at = args.offsets[pixel]; at < args.offsets[pixel + 1])
        args.pixels[at] = pixel, args.faces[at] = args.nearest[pixel];
    }
  });
}

}  // namespace

NGP_KERNEL(Rasterize) {
  if (args.faces && args.raster.n_layers == 1) return list_nearest(args, host), 0;
  Arena arena(host);
  const int64_t n_places = args.faces ? (kTilePixels + 1) * room_for(args.raster) : 0;
  const auto depths = arena.take_each<float>(host.n_threads, n_places);
  const auto faces = arena.take_each<int32_t>(host.n_threads, n_places);
  const Bins bins(args.raster, host, arena);
  if (!arena.fits()) return arena.bytes();
  // Neighbours in a row share cache lines of the results, so a task takes several.
  parallel_ranges(host, bins.n_tiles, bins.n_tiles > 1024 ? 8 : 1,
                  [&](int64_t begin, int64_t end, int thread) {
                    for (; begin < end; ++begin) {
                      const Tile tile = {args.raster, bins, begin};
                      if (args.faces)
                        list(args, tile, depths[thread], faces[thread]);
                      else if (args.raster.n_layers == 1)
                        count<true>(args, tile);
                      else
                        count<false>(args, tile);
                    }
                  });
  return 0;
}

}  // namespace ngp
