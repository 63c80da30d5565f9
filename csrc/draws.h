// Dropout's draws, as a hash of where they fall, so that backward needs no stored mask.
// `kept` in ktfast/ops/reference.py is the same hash.
#pragma once

#include "kernels.h"

namespace ktfast {

// Words is a uint32_t, or a vector of them. The multipliers are from Wellons's hash prospector.
template <class Words>
KT_INLINE Words scramble(Words x) {
  x = (x ^ x >> 16) * 0x21f0aaadu;
  x = (x ^ x >> 15) * 0x735a2d97u;
  return x ^ x >> 15;
}

struct Draws {
  uint32_t seed, threshold;
  float gain;  // of what is kept

  KT_INLINE Draws(float rate, int64_t seed)
      : seed(seed), threshold(rate * (1 << 24)), gain(1 / (1 - rate)) {}

  // Where the draws of one row of a mask begin.
  template <class Words>
  KT_INLINE Words start(Words row) const {
    return scramble(scramble(row) + seed);
  }
  // For a row's start plus a column.
  template <class Words>
  KT_INLINE auto keeps(Words place) const {
    return scramble(place) >> 8 >= threshold;
  }
};

}  // namespace ktfast
