// A linear layer over many rows, on the hypernetwork's matrix product, a block of rows at a time.
#pragma once

#include "matmul.h"
#include "tasks.h"

namespace ktfast::KT_ISA {

// out [L, outs] = left [L, ins] @ right [ins, P] + bias [P]
static void rows_times_matrix(const TallProduct& p, int64_t first, int64_t last, float* work, int) {
  const int pitch = ceil_div(p.outs, kLanes) * kLanes;
  for (int64_t row = first; row < last; row += kBlockRows) {
    const int rows = lesser<int64_t>(kBlockRows, last - row);
    const float *left = p.left + row * p.ins, *next = left + rows * p.ins;
    multiply({left, p.ins, 1, p.right, p.bias, 0, work, rows, p.ins, pitch, next});
    copy_rows(work, pitch, p.out + row * p.outs, p.outs, rows, p.outs);
  }
}

// out [thread, ins, P] += left [L, ins].T @ right [L, outs]
static void sum_of_outer_products(const TallProduct& p, int64_t first, int64_t last, float* work,
                                  int thread) {
  const int pitch = ceil_div(p.outs, kLanes) * kLanes;
  float* out = p.out + thread * p.ins * pitch;
  clear(work, kBlockRows * pitch);
  for (int64_t row = first; row < last; row += kBlockRows) {
    const int rows = lesser<int64_t>(kBlockRows, last - row);
    const float *left = p.left + row * p.ins, *next = left + rows * p.ins;
    copy_rows(p.right + row * p.outs, p.outs, work, pitch, rows, p.outs);
    multiply({left, 1, p.ins, work, out, pitch, out, p.ins, rows, pitch, next});
  }
}

}  // namespace ktfast::KT_ISA
