// Four neighbouring floats, moved 16 bytes at a time, and helpers for a whole block.
#pragma once

#include <device.h>

#include "../steps.h"

#define KT_EACH(index, count) KT_UNROLL for (int index = 0; index < (count); ++index)

namespace ktfast {

constexpr int kWarp = 32, kQuad = 4;

struct Quad {
  float lane[kQuad];

  KT_DEVICE float& operator[](int i) { return lane[i]; }
  KT_DEVICE float operator[](int i) const { return lane[i]; }
  KT_DEVICE void add(float factor, const Quad& x) { KT_EACH(c, kQuad) lane[c] += factor * x[c]; }
};

KT_DEVICE Quad as_quad(float4 x) { return {{x.x, x.y, x.z, x.w}}; }
KT_DEVICE Quad load(const float* p) { return as_quad(load16(p)); }
// For memory that no thread writes while the kernel runs.
KT_DEVICE Quad load_constant(const float* p) { return as_quad(load16_constant(p)); }
KT_DEVICE void store(float* p, const Quad& x) { store16(p, {x[0], x[1], x[2], x[3]}); }

KT_INLINE int padded(int size) { return (size + kQuad - 1) / kQuad * kQuad; }

KT_DEVICE float warp_sum(float x) {
  KT_EACH(level, 5) x += shuffle_xor(x, 1 << level);
  return x;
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
