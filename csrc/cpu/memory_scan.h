// The erase/add memory for one student's share of the columns.
//
// Every element of the memory is a recurrence of its own. A tile takes one vector of columns
// through a few rows in registers, slot after slot, so the memory is loaded and stored once
// for that many rows. Backward starts from the checkpoint before a segment of kCpuInterval rows,
// replays it to get the memory before each tile, and replays each tile again in registers.
//
// Working copies of the memory are laid out [P / kLanes, N, kLanes]: column j starts at j * N.
#pragma once

#include "simd.h"
#include "tasks.h"

namespace ktfast::KT_ISA {

// The rows in a tile. Backward keeps seven vectors for each, which should fit the registers.
constexpr int kForwardSteps = 4, kBackwardSteps = kRegisters == 32 ? 4 : kShortestTile;

struct MemoryTiles {
  const MemoryInputs& in;
  const int slots, dim, first, last;

  MemoryTiles(const Problem& problem, const MemoryInputs& in, ColumnShare share)
      : in(in), slots(problem.slots), dim(problem.dim), first(share.first), last(share.last) {}

  int64_t plane() const { return slots * ceil_div(dim, kLanes) * kLanes; }
  float* checkpoint(int64_t row) const { return in.checkpoints + row / kCpuInterval * plane(); }

  void load(const float* matrix, float* tiled) const {
    for (int j = first; j < last; j += kLanes)
      for (int n = 0; n < slots; ++n)
        vec(tiled + j * slots + n * kLanes) = load_first(matrix + n * dim + j, dim - j);
  }
  void store(const float* tiled, float* matrix) const {
    for (int n = 0; n < slots; ++n)
      for (int j = first; j < last; j += kLanes)
        store_first(matrix + n * dim + j, dim - j, vec(tiled + j * slots + n * kLanes));
  }
  void clear_padding(float* rows, Span span) const {
    for (int64_t row = span.stop; row < span.end; ++row)
      clear(rows + row * dim + first, lesser(last, dim) - first);
  }

  // Runs Steps rows from `before` into `after`, which may be the same memory. Replays have no
  // `reads`. prefetch(offset) is given each offset that the rows have in an array [L, d].
  template <int Steps, bool Read, class Prefetch>
  void advance(int64_t row, const float* before, float* after, float* reads,
               Prefetch prefetch) const {
    const int slots = this->slots, dim = this->dim;
    const float* weights = in.weights + row * slots;
    for (int j = first; j < last; j += kLanes) {
      Vec erase[Steps], add[Steps], read[Steps] = {};
      KT_UNROLL
      for (int k = 0; k < Steps; ++k) {
        erase[k] = load_first(in.erase + (row + k) * dim + j, dim - j);
        add[k] = load_first(in.add + (row + k) * dim + j, dim - j);
        if (j % 16 == 0) prefetch((row + k) * dim + j);
      }
      // Several slots at once hide the latency of each one's chain of multiply-adds.
      const auto run = [&](int n, auto count) __attribute__((always_inline)) {
        constexpr int together = count;
        Vec memory[together];
        KT_UNROLL
        for (int i = 0; i < together; ++i) memory[i] = vec(before + j * slots + (n + i) * kLanes);
        KT_UNROLL
        for (int k = 0; k < Steps; ++k) {
          KT_UNROLL
          for (int i = 0; i < together; ++i) {
            const Vec weight = splat(weights[k * slots + n + i]);
            if constexpr (Read) read[k] += weight * memory[i];
            memory[i] = write(memory[i], weight, erase[k], add[k]);
          }
        }
        KT_UNROLL
        for (int i = 0; i < together; ++i) vec(after + j * slots + (n + i) * kLanes) = memory[i];
      };
      constexpr int kTogether = 5;
      int n = 0;
      for (; n + kTogether <= slots; n += kTogether)
        run(n, std::integral_constant<int, kTogether>{});
      for (; n < slots; ++n) run(n, std::integral_constant<int, 1>{});
      if constexpr (Read) {
        KT_UNROLL
        for (int k = 0; k < Steps; ++k) store_first(reads + (row + k) * dim + j, dim - j, read[k]);
      }
    }
  }

