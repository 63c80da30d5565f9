// The units of work that launch.cpp hands to threads, compiled once for each instruction set.
#pragma once

#include "../kernels.h"

namespace ktfast {

constexpr int kCpuInterval = 32;  // rows between the erase/add memory's checkpoints
constexpr int kShortestTile = 2;  // rows that its backward pass takes at once, at the least

// One student's columns [first, last) of the erase/add memory; `part` numbers that share.
struct ColumnShare {
  int64_t student;
  int part, first, last;
};

// The threads that take each step together: on their own slots of the hypernetwork, or their own
// units of the LSTM.
class Team {
 public:
  int rank, size;
  struct Shared* shared;
  int64_t exchanges = 0;

  // Returns once every member has called it.
  void wait();
  // Replaces `values` by their sum over the team, in rank order, and waits for every member.
  void sum(float* values, int count);
  static constexpr int kMaxExchange = 4 * kMaxSize;
};

KT_INLINE int64_t attention_floats(int64_t steps, int pitch, int lanes) {
  return steps * (6 * pitch + 10 * lanes) + 2 * lanes * pitch;
}

constexpr int kDropoutRow = 4096;
struct Dropout {
  float rate;
  int64_t seed, count;
  const float* from;
  float* to;
};

// out [rows, width] = left [rows, depth] @ right [depth, width] + bias
struct DenseProduct {
  bool transposed;  // `left` is stored as [depth, rows]
  int64_t rows, depth;
  int width;
  const float *left, *right, *bias;  // the bias may be null
  float* out;
};

// outputs = inputs @ table[:depth] + table[depth]. Backward is given the outputs' gradient, and
// adds to the table's.
struct SparseLinear {
  bool backward;
  int64_t rows;
  int depth, width;     // the depth is at most kMaxSize
  const float* inputs;  // [rows, depth]
  float *table, *outputs;
};

// PyTorch's order of the gates, and then the rest of what the tape has for each vector of units.
enum LstmPart { kInput, kForget, kCandidate, kOutput, kKept, kSquashed, kLstmTaped };
constexpr int kPanelVectors = 2;

// The LSTM's Problem has d hidden units and no padding rows, and its P is d in whole panels. For
// backward, all but the first two are the gradients of what they name.
struct Lstm {
  // The recurrent matrix, as [columns / panel, rows, panel]. For backward it is [4 * d, P]. For
  // forward it is [d, 4 * P], with the four gates of each vector of units side by side.
  const float* panels;
  float* tape;                             // [L, kLstmTaped * P], or null for inference
  float* gates;                            // [L, 4 * d]: the inputs' part, with the biases
  float* before;                           // [L, d]: the hidden vector before each row
  const float *given_hidden, *given_cell;  // [B, d]: the first state, or for backward the last
  float *hidden, *cell;                    // [B, d]: the state at the other end
};
constexpr int kLstmPlanes = 10;  // of [students, P], which a team shares as `work`

// Some students, longest first.
struct Cohort {
  const int64_t* students;
  const Span* spans;
  int count;
};

// Planes of N * P floats that one thread needs as `work`.
constexpr int kMemoryBackwardPlanes = kCpuInterval / kShortestTile + 1;
// Steps whose gradients the hypernetwork's matrices take in one product, to give it some depth.
KT_INLINE int steps_together(int slots) { return greater(1, lesser(64 / slots, 8)); }
KT_INLINE int hyper_planes(int slots, int lags) { return 4 * steps_together(slots) + lags + 2; }

struct Tasks {
  const char* name;
  int lanes;
  void (*memory_forward)(const Problem&, const MemoryInputs&, const ScanOutputs&, ColumnShare,
                         float* work);
  void (*memory_backward)(const Problem&, const MemoryInputs&, const MemoryGradients&, ColumnShare,
                          float* work);
  void (*hyper_forward)(const Problem&, const HyperInputs&, const float* state, const ScanOutputs&,
                        int64_t student, Team&, float* work);
  void (*hyper_backward)(const Problem&, const HyperInputs&, const HyperGradients&, int64_t student,
                         Team&, float* work, float* products);
  void (*attention_forward)(const Problem&, const AttentionInputs&, int64_t window, int head,
                            float* work);
  void (*attention_backward)(const Problem&, const AttentionInputs&, const AttentionGradients&,
                             int64_t window, int head, float* work);
  void (*lstm_forward)(const Problem&, const Lstm&, Cohort, Team&, float* work);
  void (*lstm_backward)(const Problem&, const Lstm&, Cohort, Team&, float* work);
  void (*drop_row)(const Dropout&, int64_t row);
  void (*sparse_linear)(const SparseLinear&, int first_column, int last_column);
  void (*dense_product)(const DenseProduct&, int64_t first_row, int64_t last_row);
};

}  // namespace ktfast
