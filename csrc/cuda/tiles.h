// Products of 32 x 32 tiles in shared memory, by a block of 64 threads.
//
// A thread has a patch of 4 x 4, so it does eight multiply-adds for each quad that it loads. The
// eight threads that share four rows are neighbouring lanes.
#pragma once

#include "simd.h"

namespace ktfast {

constexpr int kSide = 32, kSideQuads = kSide / kQuad;
constexpr int kTileThreads = kSideQuads * kSideQuads;

using Patch = Array<Quad, kQuad>;

KT_DEVICE Patch operator*(float factor, Patch patch) {
  KT_EACH(i, kQuad) patch[i] = factor * patch[i];
  return patch;
}

struct TilePlace {
  const int across = unsigned(thread_index()) % kSideQuads;
  const int down = unsigned(thread_index()) / kSideQuads;

  // Over the threads that share a row.
  KT_DEVICE static float row_sum(float x) {
    KT_EACH(level, 3) x += shuffle_xor(x, 1 << level);
    return x;
  }
  KT_DEVICE static float row_max(float x) {
    KT_EACH(level, 3) x = fmaxf(x, shuffle_xor(x, 1 << level));
    return x;
  }
  // Returns the sum over those further across, and turns `x` into the sum over all.
  KT_DEVICE float sum_further(float& x) const {
    float further = 0;
    KT_EACH(level, 3) {
      const float other = shuffle_xor(x, 1 << level);
      further += across >> level & 1 ? 0 : other;
      x += other;
    }
    return further;
  }
  static_assert(kSideQuads == 1 << 3);
};

// In float32. tensor_tiles.h has a class with the same members. A row's quads are stored in an
// order that changes every four rows, which keeps all three products free of bank conflicts.
struct FloatTiles : TilePlace {
  using Element = float;
  static constexpr bool kScalesGradients = false;
  static constexpr int kSize = kSide * kSide, kScratchFloats = 0;

  KT_DEVICE explicit FloatTiles(float*) {}

  // Where the patch begins that is `row` patches down and `column` across.
  KT_DEVICE static int at(int row, int column) { return (row * kSide + (column ^ row)) * kQuad; }
  KT_DEVICE static Patch get(const float* tile, int row, int column) {
    const float* corner = tile + at(row, column);
    Patch patch;
    KT_EACH(i, kQuad) patch[i] = load(corner + i * kSide);
    return patch;
  }
  KT_DEVICE void put(float* tile, const Patch& patch) const {
    float* corner = tile + at(down, across);
    KT_EACH(i, kQuad) store(corner + i * kSide, patch[i]);
  }

  // Two patches at a time, so that one's loads overlap the other's arithmetic. Tiles are zero past
  // `depth`.
  template <class Body>
  KT_DEVICE static void each_patch(int depth, Body body) {
    KT_NO_UNROLL
    for (int k = 0; k * kQuad < lesser(depth, kSide); k += 2) KT_EACH(next, 2) body(k + next);
  }

  // sums += left @ right.T
  KT_DEVICE void add_dots(Patch& sums, const float* left, const float* right, int depth) const {
    each_patch(depth, [&](int k) {
      const Patch a = get(left, down, k), b = get(right, across, k);
      KT_EACH(c, kQuad) KT_EACH(i, kQuad) KT_EACH(j, kQuad) sums[i][j] += a[i][c] * b[j][c];
    });
  }
  // sums += left @ right. The last argument undoes a scale, and these tiles take none.
  KT_DEVICE void add_product(Patch& sums, const float* left, const float* right, int depth,
                             float = 1) const {
    each_patch(depth, [&](int k) {
      const Patch a = get(left, down, k), b = get(right, k, across);
      KT_EACH(c, kQuad) KT_EACH(i, kQuad) sums[i].add(a[i][c], b[c]);
    });
  }
  // sums += left.T @ right
  KT_DEVICE void add_outer(Patch& sums, const float* left, const float* right, int depth,
                           float) const {
    each_patch(depth, [&](int k) {
      const Patch a = get(left, k, down), b = get(right, k, across);
      KT_EACH(c, kQuad) KT_EACH(i, kQuad) sums[i].add(a[c][i], b[c]);
    });
  }
};

}  // namespace ktfast
