// The erase/add memory. A block takes one student's share of the columns, with all the slots.
//
// A thread keeps 4 slots x 4 columns of the memory in registers for the whole history. The block
// copies kCudaInterval rows of its inputs to shared memory at a time; rows past the end become
// zeros, which leave the memory as it is. Sums across threads go through shared memory in a fixed
// order. Backward replays each segment from its checkpoint, all in registers.
#pragma once

#include "simd.h"

namespace ktfast {

constexpr int kCudaInterval = 16, kTileSteps = 4, kHalf = kCudaInterval / 2;
static_assert(kHalf == 2 * kTileSteps, "a tile starts at a half of its segment, or one tile later");
constexpr int kMemoryThreads = 256;
static_assert(kMaxSize / kQuad <= kMemoryThreads, "a block must hold every slot");

struct MemoryShape {
  int slot_groups, column_groups;  // of 4 each, in one block
  int parts;                       // blocks for each student

  KT_INLINE int threads() const { return ceil_div(slot_groups * column_groups, kWarp) * kWarp; }
  KT_INLINE int slots() const { return slot_groups * kQuad; }
  KT_INLINE int columns() const { return column_groups * kQuad; }
  // A staged row is the weights, then erase, add and, in backward, the gradient of the read.
  KT_INLINE int staged_row(int vectors) const { return slots() + vectors * columns(); }
  KT_INLINE int partials() const { return slot_groups * columns(); }
  // An odd count of quads between column groups keeps their stores out of each other's banks.
  KT_INLINE int weight_stride() const { return (slot_groups | 1) * kQuad; }
  KT_INLINE int backward_partials() const {
    return 2 * partials() + column_groups * weight_stride();
  }
  KT_INLINE int forward_floats() const {
    return kCudaInterval * staged_row(2) + kTileSteps * partials();
  }
  KT_INLINE int backward_floats() const {
    return kCudaInterval * staged_row(3) + 2 * backward_partials();
  }
};

struct Tile {
  Quad slot[kQuad];
};

// One thread's place in its block. Threads past the last slot group only help to copy and sum.
template <int Vectors>
struct MemoryThread {
  const Problem& problem;
  const MemoryShape shape;
  const int64_t student;
  const int part, slot_group, column_group, first_column, slot, column;
  const bool owns_tile;
  float* const staged;

  KT_DEVICE MemoryThread(const Problem& problem, MemoryShape shape)
      : problem(problem),
        shape(shape),
        student(block_index() / shape.parts),
        part(block_index() % shape.parts),
        slot_group(thread_index() / shape.column_groups),
        column_group(thread_index() % shape.column_groups),
        first_column(part * shape.columns()),
        slot(slot_group * kQuad),
        column(first_column + column_group * kQuad),
        owns_tile(slot_group < shape.slot_groups),
        staged(reinterpret_cast<float*>(shared_memory())) {}

  KT_DEVICE float* partials() const { return staged + kCudaInterval * shape.staged_row(Vectors); }
  KT_DEVICE Quad weights(int step) const {
    return load(staged + step * shape.staged_row(Vectors) + slot);
  }
  KT_DEVICE Quad vector(int step, int which) const {
    return load(staged + step * shape.staged_row(Vectors) + shape.staged_row(which) +
                column_group * kQuad);
  }
  KT_DEVICE bool inside(int n, int c) const {
    return slot + n < problem.slots && column + c < problem.dim;
  }

  KT_DEVICE Tile load_state(const float* states, int64_t index) const {
    const float* corner = states + (index * problem.slots + slot) * problem.dim + column;
    Tile tile;
    KT_EACH(n, kQuad)
    KT_EACH(c, kQuad) tile.slot[n][c] = inside(n, c) ? corner[n * problem.dim + c] : 0;
    return tile;
  }
  KT_DEVICE void store_state(const Tile& tile, float* states) const {
    float* corner = states + (student * problem.slots + slot) * problem.dim + column;
    KT_EACH(n, kQuad)
    KT_EACH(c, kQuad) if (inside(n, c)) corner[n * problem.dim + c] = tile.slot[n][c];
  }
  KT_DEVICE float* checkpoint(const MemoryInputs& in, int64_t row, int n) const {
    return in.checkpoints +
           (row / kCudaInterval * problem.slots + slot + n) * round_up(problem.dim, kQuad) + column;
  }

