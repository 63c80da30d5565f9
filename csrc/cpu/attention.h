// AKT's monotonic attention, for one head of one window. Equations as in Tsutsumi et al.
//
// Queries are taken two vectors at a time. A vector's lanes are consecutive queries, and the loops
// run over the steps that they attend to, so both softmaxes and the running sum between them need
// no shuffle. Backward computes the weights again, which keeps everything of size steps x steps out
// of memory. Each exponential has a loop to itself, so that the processor overlaps many of them.
#pragma once

#include "../draws.h"
#include "matmul.h"
#include "tasks.h"

namespace ktfast::KT_ISA {

class AttentionHead {
 public:
  AttentionHead(const Problem& problem, const AttentionInputs& in, int64_t window, int head,
                float* work)
      : in_(in),
        draws_(in.dropout, in.seed ? *in.seed : 0),
        span_(problem.span(window)),
        steps_(span_.stop - span_.start),
        heads_(problem.slots),
        width_(problem.dim),
        pitch_(ceil_div(width_, kLanes) * kLanes),
        origin_(span_.start * heads_ + head),
        scale_(1 / __builtin_sqrtf(width_)) {
    for (float** rows : {&queries_, &keys_, &values_, &d_reads_, &d_keys_, &d_values_})
      *rows = std::exchange(work, work + int64_t{steps_} * pitch_);
    for (float** plane : {&scores_, &weights_, &fading_, &distance_, &d_scores_})
      *plane = std::exchange(work, work + int64_t{steps_} * kQueries);
    block_ = work;
    load(in.queries, queries_);
    load(in.keys, keys_);
    load(in.values, values_);
  }

  void forward() {
    for (int first = 0; first < steps_; first += kQueries) {
      similarities(keys_, queries_, first, scale_, scores_);
      for (int step = first; step < seen_by(first); step += kLanes) weigh(queries_from(step));
      store_weighted_sums(weights_, values_, first, in_.reads);
    }
  }

  void backward(const AttentionGradients& grad) {
    load(grad.reads, d_reads_);
    clear(d_keys_, int64_t{steps_} * pitch_);
    clear(d_values_, int64_t{steps_} * pitch_);
    for (int first = 0; first < steps_; first += kQueries) {
      similarities(keys_, queries_, first, scale_, scores_);
      similarities(values_, d_reads_, first, 1, d_scores_);
      for (int step = first; step < seen_by(first); step += kLanes)
        weigh_backward(queries_from(step), grad.rates);
      spread(weights_, d_reads_, first, d_values_);
      spread(d_scores_, queries_, first, d_keys_);
      store_weighted_sums(d_scores_, keys_, first, grad.queries);
    }
    store(d_keys_, 0, steps_, grad.keys);
    store(d_values_, 0, steps_, grad.values);
  }

 private:
  static constexpr int kQueries = 2 * kLanes;

  // One vector of a block's queries. `seen` covers the whole block.
  struct Queries {
    int first, count, seen;
    Vec step, latest, rate;
    Words draws;

    KT_INLINE Vec& of(float* plane, int t) const {
      return vec(plane + t * kQueries + (first & kLanes));
    }
    KT_INLINE Vec if_visible(int t, Vec x, Vec other = Vec{}) const {
      return splat(t) <= latest ? x : other;
    }
  };

  Queries queries_from(int first) const {
    Queries q{first, lesser(kLanes, steps_ - first), seen_by(first & ~kLanes), {}, {}, {}, {}};
    for (int lane = 0; lane < q.count; ++lane) {
      q.step[lane] = first + lane;
      q.rate[lane] = in_.rates[entry(first + lane)];
      q.draws[lane] = entry(first + lane);
    }
    q.latest = q.step - float(in_.strict);
    q.draws = draws_.start(q.draws);
    return q;
  }

