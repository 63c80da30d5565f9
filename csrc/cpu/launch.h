// What the CPU back end offers besides kernels.h.
#pragma once

#include <string>
#include <vector>

#include "../kernels.h"

namespace ktfast {

// Those that were built and that this processor runs, slowest first.
std::vector<std::string> instruction_sets();

// Keeps every thread's multiply-add units busy, and returns the floating-point operations done.
double multiply_adds(const Launch&, int64_t repeats);

}  // namespace ktfast
