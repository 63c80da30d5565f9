// An LSTM's recurrence, for a cohort of students who take each step together.
//
// The cohort is sorted longest first, so those still going are the first rows of its buffers, and a
// step is one product with the recurrent matrix. Each member of the team takes a range of hidden
// units, so that its part of the matrix stays in its own cache, and the team meets once a step.
// The products with the inputs, and the matrix's gradient, are large ones that Python does.
#pragma once

#include "matmul.h"
#include "tasks.h"

namespace ktfast::KT_ISA {

constexpr int kPanel = kPanelVectors * kLanes;

// One team member's view of a cohort. Its units are [first, last), in whole `granule`s.
struct LstmUnits {
  const Problem& problem;
  const Lstm& io;
  const Cohort cohort;
  const int dim, pitch, first, last;
  const int64_t plane;

  LstmUnits(const Problem& problem, const Lstm& io, Cohort cohort, const Team& team, int granule)
      : problem(problem),
        io(io),
        cohort(cohort),
        dim(problem.dim),
        pitch(ceil_div(dim, kPanel) * kPanel),
        first(ceil_div(dim, granule) * team.rank / team.size * granule),
        last(lesser<int>(ceil_div(dim, granule) * (team.rank + 1) / team.size * granule, dim)),
        plane(int64_t{cohort.count} * pitch) {}

  int64_t length(int i) const { return cohort.spans[i].stop - cohort.spans[i].start; }
  int still_going(int64_t step) const {
    int count = 0;
    while (count < cohort.count && length(count) > step) ++count;
    return count;
  }
  float* taped(int64_t row) const { return io.tape + row * kLstmTaped * pitch; }

  void load(const float* states, int i, float* to) const {
    const float* from = states + cohort.students[i] * dim;
    for (int j = first; j < last; j += kLanes)
      vec(to + int64_t{i} * pitch + j) = load_first(from + j, dim - j);
  }
  void store(const float* from, int i, float* states) const {
    copy_rows(from + int64_t{i} * pitch + first, 0, states + cohort.students[i] * dim + first, 0, 1,
              last - first);
  }

