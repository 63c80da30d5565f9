// A product of large matrices. A panel of the right one stays in the first-level cache while all
// the rows pass over it.
#pragma once

#include "matmul.h"
#include "tasks.h"

namespace ktfast::KT_ISA {

// Rows [first, last) of the result. Each sum runs in order of depth, whichever thread takes it.
static void dense_product(const DenseProduct& job, int64_t first, int64_t last) {
  constexpr int kRows = 24, kDepth = 128, kColumns = 64;
  alignas(64) float panel[kDepth * kColumns], block[kRows * kColumns], bias[kColumns] = {};
  const int row_stride = job.transposed ? 1 : job.depth;
  const int depth_stride = job.transposed ? job.rows : 1;
  const int64_t deepest = ceil_div(job.depth, ceil_div(job.depth, kDepth));
  for (int64_t k = 0; k < job.depth; k += deepest) {
    const int depth = lesser<int64_t>(deepest, job.depth - k);
    for (int column = 0; column < job.width; column += kColumns) {
      const int width = lesser(kColumns, job.width - column);
      const int pitch = ceil_div(width, kLanes) * kLanes;
      const auto fetch = [&](const float* from, int rows, float* to) {
        for (int64_t i = 0; i < rows; ++i)
          for (int j = 0; j < pitch; j += kLanes)
            vec(to + i * pitch + j) = load_first(from + i * job.width + column + j, width - j);
      };
      fetch(job.right + k * job.width, depth, panel);
      if (job.bias) fetch(job.bias, 1, bias);
      for (int64_t row = first; row < last; row += kRows) {
        const int rows = lesser<int64_t>(kRows, last - row);
        float* out = job.out + row * job.width;
        if (k) fetch(out, rows, block);
        multiply({job.left + row * row_stride + k * depth_stride, row_stride, depth_stride, panel,
                  k ? block : bias, k ? pitch : 0, block, rows, depth, pitch, block});
        copy_rows(block, pitch, out + column, job.width, rows, width);
      }
    }
  }
}

}  // namespace ktfast::KT_ISA