  // A thread copies one column of the staged rows, so it has all its loads in flight at once.
  KT_DEVICE void stage(const MemoryInputs& in, const float* grad_reads, int64_t row,
                       int count) const {
    for (int i = thread_index(); i < shape.staged_row(Vectors); i += thread_count()) {
      const float* source = in.weights;
      int width = problem.slots, at = i;
      if (i >= shape.slots()) {
        const int which = (i - shape.slots()) / shape.columns();
        source = which == 0 ? in.erase : which == 1 ? in.add : grad_reads;
        width = problem.dim;
        at = first_column + i - shape.staged_row(which);
      }
      source += row * width + at;
      float values[kCudaInterval];
      KT_EACH(k, kCudaInterval) values[k] = at < width && k < count ? source[k * width] : 0;
      KT_EACH(k, kCudaInterval) staged[k * shape.staged_row(Vectors) + i] = values[k];
    }
    barrier();
  }

  KT_DEVICE Tile advanced(Tile tile, int step) const {
    const Quad weight = weights(step), erase = vector(step, 0), add = vector(step, 1);
    KT_EACH(n, kQuad)
    KT_EACH(c, kQuad) tile.slot[n][c] = write(tile.slot[n][c], weight[n], erase[c], add[c]);
    return tile;
  }

  KT_DEVICE void clear_columns(float* rows, Span span) const {
    const int width = lesser(shape.columns(), problem.dim - first_column);
    for (int64_t row = span.stop; row < span.end; ++row)
      clear(rows + row * problem.dim + first_column, width);
  }
};

// Adds up `count` quads, and stores as much of the sum as there is `room` for.
KT_DEVICE void store_sums(const float* first, int count, int stride, float* out, int room) {
  Quad sum = load(first);
  KT_NO_UNROLL
  for (int i = 1; i + 1 < count; i += 2) {
    const Quad one = load(first + i * stride), other = load(first + (i + 1) * stride);
    sum.add(1, one), sum.add(1, other);
  }
  if (count % 2 == 0) sum.add(1, load(first + (count - 1) * stride));
  KT_EACH(c, kQuad) if (c < room) out[c] = sum[c];
}

KT_KERNEL(kMemoryThreads, 1)
void memory_forward_kernel(Problem problem, MemoryShape shape, MemoryInputs in, ScanOutputs out) {
  const MemoryThread<2> self(problem, shape);
  const Span span = problem.span(self.student);
  float* partials = self.partials();
  Tile memory = self.load_state(in.memory, problem.shared_state ? 0 : self.student);
  for (int64_t start = span.start; start < span.stop;) {
    const int count = lesser(kCudaInterval - start % kCudaInterval, span.stop - start);
    if (in.checkpoints && start % kCudaInterval == 0)
      KT_EACH(n, kQuad) if (self.inside(n, 0)) store(self.checkpoint(in, start, n), memory.slot[n]);
    self.stage(in, nullptr, start, count);
    for (int step = 0; step < count; step += kTileSteps) {
      if (self.owns_tile) {
        KT_EACH(k, kTileSteps) {
          const Quad weight = self.weights(step + k);
          Quad read{};
          KT_EACH(n, kQuad) read.add(weight[n], memory.slot[n]);
          store(partials + k * shape.partials() + thread_index() * kQuad, read);
          memory = self.advanced(memory, step + k);
        }
      }
      barrier();
      // Here a slot group stands for a step.
      for (int k = self.slot_group; k < lesser(kTileSteps, count - step) && self.owns_tile;
           k += shape.slot_groups)
        store_sums(partials + k * shape.partials() + self.column_group * kQuad, shape.slot_groups,
                   shape.columns(), out.reads + (start + step + k) * problem.dim + self.column,
                   problem.dim - self.column);
      barrier();
    }
    start += count;
  }
  self.store_state(memory, out.state);
  self.clear_columns(out.reads, span);
}

// Takes the thread's tile of the gradient back one step, and stores its three partial sums.
KT_DEVICE void retreat(const MemoryThread<3>& self, int step, const Tile& memory, Tile& flowing,
                       float* partials) {
  const MemoryShape shape = self.shape;
  const Quad weight = self.weights(step), erase = self.vector(step, 0), add = self.vector(step, 1);
  const Quad grad_read = self.vector(step, 2);
  Quad grad_weight{}, grad_erase{}, grad_add{};
  KT_EACH(n, kQuad) KT_EACH(c, kQuad) {
    flowing.slot[n][c] =
        write_backward(flowing.slot[n][c], grad_read[c], memory.slot[n][c], weight[n], erase[c],
                       add[c], grad_weight[n], grad_erase[c], grad_add[c]);
  }
  store(partials + thread_index() * kQuad, grad_erase);
  store(partials + shape.partials() + thread_index() * kQuad, grad_add);
  store(partials + 2 * shape.partials() + self.column_group * shape.weight_stride() + self.slot,
        grad_weight);
}

KT_DEVICE void sum_partials(const MemoryThread<3>& self, const float* partials, int64_t row,
                            const MemoryGradients& grad) {
  const Problem& problem = self.problem;
  const MemoryShape shape = self.shape;
  // A quad each, of erase, add and the weights, without a branch between them.
  KT_NO_UNROLL
  for (int i = afresh(thread_index()); i < 2 * shape.column_groups + shape.slot_groups;
       i += thread_count()) {
    const int which = (i >= shape.column_groups) + (i >= 2 * shape.column_groups);
    const int at = (i - which * shape.column_groups) * kQuad, column = self.first_column + at;
    const bool of_weights = which == 2;
    store_sums(partials + which * shape.partials() + at,
               of_weights ? shape.column_groups : shape.slot_groups,
               of_weights ? shape.weight_stride() : shape.columns(),
               of_weights ? grad.weights + (self.part * problem.rows + row) * problem.slots + at
                          : (which ? grad.add : grad.erase) + row * problem.dim + column,
               of_weights ? problem.slots - at : problem.dim - column);
  }
}

// Three blocks of the usual 128 threads fit an SM, which takes 32 students at 50 x 100 in one wave.
KT_KERNEL(3 * kMemoryThreads / 2, 1)
void memory_backward_kernel(Problem problem, MemoryShape shape, MemoryInputs in,
                            MemoryGradients grad) {
  static_assert(kTileSteps % 2 == 0, "a tile must use both buffers of partial sums equally");
  const MemoryThread<3> self(problem, shape);
  const Span span = problem.span(self.student);
  Tile flowing = self.load_state(grad.state, self.student);
  for (int64_t stop = span.stop; stop > span.start;) {
    const int64_t start = greater(span.start, (stop - 1) / kCudaInterval * kCudaInterval);
    const int count = stop - start, last = (count - 1) / kTileSteps * kTileSteps;
    const auto at_start = [&] {
      if (start == span.start)
        return self.load_state(in.memory, problem.shared_state ? 0 : self.student);
      Tile tile{};
      KT_EACH(n, kQuad) if (self.inside(n, 0)) tile.slot[n] = load(self.checkpoint(in, start, n));
      return tile;
    };
    Tile base = at_start();
    self.stage(in, grad.reads, start, count);
    KT_NO_UNROLL
    for (int step = 0; step < kHalf && last >= kHalf && self.owns_tile; step += kTileSteps)
      KT_EACH(k, kTileSteps) base = self.advanced(base, step + k);
    KT_NO_UNROLL
    for (int step = last; step >= 0; step -= kTileSteps) {
      Tile memory[kTileSteps] = {base};
      if (step == kHalf) base = at_start();
      if (step % kHalf && self.owns_tile)
        KT_EACH(k, kTileSteps) memory[0] = self.advanced(memory[0], step - kTileSteps + k);
      if (self.owns_tile)
        KT_EACH(k, kTileSteps - 1) memory[k + 1] = self.advanced(memory[k], step + k);
      KT_EACH(back, kTileSteps) {
        const int k = kTileSteps - 1 - back;
        float* partials = self.partials() + k % 2 * shape.backward_partials();
        if (self.owns_tile) retreat(self, step + k, memory[k], flowing, partials);
        barrier();
        if (step + k < count) sum_partials(self, partials, start + step + k, grad);
      }
    }
    stop = start;
  }
  self.store_state(flowing, grad.memory);
  self.clear_columns(grad.erase, span);
  self.clear_columns(grad.add, span);
  clear_padding(grad.weights + self.part * problem.rows * problem.slots, span, problem.slots);
}

}  // namespace ktfast
