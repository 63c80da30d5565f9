// What the CUDA back end offers besides kernels.h.
#pragma once

#include <array>

namespace ktfast {

// The dynamic shared memory that the launchers ask for, in bytes, which ptxas does not report:
// erase/add forward and backward, then hypernetwork forward and backward.
std::array<int, 4> shared_bytes(int slots, int dim);

}  // namespace ktfast
