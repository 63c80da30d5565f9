// One thread's part in the hypernetwork: its elements of each plane, and sums across the block.
//
// A thread owns the same elements for a student's whole history (see Place). They are a Field: in
// registers when Products fixes the count of rows, and in the workspace otherwise. Only the left
// operands of products are shared, two at a time. Rows past the last slot have zero weights and
// gradients, and never reach global memory. Of a d-vector, a thread has the one column `j`.
#pragma once

#include "matmul.h"

namespace ktfast {

constexpr int kSharedLimit = 64 * 1024, kOperands = 2, kFewRows = 3;

// Where everything is, for the launcher and the kernels alike. Offsets count floats.
template <class Products>
struct HyperLayout {
  using Element = typename Products::Element;
  static constexpr int kPerFloat = sizeof(float) / sizeof(Element);
  const int pitch, rows, warps, operand_floats;

  KT_INLINE explicit HyperLayout(const Problem& problem)
      : pitch(Products::pitch_for(problem.dim)),
        rows(Products::rows_for(problem.slots)),
        warps(pitch / kWarpColumns),
        operand_floats(Products::operand_size(problem.slots, problem.dim) / kPerFloat) {}

  // Shared memory: the products' scratch, two vectors, a number a warp, two sets of sums along the
  // rows, and the operands if they fit.
  KT_INLINE int vector(int index) const { return Products::scratch_floats() + index * pitch; }
  KT_INLINE int maxima() const { return vector(2); }
  KT_INLINE int row_sums(int index) const {
    return maxima() + kMaxSize / kWarpColumns + index * warps * rows * kRowStep;
  }
  KT_INLINE int operand(int index) const { return row_sums(2) + index * operand_floats; }
  KT_INLINE bool operands_fit() const {
    return Products::kRows || operand(kOperands) * sizeof(float) <= kSharedLimit;
  }
  KT_INLINE int shared_bytes() const {
    return operand(operands_fit() ? kOperands : 0) * sizeof(float);
  }

  // The workspace, for each student: the memory's field, one for each lag, and the operands.
  KT_INLINE int field(int index) const { return index * rows * kRowStep * pitch; }
  KT_INLINE int64_t student_floats(int lags) const {
    return field(1 + lags) + (operands_fit() ? 0 : kOperands * operand_floats);
  }
};

// What backward leaves in the workspace for hyper_matrices.h. Each plane holds gradients before an
// activation, to be multiplied by its scale; a scale of zero marks a plane that was not written.
template <class Element>
struct GateTape {
  float* scales;        // [L], for the three gates
  float* blend_scales;  // one for each plane of HyperInputs::memories
  Element* gates;       // [4, L, N, P]: erase, mix and add, and then H itself
  Element* blend;       // with lags: shaped like HyperInputs::memories

  template <class Layout>
  KT_INLINE GateTape(const Problem& problem, const Layout& layout, int lags, float* workspace)
      : scales(workspace + problem.students * layout.student_floats(lags)),
        blend_scales(scales + problem.rows),
        gates(reinterpret_cast<Element*>(scales + scale_floats(problem, lags))),
        blend(gates + 4 * problem.rows * problem.slots * layout.pitch) {}

  KT_INLINE static int64_t blend_planes(const Problem& problem, int lags) {
    return lags ? problem.rows + problem.students * (lags + 1) : 0;
  }
  KT_INLINE static int64_t scale_floats(const Problem& problem, int lags) {
    return ceil_div(problem.rows + blend_planes(problem, lags), kWarp) * kWarp;  // whole lines
  }
  // Its end, in floats from the start of the workspace.
  template <class Layout>
  KT_INLINE static int64_t end(const Problem& problem, const Layout& layout, int lags) {
    const int64_t planes = 4 * problem.rows + blend_planes(problem, lags);
    return problem.students * layout.student_floats(lags) + scale_floats(problem, lags) +
           planes * problem.slots * layout.pitch / Layout::kPerFloat;
  }
};

struct StoredField {
  Quad* first;

  KT_DEVICE Quad& operator[](int i) const { return first[i * thread_count()]; }
};

// Looks like an array, and loads each element when it is asked for.
template <class Load>
struct OnDemand {
  Load load;

