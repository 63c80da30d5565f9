// The units of work that launch.cpp hands to threads, compiled once for each instruction set.
#pragma once

#include "../kernels.h"

namespace ktfast {

constexpr int kCpuInterval = 32;  // rows between the erase/add memory's checkpoints
constexpr int kTileSteps = 4;     // rows that the erase/add kernels keep in registers

// One student's columns [first, last) of the erase/add memory; `part` numbers that share.
struct ColumnShare {
  int64_t student;
  int part, first, last;
};

// The threads that run one student of the hypernetwork together, each on its own slots.
class Team {
 public:
  int rank, size;
  struct Shared* shared;
  int64_t exchanges = 0;

  // Replaces `values` by their sum over the team, in rank order, and waits for every member.
  void sum(float* values, int count);
  static constexpr int kMaxExchange = 4 * kMaxSize;
};

// The operands of attention.h. Its Problem has windows as students, heads as slots, and a head's
// width as dim.
struct Attention {
  int strict;                  // a step does not attend to itself
  const float *keys, *values;  // [L, heads * width]
  const float* rates;          // [heads]: how fast a score fades with distance
  float* reads;                // forward writes them; backward is given their gradient
  float *d_keys, *d_values;    // null for forward
  float* d_rates;              // [windows, heads]
};
KT_INLINE int64_t attention_floats(int64_t steps, int pitch, int lanes) {
  return 5 * steps * (pitch + lanes) + pitch * lanes;
}

// Planes of N * P floats that one thread needs as `work`.
constexpr int kMemoryBackwardPlanes = kCpuInterval / kTileSteps + 1;
KT_INLINE int hyper_planes(int lags) { return lags + 6; }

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
  void (*attend)(const Problem&, const Attention&, int64_t window, int head, float* work);
};

}  // namespace ktfast
