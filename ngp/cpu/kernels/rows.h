// How lanes read and write rows of tables. Rows move as quads of four columns, which are then
// transposed, so no gather instruction is needed: many CPUs are slow at those.
#pragma once

#include <algorithm>

#include "ngp/cpu/kernels/items.h"

namespace ngp {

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

// The quads of every fourth lane from `first`, side by side.
template <int Width = kLanes, class QuadOf>
NGP_INLINE Vector<float, Width> join_quads(int first, const QuadOf& quad_of) {
  if constexpr (Width == 4) {
    return quad_of(first);
  } else {
    return join<Width / 2>(join_quads<Width / 2>(first, quad_of),
                           join_quads<Width / 2>(first + Width / 2, quad_of));
  }
}

// A vector's lanes in memory, from where a loop reads them faster than out of a register.
template <class T>
struct Spilled {
  alignas(Real) T at[kLanes];

  NGP_INLINE Spilled(Vector<T> lanes) {
    store(at, lanes);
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
      transpose(Vec<4>::of([&](int k) NGP_LAMBDA { return join_quads(k, quad_of); }));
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
    values[0] = join_quads(0, [&](int k) NGP_LAMBDA {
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

}  // namespace ngp