  KT_DEVICE auto operator[](int i) const { return load(i); }
};

template <class Products>
struct HyperBlock : Products {
  using Element = typename Products::Element;
  using Products::column, Products::lane, Products::pitch, Products::slot, Products::warp;
  static constexpr int kRows = Products::kRows, kBatch = Products::kBatch;

  const Problem& problem;
  const HyperInputsOf<Element>& in;
  const HyperLayout<Products> layout;
  const int slots, dim, plane, j;
  const bool writes_column;  // two threads have each column
  const int64_t student;
  int turn = 0;

  KT_DEVICE HyperBlock(const Problem& problem, const HyperInputsOf<Element>& in)
      : Products(problem.slots, afresh(problem.dim), shared(0)),
        problem(problem),
        in(in),
        layout(problem),
        slots(afresh(problem.slots)),
        dim(afresh(problem.dim)),
        plane(slots * pitch),
        j(column + lane / kRowStep),
        writes_column(!(lane & kQuad)),
        student(afresh(block_index())) {}

  // Addresses

  KT_DEVICE static float* shared(int offset) {
    return reinterpret_cast<float*>(shared_memory()) + offset;
  }
  KT_DEVICE float* workspace(int offset) const {
    return in.workspace + student * layout.student_floats(in.lags) + offset;
  }
  KT_DEVICE Element* operand(int index) const {
    return reinterpret_cast<Element*>(
        layout.operands_fit()
            ? shared(layout.operand(index))
            : workspace(layout.field(1 + in.lags) + index * layout.operand_floats));
  }
  KT_DEVICE const Element* matrix(int index) const { return in.matrices + index * pitch * pitch; }
  KT_DEVICE const float* bias(Bias index) const { return in.biases + index * pitch; }
  KT_DEVICE Element* of_row(Element* planes, int index, int64_t row) const {
    return planes + (index * problem.rows + row) * plane;
  }
  // The student's entry for `step`, in something shaped like HyperInputs::memories.
  template <class T>
  KT_DEVICE T* of_step(T* entries, int size, Span span, int64_t step) const {
    return MemoriesOf<T>::on_tape(entries, size, in.lags, student, span).at(step);
  }
  KT_DEVICE GateTape<Element> gate_tape() const { return {problem, layout, in.lags, in.workspace}; }
  KT_DEVICE int signal_floats() const { return (kRoundSignals + in.rounds) * pitch; }
  KT_DEVICE RoundTape vectors(int64_t row) const {
    return {in.vectors + row * RoundTape::count(in.rounds) * pitch, in.rounds, pitch};
  }

  // The thread's rows

  template <class Body>
  KT_DEVICE void each_row(Body body) const {
    if constexpr (kRows > 0) {
      KT_EACH(i, kRows) body(i);
    } else {
      each_batch([&](int first) { each_in_batch(first, [&](int i, int) { body(i); }); });
    }
  }
  // Whether any thread's row i is a slot. Long bodies branch on this, which also keeps ptxas from
  // interleaving more of them than it has registers for.
  KT_DEVICE bool is_used(int i) const { return i == 0 || i * kRowStep < slots; }
  template <class Body>
  KT_DEVICE void each_used_row(Body body) const {
    each_row([&](int i) {
      if (kRows <= kFewRows || is_used(i)) body(i);
    });
  }
  // body(the batch's first row)
  template <class Body>
  KT_DEVICE void each_batch(Body body) const {
    if constexpr (kRows > 0) {
      KT_EACH(batch, round_up(kRows, kBatch) / kBatch)
      if (kRows <= kFewRows || is_used(batch * kBatch)) body(batch * kBatch);
    } else {
      KT_NO_UNROLL
      for (int first = 0; first < layout.rows; first += kBatch) body(first);
    }
  }
  // body(the thread's row, its place in the batch)
  template <class Body>
  KT_DEVICE void each_in_batch(int first, Body body) const {
    KT_EACH(k, kBatch) if (kRows == 0 || first + k < kRows) body(first + k, k);
  }

