// AKT's monotonic attention, in tiles of 32 queries by 32 keys. Equations as in Tsutsumi et al.
//
// A block takes one head of one window, and 32 of that head's columns; the blocks of a wider head
// each work out the scores for themselves. A tile of queries meets its keys from the latest to the
// earliest, carrying the plain softmax's sum over later steps. Forward needs a pass before that,
// for that softmax's normaliser, and deals the tiles of queries among `parts` blocks. Backward
// reads the normalisers, and keeps a window's queries in one block, so that each element of the
// keys' and values' gradients is summed by one thread, in order. On tensor cores it scales the
// reads' gradient for each tile of queries.
#pragma once

#include "../draws.h"
#include "tiles.h"

namespace ktfast {

// Shared memory has the products' scratch, the warps' maxima, and then the tiles.
constexpr int kForwardTiles = 4, kBackwardTiles = 5;
template <class Tiles>
constexpr int kMaximaFloats = Tiles::kScalesGradients ? 8 : 0;
template <class Tiles>
constexpr int attention_bytes(int tiles) {
  return sizeof(float) * (Tiles::kScratchFloats + kMaximaFloats<Tiles>)+tiles * Tiles::kSize *
         sizeof(typename Tiles::Element);
}

constexpr float kLowest = -1e30f;

KT_INLINE int strips_of(const Problem& problem) { return (problem.dim + kSide - 1) / kSide; }

// What a thread knows of one of its four queries.
struct Query {
  int step, latest;  // the latest key that it sees; -1 past the window's end
  float rate;
  uint32_t draws;
  Normalisers norm;
  float later;  // the plain softmax's sum over the tiles so far
};

template <class Tiles>
struct AttentionHead : TilePlace {
  using Element = typename Tiles::Element;

  float* const shared = reinterpret_cast<float*>(shared_memory());
  const Tiles products{shared};
  const AttentionInputs& in;
  const Draws draws;
  const bool aligned;  // every quad of a row can be moved in one access
  const int heads, width, strips, strip, head;
  const Span span;
  const int steps;
  const float scale;

  KT_DEVICE AttentionHead(const Problem& problem, const AttentionInputs& in, unsigned task,
                          bool aligned)
      : in(in),
        draws(in.dropout, in.seed ? *in.seed : 0),
        aligned(aligned),
        heads(problem.slots),
        width(problem.dim),
        strips(strips_of(problem)),
        strip(task % strips),
        head(task / strips % heads),
        span(problem.span(task / strips / heads)),
        steps(span.stop - span.start),
        scale(reciprocal(square_root(width))) {}

  KT_DEVICE Element* tile(int index) const {
    return reinterpret_cast<Element*>(shared + Tiles::kScratchFloats + kMaximaFloats<Tiles>) +
           index * Tiles::kSize;
  }
  KT_DEVICE int64_t entry(int step) const { return (span.start + step) * heads + head; }
  KT_DEVICE bool reports(const Query& q) const {
    return strip == 0 && across == 0 && q.step < steps;
  }

  // body(i, the offset of row i, how many of its columns exist), for the thread's patch of a tile.
  template <class Body>
  KT_DEVICE void each_row(int first, int of_strip, Body body) const {
    const int step = first + down * kQuad, column = of_strip * kSide + across * kQuad;
    const int64_t corner = entry(step) * width + column;
    KT_EACH(i, kQuad) body(i, corner + i * heads * width, step + i < steps ? width - column : 0);
  }
  KT_DEVICE Patch fetch(const float* rows, int first, int of_strip) const {
    Patch patch{};
    if (aligned)
      each_row(first, of_strip, [&](int i, int64_t at, int count) {
        if (count > 0) patch[i] = load(rows + at);
      });
    else
      each_row(first, of_strip, [&](int i, int64_t at, int count) {
        KT_EACH(c, kQuad) if (c < count) patch[i][c] = rows[at + c];
      });
    return patch;
  }
  KT_DEVICE void write(float* rows, int first, const Patch& patch) const {
    if (aligned)
      each_row(first, strip, [&](int i, int64_t at, int count) {
        if (count > 0) store(rows + at, patch[i]);
      });
    else
      each_row(first, strip, [&](int i, int64_t at, int count) {
        KT_EACH(c, kQuad) if (c < count) rows[at + c] = patch[i][c];
      });
  }

  // The dot products of 32 rows of `factor * left` with 32 of `right`. The block's own strip goes
  // last, and so stays in the two tiles. The left one is kept from the diagonal on.
  KT_DEVICE Patch dots(const float* left, int first, const float* right, int from, Element* tiles,
                       float factor = 1) const {
    Patch sums{};
    KT_NO_UNROLL
    for (int done = 1; done <= strips; ++done) {
      const int next = strip + done - (strip + done < strips ? 0 : strips);
      const Patch arriving = fetch(right, from, next);
      barrier();
      if (from == first || strips > 1) products.put(tiles, factor * fetch(left, first, next));
      products.put(tiles + Tiles::kSize, arriving);
      barrier();
      products.add_dots(sums, tiles, tiles + Tiles::kSize, width - next * kSide);
    }
    return sums;
  }
  KT_DEVICE Patch scores(int first, int from, Element* tiles) const {
    return scale * dots(in.queries, first, in.keys, from, tiles);
  }