  // Turns scores into weights, and records both softmaxes' normalisers.
  void weigh(const Queries q) {
    const Vec lowest = splat(-1e30f);
    const auto highest = [&](float* plane) {
      Vec top = lowest;
      for (int t = 0; t < q.seen; ++t) top = greater(top, q.if_visible(t, q.of(plane, t), lowest));
      return top;
    };
    const auto inverse = [](Vec sum) { return sum > 0 ? 1 / sum : Vec{}; };
    float *const scores = scores_, *const fading = fading_, *const weights = weights_;

    const Vec plain_top = highest(scores), plain_unit = inverse(sum_later(q, plain_top));
    fade(q, plain_unit);
    for (int t = 0; t < q.seen; ++t) q.of(scores, t) *= q.of(fading, t);
    const Vec top = highest(scores);
    Vec sum{};
    for (int t = 0; t < q.seen; ++t)  // (11)
      sum += q.of(weights, t) = q.if_visible(t, exp(q.of(scores, t) - top));
    const Vec unit = inverse(sum);
    each_gain(q, [&](int t, Vec gain) { q.of(weights, t) *= unit * gain; });
    for (int lane = 0; lane < q.count; ++lane)
      in_.normalisers[entry(q.first + lane)] = {plain_top[lane], plain_unit[lane], top[lane],
                                                unit[lane]};
  }

  // Fills the weights, and turns their gradients in d_scores_ into those of the dot products.
  void weigh_backward(const Queries q, float* d_rates) {
    Vec plain_top{}, plain_unit{}, top{}, unit{}, mean{}, d_rate{};
    for (int lane = 0; lane < q.count; ++lane) {
      const Normalisers& saved = in_.normalisers[entry(q.first + lane)];
      plain_top[lane] = saved.plain_top;
      plain_unit[lane] = saved.plain_unit;
      top[lane] = saved.top;
      unit[lane] = saved.unit;
      mean[lane] = mean_gradient(q.first + lane);
    }
    sum_later(q, plain_top);
    fade(q, plain_unit);
    float *const scores = scores_, *const fading = fading_, *const weights = weights_;
    float *const distance = distance_, *const d_scores = d_scores_;
    for (int t = 0; t < q.seen; ++t)
      q.of(weights, t) = q.if_visible(t, exp(q.of(scores, t) * q.of(fading, t) - top) * unit);
    each_gain(q, [&, scale = scale_](int t, Vec gain) {
      const Vec d_score = q.of(weights, t) * (q.of(d_scores, t) * gain - mean) * q.of(fading, t);
      d_rate -= d_score * q.of(scores, t) * q.of(distance, t);
      q.of(d_scores, t) = d_score * scale;
      q.of(weights, t) *= gain;
    });
    for (int lane = 0; lane < q.count; ++lane) d_rates[entry(q.first + lane)] = d_rate[lane];
  }

  // The weights' gradients, averaged by the weights, which is the read times its gradient.
  float mean_gradient(int step) const {
    const float* read = in_.reads + entry(step) * width_;
    Vec sum{};
    for (int j = 0; j < width_; j += kLanes)
      sum += load_first(read + j, width_ - j) * vec(row(d_reads_, step) + j);
    return total(sum);
  }

  // Leaves in distance_ the plain softmax's sum over later steps, before it is normalised, and
  // returns the whole. Summing from the end keeps small shares accurate.
  Vec sum_later(const Queries q, Vec top) {
    float *const scores = scores_, *const distance = distance_;
    Vec sum{};
    for (int t = q.seen - 1; t >= 0; --t) {
      q.of(distance, t) = sum;
      sum += q.if_visible(t, exp(q.of(scores, t) - top));
    }
    return sum;
  }

  // (13) and (12). Where the floor holds, the rate has no gradient, so the distance is left as
  // zero.
  void fade(const Queries q, Vec unit) {
    float *const fading = fading_, *const distance = distance_;
    const Vec floor = splat(in_.floor);
    for (int t = 0; t < q.seen; ++t)
      q.of(distance, t) = sqrt(q.of(distance, t) * unit * (q.step - float(t)));
    for (int t = 0; t < q.seen; ++t) {
      const Vec faded = exp(q.of(distance, t) * -q.rate);
      q.of(fading, t) = faded < floor ? floor : faded;
      q.of(distance, t) = faded < floor ? Vec{} : q.of(distance, t);
    }
  }

