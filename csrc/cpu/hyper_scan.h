// The hypernetwork for one student.
//
// Each member of the team takes a range of slots and runs the [slots, d] x [d, d] products on
// them. Slots meet once a step, in a sum over the team; every member then repeats the d-vector
// work of the rounds. Forward writes its gates straight to the tape. Backward reads them, and
// sums the gradients of the per-slot matrices as it goes, for a few steps at once if there are few
// slots. While one product runs, it prefetches a plane of the tape that a later one needs.
//
// Where d is just past whole vectors, as 50 is, the products treat the last columns as an edge (see
// matmul.h), and do not pay for its padding.
#pragma once

#include "matmul.h"
#include "tasks.h"

namespace ktfast::KT_ISA {

constexpr int kFewestForAnEdge = 24;  // columns, to repay its sums across lanes

// One team member's view of the problem. Planes are addressed from its first slot.
struct HyperSlots {
  const Problem& problem;
  const HyperInputs& in;
  const int dim, pitch, first, count;
  const int edge, columns;  // the columns in an edge, if any, and those in whole vectors
  const int64_t plane;
  alignas(64) float edges[kHistory + kMaxLags + 1][kMaxSize * kEdgeColumns];

  HyperSlots(const Problem& problem, const HyperInputs& in, const Team& team)
      : problem(problem),
        in(in),
        dim(problem.dim),
        pitch(ceil_div(dim, kLanes) * kLanes),
        first(problem.slots * team.rank / team.size),
        count(problem.slots * (team.rank + 1) / team.size - first),
        edge(dim > kFewestForAnEdge && dim % kLanes <= kEdgeColumns ? dim % kLanes : 0),
        columns(edge ? dim - edge : pitch),
        plane(problem.slots * pitch) {
    each_edged_matrix([&](int index) { pack_edge(matrix(index), pitch, edges[index]); });
  }

  // Those that multiply planes, if there is an edge.
  template <class Body>
  void each_edged_matrix(Body body) const {
    for (int index = 0; edge && index < matrix_count(in.lags); ++index)
      if (index <= kAddMix || index >= kHistory) body(index);
  }

  const float* matrix(int index) const { return in.matrices + index * pitch * pitch; }
  const float* bias(Bias index) const { return in.biases + index * pitch; }
  float* gate(int index, int64_t row) const {
    return in.gates + (index * problem.rows + row) * plane + first * pitch;
  }
  RoundTape vectors(int64_t row) const {
    return {in.vectors + row * RoundTape::count(in.rounds) * pitch, in.rounds, pitch};
  }
  Memories taped(int64_t student, Span span) const {
    return Memories::on_tape(in.memories + first * pitch, plane, in.lags, student, span);
  }
  int64_t state_offset(int64_t student, int lag) const {
    return ((student * (in.lags + 1) + lag) * problem.slots + first) * dim;
  }

  template <class Body>
  KT_INLINE void each_column(Body body) const {
    for (int j = 0, end = pitch; j < end; j += kLanes) body(j);
  }
  // body(slot, column, offset in a plane)
  template <class Body>
  KT_INLINE void each_element(Body body) const {
    for (int n = 0, slots = count, end = pitch; n < slots; ++n)
      for (int j = 0; j < end; j += kLanes) body(n, j, n * end + j);
  }

  void load(const float* state, int64_t student, const Memories& to, int64_t step) const {
    for (int lag = 0; lag <= in.lags; ++lag) {
      const float* from = state + state_offset(student, lag);
      float* memory = to.at(step - lag);
      each_element([=, dim = dim](int n, int j, int at) {
        vec(memory + at) = load_first(from + n * dim + j, dim - j);
      });
    }
  }
  void store(const Memories& from, int64_t step, float* state, int64_t student) const {
    for (int lag = 0; lag <= in.lags; ++lag) {
      const float* memory = from.at(step - lag);
      float* to = state + state_offset(student, lag);
      each_element([=, dim = dim](int n, int j, int at) {
        store_first(to + n * dim + j, dim - j, vec(memory + at));
      });
    }
  }

