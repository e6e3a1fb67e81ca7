// Lanes for the mesh kernels, which are written once for both backends: each lane of a vector works
// on one item, as a thread of a warp does. cuda/kernels/lanes.cuh has the same names.
#pragma once

#include <algorithm>

#include "ngp/cpu/kernels/host.h"
#include "ngp/native/include/mesh_abi.h"
#include "ngp/native/include/tuple.h"

namespace ngp {

using Real = Floats;
using Index = Ints;
using Mask = Ints;
template <int N>
using Vec = Tuple<Real, N>;

// Lanes that are not live repeat another's item, so that they may read but must not write.
struct Items {
  Index index;
  Mask live;
};

NGP_INLINE bool any(Mask mask) { return lane_bits(mask) != 0; }

// a * b - c * d, rounded once, so that its sign is right.
NGP_INLINE Real exact_difference(Real a, Real b, Real c, Real d) {
  for (int k = 0; k < kLanes; ++k) a[k] = float(double(a[k]) * b[k] - double(c[k]) * d[k]);
  return a;
}

// For numbers that are not negative. Doubles hold them exactly, and divide in vectors.
NGP_INLINE Index divide(Index n, int32_t divisor) {
  using Doubles = Vector<double>;
  const Doubles quotient = (__builtin_convertvector(n, Doubles) + 0.5) * (1.0 / divisor);
  return __builtin_convertvector(quotient, Index);
}

// ---- Rows of tables -----------------------------------------------------------------------------
// They move as quads of four columns, which is faster than a gather instruction for each column.

using Quad = Vector<float, 4>;

template <int N>
NGP_INLINE Quad load_part(const float* from) {
  if constexpr (N >= 4) return load<4>(from);
  if constexpr (N == 3) return join<2>(load<2>(from), Vector<float, 2>{from[2]});
  if constexpr (N == 2) return join<2>(load<2>(from), Vector<float, 2>{});
  return Quad{from[0]};
}

template <int N>
NGP_INLINE void store_part(float* to, Quad quad) {
  if constexpr (N == 3) to[2] = quad[2];
  std::memcpy(to, &quad, sizeof(float) * (N == 3 ? 2 : min(N, 4)));
}

// In each quad of lanes, picks lanes A and B of `a` and C and D of `b`.
template <int A, int B, int C, int D, int... Lane>
NGP_INLINE Floats pick(Floats a, Floats b, std::integer_sequence<int, Lane...>) {
  constexpr int kFrom[] = {A, B, kLanes + C, kLanes + D};
#if __has_builtin(__builtin_shufflevector)
  return __builtin_shufflevector(a, b, (Lane / 4 * 4 + kFrom[Lane % 4])...);
#else
  return __builtin_shuffle(a, b, Ints{(Lane / 4 * 4 + kFrom[Lane % 4])...});
#endif
}

// Transposes the 4 x 4 matrix that four vectors have in each quad of lanes.
NGP_INLINE Vec<4> transpose(const Vec<4>& m) {
  constexpr std::make_integer_sequence<int, kLanes> all;
  const Floats a = pick<0, 1, 0, 1>(m[0], m[1], all), b = pick<2, 3, 2, 3>(m[0], m[1], all);
  const Floats c = pick<0, 1, 0, 1>(m[2], m[3], all), d = pick<2, 3, 2, 3>(m[2], m[3], all);
  return {pick<0, 2, 0, 2>(a, c, all), pick<1, 3, 1, 3>(a, c, all), pick<0, 2, 0, 2>(b, d, all),
          pick<1, 3, 1, 3>(b, d, all)};
}

// The quads of every fourth lane from `lane`, side by side.
template <int Width, class QuadOf>
NGP_INLINE Vector<float, Width> join_quads(int lane, const QuadOf& quad_of) {
  if constexpr (Width == 4) {
    return quad_of(lane);
  } else {
    return join<Width / 2>(join_quads<Width / 2>(lane, quad_of),
                           join_quads<Width / 2>(lane + Width / 2, quad_of));
  }
}

// A vector's lanes in memory, from where a loop reads them faster than out of a register.
struct Rows {
  alignas(Index) int32_t at[kLanes];

  NGP_INLINE explicit Rows(Index rows) {
    store(at, rows);
    asm("" : "+m"(at));
  }

