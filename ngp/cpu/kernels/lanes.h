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

// Lanes that are not live still have an item, so they may read, but they must not write.
struct Items {
  Index index;
  Mask live;
  int64_t first = -1;  // unless negative, the lanes' items follow on from this one, and all exist
};

// Those from `begin` that are before `end`, of `n` in all.
NGP_INLINE Items items_from(int64_t begin, int64_t end, int64_t n) {
  const Index index = min(lane_numbers(), splat<Index>(int32_t(n - 1 - begin))) + int32_t(begin);
  return {index, lane_numbers() < int32_t(end - begin), begin + kLanes <= n ? begin : -1};
}

NGP_INLINE bool any(Mask mask) { return lane_bits(mask) != 0; }

NGP_INLINE float sum_over_lanes(Real x) { return sum_lanes<kLanes>(x); }

template <int N = kLanes>
NGP_INLINE float product_over_lanes(Vector<float, N> x) {
  const float* lanes = reinterpret_cast<const float*>(&x);
  if constexpr (N > 2)
    return product_over_lanes<N / 2>(load<N / 2>(lanes) * load<N / 2>(lanes + N / 2));
  return x[0] * x[1];
}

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

// Three floats go as two and one, and are read back in the same pieces, which a CPU can forward.
template <bool Adds, int N>
NGP_INLINE void put_first(float* to, const float* from) {
  if constexpr (N == 1) {
    *to = Adds ? *to + *from : *from;
  } else if constexpr (N == 3) {
    put_first<Adds, 2>(to, from);
    put_first<Adds, 1>(to + 2, from + 2);
  } else {
    constexpr int kWidth = std::min(N, 4);
    store(to, Adds ? load<kWidth>(to) + load<kWidth>(from) : load<kWidth>(from));
  }
}

// Lane k of the result is lane From::lane(k) of `a` and `b`, laid end to end.
template <class From, int... Lane>
NGP_INLINE Floats pick(Floats a, Floats b, std::integer_sequence<int, Lane...>) {
#if __has_builtin(__builtin_shufflevector)
  return __builtin_shufflevector(a, b, From::lane(Lane)...);
#else
  return __builtin_shuffle(a, b, Ints{From::lane(Lane)...});
#endif
}

template <class From>
NGP_INLINE Floats pick(Floats a, Floats b) {
  return pick<From>(a, b, std::make_integer_sequence<int, kLanes>{});
}

// In each quad, lanes A and B of the first vector, and then those of the second.
template <int A, int B>
struct Pairs {
  static constexpr int lane(int k) { return k / 4 * 4 + (k % 2 ? B : A) + (k & 2 ? kLanes : 0); }
};

// Transposes the 4 x 4 matrix that four vectors have in each quad of lanes.
NGP_INLINE Vec<4> transpose(const Vec<4>& m) {
  const Floats a = pick<Pairs<0, 1>>(m[0], m[1]), b = pick<Pairs<2, 3>>(m[0], m[1]);
  const Floats c = pick<Pairs<0, 1>>(m[2], m[3]), d = pick<Pairs<2, 3>>(m[2], m[3]);
  return {pick<Pairs<0, 2>>(a, c), pick<Pairs<1, 3>>(a, c), pick<Pairs<0, 2>>(b, d),
          pick<Pairs<1, 3>>(b, d)};
}

// Vector K of three that hold rows of three, from their columns, or else the other way round.
template <int K, bool ToRows>
struct Third {
  static constexpr int source(int k) {
    return ToRows ? (K * kLanes + k) % 3 * kLanes + (K * kLanes + k) / 3 : 3 * k + K;
  }
  struct OfTwo {
    static constexpr int lane(int k) { return source(k) < 2 * kLanes ? source(k) : k; }
  };
  static constexpr int lane(int k) { return source(k) < 2 * kLanes ? k : source(k) - kLanes; }

  static NGP_INLINE Floats of(const Vec<3>& v) {
    return pick<Third>(pick<OfTwo>(v[0], v[1]), v[2]);
  }
};

// The quads of every Step-th number from `first`, side by side.
template <int Step, int Width = kLanes, class QuadOf>
NGP_INLINE Vector<float, Width> join_quads(int first, const QuadOf& quad_of) {
  if constexpr (Width == 4) {
    return quad_of(first);
  } else {
    return join<Width / 2>(join_quads<Step, Width / 2>(first, quad_of),
                           join_quads<Step, Width / 2>(first + Step * Width / 8, quad_of));
  }
}

// A vector's lanes in memory, from where a loop reads them faster than out of a register.
template <class T>
struct Spilled {
  alignas(Real) T at[kLanes];

  // In halves: Skylake is slow to forward from the upper half of a 64-byte store.
  NGP_INLINE Spilled(Vector<T> lanes) {
    const T* from = reinterpret_cast<const T*>(&lanes);
    constexpr int kPart = std::min(kLanes, 8);
    repeat<kLanes / kPart>(
        [&](int k) NGP_LAMBDA { store(at + k * kPart, load<kPart>(from + k * kPart)); });
    asm("" : "+m"(at));
  }
};

struct Rows : Spilled<int32_t> {
  using Spilled::Spilled;
  NGP_INLINE int64_t operator[](int lane) const { return at[lane]; }
};

