// What the caller lends to a kernel: its threads and some scratch memory.
#pragma once

#include <atomic>

#include "ngp/cpu/kernels/simd.h"

// Defines an entry point. It returns 0, or, having done nothing, the scratch bytes that it needs.
#define NGP_KERNEL(Args)                                                                 \
  extern "C" __attribute__((visibility("default"))) int64_t ngp_##Args(const Args& args, \
                                                                       const Host& host)

namespace ngp {

struct Host {
  // The signature of torch_parallel_for.
  int32_t (*parallel_for)(int64_t begin, int64_t end, int64_t grain,
                          void (*run)(int64_t begin, int64_t end, void* context), void* context);
  int64_t n_threads;
  char* scratch;  // aligned to a cache line
  int64_t scratch_bytes;
};

// An equal share of scratch memory for each thread or task.
template <class T>
struct Shares {
  T* first;
  int64_t stride;
  T* operator[](int64_t owner) const { return first + owner * stride; }
};

// Divides the scratch memory. Nothing may be touched unless it `fits`.
class Arena {
 public:
  explicit Arena(const Host& host) : host_(host) {}

  template <class T>
  T* take(int64_t count) {
    const uintptr_t address = uintptr_t(host_.scratch) + bytes_;
    bytes_ += round_up(count * sizeof(T), kCacheLine);
    return reinterpret_cast<T*>(address);
  }

  template <class T>
  Shares<T> take_each(int64_t n_owners, int64_t count) {
    const int64_t stride = round_up(count, kCacheLine);
    return {take<T>(n_owners * stride), stride};
  }

  bool fits() const { return bytes_ <= host_.scratch_bytes; }
  int64_t bytes() const { return bytes_; }

 private:
  static constexpr int kCacheLine = 64;
  const Host& host_;
  int64_t bytes_ = 0;
};

// Calls body(task, thread) for each task. The host splits its range statically, so it is handed one
// item per thread, and those take tasks from a counter.
template <class Body>
void parallel_tasks(const Host& host, int64_t n_tasks, const Body& body) {
  struct Job {
    const Body& body;
    int64_t n_tasks;
    alignas(64) std::atomic<int64_t> next{0};
  } job{body, n_tasks};
  const auto run = [](int64_t thread, int64_t, void* context) {
    const FlushDenormals flush;
    Job& job = *static_cast<Job*>(context);
    for (int64_t task; (task = job.next++) < job.n_tasks;) job.body(task, int(thread));
  };
  if (n_tasks > 1 && host.n_threads > 1) {
    host.parallel_for(0, min(host.n_threads, n_tasks), 1, run, &job);
  } else {
    run(0, 1, &job);
  }
}

// Calls body(begin, end, thread) on consecutive ranges of `size` items.
template <class Body>
void parallel_ranges(const Host& host, int64_t n_items, int64_t size, const Body& body) {
  parallel_tasks(host, ceil_div(n_items, size), [&](int64_t task, int thread) {
    body(task * size, min(n_items, (task + 1) * size), thread);
  });
}

// Calls body(begin, count) on consecutive blocks of a range.
template <class Body>
NGP_INLINE void for_blocks(int64_t begin, int64_t end, int size, const Body& body) {
  for (; begin < end; begin += size) body(begin, int(min<int64_t>(size, end - begin)));
}

// Rows that pass through the grid and a network together, sized to stay in the first-level cache.
constexpr int kBlock = 48;

NGP_INLINE void copy_rows(float* to, int to_stride, const float* from, int from_stride, int n_rows,
                          int n_columns) {
  for (int row = 0; row < n_rows; ++row, to += to_stride, from += from_stride) {
    int column = 0;
    for (; column + kLanes <= n_columns; column += kLanes) store(to + column, load(from + column));
    for (; column < n_columns; ++column) to[column] = from[column];
  }
}

}  // namespace ngp
