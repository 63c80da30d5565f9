// Chooses each kernel's variant and block shape, within a T4's limits on every GPU.
#include "launch.h"

#include "hyper_scan.h"
#include "memory_scan.h"

namespace ktfast {
namespace {

constexpr int kSharedLimit = 64 * 1024, kFloat = sizeof(float);

// About 128 threads a block leaves several blocks for each SM. Many slots take 256, since
// narrower blocks would mean more partial sums of the weights' gradient.
MemoryShape memory_shape(int slots, int dim) {
  const int slot_groups = ceil_div(slots, kQuad), groups = ceil_div(dim, kQuad);
  const int threads = slot_groups <= 16 ? kMemoryThreads / 2 : kMemoryThreads;
  const int parts = ceil_div(groups, lesser(threads / slot_groups, 16));
  return {slot_groups, static_cast<int>(ceil_div(groups, parts)), parts};
}

struct HyperShape {
  bool small, on_chip;
  int bytes;
};

// Patches of 2 rows keep more threads busy on a small plane; those of 5 load less on a large one.
constexpr int kSmallRows = 2, kLargeRows = 5;

HyperShape hyper_shape(int slots, int dim, int partials) {
  const bool small = ceil_div(slots, kSmallRows) * ceil_div(dim, kQuad) <= kHyperThreads;
  const bool on_chip = hyper_shared_floats(slots, dim, partials, true) * kFloat <= kSharedLimit;
  return {small, on_chip, hyper_shared_floats(slots, dim, partials, on_chip) * kFloat};
}

}  // namespace

int lanes(const Launch&) { return kQuad; }
int checkpoint_interval() { return kCudaInterval; }
int memory_parts(const Launch&, const Problem& problem) {
  return memory_shape(problem.slots, problem.dim).parts;
}

std::array<int, 4> shared_bytes(int slots, int dim) {
  const MemoryShape shape = memory_shape(slots, dim);
  return {shape.forward_floats() * kFloat, shape.backward_floats() * kFloat,
          hyper_shape(slots, dim, kForwardPartials).bytes,
          hyper_shape(slots, dim, kBackwardPartials).bytes};
}

void memory_forward(const Launch& launch, const Problem& problem, const MemoryInputs& in,
                    const ScanOutputs& out) {
  const MemoryShape shape = memory_shape(problem.slots, problem.dim);
  launch_kernel(launch, memory_forward_kernel, problem.students * shape.parts, shape.threads(),
                shape.forward_floats() * kFloat, problem, shape, in, out);
}

void memory_backward(const Launch& launch, const Problem& problem, const MemoryInputs& in,
                     const MemoryGradients& grad) {
  const MemoryShape shape = memory_shape(problem.slots, problem.dim);
  launch_kernel(launch, memory_backward_kernel, problem.students * shape.parts, shape.threads(),
                shape.backward_floats() * kFloat, problem, shape, in, grad);
}

int64_t hyper_workspace(const Launch&, const Problem& problem, int lags) {
  return problem.students * workspace_planes(lags) * problem.slots * padded(problem.dim);
}

void hyper_forward(const Launch& launch, const Problem& problem, const HyperInputs& in,
                   const float* state, const ScanOutputs& out) {
  const HyperShape shape = hyper_shape(problem.slots, problem.dim, kForwardPartials);
  const auto kernel = !shape.on_chip ? hyper_forward_kernel<kLargeRows, false>
                      : shape.small  ? hyper_forward_kernel<kSmallRows, true>
                                     : hyper_forward_kernel<kLargeRows, true>;
  launch_kernel(launch, kernel, problem.students, kHyperThreads, shape.bytes, problem, in, state,
                out);
}

void hyper_backward(const Launch& launch, const Problem& problem, const HyperInputs& in,
                    const HyperGradients& grad) {
  const HyperShape shape = hyper_shape(problem.slots, problem.dim, kBackwardPartials);
  const auto kernel = !shape.on_chip ? hyper_backward_kernel<kLargeRows, false>
                      : shape.small  ? hyper_backward_kernel<kSmallRows, true>
                                     : hyper_backward_kernel<kLargeRows, true>;
  launch_kernel(launch, kernel, problem.students, kHyperThreads, shape.bytes, problem, in, grad);
}

}  // namespace ktfast
