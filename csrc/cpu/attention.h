// AKT's monotonic attention, for one head of one window. The keys are the queries too.
//
// A vector's lanes are consecutive queries, and the loops run over the steps that they attend to,
// so both softmaxes and the running sum between them need no shuffle. Backward computes the weights
// again, which keeps everything of size steps x steps out of memory.
#pragma once

#include "matmul.h"
#include "tasks.h"

namespace ktfast::KT_ISA {

class AttentionHead {
 public:
  AttentionHead(const Problem& problem, const Attention& io, int64_t window, int head, float* work)
      : io_(io),
        steps_(problem.span(window).stop - problem.span(window).start),
        width_(problem.dim),
        pitch_(ceil_div(width_, kLanes) * kLanes),
        stride_(problem.slots * width_),
        corner_(problem.span(window).start * stride_ + head * width_),
        scale_(1 / __builtin_sqrtf(width_)),
        rate_(io.rates[head]) {
    for (float** rows : {&keys_, &values_, &d_keys_, &d_values_, &d_reads_})
      *rows = std::exchange(work, work + steps_ * pitch_);
    for (float** plane : {&scores_, &weights_, &fading_, &distance_, &d_scores_})
      *plane = std::exchange(work, work + steps_ * kLanes);
    columns_ = work;
    load(io.keys, keys_);
    load(io.values, values_);
  }

  void forward() {
    for (int first = 0; first < steps_; first += kLanes) {
      const int seen = weigh(first);
      weighted_sum(values_, weights_, seen);
      each_column(first, [&](int step, int j, float read) {
        io_.reads[corner_ + step * stride_ + j] = read;
      });
    }
  }

  // Returns the gradient of the rate.
  float backward() {
    load(io_.reads, d_reads_);
    clear(d_keys_, steps_ * pitch_);
    clear(d_values_, steps_ * pitch_);
    Vec d_rate{};
    for (int first = 0; first < steps_; first += kLanes) {
      const int seen = weigh(first);
      similarities(values_, d_reads_, first, 1, d_scores_);
      Vec mean{};
      for (int i = 0; i < seen * kLanes; i += kLanes)
        mean += vec(weights_ + i) * vec(d_scores_ + i);
      for (int i = 0; i < seen * kLanes; i += kLanes) {
        const Vec d_score = vec(weights_ + i) * (vec(d_scores_ + i) - mean) * vec(fading_ + i);
        d_rate -= d_score * vec(scores_ + i) * vec(distance_ + i);
        vec(d_scores_ + i) = d_score * scale_;
      }
      spread(weights_, d_reads_, first, d_values_);
      spread(d_scores_, keys_, first, d_keys_);
      weighted_sum(keys_, d_scores_, seen);
      each_column(first, [&](int step, int j, float part) { d_keys_[step * pitch_ + j] += part; });
    }
    copy_rows(d_keys_, pitch_, io_.d_keys + corner_, stride_, steps_, width_);
    copy_rows(d_values_, pitch_, io_.d_values + corner_, stride_, steps_, width_);
    float total = 0;
    for (int lane = 0; lane < kLanes; ++lane) total += d_rate[lane];
    return total;
  }

 private:
  // Fills the planes for the queries from `first` on, and returns how many steps they see.
  // Equations as in Tsutsumi et al.
  int weigh(int first) {
    const int seen = seen_by(first);
    similarities(keys_, keys_, first, scale_, scores_);
    Vec query;
    for (int lane = 0; lane < kLanes; ++lane) query[lane] = first + lane;
    const Vec latest = query - float(io_.strict), lowest = splat(-1e30f);
    const auto visible = [&](int step, Vec x, Vec other) {
      return splat(step) <= latest ? x : other;
    };
    const auto at = [](float* plane, int step) -> Vec& { return vec(plane + step * kLanes); };
    const auto share = [](Vec sum) { return sum > 0 ? 1 / sum : Vec{}; };

    Vec top = lowest, sum{};
    for (int t = 0; t < seen; ++t) top = greater(top, visible(t, at(scores_, t), lowest));
    for (int t = seen - 1; t >= 0; --t) {  // (13), from the end so that small shares stay accurate
      at(distance_, t) = sum;
      sum += visible(t, exp(at(scores_, t) - top), Vec{});
    }
    const Vec unit = share(sum);
    for (int t = 0; t < seen; ++t)
      at(distance_, t) = sqrt(at(distance_, t) * unit * greater(query - float(t), Vec{}));
    top = lowest;
    for (int t = 0; t < seen; ++t) {  // (12)
      at(fading_, t) = exp(at(distance_, t) * -rate_);
      top = greater(top, visible(t, at(scores_, t) * at(fading_, t), lowest));
    }
    sum = Vec{};
    for (int t = 0; t < seen; ++t)  // (11)
      sum += at(weights_, t) = visible(t, exp(at(scores_, t) * at(fading_, t) - top), Vec{});
    sum = share(sum);
    for (int t = 0; t < seen; ++t) at(weights_, t) *= sum;
    return seen;
  }

  int seen_by(int first) const { return lesser(first + kLanes, steps_); }

  void load(const float* from, float* rows) {
    if (pitch_ > width_) clear(rows, steps_ * pitch_);
    copy_rows(from + corner_, stride_, rows, pitch_, steps_, width_);
  }

  // plane[t, lane] = factor * rows[t] . queries[first + lane]
  void similarities(const float* rows, const float* queries, int first, float factor,
                    float* plane) {
    clear(columns_, width_ * kLanes);
    each_column(first, [&](int step, int j, float& x) { x = factor * queries[step * pitch_ + j]; });
    product({rows, pitch_, 1, columns_, nullptr, 0, plane, seen_by(first), width_, kLanes, plane});
  }

  // columns[j, lane] = the sum over t of plane[t, lane] * rows[t, j]
  void weighted_sum(const float* rows, const float* plane, int seen) {
    product({rows, 1, pitch_, plane, nullptr, 0, columns_, width_, seen, kLanes, columns_});
  }

  // sums[t] += the sum over lanes of plane[t, lane] * queries[first + lane]
  void spread(const float* plane, const float* queries, int first, float* sums) {
    const int seen = seen_by(first);
    product({plane, kLanes, 1, queries + first * pitch_, sums, pitch_, sums, seen, seen - first,
             pitch_, sums});
  }

  static void product(const Product& p) { multiply_in_tiles<8, 1>(p); }

  template <class Body>
  void each_column(int first, Body body) {
    for (int step = first; step < seen_by(first); ++step)
      for (int j = 0; j < width_; ++j) body(step, j, columns_[j * kLanes + step - first]);
  }

  const Attention& io_;
  const int steps_, width_, pitch_, stride_;
  const int64_t corner_;
  const float scale_, rate_;
  float *keys_, *values_, *d_keys_, *d_values_, *d_reads_;      // [steps, pitch]
  float *scores_, *weights_, *fading_, *distance_, *d_scores_;  // [steps, kLanes]
  float* columns_;                                              // [width, kLanes]
};

static void attend(const Problem& problem, const Attention& io, int64_t window, int head,
                   float* work) {
  AttentionHead task(problem, io, window, head, work);
  if (io.d_rates)
    io.d_rates[window * problem.slots + head] = task.backward();
  else
    task.forward();
}

}  // namespace ktfast::KT_ISA
