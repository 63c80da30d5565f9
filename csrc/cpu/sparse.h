// A linear layer whose inputs are nearly all zero, as one-hot features are. Threads take columns of
// the output, so each sum of the table's gradient is one thread's.
#pragma once

#include "simd.h"
#include "tasks.h"

namespace ktfast::KT_ISA {

KT_INLINE void add_scaled(float* __restrict sums, float factor, const float* x, int count) {
  for (int j = 0; j < count; ++j) sums[j] += factor * x[j];
}

static void sparse_linear(const SparseLinear& job, int first, int last) {
  const int width = last - first;
  float* picked[kMaxSize + 1];
  float factors[kMaxSize + 1];
  for (int64_t row = 0; row < job.rows; ++row) {
    int count = 0;
    for (int k = 0; k <= job.depth; ++k) {
      picked[count] = job.table + int64_t{k} * job.width;
      factors[count] = k < job.depth ? job.inputs[row * job.depth + k] : 1;
      count += factors[count] != 0;
    }
    float* out = job.outputs + row * job.width + first;
    if (job.backward) {
      for (int i = 0; i < count; ++i) add_scaled(picked[i] + first, factors[i], out, width);
    } else {
      clear(out, width);
      for (int i = 0; i < count; ++i) add_scaled(out, factors[i], picked[i] + first, width);
    }
  }
}

}  // namespace ktfast::KT_ISA
