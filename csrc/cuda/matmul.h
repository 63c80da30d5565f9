// How a block of kHyperThreads divides a plane [N, P]: for products, for sums down the columns,
// and for sums along the slots' rows.
#pragma once

#include "simd.h"

namespace ktfast {

constexpr int kHyperThreads = 256, kPartialFloats = kHyperThreads * kQuad;
static_assert(kMaxSize <= kHyperThreads, "each column needs a thread of its own");

// Rows x 4 elements of a plane, held by one thread. Rows past the last slot repeat it, unstored.
template <int Rows>
struct Patch {
  int first, column, slots, pitch;
  Quad sums[Rows];

  KT_DEVICE int offset(int i) const { return lesser(first + i, slots - 1) * pitch; }
  KT_DEVICE void fill(const Quad& x) { KT_EACH(i, Rows) sums[i] = x; }
  KT_DEVICE void start_from(const float* plane) {
    KT_EACH(i, Rows) sums[i] = load(plane + offset(i) + column);
  }

  // sums += plane @ matrix. A warp reads a row of the matrix in one piece, and the plane by
  // broadcast; the block's warps share the matrix through L1.
  KT_DEVICE void multiply(const float* plane, const float* matrix) {
    KT_UNROLL_TWICE
    for (int k = 0; k < pitch; k += kQuad) {
      Quad right[kQuad];
      KT_EACH(c, kQuad) right[c] = load_constant(matrix + (k + c) * pitch + column);
      KT_EACH(i, Rows) {
        const Quad left = load(plane + offset(i) + k);
        KT_EACH(c, kQuad) sums[i].add(left[c], right[c]);
      }
    }
  }

  // body(row of the patch, slot, offset in a plane)
  template <class Body>
  KT_DEVICE void each_row(Body body) const {
    KT_EACH(i, Rows) if (first + i < slots) body(i, first + i, (first + i) * pitch + column);
  }
};

struct Planes {
  const int slots, pitch, groups;  // groups of 4 columns
  const int parts, part, column;   // a thread sums every parts-th row of its group

  KT_DEVICE Planes(int slots, int dim)
      : slots(slots),
        pitch(padded(dim)),
        groups(pitch / kQuad),
        parts(kHyperThreads / groups),
        part(thread_index() / groups),
        column(thread_index() % groups * kQuad) {}

  template <int Rows, class Body>
  KT_DEVICE void each_patch(Body body) const {
    KT_NO_UNROLL
    for (int index = thread_index(); index / groups * Rows < slots; index += kHyperThreads) {
      Patch<Rows> patch{index / groups * Rows, index % groups * kQuad, slots, pitch, {}};
      body(patch);
    }
  }

  // body(offset in a plane), in the thread's own group of columns.
  template <class Body>
  KT_DEVICE void each_quad(Body body) const {
    if (part < parts)
      for (int n = part; n < slots; n += parts) body(n * pitch + column);
  }

  // The first half of a sum down the columns: body(sum, row, offset) adds one row's term. After
  // a barrier, total() gives column thread_index().
  template <class Body>
  KT_DEVICE void sum_down(float* partials, int rows, Body body) const {
    if (part >= parts) return;
    Quad sum{};
    for (int row = part; row < rows; row += parts) body(sum, row, row * pitch + column);
    store(partials + part * pitch + column, sum);
  }
  KT_DEVICE void sum_down(float* partials, const float* plane) const {
    sum_down(partials, slots, [&](Quad& sum, int, int at) { sum.add(1, load(plane + at)); });
  }
  // x @ matrix
  KT_DEVICE void weigh(float* partials, const float* x, const float* matrix, int rows) const {
    sum_down(partials, rows,
             [&](Quad& sum, int row, int at) { sum.add(x[row], load(matrix + at)); });
  }
  KT_DEVICE float total(const float* partials) const {
    return strided_sum(partials + thread_index(), parts, pitch);
  }

  // out[slot] = the sum of body(slot, column, offset) along the slot's row, a warp to a slot.
  template <class Body>
  KT_DEVICE void sum_along(float* out, Body body) const {
    const int lane = thread_index() % kWarp;
    for (int n = thread_index() / kWarp; n < slots; n += kHyperThreads / kWarp) {
      float sum = 0;
      for (int j = lane * kQuad; j < pitch; j += kWarp * kQuad) sum += body(n, j, n * pitch + j);
      sum = warp_sum(sum);
      if (lane == 0) out[n] = sum;
    }
  }
};

}  // namespace ktfast
