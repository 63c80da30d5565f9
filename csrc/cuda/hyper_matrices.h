// The gradients of the hypernetwork's matrices: for each, the sum over all rows of grad.T @ input.
//
// A block takes one part of the rows and one band of one matrix, and Python adds up the parts. It
// stages a few rows of both factors in shared memory at a time; other blocks on the SM cover the
// wait. PyTorch's own product would follow the process's TF32 setting, and could not undo each
// step's scaling.
#pragma once

#include "hyper_block.h"
#include "tensor_cores.h"

namespace ktfast {

// The factors come in groups of `count` rows [P], one group for each step.
template <class Element>
struct Factors {
  int matrix, count;
  int64_t groups;
  const Element *grads, *inputs;
  int grad_stride, input_stride;  // between groups
  const float* scales;            // of each group's grads (see GateTape), or null
};

constexpr int kMostFactors = 10;  // the four gates, and the history with five lags

template <class Element>
struct OuterSums {
  Factors<Element> factors[kMostFactors];
  int count, matrices, parts, pitch;
  int row_stride, strip_stride;  // within a group
  float* out;                    // HyperGradients::matrices
};

template <class Element>
OuterSums<Element> plane_matrices(const Problem& problem, const HyperInputsOf<Element>& in,
                                  const HyperGradients& grad, const GateTape<Element>& tape,
                                  int pitch, int parts) {
  OuterSums<Element> job{{},
                         0,
                         matrix_count(in.lags),
                         parts,
                         pitch,
                         kWarpColumns,
                         problem.slots * kWarpColumns,
                         grad.matrices};
  const int plane = problem.slots * pitch;
  const auto add = [&](int matrix, int64_t steps, const Element* grads, const Element* inputs,
                       const float* scales) {
    job.factors[job.count++] = {matrix, problem.slots, steps, grads, inputs, plane, plane, scales};
  };
  const auto of = [&](const Element* planes, Gate gate) {
    return planes + gate * problem.rows * plane;
  };
  const Element* hidden = of(tape.gates, kBlend);
  add(kEraseMemory, problem.rows, of(tape.gates, kErase), hidden, tape.scales);
  add(kMixMemory, problem.rows, of(tape.gates, kMix), hidden, tape.scales);
  add(kAddMemory, problem.rows, of(tape.gates, kAdd), hidden, tape.scales);
  add(kAddMix, problem.rows, of(tape.gates, kAdd), of(in.gates, kMix), tape.scales);
  for (int lag = 0; in.lags && lag <= in.lags; ++lag)
    add(kHistory + lag, greater<int64_t>(tape.blend_planes(problem, in.lags) - lag, 0),
        tape.blend + lag * plane, in.memories, tape.blend_scales + lag);
  return job;
}

// The three matrices that take d-vectors, which are float32 on tensor cores too.
template <class Element>
OuterSums<float> vector_matrices(const Problem& problem, const HyperInputsOf<Element>& in,
                                 const HyperGradients& grad, int pitch, int parts) {
  OuterSums<float> job{{},    0,     matrix_count(in.lags), parts,
                       pitch, pitch, kWarpColumns,          grad.matrices};
  const RoundTape tape{in.vectors, in.rounds, pitch};
  const auto add = [&](int matrix, int count, int signal, int round) {
    job.factors[job.count++] = {matrix,
                                count,
                                problem.rows,
                                grad.signals + signal * pitch,
                                tape.value(round),
                                (kRoundSignals + in.rounds) * pitch,
                                RoundTape::count(in.rounds) * pitch,
                                nullptr};
  };
  add(kEraseValue, 1, kEraseBias, in.rounds);
  add(kMixValue, 1, kMixBias, in.rounds);
  add(kMemoryGate, in.rounds, kRoundSignals, 1);
  return job;
}

// A thread sums 8 x 4 elements of a band of 64 rows.
struct FloatBand : Place {
  using Element = float;
  static constexpr int kMostColumns = kMaxSize, kHeight = kRowStep * kRowStep, kStagedRows = 32;
  static constexpr int kBlocks = 1;  // of the widest, on an SM
  KT_INLINE static int grad_stride(int) { return kHeight; }
  KT_INLINE static int input_stride(int pitch) { return pitch; }

  Array<Quad, kRowStep> sums{};

  KT_DEVICE void add(const float* grads, const float* inputs, int pitch) {
    KT_EACH(k, kStagedRows) {
      const Quad input = load(inputs + k * pitch + column);
      KT_EACH(half, 2) {
        const Quad grad = load(grads + k * kHeight + slot(half) * kQuad);
        KT_EACH(c, kQuad) sums[half * kQuad + c].add(grad[c], input);
      }
    }
  }
  KT_DEVICE void finish(float* band, int rows, int pitch, float factor) {
    KT_EACH(i, kRowStep) {
      const int row = slot(i / kQuad) * kQuad + i % kQuad;
      if (row < rows) store(band + row * pitch + column, factor * sums[i]);
    }
  }
};

// One band is the whole matrix, and a warp sums a column of its tiles.
template <int Pitch>
struct TensorBand : Place {
  using Element = Half;
  static constexpr int kMostColumns = Pitch, kHeight = Pitch, kStagedRows = 64, kBlocks = 2;
  static constexpr int kTiles = Pitch / kTile, kStride = TensorProducts<1, Pitch>::kStride;
  KT_INLINE static int grad_stride(int) { return kStride; }
  KT_INLINE static int input_stride(int) { return kStride; }