  KT_DEVICE StoredField stored_field(int index) const {
    return {reinterpret_cast<Quad*>(workspace(layout.field(index))) + thread_index()};
  }
  KT_DEVICE auto field() const {
    if constexpr (kRows > 0)
      return Array<Quad, kRows>{};
    else
      return stored_field(0);
  }

  // load(i) for i up to Count. If there is room, all the loads start now.
  template <int Count, class Load>
  KT_DEVICE static auto gather(Load load) {
    if constexpr (kRows > 0) {
      Array<decltype(load(0)), Count> loaded;
      KT_EACH(i, Count) loaded[i] = load(i);
      return loaded;
    } else {
      return OnDemand<Load>{load};
    }
  }
  KT_DEVICE auto gather_slots(const float* numbers) const {
    return gather<kRows>([=](int i) { return slot(i) < slots ? numbers[slot(i)] : 0.0f; });
  }
  KT_DEVICE auto gather_plane(const Element* taped) const {
    const Element* first = taped + this->in_strips(slots);
    return gather<kRows>([=](int i) {
      return slot(i) < slots ? load_words(first + i * kWarp * kQuad)
                             : decltype(load_words(first)){};
    });
  }
  KT_DEVICE void record(Element* taped, int i, const Quad& x) const {
    if (slot(i) < slots) store(taped + this->in_strips(slots) + i * kWarp * kQuad, x);
  }
  KT_DEVICE void publish(int index, int i, const Quad& x) const {
    store(this->in_operand(operand(index), i), x);
  }

  // Asks L2 for what the next step will read.
  template <class T>
  KT_DEVICE static void prefetch_all(const T* first, int count) {
    constexpr int kSector = 32 / sizeof(T);
    KT_NO_UNROLL
    for (int at = thread_index() * kSector; at < count; at += thread_count() * kSector)
      prefetch(first + at);
  }

  // The caller's rows [..., d], which need not be aligned

  KT_DEVICE Quad load_columns(const float* row) const {
    Quad x;
    KT_EACH(c, kQuad) x[c] = column + c < dim ? row[column + c] : 0;
    return x;
  }
  KT_DEVICE int64_t state_offset(int64_t owner, int age) const {
    return (owner * (in.lags + 1) + age) * slots * dim;
  }
  template <class Field>
  KT_DEVICE void load_state(Field&& to, const float* states, int64_t owner, int age) const {
    const float* from = states + state_offset(owner, age);
    each_row([&](int i) { to[i] = slot(i) < slots ? load_columns(from + slot(i) * dim) : Quad{}; });
  }
  template <class Field>
  KT_DEVICE void store_state(const Field& from, float* states, int age) const {
    float* to = states + state_offset(student, age) + column;
    each_row([&](int i) {
      KT_EACH(c, kQuad) if (slot(i) < slots && column + c < dim) to[slot(i) * dim + c] = from[i][c];
    });
  }

  // Sums, each in a fixed order

  // Column j's sum of the threads' quads. Each exchange halves the columns that a thread has.
  KT_DEVICE float column_sum(const Quad& x) const {
    const bool upper = lane & 16, odd = lane & 8;
    const float first = (upper ? x[2] : x[0]) + shuffle_xor(upper ? x[0] : x[2], 16);
    const float second = (upper ? x[3] : x[1]) + shuffle_xor(upper ? x[1] : x[3], 16);
    const float half = (odd ? second : first) + shuffle_xor(odd ? first : second, 8);
    return half + shuffle_xor(half, 4);
  }
  // The thread's quad of a d-vector.
  KT_DEVICE Quad spread(float x) const {
    Quad quad;
    KT_EACH(c, kQuad) quad[c] = shuffle(x, c * kRowStep + lane % kQuad);
    return quad;
  }

  // The warp's share of the sum along row i. After a barrier, store_row_sums finishes them all.
  KT_DEVICE void start_row_sum(int set, int i, float x, bool is_first = true) const {
    x += shuffle_xor(x, 1);
    x += shuffle_xor(x, 2);
    float* sum = shared(layout.row_sums(set)) + warp * layout.rows * kRowStep + slot(i);
    if (lane % kQuad == 0) *sum = is_first ? x : *sum + x;
  }
  KT_DEVICE void add_to_row_sum(int set, int i, float x) const { start_row_sum(set, i, x, false); }
  KT_DEVICE void store_row_sums(int set, float* out) const {
    KT_NO_UNROLL
    for (int n = thread_index(); n < slots; n += thread_count())
      out[n] = strided_sum(shared(layout.row_sums(set)) + n, layout.warps, layout.rows * kRowStep);
  }