  // body(t, dropout's factor on the weights of step t)
  template <class Body>
  KT_INLINE void each_gain(const Queries& q, Body body) const {
    const Draws draws = draws_;
    if (draws.threshold == 0)
      for (int t = 0; t < q.seen; ++t) body(t, splat(1));
    else
      for (int t = 0; t < q.seen; ++t)
        body(t, draws.keeps(q.draws + uint32_t(t)) ? splat(draws.gain) : Vec{});
  }

  int seen_by(int first) const { return lesser(first + kQueries, steps_); }
  int64_t entry(int step) const { return origin_ + int64_t{step} * heads_; }  // in [L, heads]
  float* row(float* rows, int step) const { return rows + int64_t{step} * pitch_; }

  void load(const float* from, float* rows) const {
    for (int step = 0; step < steps_; ++step)
      for (int j = 0; j < width_; j += kLanes)
        vec(row(rows, step) + j) = load_first(from + entry(step) * width_ + j, width_ - j);
  }
  void store(const float* rows, int first, int count, float* to) const {
    copy_rows(rows, pitch_, to + entry(first) * width_, heads_ * width_, count, width_);
  }

  // plane[t, i] = factor * rows[t] . queries[first + i]
  void similarities(const float* rows, float* queries, int first, float factor, float* plane) {
    const int seen = seen_by(first), count = seen - first;
    if (count < kQueries) clear(block_, width_ * kQueries);
    for (int i = 0; i < count; ++i)
      for (int j = 0; j < width_; ++j)
        block_[j * kQueries + i] = factor * row(queries, first + i)[j];
    multiply({rows, pitch_, 1, block_, nullptr, 0, plane, seen, width_, kQueries, plane,
              count > kLanes ? kQueries : kLanes});
  }

  // to[first + i] = the sum over t of plane[t, i] * rows[t]
  void store_weighted_sums(const float* plane, const float* rows, int first, float* to) {
    const int seen = seen_by(first);
    multiply({plane, 1, kQueries, rows, nullptr, 0, block_, seen - first, seen, pitch_, block_});
    store(block_, first, seen - first, to);
  }

  // sums[t] += the sum over i of plane[t, i] * queries[first + i]
  void spread(const float* plane, float* queries, int first, float* sums) const {
    const int seen = seen_by(first);
    multiply({plane, kQueries, 1, row(queries, first), sums, pitch_, sums, seen, seen - first,
              pitch_, sums});
  }

  const AttentionInputs& in_;
  const Draws draws_;
  const Span span_;
  const int steps_, heads_, width_, pitch_;
  const int64_t origin_;
  const float scale_;
  float *queries_, *keys_, *values_, *d_reads_, *d_keys_, *d_values_;  // [steps, pitch]
  float *scores_, *weights_, *fading_, *distance_, *d_scores_;         // [steps, kQueries]
  float* block_;  // [width, kQueries], or [kQueries, pitch]
};

static void attention_forward(const Problem& problem, const AttentionInputs& in, int64_t window,
                              int head, float* work) {
  AttentionHead(problem, in, window, head, work).forward();
  if (head != 0) return;
  clear_padding(in.reads, problem.span(window), problem.slots * problem.dim);
  clear_padding(&in.normalisers->plain_top, problem.span(window), problem.slots * kNormalisers);
}

static void attention_backward(const Problem& problem, const AttentionInputs& in,
                               const AttentionGradients& grad, int64_t window, int head,
                               float* work) {
  AttentionHead(problem, in, window, head, work).backward(grad);
  if (head != 0) return;
  for (float* rows : {grad.queries, grad.keys, grad.values})
    clear_padding(rows, problem.span(window), problem.slots * problem.dim);
  clear_padding(grad.rates, problem.span(window), problem.slots);
}

}  // namespace ktfast::KT_ISA