  Array<SumTile, kTiles> sums;

  KT_DEVICE TensorBand() { KT_EACH(i, kTiles) clear_tile(sums[i]); }

  KT_DEVICE void add(const Half* grads, const Half* inputs, int) {
    KT_EACH(k, kStagedRows / kTile) {
      RightTile input;
      Array<TransposedTile, kTiles> grad;
      load_tile(input, inputs + (k * kStride + warp) * kTile, kStride);
      KT_EACH(i, kTiles) load_tile(grad[i], grads + (k * kStride + i) * kTile, kStride);
      KT_EACH(i, kTiles) add_product(sums[i], grad[i], input);
    }
  }
  KT_DEVICE void finish(float* band, int, int, float factor) {
    KT_EACH(i, kTiles) {
      scale_tile(sums[i], factor);
      store_tile(band + (i * Pitch + warp) * kTile, sums[i], Pitch);
    }
  }
};

template <class Band>
KT_INLINE int bands_of(int pitch) {
  return round_up(pitch, Band::kHeight) / Band::kHeight;
}

template <class Band>
KT_INLINE int staged_bytes(int pitch) {
  return Band::kStagedRows * (Band::grad_stride(pitch) + Band::input_stride(pitch)) *
         sizeof(typename Band::Element);
}

template <class Band>
KT_KERNEL(threads_for(Band::kMostColumns), Band::kBlocks)
void outer_sums_kernel(OuterSums<typename Band::Element> job) {
  using Element = typename Band::Element;
  constexpr int kLoads = Band::kStagedRows / kRowStep;
  const int pitch = job.pitch, bands = bands_of<Band>(pitch), index = block_index();
  // Blocks that read the same rows are neighbours, so that they meet in L2.
  const int top = index % bands * Band::kHeight, part = index / bands / job.count;
  const Factors<Element> f = job.factors[index / bands % job.count];
  const int64_t first = f.groups * part / job.parts;
  const int groups = f.count ? f.groups * (part + 1) / job.parts - first : 0;
  Element* grads = reinterpret_cast<Element*>(shared_memory());
  Element* inputs = grads + Band::kStagedRows * Band::grad_stride(pitch);
  Band band;

  // Float16 gradients go to the scale of the part's largest.
  constexpr bool kRescales = sizeof(Element) < sizeof(float);
  float largest = 1;
  if constexpr (kRescales) {
    largest = 0;
    for (int group = thread_index(); group < groups; group += thread_count())
      largest = fmaxf(largest, f.scales[first + group]);
    largest = block_max(largest, reinterpret_cast<float*>(grads));
  }
  const float inverse = 1 / largest;

  const int count = greater(f.count, 1), band_column = band.column - top;
  const bool in_band = band_column >= 0 && band_column < Band::kHeight;
  int group = band.first_row / count, row = band.first_row % count;
  const int group_step = kRowStep / count, row_step = kRowStep % count;
  for (int64_t done = 0; done < int64_t{groups} * count; done += Band::kStagedRows) {
    using Words = decltype(load_words(f.grads));
    Array<Words, kLoads> grad, input;
    Array<float, kLoads> scale;
    KT_EACH(i, kLoads) {
      const int64_t at = first + lesser(group, groups - 1);
      const int offset =
          row * job.row_stride + band.warp * job.strip_stride + band.column % kWarpColumns;
      scale[i] = group >= groups ? 0 : f.scales ? f.scales[at] : 1;
      grad[i] = in_band ? load_words(f.grads + at * f.grad_stride + offset) : Words{};
      input[i] = load_words(f.inputs + at * f.input_stride + offset);
      row += row_step, group += group_step;
      if (row >= count) row -= count, ++group;
    }
    barrier();
    KT_EACH(i, kLoads) {
      if constexpr (kRescales) grad[i] = narrow<Element>(scale[i] * inverse * widen(grad[i]));
      if (scale[i] == 0) grad[i] = input[i] = Words{};
      if (in_band)
        store_words(grads + band.slot(i) * Band::grad_stride(pitch) + band_column, grad[i]);
      store_words(inputs + band.slot(i) * Band::input_stride(pitch) + band.column, input[i]);
    }
    barrier();
    band.add(grads, inputs, pitch);
  }
  float* out = job.out + (int64_t{part} * job.matrices + f.matrix) * pitch * pitch;
  band.finish(out + top * pitch, pitch - top, pitch, largest);
}

}  // namespace ktfast
