// What the CPU back end offers besides kernels.h.
#pragma once

#include <string>
#include <vector>

#include "tasks.h"

namespace ktfast {

// Those that were built and that this processor runs, slowest first.
std::vector<std::string> instruction_sets();

// Forward, or backward when there is room for gradients. Threads take a window's head at a time.
void attention(const Launch&, const Problem&, const Attention&);

}  // namespace ktfast
