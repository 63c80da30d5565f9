// The hypernetwork. A block takes one student through all steps and rounds.
//
// Thread j keeps column j of the d-vectors in registers. The two planes that the products read
// most are in shared memory when they fit (OnChip), and in the workspace otherwise; the matrices
// come through L1 and L2. Backward writes the gates' gradients out, and Python multiplies them
// into the matrices' gradients. Those products cover every row, so padding rows are zeroed.
#pragma once

#include "matmul.h"

namespace ktfast {

constexpr int kSharedVectors = 4, kForwardPartials = 2, kBackwardPartials = 4, kHotPlanes = 2;

// Per student: the hot planes, one more, and a ring of memories or of their gradients.
KT_INLINE int workspace_planes(int lags) { return kHotPlanes + 1 + lags + 1; }

KT_INLINE int hyper_shared_floats(int slots, int dim, int partials, bool on_chip) {
  return (kSharedVectors + (on_chip ? kHotPlanes * slots : 0)) * padded(dim) +
         partials * kPartialFloats;
}

template <bool OnChip, int Partials>
struct HyperBlock : Planes {
  const Problem& problem;
  const HyperInputs& in;
  const int dim, plane, j;
  const bool owns_column;
  const int64_t student;

  KT_DEVICE HyperBlock(const Problem& problem, const HyperInputs& in)
      : Planes(problem.slots, problem.dim),
        problem(problem),
        in(in),
        dim(problem.dim),
        plane(slots * pitch),
        j(thread_index()),
        owns_column(j < pitch),
        student(block_index()) {}

  KT_DEVICE float* partials(int index) const { return shared_memory() + index * kPartialFloats; }
  KT_DEVICE float* vector(int index) const { return partials(Partials) + index * pitch; }
  KT_DEVICE float* workspace(int index) const {
    return in.workspace + (student * workspace_planes(in.lags) + index) * plane;
  }
  KT_DEVICE float* hot(int index) const {
    return OnChip ? vector(kSharedVectors) + index * plane : workspace(index);
  }
  KT_DEVICE Memories ring() const {
    return Memories::in_ring(workspace(kHotPlanes + 1), plane, in.lags);
  }
  KT_DEVICE const float* matrix(int index) const { return in.matrices + index * pitch * pitch; }
  KT_DEVICE const float* bias(Bias index) const { return in.biases + index * pitch; }
  KT_DEVICE float* of_row(float* planes, int index, int64_t row) const {
    return planes + (index * problem.rows + row) * plane;
  }
  KT_DEVICE RoundTape vectors(int64_t row) const {
    return {in.vectors + row * RoundTape::count(in.rounds) * pitch + j, in.rounds, pitch};
  }
  KT_DEVICE float column_of(const float* rows, int64_t row) const {
    return j < dim ? rows[row * dim + j] : 0;
  }

  // Column j of x @ matrix, where each owner passes its element of x.
  KT_DEVICE float apply_vector(float x, Matrix index) const {
    if (owns_column) vector(0)[j] = x;
    barrier();
    weigh(partials(0), vector(0), matrix(index), dim);
    barrier();
    return owns_column ? total(partials(0)) : 0;
  }