template <int N, int First = 0>
NGP_INLINE void gather_columns(const float* table, const Rows& rows, Vec<N>& values) {
  const auto quad_of = [&](int lane) NGP_LAMBDA {
    return load_first<N - First>(table + rows[lane] * N + First);
  };
  const Vec<4> columns =
      transpose(Vec<4>::of([&](int k) NGP_LAMBDA { return join_quads<4>(k, quad_of); }));
  values.set_slice(First, columns.slice<std::min(N - First, 4)>(0));
  if constexpr (First + 4 < N) gather_columns<N, First + 4>(table, rows, values);
}

// Each lane's row of a table with N columns.
template <int N, class T>
NGP_INLINE Tuple<Vector<T>, N> gather(const T* table, Index index) {
  const float* floats = reinterpret_cast<const float*>(table);
  const Rows rows(index);
  Vec<N> values;
  if constexpr (N == 1) {
    values[0] = join_quads<4>(0, [&](int k) NGP_LAMBDA {
      return Quad{floats[rows[k]], floats[rows[k + 1]], floats[rows[k + 2]], floats[rows[k + 3]]};
    });
  } else {
    gather_columns(floats, rows, values);
  }
  return bits_as<Tuple<Vector<T>, N>>(values);
}

// The items' own rows.
template <int N, class T>
NGP_INLINE Tuple<Vector<T>, N> read(const T* table, const Items& items) {
  if constexpr (N == 1 || N == 3) {
    if (items.first >= 0) {
      Vec<N> v = Vec<N>::of(
          [&](int k) NGP_LAMBDA { return Floats(load(table + items.first * N + k * kLanes)); });
      if constexpr (N == 3)
        v = {Third<0, false>::of(v), Third<1, false>::of(v), Third<2, false>::of(v)};
      return bits_as<Tuple<Vector<T>, N>>(v);
    }
  }
  return gather<N>(table, items.index);
}

template <bool Adds, int N, int First = 0>
NGP_INLINE void scatter_columns(float* table, const Rows& rows, const Vec<N>& values, Mask live) {
  const Vec<4> q =
      transpose(Vec<4>::of([&](int k) NGP_LAMBDA { return values[min(First + k, N - 1)]; }));
  const Spilled<float> quads[] = {q[0], q[1], q[2], q[3]};
  const auto put = [&](int lane) NGP_LAMBDA {
    put_first<Adds, N - First>(table + rows[lane] * N + First, quads[lane % 4].at + lane / 4 * 4);
  };
  if (uint32_t lanes = lane_bits(live); lanes + 1 == 1u << kLanes) {
    repeat<kLanes>(put);
  } else {
    for (; lanes; lanes &= lanes - 1) put(__builtin_ctz(lanes));
  }
  if constexpr (First + 4 < N) scatter_columns<Adds, N, First + 4>(table, rows, values, live);
}

template <int N>
NGP_INLINE void write(float* table, const Items& items, const Vec<N>& values) {
  if constexpr (N == 1) {
    if (items.first >= 0) return store_where(table + items.first, values[0], items.live);
  } else if constexpr (N == 3) {
    if (items.first >= 0 && !any(~items.live)) {
      return store(table + 3 * items.first,
                   Vec<3>{Third<0, true>::of(values), Third<1, true>::of(values),
                          Third<2, true>::of(values)});
    }
  }
  scatter_columns<false>(table, Rows(items.index), values, items.live);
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
  repeat<N>([&](int k) NGP_LAMBDA { row[k] += sum_over_lanes(live ? values[k] : 0.f); });
}

// ---- Loops --------------------------------------------------------------------------------------

constexpr int kItemsPerTask = 2048;

template <class Body>
NGP_INLINE void for_items(int64_t begin, int64_t end, const Body& body) {
  for (; begin < end; begin += kLanes) body(items_from(begin, end, end));
}

// Only those for which wanted(items) holds, packed together.
template <class Wanted, class Body>
NGP_INLINE void for_items_where(int64_t begin, int64_t end, const Wanted& wanted,
                                const Body& body) {
  for_blocks(begin, end, kItemsPerTask, [&](int64_t first, int count) {
    int32_t chosen[kItemsPerTask + kLanes];
    int n = 0;
    for_items(first, first + count, [&](Items items) NGP_LAMBDA {
      const Compactor compactor(items.live & wanted(items));
      compactor.store(chosen + n, items.index);
      n += compactor.count();
    });
    if (n) store(chosen + n, splat<Index>(chosen[n - 1]));
    for (int k = 0; k < n; k += kLanes) body(Items{load(chosen + k), lane_numbers() < n - k});
  });
}

// An array of a kernel's arguments that items add to. It may be null.
template <class Args>
struct Sum {
  float* Args::* array;
  int64_t size;
};

// Calls body(args, begin, end) on ranges of `n` items, and returns as a kernel does. Ranges are
// dealt out in turn to parts that each add to copies of their own. The number of parts does not
// depend on that of the threads, so neither does a result.
template <class Args, int N, class Body>
int64_t parallel_sums(const Host& host, const Args& args, const Sum<Args> (&sums)[N], int64_t n,
                      const Body& body) {
  constexpr int kMostParts = 16, kFloatsPerItem = 8;  // Copies must cost less than the items do.
  int64_t starts[N + 1] = {};
  for (int k = 0; k < N; ++k) starts[k + 1] = starts[k] + (args.*sums[k].array ? sums[k].size : 0);
  int64_t n_parts = 1;
  while (n_parts < kMostParts && n_parts * kItemsPerTask < n &&
         n_parts * starts[N] < n * kFloatsPerItem)
    n_parts *= 2;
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
