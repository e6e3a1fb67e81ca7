// From gradients by the features to the gradient by the table.
//
// A level's terms are sorted into bins of neighbouring entries, a chunk of points at a time. Then
// one thread sums each bin, in the cache and in the order of the points. So no work is done twice,
// no atomics are needed, and the bits are the same for any number of threads.
#pragma once

#include "ngp/cpu/kernels/hash_grid.h"

namespace ngp {

// Up to kBlock points, and the gradients by their features.
struct Factors {
  const float* coordinates;  // [n_dims, kBlock]
  const float* d_features;
  int count;
  int point_stride, level_stride;  // in `d_features`
};

class TableGradient {
 public:
  // Gets the gradient of `count` values from number `first`, and must leave it zeroed.
  class Consumer {
   public:
    template <class Body>
    Consumer(const Body& body)
        : body_(&body), call_([](const void* body, int64_t first, int64_t count, float* gradient) {
            (*static_cast<const Body*>(body))(first, count, gradient);
          }) {}
    void consume(int64_t first, int64_t count, float* gradient) const {
      call_(body_, first, count, gradient);
    }

   private:
    const void* body_;
    void (*call_)(const void*, int64_t, int64_t, float*);
  };

  TableGradient(const Grid& grid, int64_t n_blocks, const Host& host, Arena& arena);

  // Hands over all of the active levels' values, a run at a time.
  void sum(const Factors* blocks, const Consumer& consumer);

 private:
  template <int D, int F>
  struct Pass;

  const Grid& grid_;
  const int64_t n_blocks_, n_chunks_;
  const Host& host_;
  Shares<float> sums_;      // for each thread
  Shares<int32_t> starts_;  // for each chunk, where each bin's terms start
  Shares<char> terms_;      // for each chunk
};

// The same for factors that lie row by row.
class RowsGradient {
 public:
  RowsGradient(const Grid& grid, int64_t n_points, const Host& host, Arena& arena);

  void sum(const float* points, const float* d_features, int stride,
           const TableGradient::Consumer& consumer);

 private:
  const Grid& grid_;
  const int64_t n_points_;
  const Host& host_;
  TableGradient gradient_;
  Factors* blocks_;
  float* coordinates_;
};

}  // namespace ngp
