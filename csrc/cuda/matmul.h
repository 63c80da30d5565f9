// How a block divides a plane [N, P], and its products plane @ matrix in float32.
//
// A warp takes 16 columns, and each of its threads 4 of those in every 8th row. So a warp needs
// only its own columns of a matrix, and a sum down the columns never leaves it. tensor_cores.h has
// a class with the same members.
#pragma once

#include "simd.h"

namespace ktfast {

constexpr int kWarpColumns = 16, kRowStep = kWarp * kQuad / kWarpColumns;

KT_INLINE constexpr int threads_for(int pitch) { return pitch / kWarpColumns * kWarp; }

struct Place {
  const unsigned thread = afresh(thread_index());
  const int warp = thread / kWarp, lane = thread % kWarp;
  const int first_row = lane / kQuad, column = warp * kWarpColumns + lane % kQuad * kQuad;

  // The plane's row that is the thread's i-th.
  KT_DEVICE int slot(int i) const { return first_row + i * kRowStep; }
  // Where its first quad is, in a plane or a matrix of `rows` that is kept in strips.
  KT_DEVICE int in_strips(int rows) const { return warp * rows * kWarpColumns + lane * kQuad; }
};

// A thread has `Rows` rows of planes up to `MostColumns` wide. With Rows 0 it has any number.
template <int Rows, int MostColumns>
struct FloatProducts : Place {
  using Element = float;
  static constexpr int kRows = Rows, kMostColumns = MostColumns;
  static constexpr int kBatch = Rows ? Rows : 4;    // rows of a thread that are multiplied at once
  static constexpr int kAhead = Rows == 3 ? 4 : 2;  // quads of the matrix's rows in flight
  static constexpr bool kScalesGradients = false;

  KT_INLINE static int pitch_for(int dim) { return round_up(dim, kWarpColumns); }
  KT_INLINE static int rows_for(int slots) {
    return Rows ? Rows : round_up(slots, kBatch * kRowStep) / kRowStep;
  }
  // An operand is stored by groups of 4 columns, so that a warp reads 128 bytes in one piece. Two
  // spare quads keep the groups that it writes out of each other's banks.
  KT_INLINE static int group_stride(int slots) { return (rows_for(slots) * kRowStep + 2) * kQuad; }
  KT_INLINE static int operand_size(int slots, int dim) {
    return pitch_for(dim) / kQuad * group_stride(slots);
  }
  KT_INLINE static constexpr int scratch_floats() { return 0; }

  const int pitch, depth, stride;

  KT_DEVICE FloatProducts(int slots, int dim, float*)
      : pitch(pitch_for(dim)), depth(round_up(dim, kQuad)), stride(group_stride(slots)) {}

  KT_DEVICE static float tanh(float x) { return tanhf(x); }

  KT_DEVICE float* in_operand(float* operand, int i) const {
    return operand + column / kQuad * stride + slot(i) * kQuad;
  }

  // Matrices stay where they are: each element is read once for a batch, well before its use.
  using Right = const float*;
  KT_DEVICE Right right(const float* matrix) const {
    return matrix + warp * pitch * kWarpColumns + lane % kQuad * kQuad;
  }

  using Sums = Array<Quad, kBatch>;
  KT_DEVICE Sums zeros() const { return {}; }

  // sums += operand @ matrix, for the batch that starts at the thread's row `first`.
  KT_DEVICE void multiply(Sums& sums, int first, const float* operand, Right matrix) const {
    Array<Array<float4, kQuad>, kAhead> ring;
    const auto fetch = [&](int stage, const float* rows) {
      KT_EACH(c, kQuad) ring[stage][c] = load_words(rows + (stage * kQuad + c) * kWarpColumns);
    };
    static_assert(kWarpColumns % (kAhead * kQuad) == 0, "fetches must stay within a strip");
    KT_EACH(stage, kAhead) fetch(stage, matrix);
    const float* left = operand + slot(first) * kQuad;
    KT_NO_UNROLL
    for (int remaining = depth; remaining > 0; remaining -= kAhead * kQuad) {
      if (remaining > kAhead * kQuad) matrix += kAhead * kQuad * kWarpColumns;
      KT_EACH(stage, kAhead) {
        if (stage * kQuad >= remaining) break;
        Array<Quad, kBatch> factors;
        KT_EACH(i, kBatch) factors[i] = load(left + stage * stride + i * kRowStep * kQuad);
        KT_EACH(c, kQuad) KT_EACH(i, kBatch) sums[i].add(factors[i][c], widen(ring[stage][c]));
        fetch(stage, matrix);
      }
      left += kAhead * stride;
    }
  }

  KT_DEVICE Array<Quad, kBatch> finish(const Sums& sums) const { return sums; }
};

}  // namespace ktfast
