// The products of tiles.h on tensor cores: float16 tiles, float32 sums.
//
// A warp multiplies the 16 rows that its threads' patches are in. WMMA does not say which thread
// has which sum, so each product passes through the warp's own shared memory.
#pragma once

#include <type_traits>

#include "tensor_cores.h"
#include "tiles.h"

namespace ktfast {

struct TensorTiles : TilePlace {
  using Element = Half;
  static constexpr bool kScalesGradients = true;
  // An odd count of 16 bytes keeps eight rows out of each other's banks.
  static constexpr int kStride = kSide + 8, kScratchStride = kSide + 4;
  static constexpr int kSize = kSide * kStride, kScratchFloats = kSide * kScratchStride;
  static constexpr int kHalves = kSide / kTile;
  static_assert(kTileThreads == kHalves * kWarp, "a warp has one WMMA tile's rows");

  float* const scratch;

  KT_DEVICE explicit TensorTiles(float* scratch) : scratch(scratch) {}

  KT_DEVICE void put(Half* tile, const Patch& patch) const {
    Half* corner = tile + (down * kStride + across) * kQuad;
    KT_EACH(i, kQuad) store(corner + i * kStride, patch[i]);
  }

  KT_DEVICE void add_dots(Patch& sums, const Half* left, const Half* right, int) const {
    add<false, true>(sums, 1, left, right);
  }
  KT_DEVICE void add_product(Patch& sums, const Half* left, const Half* right, int,
                             float factor = 1) const {
    add<false, false>(sums, factor, left, right);
  }
  KT_DEVICE void add_outer(Patch& sums, const Half* left, const Half* right, int,
                           float factor) const {
    add<true, false>(sums, factor, left, right);
  }

 private:
  template <bool Transposed>
  KT_DEVICE static const Half* corner(const Half* tile, int row, int column) {
    return tile + (Transposed ? column * kStride + row : row * kStride + column) * kTile;
  }

  template <bool LeftTransposed, bool RightTransposed>
  KT_DEVICE void add(Patch& sums, float factor, const Half* left, const Half* right) const {
    const int warp = down * kQuad / kTile;
    Array<std::conditional_t<LeftTransposed, TransposedTile, LeftTile>, kHalves> rows;
    KT_EACH(k, kHalves) load_tile(rows[k], corner<LeftTransposed>(left, warp, k), kStride);
    Array<SumTile, kHalves> parts;
    KT_EACH(n, kHalves) clear_tile(parts[n]);
    KT_EACH(k, kHalves) KT_EACH(n, kHalves) {
      std::conditional_t<RightTransposed, TransposedRightTile, RightTile> columns;
      load_tile(columns, corner<RightTransposed>(right, k, n), kStride);
      ktfast::add_product(parts[n], rows[k], columns);
    }
    warp_barrier();
    KT_EACH(n, kHalves)
    store_tile(scratch + (warp * kScratchStride + n) * kTile, parts[n], kScratchStride);
    warp_barrier();
    const float* own = scratch + (down * kScratchStride + across) * kQuad;
    KT_EACH(i, kQuad) sums[i].add(factor, load(own + i * kScratchStride));
  }
};

}  // namespace ktfast
