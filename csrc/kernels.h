// What the CPU and CUDA back ends both implement. Python validates every argument first.
//
// Shapes: B students, L rows (one answer each), N slots, d columns, P = d rounded up to the back
// end's `lanes`. Everything is contiguous, and float32 unless its type is `Element`; columns from d
// to P are padding.
#pragma once

#include <cstdint>

#ifdef __CUDACC__
#define KT_INLINE __host__ __device__ __forceinline__
#else
#define KT_INLINE inline __attribute__((always_inline))
#endif

namespace ktfast {

template <class T>
KT_INLINE T lesser(T a, T b) {
  return a < b ? a : b;
}
template <class T>
KT_INLINE T greater(T a, T b) {
  return a < b ? b : a;
}
KT_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

struct Half {  // the bits of a float16
  uint16_t bits;
};

struct Launch {
  int threads;  // CPU
  int isa;      // CPU: an index into instruction_sets()
  int device;   // CUDA
  void* stream;
};

// A student owns rows [start, end). Those from `stop` on are padding, where outputs are zero.
struct Span {
  int64_t start, stop, end;
};

struct Problem {
  int64_t students, rows;
  int slots, dim;
  const int64_t* starts;   // [B]; null when each student owns L / B rows
  const int64_t* lengths;  // [B]; null when no row is padding
  int shared_state;        // one incoming state serves all students

  // Bounded here, because Python does not read lengths that live on a GPU.
  KT_INLINE Span span(int64_t student) const {
    const int64_t start = first_row(student), end = greater(start, first_row(student + 1));
    const int64_t length = lengths ? greater<int64_t>(lengths[student], 0) : end - start;
    return {start, start + lesser(length, end - start), end};
  }
  KT_INLINE int64_t first_row(int64_t student) const {
    if (student == students) return rows;
    if (!starts) return student * (rows / students);
    return lesser(greater<int64_t>(starts[student], 0), rows);
  }
};

struct MemoryInputs {
  const float* weights;  // [L, N]
  const float* erase;    // [L, d]
  const float* add;      // [L, d]
  const float* memory;   // [B or 1, N, d]
  // [ceil(L / interval), N * P], or null for inference. Entry i is the memory before row
  // i * interval, in an order of the back end's choosing. Forward writes it; backward reads it.
  float* checkpoints;
};

struct ScanOutputs {
  float* reads;  // [L, d]
  float* state;  // [B, N, d], or [B, lags + 1, N, d]
};

struct MemoryGradients {
  const float* reads;  // of the outputs
  const float* state;
  float* weights;  // [parts, L, N]: one partial sum for each share of the columns
  float* erase;
  float* add;
  float* memory;  // [B, N, d]
};

// The order of the hypernetwork's stacked matrices; one more follows kHistory for each lag.
enum Matrix {
  kEraseMemory,
  kMixMemory,
  kAddMemory,
  kAddMix,
  kEraseValue,
  kMixValue,
  kMemoryGate,
  kHistory
};
enum Bias { kEraseBias, kMixBias, kAddBias, kHistoryBias, kGateBias };
// The planes of `gates`. kBlend is H before the rounds, and exists only with lags.
enum Gate { kErase, kMix, kAdd, kBlend };
// The rows of `signals`: the first four are indexed by Bias, and one for each round comes last.
enum Signal { kPoolBiasSignal = kHistoryBias + 1, kRoundSignals };

constexpr int kMaxSize = 256, kMaxRounds = 8, kMaxLags = 5;

KT_INLINE int matrix_count(int lags) { return kHistory + (lags ? lags + 1 : 0); }

// Element is float, or Half on tensor cores. CUDA keeps each matrix [P, P] and each plane [N, P] of
// Elements in strips of `lanes` columns, as [P / lanes, P or N, lanes].
template <class Element>
struct HyperInputsOf {
  int rounds, lags;
  float delta1, delta2;
  const float* weights;     // [L, N]
  const float* values;      // [L, d]
  const Element* matrices;  // [matrices, P, P]: [in, out] for forward, [out, in] for backward
  const float* biases;      // [5, P]
  const float* pool;        // [N + 1]: the weights, then the bias
  // The tape, null for inference. Forward writes it; backward reads it.
  Element* memories;  // [L + B * (lags + 1), N, P]: per student, the incoming state oldest first,
                      // then the memory after each row
  Element* gates;     // [3 or 4, L, N, P]
  float* vectors;     // [L, 4 * rounds + 3, P]: see RoundTape
  float* workspace;   // hyper_workspace() floats
};
using HyperInputs = HyperInputsOf<float>;

// Python finishes the parameters' gradients by summing the last three over their first dimension.
struct HyperGradients {
  const float* reads;  // of the outputs
  const float* state;
  float* weights;
  float* values;
  float* incoming;  // [B, lags + 1, N, d]
  float* pool;      // [L, N]
  float* signals;   // [L, 5 + rounds, P]: gradients of the biases, row by row
  float* matrices;  // [hyper_parts(), matrices, P, P]: [out, in]
};

// What turns a query's scores into shares, as exp(score - top) * unit, before and after fading.
struct Normalisers {
  float plain_top, plain_unit, top, unit;
};
constexpr int kNormalisers = sizeof(Normalisers) / sizeof(float);

// The attention's Problem has windows as students, heads as slots, and a head's width as dim.
struct AttentionInputs {
  int strict;                            // a step does not attend to itself
  float dropout, floor;                  // the share of weights dropped, and the least fading
  int half;                              // CUDA: the products are on tensor cores
  const float *queries, *keys, *values;  // [L, heads * width]
  const float* rates;                    // [L, heads]: how fast a score fades with distance
  const int64_t* seed;                   // [1]; null without dropout
  // Forward writes these; backward reads them.
  float* reads;              // [L, heads * width]
  Normalisers* normalisers;  // [L, heads]
};

struct AttentionGradients {
  const float* reads;  // of the output
  float *queries, *keys, *values, *rates;
};

int lanes(const Launch&);
int checkpoint_interval();
int memory_parts(const Launch&, const Problem&);
void memory_forward(const Launch&, const Problem&, const MemoryInputs&, const ScanOutputs&);
void memory_backward(const Launch&, const Problem&, const MemoryInputs&, const MemoryGradients&);

int hyper_parts(const Launch&, const Problem&);
int64_t hyper_workspace(const Problem&, int lags, bool half, bool backward);
void hyper_forward(const Launch&, const Problem&, const HyperInputs&, const float* state,
                   const ScanOutputs&);
void hyper_backward(const Launch&, const Problem&, const HyperInputs&, const HyperGradients&);

void attention_forward(const Launch&, const Problem&, const AttentionInputs&);
void attention_backward(const Launch&, const Problem&, const AttentionInputs&,
                        const AttentionGradients&);

}  // namespace ktfast
