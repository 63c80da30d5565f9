// Products of small matrices that sit in the cache, without packing.
#pragma once

#include "simd.h"

namespace ktfast::KT_ISA {

// out[i, :] = start[i, :] + sum over k of left[i, k] * right[k, :]
// The rows of `out` are `pitch` floats apart.
struct Product {
  const float* left;
  int row_stride, depth_stride;  // of `left`, so that it may be read transposed
  const float* right;
  const float* start;  // null for zero
  int start_stride;    // 0 repeats one row
  float* out;
  int rows, depth, pitch;
  const float* upcoming;  // shaped like `out`: memory to bring into the cache meanwhile
  int columns = pitch;    // to compute, in whole vectors
  int right_stride = pitch;
};

template <int Rows, int Vectors>
__attribute__((noinline)) void multiply_tile(const Product& p, int row, int column) {
  const int64_t pitch = p.pitch, row_stride = p.row_stride, depth_stride = p.depth_stride;
  const int64_t corner = row * pitch + column;
  Vec sums[Rows][Vectors];
  KT_UNROLL
  for (int i = 0; i < Rows; ++i) {
    KT_UNROLL
    for (int v = 0; v < Vectors; ++v) {
      sums[i][v] =
          p.start ? vec(p.start + (row + i) * p.start_stride + column + v * kLanes) : Vec{};
      if (v * kLanes % 16 == 0) prefetch_each(corner + i * pitch + v * kLanes, p.upcoming);
    }
  }
  const float *left = p.left + row * row_stride, *right = p.right + column;
  int remaining = p.depth;
  do {
    Vec factors[Vectors];
    KT_UNROLL
    for (int v = 0; v < Vectors; ++v) factors[v] = vec(right + v * kLanes);
    KT_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const Vec x = splat(left[i * row_stride]);
      KT_UNROLL
      for (int v = 0; v < Vectors; ++v) sums[i][v] += x * factors[v];
    }
    left += depth_stride;
    right += p.right_stride;
  } while (--remaining);
  float* out = p.out + corner;
  KT_UNROLL
  for (int i = 0; i < Rows; ++i) {
    KT_UNROLL
    for (int v = 0; v < Vectors; ++v) vec(out + i * pitch + v * kLanes) = sums[i][v];
  }
}

// The size of the next of the fewest, most even pieces of `remaining` that are at most `most`.
KT_INLINE int even_piece(int remaining, int most) {
  const unsigned pieces = (remaining + most - 1) / most;
  return (remaining + pieces - 1) / pieces;
}

template <int MostRows, int MostVectors>
void multiply_in_tiles(const Product& p) {
  for (int column = 0; column < p.columns;) {
    const int vectors = even_piece((p.columns - column) / kLanes, MostVectors);
    with_constant<MostVectors>(vectors, [&](auto width) {
      for (int row = 0; row < p.rows;) {
        const int left = p.rows - row;
        const int rows = left >= MostRows * MostRows ? MostRows : even_piece(left, MostRows);
        with_constant<MostRows>(rows,
                                [&](auto height) { multiply_tile<height, width>(p, row, column); });
        row += rows;
      }
    });
    column += vectors * kLanes;
  }
}

// The largest tile whose sums and operands fit the registers.
inline void multiply(const Product& p) { multiply_in_tiles<6, kRegisters / 8>(p); }

// out = start + x @ matrix, for a matrix [depth, pitch].
inline void multiply_vector(const float* x, const float* matrix, const float* start, float* out,
                            int depth, int pitch) {
  multiply_in_tiles<1, 8>({x, 0, 1, matrix, start, 0, out, 1, depth, pitch, out});
}

}  // namespace ktfast::KT_ISA
