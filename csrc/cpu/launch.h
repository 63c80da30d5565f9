// What the CPU back end offers besides kernels.h.
#pragma once

#include <string>
#include <vector>

#include "tasks.h"

namespace ktfast {

// Those that were built and that this processor runs, slowest first.
std::vector<std::string> instruction_sets();
bool is_amd_with_avx512();

void dense_product(const Launch&, const DenseProduct&);
void dropout(const Launch&, const Dropout&);
void sparse_linear(const Launch&, const SparseLinear&);
void lstm(const Launch&, const Problem&, const Lstm&, bool backward);

}  // namespace ktfast