  NGP_INLINE int64_t operator[](int lane) const { return at[lane]; }
};

template <int N, int First = 0>
NGP_INLINE void gather_columns(const float* table, const Rows& rows, Vec<N>& values) {
  const auto quad_of = [&](int lane) NGP_LAMBDA {
    return load_part<N - First>(table + rows[lane] * N + First);
  };
  const Vec<4> columns =
      transpose(Vec<4>::of([&](int k) NGP_LAMBDA { return join_quads<kLanes>(k, quad_of); }));
  values.set_slice(First, columns.slice<std::min(N - First, 4)>(0));
  if constexpr (First + 4 < N) gather_columns<N, First + 4>(table, rows, values);
}

// Each lane's row of a table with N columns.
template <int N, class T>
NGP_INLINE Tuple<Vector<T>, N> gather(const T* table, Index rows) {
  Vec<N> values;
  gather_columns(reinterpret_cast<const float*>(table), Rows(rows), values);
  return bits_as<Tuple<Vector<T>, N>>(values);
}

template <bool Adds, int N, int First = 0>
NGP_INLINE void scatter_columns(float* table, const Rows& rows, const Vec<N>& values, Mask live) {
  Vec<4> quads =
      transpose(Vec<4>::of([&](int k) NGP_LAMBDA { return values[min(First + k, N - 1)]; }));
  asm("" : "+m"(quads));
  const auto write = [&](int lane) NGP_LAMBDA {
    float* to = table + rows[lane] * N + First;
    const Quad quad = load<4>(reinterpret_cast<const float*>(&quads[lane % 4]) + lane / 4 * 4);
    store_part<N - First>(to, Adds ? load_part<N - First>(to) + quad : quad);
  };
  if (uint32_t lanes = lane_bits(live); lanes + 1 == 1u << kLanes) {
    repeat<kLanes>(write);
  } else {
    for (; lanes; lanes &= lanes - 1) write(__builtin_ctz(lanes));
  }
  if constexpr (First + 4 < N) scatter_columns<Adds, N, First + 4>(table, rows, values, live);
}

template <int N>
NGP_INLINE void scatter(float* table, Index rows, const Vec<N>& values, Mask live) {
  scatter_columns<false>(table, Rows(rows), values, live);
}

// No other thread may be adding to the same rows.
template <int N>
NGP_INLINE void add(float* table, Index rows, const Vec<N>& values, Mask live) {
  scatter_columns<true>(table, Rows(rows), values, live);
}

// These two are for rows that all lanes usually share.
template <int N, class T>
NGP_INLINE Tuple<Vector<T>, N> gather_common(const T* table, Index rows) {
  if (any(rows != rows[0])) return gather<N>(table, rows);
  const T* row = table + int64_t(rows[0]) * N;
  return Tuple<Vector<T>, N>::of([&](int k) NGP_LAMBDA { return splat<Vector<T>>(row[k]); });
}

template <int N>
NGP_INLINE void add_common(float* table, Index rows, const Vec<N>& values, Mask live) {
  if (any(rows != rows[0])) return add(table, rows, values, live);
  float* row = table + int64_t(rows[0]) * N;
  repeat<N>([&](int k) NGP_LAMBDA { row[k] += sum_lanes<kLanes>(live ? values[k] : 0.f); });
}

// ---- Loops --------------------------------------------------------------------------------------

constexpr int kItemsPerTask = 2048;

template <class Body>
NGP_INLINE void for_items(int64_t begin, int64_t end, const Body& body) {
  for (; begin < end; begin += kLanes) {
    const Index ahead = min(lane_numbers(), splat<Index>(int32_t(end - 1 - begin)));
    body(Items{ahead + int32_t(begin), ahead == lane_numbers()});
  }
}

// Only those for which wanted(index) holds, packed together.
template <class Wanted, class Body>
NGP_INLINE void for_items_where(int64_t begin, int64_t end, const Wanted& wanted,
                                const Body& body) {
  for_blocks(begin, end, kItemsPerTask, [&](int64_t first, int count) {
    int32_t chosen[kItemsPerTask + kLanes];
    int n = 0;
    for_items(first, first + count, [&](Items items) NGP_LAMBDA {
      const Compactor compactor(items.live & wanted(items.index));
      compactor.store(chosen + n, Floats(items.index));
      n += compactor.count();
    });
    if (n) store(chosen + n, splat<Index>(chosen[n - 1]));
    for (int k = 0; k < n; k += kLanes) body(Items{load(chosen + k), lane_numbers() < n - k});
  });
}

template <class Body>
void parallel_items(const Host& host, int64_t n, int64_t per_task, const Body& body) {
  parallel_ranges(host, n, per_task,
                  [&](int64_t begin, int64_t end, int) { for_items(begin, end, body); });
}

// An array of a kernel's arguments that items add to. It may be null.
template <class Args>
struct Sum {
  float* Args::* array;
  int64_t size;
};

// Calls body(args, begin, end) on ranges of `n` items, and returns as a kernel does. Ranges are
// dealt out in turn to parts that each add to copies of their own, so that a result repeats.
template <class Args, int N, class Body>
int64_t parallel_sums(const Host& host, const Args& args, const Sum<Args> (&sums)[N], int64_t n,
                      const Body& body) {
  constexpr int kFloatsPerItem = 32;  // that can be cleared and added up in the time of an item
  int64_t starts[N + 1] = {};
  for (int k = 0; k < N; ++k) starts[k + 1] = starts[k] + (args.*sums[k].array ? sums[k].size : 0);
  const int64_t n_parts = std::min(
      {host.n_threads, ceil_div(n, kItemsPerTask), 1 + n * kFloatsPerItem / (starts[N] + 1)});
  if (n_parts == 0) return 0;
  Arena arena(host);
  const auto copies = arena.take_each<float>(n_parts - 1, starts[N]);
  if (!arena.fits()) return arena.bytes();

  parallel_tasks(host, n_parts, [&](int64_t part, int) {
    Args own = args;
    if (part > 0) std::fill_n(copies[part - 1], starts[N], 0.f);
    for (int k = 0; k < N; ++k)
      if (part > 0 && own.*sums[k].array) own.*sums[k].array = copies[part - 1] + starts[k];
    for (int64_t begin = part * kItemsPerTask; begin < n; begin += n_parts * kItemsPerTask)
      body(own, begin, min(n, begin + kItemsPerTask));
  });
  for (int k = 0; k < N; ++k) {
    parallel_ranges(host, starts[k + 1] - starts[k], 1 << 16, [&](int64_t begin, int64_t end, int) {
      float* __restrict total = args.*sums[k].array;
      for (int64_t part = 1; part < n_parts; ++part)
        for (int64_t i = begin; i < end; ++i) total[i] += copies[part - 1][starts[k] + i];
    });
  }
  return 0;
}

}  // namespace ngp
