// The widest float vector of the instruction set this file is compiled for, and maths on it.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>
#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "../steps.h"

namespace ktfast::KT_ISA {

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

using Vec = float __attribute__((vector_size(4 * kLanes), may_alias));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));

#define KT_UNROLL _Pragma("GCC unroll 16")

// For the kernels' own buffers, whose rows are aligned. Users' rows take load_first and
// store_first.
KT_INLINE Vec& vec(float* p) { return *reinterpret_cast<Vec*>(p); }
KT_INLINE const Vec& vec(const float* p) { return *reinterpret_cast<const Vec*>(p); }
KT_INLINE Vec splat(float x) { return x - Vec{}; }  // x - 0 is x for every x, so it compiles away

#if defined(__AVX2__) && !defined(__AVX512F__)
KT_INLINE __m256i first_lanes(int count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
#endif

// Loads up to `count` floats and zero-fills the rest.
KT_INLINE Vec load_first(const float* p, int count) {
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1u << lesser(count, kLanes)) - 1, p);
#elif defined(__AVX2__)
  return count >= kLanes ? _mm256_loadu_ps(p) : _mm256_maskload_ps(p, first_lanes(count));
#else
  if (count >= kLanes) return Vec{p[0], p[1], p[2], p[3]};
  return Vec{p[0], count > 1 ? p[1] : 0, count > 2 ? p[2] : 0, 0};
#endif
}

KT_INLINE void store_first(float* p, int count, Vec x) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(p, (1u << lesser(count, kLanes)) - 1, x);
#else
  if (count >= kLanes) {
    std::memcpy(p, &x, sizeof x);
  } else {
    KT_UNROLL
    for (int lane = 0; lane < kLanes - 1; ++lane)
      if (lane < count) p[lane] = x[lane];
  }
#endif
}

// Lane k of the result is lane Picks[k] of a and b, laid end to end.
template <int... Picks>
KT_INLINE Vec pick(Vec a, Vec b) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Picks...);
#else
  return __builtin_shuffle(a, b, Ints{Picks...});
#endif
}

// The sums of neighbouring lanes: a's in the lower half, b's in the upper.
template <int... Lane>
KT_INLINE Vec sum_pairs(Vec a, Vec b, std::integer_sequence<int, Lane...>) {
  return pick<2 * Lane...>(a, b) + pick<2 * Lane + 1 ...>(a, b);
}

// The sums of each four lanes, in the first quarter of the lanes, and then zeros.
template <int... Lane>
KT_INLINE Vec sum_fours(Vec x, std::integer_sequence<int, Lane...>) {
  x += pick<(Lane ^ 1)...>(x, x);
  x += pick<(Lane ^ 2)...>(x, x);
  return (Vec)((Ints)pick<(4 * Lane % kLanes)...>(x, x) & Ints{-(4 * Lane < kLanes)...});
}
KT_INLINE Vec sum_fours(Vec x) { return sum_fours(x, std::make_integer_sequence<int, kLanes>{}); }

// Four aligned floats, over and over.
KT_INLINE Vec repeat_four(const float* p) {
#if defined(__AVX512F__)
  return _mm512_maskz_broadcast_f32x4(-1, _mm_load_ps(p));
#elif defined(__AVX2__)
  return _mm256_broadcast_ps(reinterpret_cast<const __m128*>(p));
#else
  return vec(p);
#endif
}

template <int Count>
KT_INLINE Vec sum_each(const float* vectors) {
  if constexpr (Count == 1) {
    return vec(vectors);
  } else {
    return sum_pairs(sum_each<Count / 2>(vectors),
                     sum_each<Count / 2>(vectors + Count / 2 * kLanes),
                     std::make_integer_sequence<int, kLanes>{});
  }
}

KT_INLINE float total(Vec x) {
  KT_UNROLL
  for (int left = kLanes; left > 1; left /= 2)
    x = sum_pairs(x, x, std::make_integer_sequence<int, kLanes>{});
  return x[0];
}

// out[i] = the sum of the lanes of vector i. Reads `count` rounded up to kLanes vectors.
KT_INLINE void sum_lanes(const float* vectors, int count, float* out) {
  for (int i = 0; i < count; i += kLanes)
    store_first(out + i, count - i, sum_each<kLanes>(vectors + i * kLanes));
}

// exp(x) = power * (1 + rest), where power is a power of two and |log(1 + rest)| <= log(2) / 2.
// `rest` is the Taylor series to the sixth term, which leaves a relative error under 2e-7.
struct Exponential {
  Vec power, rest;
};

KT_INLINE Exponential exponential(Vec x) {
  constexpr float kRounder = 12582912.0f + 127;  // 1.5 * 2^23, plus the exponent's bias
  x = clamp(x, 86.0f);
  const Vec rounded = x * 1.44269504f + kRounder;
  const Vec r = x - (rounded - kRounder) * 0.693147181f;
  const Vec series = 1.0f / 6 + r * (1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720)));
  return {(Vec)((Ints)rounded << 23), r + r * r * (0.5f + r * series)};
}

KT_INLINE Vec exp(Vec x) {
  const auto [power, rest] = exponential(x);
  return power * rest + power;
}

KT_INLINE Vec sqrt(Vec x) {
  KT_UNROLL
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

KT_INLINE Vec sigmoid(Vec x) {
  const auto [power, rest] = exponential(-x);
  return 1.0f / (power * rest + (power + 1.0f));
}

// Through expm1, so that it keeps its relative accuracy near zero.
KT_INLINE Vec tanh(Vec x) {
  const auto [power, rest] = exponential(x + x);
  const Vec expm1 = power * rest + (power - 1.0f);
  return expm1 / (expm1 + 2.0f);
}

// Calls body(constant) with a compile-time copy of `count`, which is from 1 to Most.
template <int Most, class Body>
KT_INLINE void with_constant(int count, Body body) {
  if (count == Most) return body(std::integral_constant<int, Most>{});
  if constexpr (Most > 1) with_constant<Most - 1>(count, body);
}

// Into the second-level cache. The address may be outside the array: a prefetch never faults.
template <class... Arrays>
KT_INLINE void prefetch_each(int64_t offset, Arrays... arrays) {
  (__builtin_prefetch(arrays + offset, 0, 2), ...);
}

KT_INLINE void clear(float* p, int64_t count) { std::memset(p, 0, count * sizeof(float)); }

KT_INLINE void copy_rows(const float* from, int from_pitch, float* to, int to_pitch, int rows,
                         int width) {
  for (int64_t i = 0; i < rows; ++i)
    for (int j = 0; j < width; j += kLanes)
      store_first(to + i * to_pitch + j, width - j,
                  load_first(from + i * from_pitch + j, width - j));
}

// Zeroes a student's padding rows in an output [L, width].
KT_INLINE void clear_padding(float* rows, Span span, int64_t width) {
  clear(rows + span.stop * width, (span.end - span.stop) * width);
}

}  // namespace ktfast::KT_ISA