  // out[:, from:to] = left @ matrix[:, from:to]. Every other step takes the panels in reverse, and
  // so begins with those still in the cache.
  void apply(const float* left, int stride, int rows, int depth, float* out, int out_stride,
             int from, int to, int64_t step) const {
    const int panels = ceil_div(to - from, kPanel);
    for (int p = 0; p < panels; ++p) {
      const int64_t column = from + (step % 2 ? panels - 1 - p : p) * kPanel;
      multiply({left, stride, 1, io.panels + column * depth, nullptr, 0, out + column, rows, depth,
                out_stride, out + column, kPanel, kPanel});
    }
  }
};

static void lstm_forward(const Problem& problem, const Lstm& io, Cohort cohort, Team& team,
                         float* work) {
  const LstmUnits s(problem, io, cohort, team, kLanes);
  const int dim = s.dim, pitch = s.pitch;
  float *cells = work, *sums = work + 3 * s.plane;
  const auto hiddens = [&](int64_t step) { return work + (1 + step % 2) * s.plane; };

  for (int i = 0; i < cohort.count; ++i) {
    s.load(io.given_hidden, i, hiddens(0));
    s.load(io.given_cell, i, cells);
  }
  for (int64_t t = 0; t < s.length(0); ++t) {
    const int going = s.still_going(t);
    team.wait();
    s.apply(hiddens(t), pitch, going, dim, sums, 4 * pitch, 4 * s.first,
            4 * ceil_div(s.last, kLanes) * kLanes, t);
    for (int64_t i = 0; i < going; ++i) {
      const int64_t row = cohort.spans[i].start + t;
      const float *inputs = io.gates + row * 4 * dim, *hidden = hiddens(t) + i * pitch;
      float *gates = sums + i * 4 * pitch, *cell = cells + i * pitch;
      float *next = hiddens(t + 1) + i * pitch, *before = io.before + row * dim;
      float* tape = io.tape ? s.taped(row) : nullptr;
      for (int j = s.first; j < s.last; j += kLanes) {
        KT_UNROLL
        for (int g = 0; g < 4; ++g) {
          Vec& gate = vec(gates + 4 * j + g * kLanes);
          const Vec sum = gate + load_first(inputs + g * dim + j, dim - j);
          gate = g == kCandidate ? tanh(sum) : sigmoid(sum);
        }
      }
      for (int j = s.first; j < s.last; j += kLanes) {
        const auto gate = [&](int g) { return vec(gates + 4 * j + g * kLanes); };
        const Vec kept = gate(kForget) * vec(cell + j);
        const Vec after = kept + gate(kInput) * gate(kCandidate), squashed = tanh(after);
        if (tape) {
          Vec* saved = &vec(tape + kLstmTaped * j);
          KT_UNROLL
          for (int g = 0; g < 4; ++g) saved[g] = gate(g);
          saved[kKept] = kept;
          saved[kSquashed] = squashed;
        }
        store_first(before + j, dim - j, vec(hidden + j));
        vec(cell + j) = after;
        vec(next + j) = gate(kOutput) * squashed;
      }
    }
  }
  for (int i = 0; i < cohort.count; ++i) {
    s.store(hiddens(s.length(i)), i, io.hidden);
    s.store(cells, i, io.cell);
  }
}

static void lstm_backward(const Problem& problem, const Lstm& io, Cohort cohort, Team& team,
                          float* work) {
  const LstmUnits s(problem, io, cohort, team, kPanel);
  const int dim = s.dim, pitch = s.pitch;
  float *d_cells = work, *d_hiddens = work + s.plane;

  for (int i = 0; i < cohort.count; ++i) {
    s.load(io.given_hidden, i, d_hiddens);
    s.load(io.given_cell, i, d_cells);
  }
  for (int64_t t = s.length(0) - 1; t >= 0; --t) {
    const int going = s.still_going(t);
    float* shared = work + (2 + t % 2 * 4) * s.plane;
    for (int64_t i = 0; i < going; ++i) {
      const int64_t row = cohort.spans[i].start + t;
      const float *tape = s.taped(row), *d_hidden = d_hiddens + i * pitch;
      float *d_cell = d_cells + i * pitch, *d_gates = shared + i * 4 * pitch;
      float* d_inputs = io.gates + row * 4 * dim;
      for (int j = s.first; j < s.last; j += kLanes) {
        const Vec* saved = &vec(tape + kLstmTaped * j);
        const Vec d_after =
            vec(d_cell + j) + vec(d_hidden + j) * saved[kOutput] * tanh_slope(saved[kSquashed]);
        const auto put = [&](int g, Vec grad) {
          store_first(d_gates + g * dim + j, dim - j, grad);
          store_first(d_inputs + g * dim + j, dim - j, grad);
        };
        put(kInput, d_after * saved[kCandidate] * sigmoid_slope(saved[kInput]));
        put(kForget, d_after * saved[kKept] * (1.0f - saved[kForget]));
        put(kCandidate, d_after * saved[kInput] * tanh_slope(saved[kCandidate]));
        put(kOutput, vec(d_hidden + j) * saved[kSquashed] * sigmoid_slope(saved[kOutput]));
        vec(d_cell + j) = d_after * saved[kForget];
      }
    }
    team.wait();
    s.apply(shared, 4 * pitch, going, 4 * dim, d_hiddens, pitch, s.first, s.last, t);
    for (int64_t i = 0; i < going; ++i) {
      const float* d_before = io.before + (cohort.spans[i].start + t) * dim;
      for (int j = s.first; j < s.last; j += kLanes)
        vec(d_hiddens + i * pitch + j) += load_first(d_before + j, dim - j);
    }
  }
  for (int i = 0; i < cohort.count; ++i) {
    s.store(d_hiddens, i, io.hidden);
    s.store(d_cells, i, io.cell);
  }
}

}  // namespace ktfast::KT_ISA
