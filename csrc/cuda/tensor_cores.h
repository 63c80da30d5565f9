// The products of matmul.h on tensor cores: float16 operands, float32 sums.
//
// A warp's 16 columns of a matrix are a few tiles, which it can keep in registers. WMMA does not
// say which thread has which sum, so each tile of sums passes through the warp's own shared memory.
#pragma once

#include "matmul.h"

namespace ktfast {

constexpr int kTile = 16;
static_assert(kTile == kWarpColumns && kTile == 2 * kRowStep, "a thread has two quads of a tile");

// A thread has `Rows` rows of planes that are `Pitch` wide.
template <int Rows, int Pitch>
struct TensorProducts : Place {
  using Element = Half;
  static constexpr int kRows = Rows, kMostColumns = Pitch, kBatch = 2, kTiles = Pitch / kTile;
  static constexpr bool kScalesGradients = true;
  // An odd count of 16 bytes keeps eight rows out of each other's banks.
  static constexpr int kStride = Pitch + 8;
  static_assert(Pitch % kTile == 0);

  KT_INLINE static int pitch_for(int) { return Pitch; }
  KT_INLINE static int rows_for(int) { return Rows; }
  // Whole tiles. The rows that nobody writes reach only sums that nobody reads.
  KT_INLINE static int operand_size(int, int) { return round_up(Rows * kRowStep, kTile) * kStride; }
  KT_INLINE static constexpr int scratch_floats() { return kTiles * kTile * kTile; }

  static constexpr int pitch = Pitch;
  float* const scratch;

  KT_DEVICE TensorProducts(int, int, float* scratch) : scratch(scratch + warp * kTile * kTile) {}

  // Its error, about 1e-7 in absolute terms, is far below the operands' rounding.
  KT_DEVICE static float tanh(float x) { return 2 * sigmoid(2 * x) - 1; }

  KT_DEVICE Half* in_operand(Half* operand, int i) const {
    return operand + slot(i) * kStride + column;
  }

  using Right = Array<RightTile, kTiles>;
  KT_DEVICE Right right(const Half* matrix) const {
    Right tiles;
    KT_EACH(k, kTiles) load_tile(tiles[k], matrix + (warp * kTiles + k) * kTile * kTile, kTile);
    return tiles;
  }

  using Sums = SumTile;
  KT_DEVICE Sums zeros() const {
    Sums sums;
    clear_tile(sums);
    return sums;
  }

  KT_DEVICE void multiply(Sums& sums, int first, const Half* operand, const Right& matrix) const {
    Array<LeftTile, kTiles> left;
    KT_EACH(k, kTiles)
    load_tile(left[k], operand + first * kRowStep * kStride + k * kTile, kStride);
    KT_EACH(k, kTiles) add_product(sums, left[k], matrix[k]);
  }

  KT_DEVICE Array<Quad, kBatch> finish(const Sums& sums) const {
    warp_barrier();
    store_tile(scratch, sums, kTile);
    warp_barrier();
    Array<Quad, kBatch> quads;
    KT_EACH(i, kBatch) quads[i] = load(scratch + slot(i) * kTile + column % kTile);
    return quads;
  }
};

}  // namespace ktfast