  // Products of a d-vector: share(), a barrier, then apply(). The two buffers take turns, so the
  // next share() needs no barrier before it.
  KT_DEVICE const float* share(float x) {
    float* vector = shared(layout.vector(turn ^= 1));
    if (writes_column) vector[j] = x;
    return vector;
  }
  static constexpr int kMatrixRows = Products::kMostColumns / kRowStep;
  KT_DEVICE auto gather_matrix(Matrix index) const {
    const Element* first = matrix(index) + this->in_strips(pitch);
    return gather<kMatrixRows>([=](int i) {
      return i * kRowStep < pitch ? load_words(first + i * kWarp * kQuad)
                                  : decltype(load_words(first)){};
    });
  }
  template <class Gathered>
  KT_DEVICE float apply(const float* vector, const Gathered& matrix) const {
    Quad sum{};
    if constexpr (kRows > 0) {
      Array<float, kMatrixRows> x;
      KT_EACH(i, kMatrixRows) x[i] = i * kRowStep < pitch ? vector[slot(i)] : 0;
      KT_EACH(i, kMatrixRows) sum.add(x[i], widen(matrix[i]));
    } else {
      for (int i = 0; i < pitch / kRowStep; ++i) sum.add(vector[slot(i)], widen(matrix[i]));
    }
    return column_sum(sum);
  }

  // Products of planes

  // For the batch at `first`: the sum of operand(index) @ matrix over the pairs given.
  template <class... Pairs>
  KT_DEVICE auto product(int first, const Pairs&... pairs) const {
    auto sums = this->zeros();
    add_products(sums, first, pairs...);
    return this->finish(sums);
  }
  template <class Sums, class Right, class... Pairs>
  KT_DEVICE void add_products(Sums& sums, int first, int index, const Right& matrix,
                              const Pairs&... others) const {
    this->multiply(sums, first, operand(index), matrix);
    if constexpr (sizeof...(others) > 0) add_products(sums, first, others...);
  }

  // (29) in either direction, as a delay line: stored field k + 1 holds the sum so far for k + 1
  // steps on. Adds factor * operand(index) @ history[lag] for each lag from `first_lag`, and moves
  // the line one step. `start` begins the furthest sum, and `nearest` gets the finished one.
  template <class Field>
  KT_DEVICE void advance_history(Field& nearest, int index, int first_lag, const Quad& start,
                                 float factor) const {
    KT_NO_UNROLL
    for (int lag = first_lag; lag <= in.lags; ++lag) {
      const auto history = this->right(matrix(kHistory + lag));
      const StoredField from = stored_field(lag + 1), to = stored_field(lag);
      each_batch([&](int first) {
        Array<Quad, kBatch> sums;
        each_in_batch(first, [&](int i, int k) { sums[k] = lag < in.lags ? from[i] : start; });
        const auto terms = product(first, index, history);
        each_in_batch(first, [&](int i, int k) {
          sums[k].add(factor, terms[k]);
          if (lag == 0)
            nearest[i] = sums[k];
          else
            to[i] = sums[k];
        });
      });
    }
  }

  // For the block's largest |quad(i)|. The erase gate's gradient is up to kMemoryLimit / 4 times
  // that, which float16 still holds.
  template <class QuadOfRow>
  KT_DEVICE Scaling scaling_for(QuadOfRow quad) const {
    if constexpr (Products::kScalesGradients) {
      static_assert((2 << kScaledExponent) * kMemoryLimit / 4 < 65504);
      float largest = 0;
      each_row([&](int i) { largest = largest_magnitude(quad(i), largest); });
      return block_scaling(largest, shared(layout.maxima()));
    } else {
      return {};
    }
  }
};

}  // namespace ktfast
