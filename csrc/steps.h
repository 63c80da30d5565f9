// The element-wise arithmetic of both recurrences and its derivatives, for a float or a vector.
#pragma once

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "kernels.h"

namespace ktfast {

constexpr float kMemoryLimit = 1e4f;

// (26, 27) and (35).
template <class T, class W>
KT_INLINE T write(T memory, W weight, T erase, T add) {
  return memory + weight * (add - erase * memory);
}

// One step of the erase/add memory backwards. Adds to the three sums, and returns the gradient of
// the memory before the step, given `grad` for the memory after it.
template <class T>
KT_INLINE T write_backward(T grad, T grad_read, T memory, T weight, T erase, T add, T& grad_weight,
                           T& grad_erase, T& grad_add) {
  const T through = grad_read - erase * grad, written = weight * grad;
  grad_weight += memory * through;
  grad_weight += grad * add;
  grad_add += written;
  grad_erase -= written * memory;
  return grad + weight * through;
}

// A NaN fails both comparisons and so survives, as in torch.clamp. x86's minimum and maximum keep
// it too, but compilers do not find them here.
template <class T>
KT_INLINE T clamp(T x, float limit) {
  const T high = T{} + limit;
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (sizeof(T) == sizeof(__m256)) return _mm256_max_ps(-high, _mm256_min_ps(high, x));
#endif
  x = x > high ? high : x;
  return x < -high ? -high : x;
}

template <class T>
KT_INLINE T clamp_backward(T grad, T x) {
  return clamp(x, kMemoryLimit) == x ? grad : T{};
}

// Derivatives in terms of the activation's output.
template <class T>
KT_INLINE T sigmoid_slope(T y) {
  return y - y * y;
}
template <class T>
KT_INLINE T tanh_slope(T y) {
  return 1.0f - y * y;
}

template <class T>
struct GateGradients {
  T weight, erase, add, hidden;  // erase and add are before their activations
};

// (32), (34) and (35) backwards for one element, without the paths through the matrices.
template <class T, class W>
KT_INLINE GateGradients<T> gates_backward(T grad, T hidden, W weight, T erase, T add) {
  const T written = weight * grad;
  return {grad * (add - erase * hidden), -written * hidden * sigmoid_slope(erase),
          written * tanh_slope(add), grad - written * erase};
}

// One half of a round, y = x * delta * gate, backwards. Turns `grad` from y's into x's, and
// returns the gradient before the gate's sigmoid.
template <class T>
KT_INLINE T scale_backward(T& grad, T x, float delta, T gate) {
  const T before_gate = grad * delta * sigmoid_slope(gate) * x;
  grad = grad * delta * gate;
  return before_gate;
}

// One row of HyperInputs::vectors. The rounds (30, 31) only scale H's columns, so they need H
// pooled once, and keep the product of the scales so far.
struct RoundTape {
  float* base;
  int rounds, pitch;

  KT_INLINE static int count(int rounds) { return 4 * rounds + 3; }
  KT_INLINE float* value(int round) const { return base + round * pitch; }  // 0 to rounds
  KT_INLINE float* scale(int round) const { return value(rounds + 1 + round); }
  KT_INLINE float* value_gate(int round) const { return scale(rounds + 1 + round); }
  KT_INLINE float* memory_gate(int round) const { return value_gate(rounds + round); }
  KT_INLINE float* pooled() const { return memory_gate(rounds); }
};

// A student's memories by step, from -lags on: a stretch of the tape, or a ring that is reused.
template <class Element>
struct MemoriesOf {
  Element* base;
  int64_t plane;
  int lags, ring;  // ring is 0 on the tape

  KT_INLINE Element* at(int64_t step) const {
    return base + (ring ? (step + lags) % ring : step + lags) * plane;
  }
  KT_INLINE static MemoriesOf on_tape(Element* tape, int64_t plane, int lags, int64_t student,
                                      Span span) {
    return {tape + (span.start + student * (lags + 1)) * plane, plane, lags, 0};
  }
  // With lags + 1 planes, the memory after a step replaces the oldest one that the step read.
  KT_INLINE static MemoriesOf in_ring(Element* planes, int64_t plane, int lags) {
    return {planes, plane, lags, lags + 1};
  }
};
using Memories = MemoriesOf<float>;

}  // namespace ktfast
