// Chooses each kernel's variant and block shape, within a T4's limits on every GPU.
#include "launch.h"

#include <algorithm>
#include <type_traits>

#include "attention.h"
#include "hyper_matrices.h"
#include "hyper_scan.h"
#include "memory_scan.h"
#include "tensor_tiles.h"

namespace ktfast {
namespace {

constexpr int kFloat = sizeof(float);

// About 128 threads a block leaves several blocks for each SM. Many slots take 256, since
// narrower blocks would mean more partial sums of the weights' gradient.
MemoryShape memory_shape(int slots, int dim) {
  const int slot_groups = ceil_div(slots, kQuad), groups = ceil_div(dim, kQuad);
  const int threads = slot_groups <= 16 ? kMemoryThreads / 2 : kMemoryThreads;
  const int parts = ceil_div(groups, lesser(threads / slot_groups, 16));
  return {slot_groups, static_cast<int>(ceil_div(groups, parts)), parts};
}

template <class Products>
struct Variant {
  using Type = Products;
  static bool fits(int slots, int dim) {
    return slots <= Products::kRows * kRowStep && dim <= Products::kMostColumns;
  }
};

// Calls body(Variant) for the first that fits, or else the last.
template <class Products, class... Others, class Body>
auto with_first_fit(int slots, int dim, Body body) {
  if constexpr (sizeof...(Others) > 0)
    if (!Variant<Products>::fits(slots, dim)) return with_first_fit<Others...>(slots, dim, body);
  return body(Variant<Products>{});
}

// The papers' sizes, 20 x 50 and 50 x 100, set the variants' bounds.
template <class Element, class Body>
auto with_products(int slots, int dim, Body body) {
  if constexpr (std::is_same_v<Element, Half>)
    return with_first_fit<TensorProducts<3, 64>, TensorProducts<7, 64>, TensorProducts<7, 112>>(
        slots, dim, body);
  else
    return with_first_fit<FloatProducts<3, 64>, FloatProducts<7, 128>, FloatProducts<0, kMaxSize>>(
        slots, dim, body);
}

template <class Products>
using BandFor = std::conditional_t<std::is_same_v<typename Products::Element, Half>,
                                   TensorBand<Products::kMostColumns>, FloatBand>;

template <class Element>
int hyper_shared_bytes(int slots, int dim) {
  return with_products<Element>(slots, dim, [&](auto variant) {
    using Products = typename decltype(variant)::Type;
    const HyperLayout<Products> layout({0, 0, slots, dim});
    return std::max({layout.shared_bytes(), staged_bytes<BandFor<Products>>(layout.pitch),
                     staged_bytes<FloatBand>(layout.pitch)});
  });
}

template <class Element>
int64_t workspace_floats(const Problem& problem, int lags, bool backward) {
  return with_products<Element>(problem.slots, problem.dim, [&](auto variant) {
    const HyperLayout<typename decltype(variant)::Type> layout(problem);
    return backward ? GateTape<Element>::end(problem, layout, lags)
                    : problem.students * layout.student_floats(lags);
  });
}

template <class Element>
void launch_forward(const Launch& launch, const Problem& problem, const HyperInputsOf<Element>& in,
                    const float* state, const ScanOutputs& out) {
  with_products<Element>(problem.slots, problem.dim, [&](auto variant) {
    using Products = typename decltype(variant)::Type;
    const HyperLayout<Products> layout(problem);
    launch_kernel(launch, hyper_forward_kernel<Products>, problem.students,
                  threads_for(layout.pitch), layout.shared_bytes(), problem, in, state, out);
  });
}

template <class Band>
void launch_outer_sums(const Launch& launch, const OuterSums<typename Band::Element>& job) {
  launch_kernel(launch, outer_sums_kernel<Band>, job.parts * job.count * bands_of<Band>(job.pitch),
                threads_for(job.pitch), staged_bytes<Band>(job.pitch), job);
}

template <class Element>
void launch_backward(const Launch& launch, const Problem& problem, const HyperInputsOf<Element>& in,
                     const HyperGradients& grad) {
  with_products<Element>(problem.slots, problem.dim, [&](auto variant) {
    using Products = typename decltype(variant)::Type;
    const HyperLayout<Products> layout(problem);
    launch_kernel(launch, hyper_backward_kernel<Products>, problem.students,
                  threads_for(layout.pitch), layout.shared_bytes(), problem, in, grad);
    const GateTape<Element> gates(problem, layout, in.lags, in.workspace);
    const int parts = hyper_parts(launch, problem);
    launch_outer_sums<BandFor<Products>>(
        launch, plane_matrices(problem, in, grad, gates, layout.pitch, parts));
    launch_outer_sums<FloatBand>(launch, vector_matrices(problem, in, grad, layout.pitch, parts));
  });
}

template <class... Rows>
bool in_whole_quads(const Problem& problem, Rows... rows) {
  return problem.dim % kQuad == 0 && (reinterpret_cast<uintptr_t>(rows) | ...) % sizeof(Quad) == 0;
}

int64_t attention_tasks(const Problem& problem) {
  return problem.students * problem.slots * strips_of(problem);
}

// A part for each tile of queries in a window of twice the mean length, or of the padded length.
template <class Tiles>
void launch_attention(const Launch& launch, const Problem& problem, const AttentionInputs& in) {
  if (problem.rows == 0) return;
  const int parts = ceil_div(problem.rows * (problem.starts ? 2 : 1), problem.students * kSide);
  launch_kernel(launch, attention_forward_kernel<Tiles>, attention_tasks(problem) * parts,
                kTileThreads, attention_bytes<Tiles>(kForwardTiles), problem, in, parts,
                in_whole_quads(problem, in.queries, in.keys, in.values, in.reads));
}

template <class Tiles>
void launch_attention_backward(const Launch& launch, const Problem& problem,
                               const AttentionInputs& in, const AttentionGradients& grad) {
  launch_kernel(launch, attention_backward_kernel<Tiles>, attention_tasks(problem), kTileThreads,
                attention_bytes<Tiles>(kBackwardTiles), problem, in, grad,
                in_whole_quads(problem, in.queries, in.keys, in.values, in.reads, grad.reads,
                               grad.queries, grad.keys, grad.values));
}

}  // namespace

int lanes(const Launch&) { return kWarpColumns; }
int checkpoint_interval() { return kCudaInterval; }
int memory_parts(const Launch&, const Problem& problem) {
  return memory_shape(problem.slots, problem.dim).parts;
}

int half_pitch(int slots, int dim) {
  return with_products<Half>(slots, dim, [&](auto variant) {
    return variant.fits(slots, dim) ? decltype(variant)::Type::pitch_for(dim) : 0;
  });
}

int shared_bytes(int slots, int dim) {
  const MemoryShape shape = memory_shape(slots, dim);
  return std::max({shape.forward_floats() * kFloat, shape.backward_floats() * kFloat,
                   hyper_shared_bytes<float>(slots, dim), hyper_shared_bytes<Half>(slots, dim),
                   attention_bytes<FloatTiles>(kBackwardTiles),
                   attention_bytes<TensorTiles>(kBackwardTiles)});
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

// A part for each SM, unless that would leave the parts too short to repay adding them up.
int hyper_parts(const Launch& launch, const Problem& problem) {
  constexpr int kFewestRows = 512;
  return std::clamp<int64_t>(problem.rows * problem.slots / kFewestRows, 1,
                             multiprocessors(launch));
}

int64_t hyper_workspace(const Problem& problem, int lags, bool half, bool backward) {
  return (half ? workspace_floats<Half> : workspace_floats<float>)(problem, lags, backward);
}

void hyper_forward(const Launch& launch, const Problem& problem, const HyperInputs& in,
                   const float* state, const ScanOutputs& out) {
  launch_forward(launch, problem, in, state, out);
}
void hyper_forward(const Launch& launch, const Problem& problem, const HyperInputsOf<Half>& in,
                   const float* state, const ScanOutputs& out) {
  launch_forward(launch, problem, in, state, out);
}

void hyper_backward(const Launch& launch, const Problem& problem, const HyperInputs& in,
                    const HyperGradients& grad) {
  launch_backward(launch, problem, in, grad);
}
void hyper_backward(const Launch& launch, const Problem& problem, const HyperInputsOf<Half>& in,
                    const HyperGradients& grad) {
  launch_backward(launch, problem, in, grad);
}

void attention_forward(const Launch& launch, const Problem& problem, const AttentionInputs& in) {
  (in.half ? launch_attention<TensorTiles> : launch_attention<FloatTiles>)(launch, problem, in);
}

void attention_backward(const Launch& launch, const Problem& problem, const AttentionInputs& in,
                        const AttentionGradients& grad) {
  const auto run =
      in.half ? launch_attention_backward<TensorTiles> : launch_attention_backward<FloatTiles>;
  run(launch, problem, in, grad);
}

}  // namespace ktfast
