// Small matrix products, tiled to keep the accumulators in registers.
#pragma once

#include "ngp/cpu/kernels/simd.h"

namespace ngp {

// A matrix whose elements are read one at a time, so it may as well be a transposed one.
struct Strided {
  const float* data;
  int row_stride, column_stride;
};

// Rows [row, row + Rows) and Columns vectors from `column` of the product.
template <int Rows, int Columns, class Finish>
NGP_INLINE void matmul_tile(Strided a, const float* b, int n, int depth, int row, int column,
                            const Finish& finish) {
  Floats sums[Rows][Columns] = {};
  const float* left = a.data + row * a.row_stride;
  const float* right = b + column;
  for (int k = 0; k < depth; ++k, left += a.column_stride, right += n) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
      for (int c = 0; c < Columns; ++c)
        sums[r][c] += left[r * a.row_stride] * load(right + c * kLanes);
    }
  }
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int c = 0; c < Columns; ++c) finish(row + r, column + c * kLanes, sums[r][c]);
  }
}

template <int Rows, int Columns, class Finish>
NGP_INLINE void matmul_panel(Strided a, const float* b, int m, int n, int depth, int column,
                             const Finish& finish) {
  int row = 0;
  for (; row + Rows <= m; row += Rows)
    matmul_tile<Rows, Columns>(a, b, n, depth, row, column, finish);
  for (; row + 4 <= m; row += 4) matmul_tile<4, Columns>(a, b, n, depth, row, column, finish);
  for (; row + 2 <= m; row += 2) matmul_tile<2, Columns>(a, b, n, depth, row, column, finish);
  if (row < m) matmul_tile<1, Columns>(a, b, n, depth, row, column, finish);
}

// Multiplies a [m, depth] by b [depth, n], n a multiple of 16, and hands each vector of the product
// to finish(row, column, vector).
template <class Finish>
NGP_INLINE void matmul(Strided a, const float* b, int m, int n, int depth, const Finish& finish) {
  constexpr bool kRoomy = kRegisters == 32;
  int column = 0;
  if constexpr (kRoomy) {
    for (; column + 4 * kLanes <= n; column += 4 * kLanes)
      matmul_panel<6, 4>(a, b, m, n, depth, column, finish);
  }
  for (; column + 2 * kLanes <= n; column += 2 * kLanes)
    matmul_panel<kRoomy ? 8 : 6, 2>(a, b, m, n, depth, column, finish);
  if constexpr (kLanes == 16) {
    if (column < n) matmul_panel<8, 1>(a, b, m, n, depth, column, finish);
  }
}

}  // namespace ngp
