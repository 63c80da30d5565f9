// The hypernetwork. A block takes one student through all steps and rounds.
//
// Products is FloatProducts or TensorProducts; hyper_block.h says what each thread holds. On tensor
// cores the four matrices of the gates stay in registers throughout. Backward writes the gates'
// gradients out, and hyper_matrices.h multiplies them into the matrices' gradients.
#pragma once

#include "hyper_block.h"

namespace ktfast {

template <class Products>
KT_KERNEL(threads_for(Products::kMostColumns), 1)
void hyper_forward_kernel(Problem problem, HyperInputsOf<typename Products::Element> in,
                          const float* state, ScanOutputs out) {
  constexpr int kHidden = 0, kMixed = 1;  // operands; with lags, the memory is kMixed first
  const HyperBlock<Products> s(problem, in);
  const Span span = problem.span(s.student);
  const int64_t steps = span.stop - span.start;
  const bool taped = in.memories;
  const auto erase_memory = s.right(s.matrix(kEraseMemory));
  const auto mix_memory = s.right(s.matrix(kMixMemory));
  const auto add_memory = s.right(s.matrix(kAddMemory));
  const auto add_mix = s.right(s.matrix(kAddMix));
  auto memory = s.field();  // M, which becomes H in the course of a step

  // The memories before step 0 only pass through the tape, the history and the last state.
  for (int64_t t = -in.lags;; ++t) {
    HyperBlock<Products> s(problem, in);  // anew, so that its addresses take no registers between
    const int j = s.j;
    const bool records = taped && s.writes_column;
    if (t <= 0) s.load_state(memory, state, problem.shared_state ? 0 : s.student, -t);
    if (steps - t <= in.lags) s.store_state(memory, out.state, steps - t);
    if (t == steps) break;
    const int64_t row = span.start + greater<int64_t>(t, 0);
    if (taped)
      s.each_row([&](int i) { s.record(s.of_step(in.memories, s.plane, span, t), i, memory[i]); });
    if (steps == 0) continue;

    const auto weights = s.gather_slots(in.weights + row * s.slots), pool = s.gather_slots(in.pool);
    float value = j < s.dim ? in.values[row * s.dim + j] : 0;
    if (row + 1 < span.stop) {
      s.prefetch_all(in.weights + (row + 1) * s.slots, s.slots);
      s.prefetch_all(in.values + (row + 1) * s.dim, s.dim);
    }
    barrier();  // the last step's operands are free
    Quad sum{};
    s.each_row([&](int i) { sum.add(weights[i], memory[i]); });
    const float read = s.column_sum(sum);  // (20)
    if (t >= 0 && j < s.dim && s.writes_column) out.reads[row * s.dim + j] = read;

    if (in.lags) {  // (29)
      s.each_row([&](int i) { s.publish(kMixed, i, memory[i]); });
      barrier();
      s.advance_history(memory, kMixed, t < 0 ? -t : 0, load(s.bias(kHistoryBias) + s.column), 1);
      if (t < 0) continue;
      s.each_row([&](int i) {
        KT_EACH(c, kQuad) memory[i][c] = sigmoid(memory[i][c]);
        if (taped) s.record(s.of_row(in.gates, kBlend, row), i, memory[i]);
      });
    }

    const auto memory_gate = s.gather_matrix(kMemoryGate);
    const float pool_bias = in.pool[s.slots], gate_bias = s.bias(kGateBias)[j];
    const float erase_bias = s.bias(kEraseBias)[j], mix_bias = s.bias(kMixBias)[j];
    sum = {};
    s.each_row([&](int i) { sum.add(pool[i], memory[i]); });
    const float pooled = s.column_sum(sum);
    float scale = 1;
    const RoundTape tape = s.vectors(row);
    if (records) tape.pooled()[j] = pooled, tape.value(0)[j] = value, tape.scale(0)[j] = scale;
    KT_NO_UNROLL
    for (int r = 0; r < in.rounds; ++r) {  // (30, 31)
      const float value_gate = sigmoid(scale * pooled + pool_bias);
      value *= in.delta1 * value_gate;
      const float* values = s.share(value);
      barrier();
      const float gate = sigmoid(s.apply(values, memory_gate) + gate_bias);
      scale *= in.delta2 * gate;
      if (records) {
        tape.value_gate(r)[j] = value_gate, tape.memory_gate(r)[j] = gate;
        tape.value(r + 1)[j] = value, tape.scale(r + 1)[j] = scale;
      }
    }

    const auto mix_value = s.gather_matrix(kMixValue);
    const float* values = s.share(value);
    const Quad scales = s.spread(scale);
    s.each_row([&](int i) {
      KT_EACH(c, kQuad) memory[i][c] = clamp(memory[i][c] * scales[c], kMemoryLimit);
      s.publish(kHidden, i, memory[i]);
    });
    barrier();
    const Quad mix_start = s.spread(s.apply(values, mix_value) + mix_bias);
    s.each_batch([&](int first) {  // (33)
      auto mix = s.product(first, kHidden, mix_memory);
      s.each_in_batch(first, [&](int i, int k) {
        KT_EACH(c, kQuad) mix[k][c] = sigmoid(mix[k][c] + mix_start[c]);
        s.publish(kMixed, i, mix[k]);
        if (taped) s.record(s.of_row(in.gates, kMix, row), i, mix[k]);
      });
    });

    const auto erase_value = s.gather_matrix(kEraseValue);
    const Quad add_start = load(s.bias(kAddBias) + s.column);
    barrier();
    const Quad erase_start = s.spread(s.apply(values, erase_value) + erase_bias);
    s.each_batch([&](int first) {  // (32, 34, 35)
      auto erase = s.product(first, kHidden, erase_memory);
      auto add = s.product(first, kHidden, add_memory, kMixed, add_mix);
      s.each_in_batch(first, [&](int i, int k) {
        Quad next = memory[i];
        KT_EACH(c, kQuad) {
          erase[k][c] = sigmoid(erase[k][c] + erase_start[c]);
          add[k][c] = Products::tanh(add[k][c] + add_start[c]);
          next[c] = write(next[c], weights[i], erase[k][c], add[k][c]);
        }
        memory[i] = next;
        if (taped) {
          s.record(s.of_row(in.gates, kErase, row), i, erase[k]);
          s.record(s.of_row(in.gates, kAdd, row), i, add[k]);
        }
      });
    });
  }
  clear_padding(out.reads, span, s.dim);
  if (taped) clear_padding(in.vectors, span, RoundTape::count(in.rounds) * s.pitch);
}

// Column j of what forward recorded in one round.
struct RoundRecord {
  float scale, memory_gate, value, value_gate;