  // Takes `grad_memory` back through Steps rows that began with `before`.
  template <int Steps>
  void retreat(int64_t row, const float* before, float* grad_memory, const MemoryGradients& grad,
               float* grad_weights) const {
    const int slots = this->slots, dim = this->dim;
    const float* weights = in.weights + row * slots;
    alignas(64) float sums[Steps * kMaxSize * kLanes];  // [Steps, N] vectors
    clear(sums, ceil_div(Steps * slots, kLanes) * kLanes * kLanes);
    for (int j = first; j < last; j += kLanes) {
      Vec erase[Steps], add[Steps], grad_read[Steps], grad_erase[Steps] = {}, grad_add[Steps] = {};
      KT_UNROLL
      for (int k = 0; k < Steps; ++k) {
        const int64_t at = (row + k) * dim + j;
        erase[k] = load_first(in.erase + at, dim - j);
        add[k] = load_first(in.add + at, dim - j);
        grad_read[k] = load_first(grad.reads + at, dim - j);
        if (j % 16) continue;
        prefetch_each(at - kCpuInterval * dim, in.erase, in.add);
        prefetch_each(at - kBackwardSteps * dim, grad.erase, grad.add);
      }
      // Each tile of a segment fetches its share of the previous segment's checkpoint.
      constexpr int kTiles = kCpuInterval / kBackwardSteps;
      const float* upcoming = checkpoint(row) - plane() + j * slots;
      for (int at = row / kBackwardSteps % kTiles * 16; at < slots * kLanes; at += kTiles * 16)
        prefetch_each(at, upcoming);
      for (int n = 0; n < slots; ++n) {
        Vec memory[Steps], weight[Steps];
        memory[0] = vec(before + j * slots + n * kLanes);
        KT_UNROLL
        for (int k = 0; k < Steps; ++k) {
          weight[k] = splat(weights[k * slots + n]);
          if (k + 1 < Steps) memory[k + 1] = write(memory[k], weight[k], erase[k], add[k]);
        }
        Vec flowing = vec(grad_memory + j * slots + n * kLanes);
        KT_UNROLL
        for (int k = Steps - 1; k >= 0; --k) {
          Vec sum = vec(sums + (k * slots + n) * kLanes);
          flowing = write_backward<Vec>(flowing, grad_read[k], memory[k], weight[k], erase[k],
                                        add[k], sum, grad_erase[k], grad_add[k]);
          vec(sums + (k * slots + n) * kLanes) = sum;
        }
        vec(grad_memory + j * slots + n * kLanes) = flowing;
      }
      KT_UNROLL
      for (int k = 0; k < Steps; ++k) {
        store_first(grad.erase + (row + k) * dim + j, dim - j, grad_erase[k]);
        store_first(grad.add + (row + k) * dim + j, dim - j, grad_add[k]);
      }
    }
    sum_lanes(sums, Steps * slots, grad_weights + row * slots);
  }
};

static void memory_forward(const Problem& problem, const MemoryInputs& in, const ScanOutputs& out,
                           ColumnShare share, float* work) {
  const MemoryTiles tiles(problem, in, share);
  const Span span = problem.span(share.student);
  const int64_t matrix = share.student * problem.slots * problem.dim;
  const auto is_checkpoint = [&](int64_t row) {
    return in.checkpoints && row < span.stop && row % kCpuInterval == 0;
  };
  const auto prefetch = [&, ahead = 4 * kForwardSteps * problem.dim](int64_t at) {
    prefetch_each(at + ahead, in.erase, in.add, out.reads);
  };
  float* memory = is_checkpoint(span.start) ? tiles.checkpoint(span.start) : work;
  tiles.load(in.memory + (problem.shared_state ? 0 : matrix), memory);
  for (int64_t row = span.start; row < span.stop;) {
    const int count = lesser<int64_t>(kForwardSteps - row % kForwardSteps, span.stop - row);
    float* next = is_checkpoint(row + count) ? tiles.checkpoint(row + count) : work;
    with_constant<kForwardSteps>(count, [&](auto steps) {
      tiles.advance<steps, true>(row, memory, next, out.reads, prefetch);
    });
    memory = next;
    row += count;
  }
  tiles.store(memory, out.state + matrix);
  tiles.clear_padding(out.reads, span);
}

static void memory_backward(const Problem& problem, const MemoryInputs& in,
                            const MemoryGradients& grad, ColumnShare share, float* work) {
  const MemoryTiles tiles(problem, in, share);
  const Span span = problem.span(share.student);
  const int64_t matrix = share.student * problem.slots * problem.dim;
  float* grad_weights = grad.weights + share.part * problem.rows * problem.slots;
  float *grad_memory = work, *replayed = work + tiles.plane();
  tiles.load(grad.state + matrix, grad_memory);
  for (int64_t stop = span.stop; stop > span.start;) {
    const int64_t start = greater(span.start, (stop - 1) / kCpuInterval * kCpuInterval);
    if (start == span.start) tiles.load(in.memory + (problem.shared_state ? 0 : matrix), replayed);
    const auto before = [&](int64_t row) {
      if (row == start && start != span.start) return tiles.checkpoint(row);
      return replayed + (row - start) / kBackwardSteps * tiles.plane();
    };
    int64_t row = start;
    for (; row + kBackwardSteps < stop; row += kBackwardSteps)
      tiles.advance<kBackwardSteps, false>(
          row, before(row), before(row + kBackwardSteps), nullptr,
          [&](int64_t at) { prefetch_each(at + kBackwardSteps * problem.dim, grad.reads); });
    for (; row >= start; row -= kBackwardSteps)
      with_constant<kBackwardSteps>(lesser<int64_t>(kBackwardSteps, stop - row), [&](auto steps) {
        tiles.retreat<steps>(row, before(row), grad_memory, grad, grad_weights);
      });
    stop = start;
  }
  tiles.store(grad_memory, grad.memory + matrix);
  tiles.clear_padding(grad.erase, span);
  tiles.clear_padding(grad.add, span);
  clear_padding(grad_weights, span, problem.slots);
}

}  // namespace ktfast::KT_ISA
