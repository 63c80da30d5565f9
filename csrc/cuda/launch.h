// What the CUDA back end offers besides kernels.h.
#pragma once

#include "../kernels.h"

namespace ktfast {

// The hypernetwork on tensor cores. Its P is half_pitch(), which is 0 for sizes that do not fit.
int half_pitch(int slots, int dim);
void hyper_forward(const Launch&, const Problem&, const HyperInputsOf<Half>&, const float* state,
                   const ScanOutputs&);
void hyper_backward(const Launch&, const Problem&, const HyperInputsOf<Half>&,
                    const HyperGradients&);

// The most dynamic shared memory that any kernel asks for, in bytes, which ptxas does not report.
int shared_bytes(int slots, int dim);

}  // namespace ktfast