  KT_DEVICE Array<Query, kQuad> queries_from(int first) const {
    Array<Query, kQuad> queries;
    KT_EACH(i, kQuad) {
      const int step = first + down * kQuad + i;
      queries[i] = {step,
                    step < steps ? step - in.strict : -1,
                    step < steps ? in.rates[entry(step)] : 0,
                    draws.start<uint32_t>(entry(step)),
                    {kLowest, 0, kLowest, 0},
                    0};
    }
    return queries;
  }

  // The functions below take one query, and its scores for four keys from `key` on.
  KT_DEVICE static float highest(const Query& q, int key, const Quad& scores, float top) {
    KT_EACH(j, kQuad) top = key + j <= q.latest ? fmaxf(top, scores[j]) : top;
    return top;
  }
  KT_DEVICE static Quad powers(const Query& q, int key, const Quad& scores, float top) {
    Quad result;
    KT_EACH(j, kQuad) result[j] = exponential(key + j <= q.latest ? scores[j] - top : kLowest);
    return result;
  }

  struct Faded {
    Quad fading, scores, distance;  // the distance is zero where the floor holds
  };
  // (13) and (12)
  KT_DEVICE Faded fade(Query& q, int key, const Quad& scores) const {
    const Quad shares = powers(q, key, scores, q.norm.plain_top);
    float all = total(shares), later = q.later + sum_further(all);
    q.later += all;
    const float behind = q.step - key;
    Faded result;
    KT_UNROLL
    for (int j = kQuad - 1; j >= 0; --j) {
      const float distance = square_root(later * q.norm.plain_unit * (behind - j));
      const float fading = exponential(distance * -q.rate);
      result.fading[j] = fading < in.floor ? in.floor : fading;
      result.distance[j] = fading < in.floor ? 0 : distance;
      result.scores[j] = scores[j] * result.fading[j];
      later += shares[j];
    }
    return result;
  }

  // Dropout's factors on a patch of weights. One branch for all four queries lets the compiler
  // interleave the rest of their work.
  KT_DEVICE Patch gains(const Array<Query, kQuad>& queries, int key) const {
    Patch result;
    KT_EACH(i, kQuad) KT_EACH(j, kQuad) result[i][j] = 1;
    if (draws.threshold) KT_EACH(i, kQuad) KT_EACH(j, kQuad) {
        result[i][j] = draws.keeps(queries[i].draws + key + j) ? draws.gain : 0;
      }
    return result;
  }