  // out = start + x @ matrix, where `start` is one row, or else `out`.
  void apply(const float* x, int index, const float* start, float* out, const float* next) const {
    const int step = start == out ? pitch : 0;
    const Product p{x, pitch, 1, matrix(index), start, step, out, count, dim, pitch, next, columns};
    multiply(p);
    if (edge) multiply_edge(p, edges[index]);
  }
  void add_to(const float* x, int index, float* out, const float* next) const {
    apply(x, index, out, out, next);
  }
  void apply_vector(const float* x, Matrix index, const float* start, float* out) const {
    multiply_vector(x, matrix(index), start, out, dim, pitch);
  }
  // products[index] += grad.T @ x, for the planes of some consecutive steps. An edge is summed
  // transposed, in the rows that pad the matrix.
  void sum_outer(const float* grad, const float* x, float* products, int index,
                 int steps = 1) const {
    const int depth = steps * count;
    float *out = products + index * pitch * pitch, *spare = out + dim * pitch;
    multiply({grad, 1, pitch, x, out, pitch, out, dim, depth, pitch, out, columns});
    if (edge)
      multiply_in_tiles<kEdgeColumns, 4>(
          {x + columns, 1, pitch, grad, spare, pitch, spare, edge, depth, pitch, spare});
  }
  void move_edges_into_place(float* products) const {
    each_edged_matrix([&](int index) {
      float* out = products + index * pitch * pitch;
      for (int c = 0; c < edge; ++c)
        for (int i = 0; i < dim; ++i)
          out[i * pitch + columns + c] += std::exchange(out[(dim + c) * pitch + i], 0);
    });
  }
  void scale_and_clamp(const float* blend, const float* scale, float* hidden) const {
    each_element([=](int, int j, int at) {
      vec(hidden + at) = clamp<Vec>(vec(blend + at) * vec(scale + j), kMemoryLimit);
    });
  }
};

// (30, 31), given tape.pooled().
static void run_rounds(const HyperSlots& s, const float* value, RoundTape tape) {
  const HyperInputs& in = s.in;
  s.each_column([&](int j) {
    vec(tape.value(0) + j) = load_first(value + j, s.dim - j);
    vec(tape.scale(0) + j) = splat(1);
  });
  for (int r = 0; r < in.rounds; ++r) {
    s.each_column([&](int j) {
      const Vec gate =
          sigmoid(vec(tape.scale(r) + j) * vec(tape.pooled() + j) + in.pool[s.problem.slots]);
      vec(tape.value_gate(r) + j) = gate;
      vec(tape.value(r + 1) + j) = vec(tape.value(r) + j) * in.delta1 * gate;
    });
    s.apply_vector(tape.value(r + 1), kMemoryGate, s.bias(kGateBias), tape.memory_gate(r));
    s.each_column([&](int j) {
      const Vec gate = sigmoid(vec(tape.memory_gate(r) + j));
      vec(tape.memory_gate(r) + j) = gate;
      vec(tape.scale(r + 1) + j) = vec(tape.scale(r) + j) * in.delta2 * gate;
    });
  }
}

static void hyper_forward(const Problem& problem, const HyperInputs& in, const float* state,
                          const ScanOutputs& out, int64_t student, Team& team, float* work) {
  const HyperSlots s(problem, in, team);
  const Span span = problem.span(student);
  const int pitch = s.pitch;
  const bool taped = in.memories;
  float *hidden = work, *own_gates = work + s.plane;
  const Memories memories =
      taped ? s.taped(student, span) : Memories::in_ring(work + 5 * s.plane, s.plane, in.lags);
  const auto gate = [&](Gate index, int64_t row) {
    return taped ? s.gate(index, lesser(row, span.stop - 1)) : own_gates + index * s.plane;
  };
  alignas(64) float own_vectors[(4 * kMaxRounds + 3) * kMaxSize], sums[2 * kMaxSize],
      start[kMaxSize];

  s.load(state, problem.shared_state ? 0 : student, memories, 0);
  for (int64_t row = span.start, t = 0; row < span.stop; ++row, ++t) {
    const float *weights = in.weights + row * problem.slots + s.first, *memory = memories.at(t);
    float *erase = gate(kErase, row), *mix = gate(kMix, row), *add = gate(kAdd, row);
    float* next = memories.at(t + 1);
    const float* blend = memory;
    if (in.lags) {  // (29)
      float* blended = gate(kBlend, row);
      s.apply(memory, kHistory, s.bias(kHistoryBias), blended, blended);
      for (int lag = 1; lag <= in.lags; ++lag)
        s.add_to(memories.at(t - lag), kHistory + lag, blended, gate(kBlend, row + 1));
      s.each_element([=](int, int, int at) { vec(blended + at) = sigmoid(vec(blended + at)); });
      blend = blended;
    }

    multiply_vector(weights, memory, nullptr, sums, s.count, pitch);  // (20)
    multiply_vector(in.pool + s.first, blend, nullptr, sums + pitch, s.count, pitch);
    team.sum(sums, 2 * pitch);
    const RoundTape tape =
        taped && team.rank == 0 ? s.vectors(row) : RoundTape{own_vectors, in.rounds, pitch};
    s.each_column([&](int j) {
      if (team.rank == 0) store_first(out.reads + row * s.dim + j, s.dim - j, vec(sums + j));
      vec(tape.pooled() + j) = vec(sums + pitch + j);
    });
    run_rounds(s, in.values + row * s.dim, tape);
    s.scale_and_clamp(blend, tape.scale(in.rounds), hidden);

    s.apply_vector(tape.value(in.rounds), kMixValue, s.bias(kMixBias), start);
    s.apply(hidden, kMixMemory, start, mix, erase);  // (33)
    s.each_element([=](int, int, int at) { vec(mix + at) = sigmoid(vec(mix + at)); });
    s.apply_vector(tape.value(in.rounds), kEraseValue, s.bias(kEraseBias), start);
    s.apply(hidden, kEraseMemory, start, erase, add);          // (32)
    s.apply(hidden, kAddMemory, s.bias(kAddBias), add, next);  // (34)
    s.add_to(mix, kAddMix, add, gate(kMix, row + 1));
    s.each_element([=](int n, int, int at) {
      const Vec e = sigmoid(vec(erase + at)), a = tanh(vec(add + at));
      vec(erase + at) = e;
      vec(add + at) = a;
      vec(next + at) = write<Vec>(vec(hidden + at), weights[n], e, a);
    });
  }
  s.store(memories, span.stop - span.start, out.state, student);
  if (team.rank != 0) return;
  clear_padding(out.reads, span, s.dim);
  if (taped) clear_padding(in.vectors, span, RoundTape::count(in.rounds) * pitch);
}

// Takes the gradients of the last value and scale back through the rounds.
static void run_rounds_backward(const HyperSlots& s, RoundTape tape, float* signals,
                                float* grad_value, float* grad_scale, float* grad_pooled) {
  const HyperInputs& in = s.in;
  float* grad_bias = signals + kPoolBiasSignal * s.pitch;
  s.each_column([&](int j) { vec(grad_pooled + j) = vec(grad_bias + j) = Vec{}; });
  for (int r = in.rounds - 1; r >= 0; --r) {
    float* grad_gate = signals + (kRoundSignals + r) * s.pitch;
    s.each_column([&](int j) {
      Vec grad = vec(grad_scale + j);
      vec(grad_gate + j) = scale_backward<Vec>(grad, vec(tape.scale(r) + j), in.delta2,
                                               vec(tape.memory_gate(r) + j));
      vec(grad_scale + j) = grad;
    });
    s.apply_vector(grad_gate, kMemoryGate, grad_value, grad_value);
    s.each_column([&](int j) {
      Vec grad = vec(grad_value + j);
      const Vec before =
          scale_backward<Vec>(grad, vec(tape.value(r) + j), in.delta1, vec(tape.value_gate(r) + j));
      vec(grad_value + j) = grad;
      vec(grad_bias + j) += before;
      vec(grad_pooled + j) += before * vec(tape.scale(r) + j);
      vec(grad_scale + j) += before * vec(tape.pooled() + j);
    });
  }
}

// Adds a student's rows to the gradients of the three matrices that take d-vectors.
static void sum_vector_matrices(const HyperSlots& s, Span span, const float* signals,
                                float* products) {
  constexpr int kRowsInCache = 32;
  const int rounds = s.in.rounds, pitch = s.pitch, signal_floats = (kRoundSignals + rounds) * pitch;
  for (int64_t row = span.start; row < span.stop; row += kRowsInCache) {
    const int rows = lesser<int64_t>(kRowsInCache, span.stop - row);
    const auto add = [&](Matrix index, int signal, int round) {
      // The tape's rows are further apart than a Product's, so they are gathered first.
      alignas(64) float values[kRowsInCache * kMaxSize];
      for (int i = 0; i < rows; ++i)
        std::memcpy(values + i * pitch, s.vectors(row + i).value(round), pitch * sizeof(float));
      float* out = products + index * pitch * pitch;
      const float* grad = signals + row * signal_floats + signal * pitch;
      multiply({grad, 1, signal_floats, values, out, pitch, out, s.dim, rows, pitch, out});
    };
    add(kEraseValue, kEraseBias, rounds);
    add(kMixValue, kMixBias, rounds);
    for (int r = 0; r < rounds; ++r) add(kMemoryGate, kRoundSignals + r, r + 1);
  }
}

static void hyper_backward(const Problem& problem, const HyperInputs& in,
                           const HyperGradients& grad, int64_t student, Team& team, float* work,
                           float* products) {
  const HyperSlots s(problem, in, team);
  const Span span = problem.span(student);
  const int pitch = s.pitch, count = s.count, signal_count = kRoundSignals + in.rounds;
  const Memories memories = s.taped(student, span);
  const int together = team.size == 1 ? steps_together(problem.slots) : 1;
  const int64_t stack = together * s.plane;
  const Memories flowing = Memories::in_ring(work + s.plane + 4 * stack, s.plane, in.lags);
  float* grad_hidden = work;
  // `sums` holds the erase, mix and add signals, then the gradient of the scale.
  alignas(64) float sums[4 * kMaxSize], own_signals[(kRoundSignals + kMaxRounds) * kMaxSize];
  alignas(64) float grad_read[kMaxSize], grad_value[kMaxSize], grad_pooled[kMaxSize];
  alignas(64) float slot_sums[kMaxSize * kLanes] = {};
  float* grad_scale = sums + 3 * pitch;

  s.load(grad.state, student, flowing, span.stop - span.start);
  for (int64_t row = span.stop - 1, t = row - span.start; t >= 0; --row, --t) {
    const int64_t slot = row * problem.slots + s.first, earlier = greater(row - 1, span.start);
    const float *weights = in.weights + slot, *pool = in.pool + s.first, *memory = memories.at(t);
    const float *erase = s.gate(kErase, row), *mix = s.gate(kMix, row), *add = s.gate(kAdd, row);
    const float* blend = in.lags ? s.gate(kBlend, row) : memory;
    const RoundTape tape = s.vectors(row);
    const float *scale = tape.scale(in.rounds), *grad_next = flowing.at(t + 1);
    float *grad_memory = flowing.at(t), *hidden = work + (1 + t % together) * s.plane;
    float *grad_erase = hidden + stack, *grad_mix = hidden + 2 * stack;
    float* grad_add = hidden + 3 * stack;

    s.each_column(
        [&](int j) { vec(grad_read + j) = load_first(grad.reads + row * s.dim + j, s.dim - j); });
    for (int n = 0; n < count; ++n) {
      Vec sum{};
      const Vec weight = splat(weights[n]);
      for (int j = 0, at = n * pitch; j < pitch; j += kLanes, at += kLanes) {
        const Vec h = clamp<Vec>(vec(blend + at) * vec(scale + j), kMemoryLimit);
        const auto g =
            gates_backward<Vec>(vec(grad_next + at), h, weight, vec(erase + at), vec(add + at));
        sum += g.weight + vec(grad_read + j) * vec(memory + at);
        vec(hidden + at) = h;
        vec(grad_erase + at) = g.erase;
        vec(grad_add + at) = g.add;
        vec(grad_hidden + at) = g.hidden;
      }
      vec(slot_sums + n * kLanes) = sum;
    }
    sum_lanes(slot_sums, count, grad.weights + slot);

    s.apply(grad_add, kAddMix, nullptr, grad_mix, mix);
    s.each_element(
        [=](int, int, int at) { vec(grad_mix + at) *= sigmoid_slope<Vec>(vec(mix + at)); });
    s.add_to(grad_add, kAddMemory, grad_hidden, s.gate(kAdd, earlier));
    s.add_to(grad_mix, kMixMemory, grad_hidden, memories.at(greater<int64_t>(t - 1, 0) - in.lags));
    s.add_to(grad_erase, kEraseMemory, grad_hidden, s.gate(kErase, earlier));
    if (t % together == 0) {
      const int steps = lesser<int64_t>(together, span.stop - row);
      s.sum_outer(grad_add, mix, products, kAddMix, steps);
      s.sum_outer(grad_add, hidden, products, kAddMemory, steps);
      s.sum_outer(grad_mix, hidden, products, kMixMemory, steps);
      s.sum_outer(grad_erase, hidden, products, kEraseMemory, steps);
    }

    for (int j = 0; j < pitch; j += kLanes) {
      Vec erase_sum{}, mix_sum{}, add_sum{}, scale_sum{};
      const Vec factor = vec(scale + j);
      for (int n = 0, at = j; n < count; ++n, at += pitch) {
        const Vec unclamped = clamp_backward<Vec>(vec(grad_hidden + at), vec(blend + at) * factor);
        vec(grad_hidden + at) = unclamped * factor;
        scale_sum += unclamped * vec(blend + at);
        erase_sum += vec(grad_erase + at);
        mix_sum += vec(grad_mix + at);
        add_sum += vec(grad_add + at);
      }
      vec(sums + kEraseBias * pitch + j) = erase_sum;
      vec(sums + kMixBias * pitch + j) = mix_sum;
      vec(sums + kAddBias * pitch + j) = add_sum;
      vec(grad_scale + j) = scale_sum;
    }
    team.sum(sums, 4 * pitch);
    float* signals = team.rank == 0 ? grad.signals + row * signal_count * pitch : own_signals;
    std::memcpy(signals, sums, 3 * pitch * sizeof(float));
    s.apply_vector(sums + kEraseBias * pitch, kEraseValue, nullptr, grad_value);
    s.apply_vector(sums + kMixBias * pitch, kMixValue, grad_value, grad_value);
    run_rounds_backward(s, tape, signals, grad_value, grad_scale, grad_pooled);
    if (team.rank == 0)
      s.each_column([&](int j) {
        store_first(grad.values + row * s.dim + j, s.dim - j, vec(grad_value + j));
      });

    float* history_sum = signals + kHistoryBias * pitch;
    clear(history_sum, pitch);
    for (int n = 0, lags = in.lags; n < count; ++n) {
      Vec sum{};
      const Vec weight = splat(weights[n]), pool_weight = splat(pool[n]);
      for (int j = 0, at = n * pitch; j < pitch; j += kLanes, at += kLanes) {
        const Vec grad_blend = vec(grad_hidden + at) + pool_weight * vec(grad_pooled + j);
        sum += vec(grad_pooled + j) * vec(blend + at);
        if (lags) {
          const Vec before = grad_blend * sigmoid_slope<Vec>(vec(blend + at));
          vec(grad_hidden + at) = before;
          vec(history_sum + j) += before;
          vec(grad_memory + at) += weight * vec(grad_read + j);
        } else {
          vec(grad_memory + at) = grad_blend + weight * vec(grad_read + j);
        }
      }
      vec(slot_sums + n * kLanes) = sum;
    }
    sum_lanes(slot_sums, count, grad.pool + slot);
    if (!in.lags) continue;
    team.sum(history_sum, pitch);
    for (int lag = 0; lag <= in.lags; ++lag) {
      // The oldest memory takes over the plane that held this step's incoming gradient.
      const float* upcoming = s.gate(lag ? kMix : kBlend, earlier);
      if (lag == in.lags)
        s.apply(grad_hidden, kHistory + lag, nullptr, flowing.at(t - lag), upcoming);
      else
        s.add_to(grad_hidden, kHistory + lag, flowing.at(t - lag), upcoming);
      s.sum_outer(grad_hidden, memories.at(t - lag), products, kHistory + lag);
    }
  }
  s.store(flowing, 0, grad.incoming, student);
  s.move_edges_into_place(products);
  if (team.rank != 0) return;
  sum_vector_matrices(s, span, grad.signals, products);
  clear_padding(grad.weights, span, problem.slots);
  clear_padding(grad.pool, span, problem.slots);
  clear_padding(grad.values, span, s.dim);
  clear_padding(grad.signals, span, signal_count * pitch);
}

}  // namespace ktfast::KT_ISA
