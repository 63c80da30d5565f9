// The kernels for one instruction set. CMake compiles this once for each, naming it in KT_ISA.
#include "tasks.h"

#include "attention.h"
#include "hyper_scan.h"
#include "linear.h"
#include "memory_scan.h"

#define KT_QUOTE(name) #name
#define KT_NAME(name) KT_QUOTE(name)

namespace ktfast::KT_ISA {

// Runs nothing but independent multiply-adds, to measure the peak rate; returns the flop count.
static double multiply_adds(int64_t repeats) {
  constexpr int kChains = kRegisters / 2 + 4;
  volatile float opaque = 0.5f;
  const Vec factor = splat(opaque);
  Vec chains[kChains], total{};
  for (int i = 0; i < kChains; ++i) chains[i] = splat(opaque + i);
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    _Pragma("GCC unroll 32") for (Vec& chain : chains) chain += chain * -factor;
  }
  for (Vec chain : chains) total += chain;
  opaque = total[0];
  return 2.0 * kLanes * kChains * repeats;
}

extern const Tasks tasks{KT_NAME(KT_ISA), kLanes,         memory_forward,    memory_backward,
                         hyper_forward,   hyper_backward, rows_times_matrix, sum_of_outer_products,
                         attend,          multiply_adds};

}  // namespace ktfast::KT_ISA
