// Products of small matrices that sit in the cache, without packing.
#pragma once

#include <algorithm>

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
  const float* upcoming;  // shaped like `out`: memory to fetch meanwhile, or `out` for none
  int columns = pitch;    // to compute, in whole vectors
  int right_stride = pitch;
};

// Rows [first, last) of a strip of columns, `Rows` at a time.
template <int Rows, int Vectors>
__attribute__((noinline)) void multiply_tiles(const Product& p, int first, int last, int column) {
  const int64_t pitch = p.pitch, row_stride = p.row_stride, depth_stride = p.depth_stride;
  const int64_t right_stride = p.right_stride, start_stride = p.start_stride;
  for (int64_t row = first; row < last; row += Rows) {
    const int64_t corner = row * pitch + column;
    Vec sums[Rows][Vectors] = {};
    if (p.start) {
      const float* start = p.start + row * start_stride + column;
      KT_UNROLL
      for (int i = 0; i < Rows; ++i, start += start_stride) {
        KT_UNROLL
        for (int v = 0; v < Vectors; ++v) sums[i][v] = vec(start + v * kLanes);
      }
    }
    if (p.upcoming != p.out) {
      KT_UNROLL
      for (int i = 0; i < Rows; ++i)
        for (int j = 0; j < Vectors * kLanes; j += 16)
          prefetch_each(corner + i * pitch + j, p.upcoming);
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
      right += right_stride;
    } while (--remaining);
    float* out = p.out + corner;
    KT_UNROLL
    for (int i = 0; i < Rows; ++i, out += pitch) {
      KT_UNROLL
      for (int v = 0; v < Vectors; ++v) vec(out + v * kLanes) = sums[i][v];
    }
  }
}

// In the fewest tiles of up to `Rows`, whose heights differ by one at most.
template <int Rows, int Vectors>
KT_INLINE void multiply_strip(const Product& p, int column) {
  const int tiles = (p.rows + Rows - 1) / Rows, shorter = tiles * Rows - p.rows;
  const int boundary = (tiles - shorter) * Rows;
  if constexpr (Rows > 1)
    if (shorter >= tiles) return multiply_strip<Rows - 1, Vectors>(p, column);
  multiply_tiles<Rows, Vectors>(p, 0, boundary, column);
  if constexpr (Rows > 1)
    if (shorter) multiply_tiles<Rows - 1, Vectors>(p, boundary, p.rows, column);
}

// The last two strips are made even, since a narrow one has too few sums to hide their latency. A
// tile's sums and operands fit the registers.
template <int MostRows, int MostVectors>
void multiply_in_tiles(const Product& p) {
  for (int column = 0; column < p.columns;) {
    const int left = (p.columns - column) / kLanes;
    const int vectors =
        left <= MostVectors ? left : (left < 2 * MostVectors ? (left + 1) / 2 : MostVectors);
    with_constant<MostVectors>(vectors, [&](auto width) {
      constexpr int kFitting = (kRegisters - 1) / width - 1;
      multiply_strip<std::clamp(kFitting, 1, MostRows), width>(p, column);
    });
    column += vectors * kLanes;
  }
}

// SSE has no fused multiply-add, and so needs a register for each product.
inline void multiply(const Product& p) {
  multiply_in_tiles<6, kRegisters == 32 ? 4 : (kLanes == 8 ? 3 : 2)>(p);
}

// out = start + x @ matrix, for a matrix [depth, pitch].
inline void multiply_vector(const float* x, const float* matrix, const float* start, float* out,
                            int depth, int pitch) {
  multiply_in_tiles<1, 8>({x, 0, 1, matrix, start, 0, out, 1, depth, pitch, out});
}

// A last vector with this few columns in use is an edge. Its lanes are then four steps of the depth
// for each column, which takes a quarter of the multiply-adds.
constexpr int kEdgeColumns = kLanes / 4;

// The edge of a square matrix whose padding is zero, in `pitch / 4` vectors.
inline void pack_edge(const float* matrix, int pitch, float* edge) {
  for (int k = 0; k < pitch; ++k)
    for (int c = 0; c < kEdgeColumns; ++c)
      edge[k / 4 * kLanes + 4 * c + k % 4] = matrix[(k + 1) * pitch - kLanes + c];
}

// The vector after p.columns. The rows of `left` are contiguous, and finite in their padding.
template <int Rows = 5>
void multiply_edge(const Product& p, const float* edge, int row = 0) {
  const int64_t row_stride = p.row_stride;
  for (; row + Rows <= p.rows; row += Rows) {
    const float* left = p.left + row * row_stride;
    Vec sums[Rows] = {};
    for (int k = 0; k < p.depth; k += 4) {
      const Vec factor = vec(edge + k * kEdgeColumns);
      KT_UNROLL
      for (int i = 0; i < Rows; ++i) sums[i] += repeat_four(left + i * row_stride + k) * factor;
    }
    KT_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const Vec start = p.start ? vec(p.start + (row + i) * p.start_stride + p.columns) : Vec{};
      vec(p.out + (row + i) * p.pitch + p.columns) = start + sum_fours(sums[i]);
    }
  }
  if constexpr (Rows > 1)
    if (row < p.rows) multiply_edge<Rows - 1>(p, edge, row);
}

}  // namespace ktfast::KT_ISA
