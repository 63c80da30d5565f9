// What the CPU back end offers besides kernels.h.
#pragma once

#include <string>
#include <vector>

#include "tasks.h"

namespace ktfast {

// Those that were built and that this processor runs, slowest first.
std::vector<std::string> instruction_sets();

bool is_amd();

// Keeps every thread's multiply-add units busy, and returns the floating-point operations done.
double multiply_adds(const Launch&, int64_t repeats);

// One of the two products in linear.h. Each thread takes an equal run of the rows.
void tall_product(const Launch&, const TallProduct&, bool over_rows);

// Forward, or backward when there is room for gradients. Threads take a window's head at a time.
void attention(const Launch&, const Problem&, const Attention&);

}  // namespace ktfast
