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

// The operands of linear.h, which takes kBlockRows at a time.
struct TallProduct {
  int64_t rows;
  int ins, outs;
  const float *left, *right;
  float* out;
};
constexpr int kBlockRows = 96;
using RowsTask = void (*)(const TallProduct&, int64_t first, int64_t last, float* work, int thread);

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
  RowsTask rows_times_matrix, sum_of_outer_products;
  double (*multiply_adds)(int64_t repeats);
};

}  // namespace ktfast