  KT_DEVICE void load_state(const float* states, int64_t index, const Memories& to,
                            int64_t step) const {
    for (int lag = 0; lag <= in.lags; ++lag) {
      const float* from = states + (index * (in.lags + 1) + lag) * slots * dim;
      float* memory = to.at(step - lag);
      for (int at = j; at < plane; at += kHyperThreads)
        memory[at] = at % pitch < dim ? from[at / pitch * dim + at % pitch] : 0;
    }
    barrier();
  }
  KT_DEVICE void store_state(const Memories& from, int64_t step, float* states) const {
    for (int lag = 0; lag <= in.lags; ++lag) {
      const float* memory = from.at(step - lag);
      float* to = states + (student * (in.lags + 1) + lag) * slots * dim;
      for (int at = j; at < slots * dim; at += kHyperThreads)
        to[at] = memory[at / dim * pitch + at % dim];
    }
  }
};

KT_DEVICE Quad sigmoid(Quad x) {
  KT_EACH(c, kQuad) x[c] = sigmoid(x[c]);
  return x;
}

template <int Rows, bool OnChip>
KT_KERNEL(kHyperThreads)
void hyper_forward_kernel(Problem problem, HyperInputs in, const float* state, ScanOutputs out) {
  const HyperBlock<OnChip, kForwardPartials> s(problem, in);
  const Span span = problem.span(s.student);
  const int j = s.j;
  const bool taped = in.memories, records = taped && s.owns_column;
  const Memories memories =
      taped ? Memories::on_tape(in.memories, s.plane, in.lags, s.student, span) : s.ring();
  float *hidden = s.hot(0), *mix = s.hot(1);
  float *values = s.vector(0), *scales = s.vector(1), *erase_start = s.vector(2),
        *mix_start = s.vector(3);

  s.load_state(state, problem.shared_state ? 0 : s.student, memories, 0);
  for (int64_t row = span.start, t = 0; row < span.stop; ++row, ++t) {
    const float *weights = in.weights + row * s.slots, *memory = memories.at(t), *blend = memory;
    float value = s.column_of(in.values, row), scale = 1, pooled = 0;
    if (in.lags) {  // (29)
      float* blended = taped ? s.of_row(in.gates, kBlend, row) : s.workspace(kHotPlanes);
      s.template each_patch<Rows>([&](Patch<Rows>& patch) {
        patch.fill(load(s.bias(kHistoryBias) + patch.column));
        for (int lag = 0; lag <= in.lags; ++lag)
          patch.multiply(memories.at(t - lag), s.matrix(kHistory + lag));
        patch.each_row([&](int i, int, int at) { store(blended + at, sigmoid(patch.sums[i])); });
      });
      blend = blended;
      barrier();
    }

    s.weigh(s.partials(0), weights, memory, s.slots);  // (20)
    s.weigh(s.partials(1), in.pool, blend, s.slots);
    barrier();
    if (j < s.dim) out.reads[row * s.dim + j] = s.total(s.partials(0));
    if (s.owns_column) pooled = s.total(s.partials(1));
    const RoundTape tape = s.vectors(row);
    if (records) *tape.pooled() = pooled, *tape.value(0) = value, *tape.scale(0) = scale;
    for (int r = 0; r < in.rounds; ++r) {  // (30, 31)
      const float value_gate = sigmoid(scale * pooled + in.pool[s.slots]);
      value *= in.delta1 * value_gate;
      const float product = s.apply_vector(value, kMemoryGate);
      const float memory_gate = s.owns_column ? sigmoid(product + s.bias(kGateBias)[j]) : 0;
      scale *= in.delta2 * memory_gate;
      if (records) {
        *tape.value_gate(r) = value_gate, *tape.memory_gate(r) = memory_gate;
        *tape.value(r + 1) = value, *tape.scale(r + 1) = scale;
      }
    }
    if (s.owns_column) values[j] = value, scales[j] = scale;
    barrier();

    s.weigh(s.partials(0), values, s.matrix(kEraseValue), s.dim);
    s.weigh(s.partials(1), values, s.matrix(kMixValue), s.dim);
    s.each_quad([&](int at) {
      Quad h = load(blend + at);
      const Quad factor = load(scales + s.column);
      KT_EACH(c, kQuad) h[c] = clamp(h[c] * factor[c], kMemoryLimit);
      store(hidden + at, h);
    });
    barrier();
    if (s.owns_column) {
      erase_start[j] = s.total(s.partials(0)) + s.bias(kEraseBias)[j];
      mix_start[j] = s.total(s.partials(1)) + s.bias(kMixBias)[j];
    }
    barrier();

    s.template each_patch<Rows>([&](Patch<Rows>& patch) {  // (33)
      patch.fill(load(mix_start + patch.column));
      patch.multiply(hidden, s.matrix(kMixMemory));
      patch.each_row([&](int i, int, int at) {
        const Quad z = sigmoid(patch.sums[i]);
        store(mix + at, z);
        if (taped) store(s.of_row(in.gates, kMix, row) + at, z);
      });
    });
    barrier();
    float* next = memories.at(t + 1);
    s.template each_patch<Rows>([&](Patch<Rows>& erase) {  // (32, 34, 35)
      Patch<Rows> add = erase;
      erase.fill(load(erase_start + erase.column));
      erase.multiply(hidden, s.matrix(kEraseMemory));
      add.fill(load(s.bias(kAddBias) + add.column));
      add.multiply(hidden, s.matrix(kAddMemory));
      add.multiply(mix, s.matrix(kAddMix));
      erase.each_row([&](int i, int n, int at) {
        const Quad e = sigmoid(erase.sums[i]);
        Quad a, h = load(hidden + at);
        KT_EACH(c, kQuad) a[c] = tanhf(add.sums[i][c]);
        KT_EACH(c, kQuad) h[c] = write(h[c], weights[n], e[c], a[c]);
        store(next + at, h);
        if (taped) {
          store(s.of_row(in.gates, kErase, row) + at, e);
          store(s.of_row(in.gates, kAdd, row) + at, a);
        }
      });
    });
    barrier();
  }
  s.store_state(memories, span.stop - span.start, out.state);
  clear_padding(out.reads, span, s.dim);
  if (!taped) return;
  clear_padding(in.vectors, span, RoundTape::count(in.rounds) * s.pitch);
  clear_padding(s.of_row(in.gates, kMix, 0), span, s.plane);
  clear(memories.at(span.stop - span.start + 1), (span.end - span.stop) * s.plane);
}

template <int Rows, bool OnChip>
KT_KERNEL(kHyperThreads)
void hyper_backward_kernel(Problem problem, HyperInputs in, HyperGradients grad) {
  const HyperBlock<OnChip, kBackwardPartials> s(problem, in);
  const Span span = problem.span(s.student);
  const int j = s.j, pitch = s.pitch, signal_floats = (kRoundSignals + in.rounds) * pitch;
  const Memories memories = Memories::on_tape(in.memories, s.plane, in.lags, s.student, span);
  const Memories blend_out = Memories::on_tape(grad.blend, s.plane, in.lags, s.student, span);
  const Memories flowing = s.ring();
  float *grad_add = s.hot(0), *grad_mix = s.hot(1), *grad_hidden = s.workspace(kHotPlanes);
  float *grad_reads = s.vector(1), *scales = s.vector(2), *spare = s.vector(3);

  s.load_state(grad.state, s.student, flowing, span.stop - span.start);
  for (int64_t row = span.stop - 1, t = row - span.start; t >= 0; --row, --t) {
    const float *weights = in.weights + row * s.slots, *memory = memories.at(t);
    const float* blend = in.lags ? s.of_row(in.gates, kBlend, row) : memory;
    const RoundTape tape = s.vectors(row);
    float* grad_erase = s.of_row(grad.products, kErase, row);
    float* signals = grad.signals + row * signal_floats + j;
    if (s.owns_column)
      grad_reads[j] = s.column_of(grad.reads, row), scales[j] = *tape.scale(in.rounds);
    barrier();

    const float* grad_next = flowing.at(t + 1);
    s.sum_along(grad.weights + row * s.slots, [&](int n, int column, int at) {
      const Quad incoming = load(grad_next + at), m = load(memory + at),
                 factor = load(scales + column);
      const Quad e = load(s.of_row(in.gates, kErase, row) + at),
                 a = load(s.of_row(in.gates, kAdd, row) + at);
      const Quad grad_read = load(grad_reads + column);
      Quad h = load(blend + at), to_erase, to_add, to_hidden;
      float sum = 0;
      KT_EACH(c, kQuad) {
        h[c] = clamp(h[c] * factor[c], kMemoryLimit);
        const GateGradients<float> g = gates_backward(incoming[c], h[c], weights[n], e[c], a[c]);
        to_erase[c] = g.erase, to_add[c] = g.add, to_hidden[c] = g.hidden;
        sum += g.weight + grad_read[c] * m[c];
      }
      store(grad_erase + at, to_erase);
      store(grad_add + at, to_add);
      store(grad_hidden + at, to_hidden);
      store(s.of_row(grad.products, kAdd, row) + at, to_add);
      store(s.of_row(grad.products, kBlend, row) + at, h);
      return sum;
    });
    barrier();
    s.template each_patch<Rows>([&](Patch<Rows>& patch) {
      patch.multiply(grad_add, s.matrix(kAddMix));
      patch.each_row([&](int i, int, int at) {
        Quad z = load(s.of_row(in.gates, kMix, row) + at);
        KT_EACH(c, kQuad) z[c] = patch.sums[i][c] * sigmoid_slope(z[c]);
        store(grad_mix + at, z);
        store(s.of_row(grad.products, kMix, row) + at, z);
      });
    });
    barrier();
    s.template each_patch<Rows>([&](Patch<Rows>& patch) {
      patch.start_from(grad_hidden);
      patch.multiply(grad_add, s.matrix(kAddMemory));
      patch.multiply(grad_mix, s.matrix(kMixMemory));
      patch.multiply(grad_erase, s.matrix(kEraseMemory));
      const Quad factor = load(scales + patch.column);
      patch.each_row([&](int i, int, int at) {
        Quad x = load(blend + at);
        KT_EACH(c, kQuad) x[c] = clamp_backward(patch.sums[i][c], x[c] * factor[c]);
        store(grad_hidden + at, x);
      });
    });
    barrier();

    s.sum_down(s.partials(0), grad_erase);
    s.sum_down(s.partials(1), grad_mix);
    s.sum_down(s.partials(2), grad_add);
    s.sum_down(s.partials(3), s.slots, [&](Quad& sum, int, int at) {
      const Quad g = load(grad_hidden + at), b = load(blend + at);
      KT_EACH(c, kQuad) sum[c] += g[c] * b[c];
    });
    barrier();
    float erase_sum = 0, mix_sum = 0, grad_scale = 0, grad_pooled = 0, grad_pool_bias = 0;
    if (s.owns_column) {
      signals[kEraseBias * pitch] = erase_sum = s.total(s.partials(0));
      signals[kMixBias * pitch] = mix_sum = s.total(s.partials(1));
      signals[kAddBias * pitch] = s.total(s.partials(2));
      grad_scale = s.total(s.partials(3));
    }
    float grad_value = s.apply_vector(erase_sum, kEraseValue);
    grad_value += s.apply_vector(mix_sum, kMixValue);
    for (int r = in.rounds - 1; r >= 0; --r) {
      float grad_gate = 0;
      if (s.owns_column) {
        grad_gate = scale_backward(grad_scale, *tape.scale(r), in.delta2, *tape.memory_gate(r));
        signals[(kRoundSignals + r) * pitch] = grad_gate;
      }
      grad_value += s.apply_vector(grad_gate, kMemoryGate);
      if (s.owns_column) {
        const float before =
            scale_backward(grad_value, *tape.value(r), in.delta1, *tape.value_gate(r));
        grad_pool_bias += before;
        grad_pooled += before * *tape.scale(r);
        grad_scale += before * *tape.pooled();
      }
    }
    if (j < s.dim) grad.values[row * s.dim + j] = grad_value;
    if (s.owns_column) signals[kPoolBiasSignal * pitch] = grad_pool_bias, spare[j] = grad_pooled;
    barrier();

    float *grad_memory = flowing.at(t), *grad_blend = s.hot(0);
    s.sum_along(grad.pool + row * s.slots, [&](int n, int column, int at) {
      const Quad b = load(blend + at), from_pool = load(spare + column),
                 factor = load(scales + column);
      Quad g = load(grad_hidden + at);
      float sum = 0;
      KT_EACH(c, kQuad) {
        g[c] = g[c] * factor[c] + in.pool[n] * from_pool[c];
        sum += from_pool[c] * b[c];
      }
      if (in.lags) {
        KT_EACH(c, kQuad) g[c] *= sigmoid_slope(b[c]);
        store(grad_blend + at, g);
        store(blend_out.at(t) + at, g);
        g = load(grad_memory + at);
      }
      g.add(weights[n], load(grad_reads + column));
      store(grad_memory + at, g);
      return sum;
    });
    barrier();
    if (in.lags) {
      s.sum_down(s.partials(0), grad_blend);
      for (int lag = 0; lag <= in.lags; ++lag) {
        float* earlier = flowing.at(t - lag);
        s.template each_patch<Rows>([&](Patch<Rows>& patch) {
          // The oldest memory takes over the plane that held this step's incoming gradient.
          if (lag < in.lags) patch.start_from(earlier);
          patch.multiply(grad_blend, s.matrix(kHistory + lag));
          patch.each_row([&](int i, int, int at) { store(earlier + at, patch.sums[i]); });
        });
      }
      barrier();
    }
    if (s.owns_column) signals[kHistoryBias * pitch] = in.lags ? s.total(s.partials(0)) : 0;
  }
  s.store_state(flowing, 0, grad.incoming);
  clear_padding(grad.weights, span, s.slots);
  clear_padding(grad.pool, span, s.slots);
  clear_padding(grad.values, span, s.dim);
  clear_padding(grad.signals, span, signal_floats);
  for (int index = kErase; index <= kBlend; ++index)
    clear_padding(s.of_row(grad.products, index, 0), span, s.plane);
  if (!in.lags) return;
  clear(blend_out.at(-in.lags), in.lags * s.plane);
  clear(blend_out.at(span.stop - span.start), (span.end - span.stop + 1) * s.plane);
}

}  // namespace ktfast