  KT_DEVICE static RoundRecord of(const RoundTape& tape, int round, int j) {
    if (round < 0) return {};
    return {tape.scale(round)[j], tape.memory_gate(round)[j], tape.value(round)[j],
            tape.value_gate(round)[j]};
  }
};

// Stores the incoming state's gradient, and zeroes what belongs to no step.
template <class Block, class Field>
KT_DEVICE void finish_backward(const Block& s, const Field& flowing, const HyperGradients& grad) {
  const Span span = s.problem.span(s.student);
  s.store_state(flowing, grad.incoming, 0);
  for (int age = 1; age <= s.in.lags; ++age) s.store_state(s.stored_field(age), grad.incoming, age);
  clear_padding(grad.weights, span, s.slots);
  clear_padding(grad.pool, span, s.slots);
  clear_padding(grad.values, span, s.dim);
  clear_padding(grad.signals, span, s.signal_floats());
  const auto out = s.gate_tape();
  clear_padding(out.scales, span, 1);
  if (!s.in.lags) return;
  clear(s.of_step(out.blend_scales, 1, span, -s.in.lags), s.in.lags);
  clear(s.of_step(out.blend_scales, 1, span, span.stop - span.start), span.end - span.stop + 1);
}

template <class Products>
KT_KERNEL(threads_for(Products::kMostColumns), 1)
void hyper_backward_kernel(Problem problem, HyperInputsOf<typename Products::Element> in,
                           HyperGradients grad) {
  using Element = typename Products::Element;
  // Operands. The second is the erase gate's gradient, then the mix gate's, then the blend's.
  constexpr int kOfAdd = 0, kOfOthers = 1;
  constexpr int kOfWeights = 0, kOfPool = 1;  // sets of sums along the rows
  const HyperBlock<Products> s(problem, in);
  const Span span = problem.span(s.student);
  const auto erase_memory = s.right(s.matrix(kEraseMemory));
  const auto mix_memory = s.right(s.matrix(kMixMemory));
  const auto add_memory = s.right(s.matrix(kAddMemory));
  const auto add_mix = s.right(s.matrix(kAddMix));
  auto flowing = s.field();  // the gradient of the next M, then of H, then of M

  // Rows that are not used may still be in a batch.
  s.each_row([&](int i) { s.publish(kOfAdd, i, Quad{}), s.publish(kOfOthers, i, Quad{}); });
  s.load_state(flowing, grad.state, s.student, 0);
  for (int age = 1; age <= in.lags; ++age)
    s.load_state(s.stored_field(age), grad.state, s.student, age);
  for (int64_t left = span.stop - span.start; left > 0; --left) {
    HyperBlock<Products> s(problem, in);  // as in forward
    const int64_t t = afresh(left) - 1, row = span.start + t;
    const int j = s.j, pitch = s.pitch;
    const GateTape<Element> out = s.gate_tape();
    const auto blend_plane = [&] {
      return in.lags ? s.of_row(in.gates, kBlend, afresh(row))
                     : s.of_step(in.memories, s.plane, span, afresh(t));
    };
    const auto signal = [&](int index, float x) {
      if (s.writes_column) grad.signals[afresh(row) * s.signal_floats() + index * pitch + j] = x;
      return x;
    };
    const auto weights = s.gather_slots(in.weights + row * s.slots);
    const Quad scales = load(s.vectors(row).scale(in.rounds) + s.column);
    const auto erase = s.gather_plane(s.of_row(in.gates, kErase, row));
    const auto add = s.gather_plane(s.of_row(in.gates, kAdd, row));
    const auto blend = s.gather_plane(blend_plane());
    const Scaling scaling = s.scaling_for([&](int i) { return weights[i] * flowing[i]; });
    if (thread_index() == 0) out.scales[row] = scaling.down;
    Quad erase_sum{}, add_sum{};
    s.each_used_row([&](int i) {  // (32, 34, 35)
      const Quad e = widen(erase[i]), a = widen(add[i]), b = widen(blend[i]);
      Quad next = flowing[i], of_erase, of_add;
      float of_weight = 0;
      KT_EACH(c, kQuad) {
        const float hidden = clamp(b[c] * scales[c], kMemoryLimit);
        const auto g = gates_backward(next[c], hidden, weights[i], e[c], a[c]);
        of_erase[c] = g.erase, of_add[c] = g.add, next[c] = g.hidden;
        of_weight += g.weight;
      }
      flowing[i] = next;
      erase_sum.add(1, of_erase), add_sum.add(1, of_add);
      of_erase = scaling.up * of_erase, of_add = scaling.up * of_add;
      s.publish(kOfOthers, i, of_erase), s.record(s.of_row(out.gates, kErase, row), i, of_erase);
      s.publish(kOfAdd, i, of_add), s.record(s.of_row(out.gates, kAdd, row), i, of_add);
      s.start_row_sum(kOfWeights, i, of_weight);
    });
    signal(kAddBias, s.column_sum(add_sum));
    const float* erase_signal = s.share(signal(kEraseBias, s.column_sum(erase_sum)));
    const auto erase_value = s.gather_matrix(kEraseValue);
    barrier();
    float grad_value = s.apply(erase_signal, erase_value);
    if (t > 0) {
      for (int gate = kErase; gate <= (in.lags ? kBlend : kAdd); ++gate)
        s.prefetch_all(s.of_row(in.gates, gate, row - 1), s.plane);
      s.prefetch_all(s.of_step(in.memories, s.plane, span, t - 1), s.plane);
      s.prefetch_all(s.vectors(row - 1).base, RoundTape::count(in.rounds) * pitch);
      s.prefetch_all(in.weights + (row - 1) * s.slots, s.slots);
      s.prefetch_all(grad.reads + (row - 1) * s.dim, s.dim);
    }
    const auto mix = s.gather_plane(s.of_row(in.gates, kMix, row));
    s.each_batch([&](int first) {
      const auto terms = s.product(first, kOfOthers, erase_memory);
      s.each_in_batch(first, [&](int i, int k) { flowing[i].add(scaling.down, terms[k]); });
    });
    barrier();

    Quad mix_sum{};
    s.each_batch([&](int first) {  // (33)
      auto of_mix = s.product(first, kOfAdd, add_mix);
      s.each_in_batch(first, [&](int i, int k) {
        const Quad z = widen(mix[i]);
        KT_EACH(c, kQuad) of_mix[k][c] *= sigmoid_slope(z[c]);
        mix_sum.add(scaling.down, of_mix[k]);
        s.publish(kOfOthers, i, of_mix[k]), s.record(s.of_row(out.gates, kMix, row), i, of_mix[k]);
      });
    });
    const float* mix_signal = s.share(signal(kMixBias, s.column_sum(mix_sum)));
    const auto mix_value = s.gather_matrix(kMixValue);
    barrier();
    grad_value += s.apply(mix_signal, mix_value);

    const auto unscaled = s.gather_plane(blend_plane());  // again, to spare registers between
    Quad scale_sum{};
    s.each_batch([&](int first) {
      const auto terms = s.product(first, kOfAdd, add_memory, kOfOthers, mix_memory);
      s.each_in_batch(first, [&](int i, int k) {
        const Quad b = widen(unscaled[i]);
        Quad g = flowing[i], hidden;
        g.add(scaling.down, terms[k]);
        KT_EACH(c, kQuad) {
          hidden[c] = clamp(b[c] * scales[c], kMemoryLimit);
          g[c] = clamp_backward(g[c], b[c] * scales[c]);
          scale_sum[c] += g[c] * b[c];
          g[c] *= scales[c];
        }
        flowing[i] = g;
        s.record(s.of_row(out.gates, kBlend, row), i, hidden);
      });
    });

    const auto memory_gate = s.gather_matrix(kMemoryGate);
    const RoundTape tape = s.vectors(afresh(row));
    const float pooled = tape.pooled()[j];
    RoundRecord earlier = RoundRecord::of(tape, in.rounds - 1, j);
    float grad_scale = s.column_sum(scale_sum), grad_pooled = 0, grad_pool_bias = 0;
    KT_NO_UNROLL
    for (int r = in.rounds - 1; r >= 0; --r) {  // (30, 31)
      const RoundRecord round = earlier;
      earlier = RoundRecord::of(tape, r - 1, j);
      const float* gate_signal =
          s.share(signal(kRoundSignals + r,
                         scale_backward(grad_scale, round.scale, in.delta2, round.memory_gate)));
      barrier();
      grad_value += s.apply(gate_signal, memory_gate);
      const float before = scale_backward(grad_value, round.value, in.delta1, round.value_gate);
      grad_pool_bias += before;
      grad_pooled += before * round.scale;
      grad_scale += before * pooled;
    }
    if (j < s.dim && s.writes_column) grad.values[row * s.dim + j] = grad_value;
    signal(kPoolBiasSignal, grad_pool_bias);

    const auto pool = s.gather_slots(in.pool);
    const auto read_weights = s.gather_slots(in.weights + afresh(row) * s.slots);
    const auto memory = s.gather_plane(s.of_step(in.memories, s.plane, span, t));
    const Quad grad_read = s.load_columns(grad.reads + row * s.dim),
               from_pool = s.spread(grad_pooled);
    Quad history_sum{};
    s.each_row([&](int i) {
      const Quad b = widen(unscaled[i]);
      flowing[i].add(pool[i], from_pool);
      s.start_row_sum(kOfPool, i, dot(from_pool, b));
      if (in.lags) KT_EACH(c, kQuad) flowing[i][c] *= sigmoid_slope(b[c]);
      if (in.lags) history_sum.add(1, flowing[i]);
    });
    s.each_row([&](int i) { s.add_to_row_sum(kOfWeights, i, dot(grad_read, widen(memory[i]))); });
    signal(kHistoryBias, s.column_sum(history_sum));
    barrier();
    s.store_row_sums(kOfWeights, grad.weights + row * s.slots);
    s.store_row_sums(kOfPool, grad.pool + row * s.slots);

    if (in.lags) {  // (29)
      const Scaling history = s.scaling_for([&](int i) { return flowing[i]; });
      if (thread_index() == 0) *s.of_step(out.blend_scales, 1, span, t) = history.down;
      s.each_row([&](int i) {
        const Quad of_blend = history.up * flowing[i];
        s.publish(kOfOthers, i, of_blend),
            s.record(s.of_step(out.blend, s.plane, span, t), i, of_blend);
      });
      barrier();
      s.advance_history(flowing, kOfOthers, 0, Quad{}, history.down);
    }
    s.each_row([&](int i) { flowing[i].add(read_weights[i], grad_read); });  // (20)
    if constexpr (!Products::kScalesGradients) barrier();  // else the next scaling_for has one
  }
  finish_backward(HyperBlock<Products>(problem, in), flowing, grad);
}

}  // namespace ktfast
