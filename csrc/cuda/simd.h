// Four neighbouring numbers, moved in one access, and helpers for a whole block.
#pragma once

#include <device.h>

#include "../steps.h"

#define KT_EACH(index, count) KT_UNROLL for (int index = 0; index < (count); ++index)

namespace ktfast {

constexpr int kWarp = 32, kQuad = 4;

// An array that stays in registers as long as its indices are constants.
template <class T, int Count>
struct Array {
  T element[Count];

  KT_DEVICE T& operator[](int i) { return element[i]; }
  KT_DEVICE const T& operator[](int i) const { return element[i]; }
};

struct alignas(16) Quad : Array<float, kQuad> {
  KT_DEVICE void add(float factor, const Quad& x) { KT_EACH(c, kQuad) element[c] += factor * x[c]; }
};

KT_DEVICE Quad operator*(float factor, Quad x) {
  KT_EACH(c, kQuad) x[c] *= factor;
  return x;
}

KT_DEVICE float total(const Quad& x) { return (x[0] + x[1]) + (x[2] + x[3]); }

KT_DEVICE float dot(const Quad& x, const Quad& y) {
  float sum = 0;
  KT_EACH(c, kQuad) sum += x[c] * y[c];
  return sum;
}

// Four floats or four halves, as they were loaded, become a Quad when they are needed.
KT_DEVICE Quad widen(float4 x) { return {{{x.x, x.y, x.z, x.w}}}; }
KT_DEVICE Quad widen(uint2 x) {
  const float2 low = unpack_halves(x.x), high = unpack_halves(x.y);
  return {{{low.x, low.y, high.x, high.y}}};
}
template <class Element>
KT_DEVICE auto narrow(const Quad& x) {
  if constexpr (sizeof(Element) == sizeof(float))
    return float4{x[0], x[1], x[2], x[3]};
  else
    return uint2{pack_halves(x[0], x[1]), pack_halves(x[2], x[3])};
}

template <class Element>
KT_DEVICE Quad load(const Element* p) {
  return widen(load_words(p));
}
template <class Element>
KT_DEVICE void store(Element* p, const Quad& x) {
  store_words(p, narrow<Element>(x));
}

KT_INLINE constexpr int round_up(int size, int step) { return (size + step - 1) / step * step; }

// The largest of the block's numbers, which are not negative. `warps` has room for one a warp.
KT_DEVICE float block_max(float x, float* warps) {
  KT_EACH(level, 5) x = fmaxf(x, shuffle_xor(x, 1 << level));
  if (thread_index() % kWarp == 0) warps[thread_index() / kWarp] = x;
  barrier();
  for (int warp = 0; warp < thread_count() / kWarp; ++warp) x = fmaxf(x, warps[warp]);
  return x;
}

KT_DEVICE float largest_magnitude(const Quad& x, float so_far) {
  KT_EACH(c, kQuad) so_far = fmaxf(so_far, fabsf(x[c]));
  return so_far;
}

// A power of two that takes gradients into float16's range, and its inverse.
struct Scaling {
  float up = 1, down = 1;
};
constexpr int kScaledExponent = 3;

// Takes the largest of the block's magnitudes to between 8 and 16.
KT_DEVICE Scaling block_scaling(float magnitude, float* warps) {
  constexpr int kBias = 127, kMantissa = 23;
  const int exponent = (bits_of(block_max(magnitude, warps)) >> kMantissa) - kBias;
  const int shift = greater(exponent - kScaledExponent, 1 - kBias);
  return {from_bits((kBias - shift) << kMantissa), from_bits((kBias + shift) << kMantissa)};
}

KT_DEVICE float strided_sum(const float* first, int count, int stride) {
  float sum = 0;
  for (int i = 0; i < count; ++i) sum += first[i * stride];
  return sum;
}

KT_DEVICE void clear(float* p, int64_t count) {
  for (int64_t i = thread_index(); i < count; i += thread_count()) p[i] = 0;
}

// Zeroes a student's padding rows in an output [L, width].
KT_DEVICE void clear_padding(float* rows, Span span, int64_t width) {
  clear(rows + span.stop * width, (span.end - span.stop) * width);
}

}  // namespace ktfast