  KT_DEVICE static float inverse(float sum) { return sum > 0 ? reciprocal(sum) : 0; }
};

template <class Tiles>
KT_KERNEL(kTileThreads, 4)
void attention_forward_kernel(Problem problem, AttentionInputs in, int parts, bool aligned) {
  // The last parts have the most keys, and start first.
  const unsigned tasks = problem.students * problem.slots * strips_of(problem);
  const int part = parts - 1 - unsigned(block_index()) / tasks;
  const AttentionHead<Tiles> h(problem, in, unsigned(block_index()) % tasks, aligned);
  auto *const tiles = h.tile(0), *const values = h.tile(2), *const weights = h.tile(3);

  for (int first = part * kSide; first < h.steps; first += parts * kSide) {
    Array<Query, kQuad> queries = h.queries_from(first);
    Quad sums{};
    for (int from = first; from >= 0; from -= kSide) {
      const Patch scores = h.scores(first, from, tiles);
      const int key = from + h.across * kQuad;
      KT_EACH(i, kQuad) {
        Query& q = queries[i];
        const float top = h.highest(q, key, scores[i], q.norm.plain_top);
        sums[i] =
            sums[i] * exponential(q.norm.plain_top - top) + total(h.powers(q, key, scores[i], top));
        q.norm.plain_top = top;
      }
    }
    KT_EACH(i, kQuad) {
      Normalisers& norm = queries[i].norm;
      const float top = h.row_max(norm.plain_top);
      norm.plain_unit = h.inverse(h.row_sum(sums[i] * exponential(norm.plain_top - top)));
      norm.plain_top = top;
    }

    Patch reads{};
    sums = {};
    for (int from = first; from >= 0; from -= kSide) {
      const Patch arriving = h.fetch(in.values, from, h.strip);
      Patch patch = h.scores(first, from, tiles);
      const int key = from + h.across * kQuad;
      const Patch gains = h.gains(queries, key);
      KT_EACH(i, kQuad) {  // (11), rescaling what is summed so far whenever the top rises
        Query& q = queries[i];
        const Quad faded = h.fade(q, key, patch[i]).scores;
        const float top = h.row_max(h.highest(q, key, faded, q.norm.top));
        const float shrink = exponential(q.norm.top - top);
        const Quad powers = h.powers(q, key, faded, top);
        q.norm.top = top;
        sums[i] = sums[i] * shrink + total(powers);
        reads[i] = shrink * reads[i];
        KT_EACH(j, kQuad) patch[i][j] = powers[j] * gains[i][j];
      }
      h.products.put(values, arriving);
      h.products.put(weights, patch);
      barrier();
      h.products.add_product(reads, weights, values, h.steps - from);
    }
    KT_EACH(i, kQuad) {
      Query& q = queries[i];
      q.norm.unit = h.inverse(h.row_sum(sums[i]));
      reads[i] = q.norm.unit * reads[i];
      if (h.reports(q)) in.normalisers[h.entry(q.step)] = q.norm;
    }
    h.write(in.reads, first, reads);
  }
  if (part || h.head || h.strip) return;
  clear_padding(in.reads, h.span, h.heads * h.width);
  clear_padding(&in.normalisers->plain_top, h.span, h.heads * kNormalisers);
}

template <class Tiles>
KT_KERNEL(kTileThreads, 3)
void attention_backward_kernel(Problem problem, AttentionInputs in, AttentionGradients grad,
                               bool aligned) {
  const AttentionHead<Tiles> h(problem, in, block_index(), aligned);
  // The values' tile follows d_reads, and the scores' gradients take it over.
  auto *const d_reads = h.tile(0), *const d_scores = h.tile(1), *const asking = h.tile(2);
  auto *const keys = h.tile(3), *const weights = h.tile(4);

  for (int first = 0; first < h.steps; first += kSide) {
    Array<Query, kQuad> queries = h.queries_from(first);
    Quad means{}, d_rates{};  // a mean of the weights' gradients is the read times its gradient
    float largest = 0;
    for (int strip = 0; strip < h.strips; ++strip) {
      const Patch read = h.fetch(in.reads, first, strip),
                  d_read = h.fetch(grad.reads, first, strip);
      KT_EACH(i, kQuad) means[i] += dot(read[i], d_read[i]);
      KT_EACH(i, kQuad) largest = largest_magnitude(d_read[i], largest);
    }
    Scaling scaling;
    if constexpr (Tiles::kScalesGradients)
      scaling = block_scaling(largest, h.shared + Tiles::kScratchFloats);
    KT_EACH(i, kQuad) {
      means[i] = scaling.up * h.row_sum(means[i]);
      if (queries[i].step < h.steps) queries[i].norm = in.normalisers[h.entry(queries[i].step)];
    }

    Patch d_queries{};
    for (int from = first; from >= 0; from -= kSide) {
      Patch d_patch = h.dots(grad.reads, first, in.values, from, d_reads, scaling.up);
      Patch patch = h.scores(first, from, asking), d_keys{}, d_values{};
      if (from < first) {
        d_keys = h.fetch(grad.keys, from, h.strip);
        d_values = h.fetch(grad.values, from, h.strip);
      }
      const int key = from + h.across * kQuad;
      const Patch gains = h.gains(queries, key);
      KT_EACH(i, kQuad) {
        Query& q = queries[i];
        const auto faded = h.fade(q, key, patch[i]);
        const Quad weight = q.norm.unit * h.powers(q, key, faded.scores, q.norm.top);
        KT_EACH(j, kQuad) {
          const float d_faded = weight[j] * (d_patch[i][j] * gains[i][j] - means[i]);
          d_rates[i] -= d_faded * faded.scores[j] * faded.distance[j];
          d_patch[i][j] = d_faded * faded.fading[j] * h.scale;
          patch[i][j] = weight[j] * gains[i][j];
        }
      }
      h.products.put(weights, patch);
      h.products.put(d_scores, d_patch);
      barrier();
      h.products.add_outer(d_values, weights, d_reads, h.steps - first, scaling.down);
      h.write(grad.values, from, d_values);
      h.products.add_outer(d_keys, d_scores, asking, h.steps - first, scaling.down);
      h.write(grad.keys, from, d_keys);
      h.products.add_product(d_queries, d_scores, keys, h.steps - from, scaling.down);
    }
    h.write(grad.queries, first, d_queries);
    KT_EACH(i, kQuad) {
      const float d_rate = scaling.down * h.row_sum(d_rates[i]);
      if (h.reports(queries[i])) grad.rates[h.entry(queries[i].step)] = d_rate;
    }
  }
  if (h.head || h.strip) return;
  clear_padding(grad.queries, h.span, h.heads * h.width);
  clear_padding(grad.keys, h.span, h.heads * h.width);
  clear_padding(grad.values, h.span, h.heads * h.width);
  clear_padding(grad.rates, h.span, h.heads);
}

}  // namespace ktfast
