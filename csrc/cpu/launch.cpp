// Chooses the instruction set and divides students among threads.
#include "launch.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <numeric>

#include "tasks.h"
#include "threads.h"

namespace ktfast {

namespace baseline {
extern const Tasks tasks;
}
#ifdef KT_X86_VARIANTS
namespace avx2 {
extern const Tasks tasks;
}
namespace avx512 {
extern const Tasks tasks;
}
#endif

// What a team's members exchange. Two sets of buffers alternate, so one wait a sum is enough.
struct Shared {
  static constexpr int kMaxMembers = 8;
  alignas(64) std::atomic<int64_t> arrivals{0};
  alignas(64) float buffers[2][kMaxMembers][Team::kMaxExchange];
};

void Team::wait() {
  if (size == 1) return;
  ++exchanges;
  ++shared->arrivals;
  for (int spins = 0; shared->arrivals.load(std::memory_order_acquire) < exchanges * size; ++spins)
    if (spins > 4096) std::this_thread::yield();
}

void Team::sum(float* values, int count) {
  if (size == 1) return;
  auto& buffers = shared->buffers[exchanges % 2];
  std::copy_n(values, count, buffers[rank]);
  wait();
  std::copy_n(buffers[0], count, values);
  for (int member = 1; member < size; ++member)
    for (int i = 0; i < count; ++i) values[i] += buffers[member][i];
}

namespace {

// A thread is worth waking for about this many multiply-adds, and a team member is worth
// waiting for each step when it takes this many from the step.
constexpr int64_t kWorkPerThread = 1 << 18, kWorkPerMember = 1 << 16;

const std::vector<const Tasks*>& available() {
  static const std::vector<const Tasks*> all = [] {
    std::vector<const Tasks*> found{&baseline::tasks};
#ifdef KT_X86_VARIANTS
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
      found.push_back(&avx2::tasks);
    if (__builtin_cpu_supports("avx512f")) found.push_back(&avx512::tasks);
#endif
    return found;
  }();
  return all;
}

const Tasks& tasks_for(const Launch& launch) { return *available().at(launch.isa); }

int64_t plane(const Launch& launch, const Problem& problem) {
  return problem.slots * ceil_div(problem.dim, lanes(launch)) * lanes(launch);
}

// Uninitialised floats for each thread, on cache lines of its own.
class Scratch {
 public:
  Scratch(int threads, int64_t floats)
      : lines_(ceil_div(floats, 16)), storage_(new Line[threads * lines_]) {}
  float* of(int thread) const { return storage_[thread * lines_].floats; }

 private:
  struct alignas(64) Line {
    float floats[16];
  };
  int64_t lines_;
  std::unique_ptr<Line[]> storage_;
};

int64_t length(const Problem& problem, int64_t student) {
  const Span span = problem.span(student);
  return span.stop - span.start;
}

std::vector<int64_t> longest_first(const Problem& problem) {
  std::vector<int64_t> order(problem.students);
  std::iota(order.begin(), order.end(), 0);
  if (problem.lengths)
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return length(problem, a) > length(problem, b); });
  return order;
}

int useful_threads(const Launch& launch, const Problem& problem, int64_t work_per_row) {
  const int64_t work = (problem.rows + problem.students) * work_per_row;
  return std::clamp<int64_t>(work / kWorkPerThread, 1, launch.threads);
}

int memory_threads(const Launch& launch, const Problem& problem) {
  return useful_threads(launch, problem, 4 * plane(launch, problem));
}

// Shares are independent of each other, so threads take ragged ones as they come, a few at a time.
template <class Body>
void each_column_share(const Launch& launch, const Problem& problem, int planes, Body body) {
  const int parts = memory_parts(launch, problem), width = lanes(launch);
  const int vectors = ceil_div(problem.dim, width), threads = memory_threads(launch, problem);
  const std::vector<int64_t> order = longest_first(problem);
  const Scratch scratch(threads, planes * plane(launch, problem));
  const int64_t tasks = problem.students * parts;
  const int64_t grain = ceil_div(tasks, threads * (problem.lengths ? 32 : 1));
  std::atomic<int64_t> taken{threads * grain};
  run_threads(threads, [&](int thread) {
    for (int64_t first = thread * grain; first < tasks; first = taken.fetch_add(grain)) {
      for (int64_t task = first; task < std::min(first + grain, tasks); ++task) {
        const int part = task % parts;
        body(ColumnShare{order[task / parts], part, vectors * part / parts * width,
                         vectors * (part + 1) / parts * width},
             scratch.of(thread));
      }
    }
  });
}

// Students go to teams in advance, longest first to the least loaded, so that each thread sums
// its gradients in the same order on every run.
template <class Body>
void each_student_in_teams(const Launch& launch, const Problem& problem, int lags, Body body) {
  if (problem.students == 0) return;
  const int64_t step_work = (lags ? lags + 5 : 4) * plane(launch, problem) * problem.dim;
  const int threads = useful_threads(launch, problem, step_work);
  const int teams = std::min<int64_t>(threads, problem.students);
  const int members =
      std::clamp<int64_t>(step_work / kWorkPerMember, 1,
                          std::min({threads / teams, problem.slots, Shared::kMaxMembers}));
  std::vector<std::vector<int64_t>> assigned(teams);
  std::vector<int64_t> load(teams);
  for (const int64_t student : longest_first(problem)) {
    const auto lightest = std::min_element(load.begin(), load.end());
    *lightest += length(problem, student) + 1;
    assigned[lightest - load.begin()].push_back(student);
  }
  const std::unique_ptr<Shared[]> shared(members > 1 ? new Shared[teams] : nullptr);
  const Scratch scratch(teams * members,
                        hyper_planes(problem.slots, lags) * plane(launch, problem));
  run_threads(teams * members, [&](int thread) {
    Team team{thread % members, members, shared ? &shared[thread / members] : nullptr};
    for (const int64_t student : assigned[thread / members])
      body(student, team, scratch.of(thread), thread);
  });
}

// Threads take a head of a window at a time, longest first.
template <class Body>
void each_head(const Launch& launch, const Problem& problem, Body body) {
  if (problem.students == 0) return;
  const std::vector<int64_t> order = longest_first(problem);
  const int64_t longest = length(problem, order[0]), row_floats = plane(launch, problem);
  const int threads = useful_threads(launch, problem, longest * row_floats);
  const Scratch scratch(threads,
                        attention_floats(longest, row_floats / problem.slots, lanes(launch)));
  std::atomic<int64_t> taken{0};
  run_threads(threads, [&](int thread) {
    for (int64_t task; (task = taken++) < problem.students * problem.slots;)
      body(order[task / problem.slots], task % problem.slots, scratch.of(thread));
  });
}

}  // namespace

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const Tasks* tasks : available()) names.push_back(tasks->name);
  return names;
}

bool is_amd_with_avx512() {
#ifdef KT_X86_VARIANTS
  return __builtin_cpu_is("amd") && available().back() == &avx512::tasks;
#else
  return false;
#endif
}

void attention_forward(const Launch& launch, const Problem& problem, const AttentionInputs& in) {
  const Tasks& tasks = tasks_for(launch);
  each_head(launch, problem, [&](int64_t window, int head, float* work) {
    tasks.attention_forward(problem, in, window, head, work);
  });
}

void attention_backward(const Launch& launch, const Problem& problem, const AttentionInputs& in,
                        const AttentionGradients& grad) {
  const Tasks& tasks = tasks_for(launch);
  each_head(launch, problem, [&](int64_t window, int head, float* work) {
    tasks.attention_backward(problem, in, grad, window, head, work);
  });
}

void dense_product(const Launch& launch, const DenseProduct& job) {
  constexpr int kFewestRows = 12;  // to repay a thread's own copy of each panel
  const Tasks& tasks = tasks_for(launch);
  const int threads = std::clamp<int64_t>(job.rows / kFewestRows, 1, launch.threads);
  run_threads(threads, [&](int thread) {
    tasks.dense_product(job, job.rows * thread / threads, job.rows * (thread + 1) / threads);
  });
}

void dropout(const Launch& launch, const Dropout& job) {
  const Tasks& tasks = tasks_for(launch);
  const int64_t rows = ceil_div(job.count, kDropoutRow);
  const int threads = std::clamp<int64_t>(8 * job.count / kWorkPerThread, 1, launch.threads);
  run_threads(threads, [&](int thread) {
    for (int64_t row = rows * thread / threads; row < rows * (thread + 1) / threads; ++row)
      tasks.drop_row(job, row);
  });
}

void sparse_linear(const Launch& launch, const SparseLinear& job) {
  constexpr int kColumns = 64;  // the fewest worth a pass over the inputs
  const Tasks& tasks = tasks_for(launch);
  const int strips = ceil_div(job.width, kColumns);
  const int threads = std::clamp(strips, 1, launch.threads);
  run_threads(threads, [&](int thread) {
    tasks.sparse_linear(job, strips * thread / threads * kColumns,
                        std::min(strips * (thread + 1) / threads * kColumns, job.width));
  });
}

// Threads share out the units first, since a narrow cohort is bound by reading the matrix. Further
// threads make further teams, which take cohorts in turn.
void lstm(const Launch& launch, const Problem& problem, const Lstm& io, bool backward) {
  constexpr int64_t kMostStudents = 64, kFewestPanels = 3;
  if (problem.students == 0) return;
  const Tasks& tasks = tasks_for(launch);
  const int64_t panel = kPanelVectors * tasks.lanes, panels = ceil_div(problem.dim, panel);
  const int threads = useful_threads(launch, problem, panels * panel * problem.dim);
  const int members = std::clamp<int64_t>(panels / kFewestPanels, 1, threads);
  const int teams = std::min<int64_t>(threads / members, problem.students);
  const int64_t cohorts = ceil_div(problem.students, teams * kMostStudents) * teams;
  const std::vector<int64_t> order = longest_first(problem);
  const std::unique_ptr<Shared[]> shared(members > 1 ? new Shared[teams] : nullptr);
  const Scratch scratch(teams, kLstmPlanes * ceil_div(problem.students, cohorts) * panels * panel);
  run_threads(teams * members, [&](int thread) {
    const int own = thread / members;
    Team team{thread % members, members, shared ? &shared[own] : nullptr};
    for (int64_t cohort = own; cohort < cohorts; cohort += teams) {
      int64_t students[kMostStudents];
      Span spans[kMostStudents];
      int count = 0;
      for (int64_t i = cohort; i < problem.students; i += cohorts, ++count)
        spans[count] = problem.span(students[count] = order[i]);
      (backward ? tasks.lstm_backward : tasks.lstm_forward)(problem, io, {students, spans, count},
                                                            team, scratch.of(own));
      team.wait();
    }
  });
}

int lanes(const Launch& launch) { return tasks_for(launch).lanes; }
int checkpoint_interval() { return kCpuInterval; }

// Columns are shared out only when there are fewer students than threads.
int memory_parts(const Launch& launch, const Problem& problem) {
  const int64_t wanted = memory_threads(launch, problem) / std::max<int64_t>(problem.students, 1);
  return std::clamp<int64_t>(wanted, 1, ceil_div(problem.dim, lanes(launch)));
}

void memory_forward(const Launch& launch, const Problem& problem, const MemoryInputs& in,
                    const ScanOutputs& out) {
  const Tasks& tasks = tasks_for(launch);
  each_column_share(launch, problem, 1, [&](ColumnShare share, float* work) {
    tasks.memory_forward(problem, in, out, share, work);
  });
}

void memory_backward(const Launch& launch, const Problem& problem, const MemoryInputs& in,
                     const MemoryGradients& grad) {
  const Tasks& tasks = tasks_for(launch);
  each_column_share(launch, problem, kMemoryBackwardPlanes, [&](ColumnShare share, float* work) {
    tasks.memory_backward(problem, in, grad, share, work);
  });
}

int hyper_parts(const Launch& launch, const Problem&) { return launch.threads; }
int64_t hyper_workspace(const Problem&, int, bool, bool) { return 0; }

void hyper_forward(const Launch& launch, const Problem& problem, const HyperInputs& in,
                   const float* state, const ScanOutputs& out) {
  const Tasks& tasks = tasks_for(launch);
  each_student_in_teams(launch, problem, in.lags,
                        [&](int64_t student, Team& team, float* work, int) {
                          tasks.hyper_forward(problem, in, state, out, student, team, work);
                        });
}

void hyper_backward(const Launch& launch, const Problem& problem, const HyperInputs& in,
                    const HyperGradients& grad) {
  const Tasks& tasks = tasks_for(launch);
  const int64_t pitch = plane(launch, problem) / problem.slots;
  const int64_t floats = matrix_count(in.lags) * pitch * pitch;
  std::fill_n(grad.matrices, hyper_parts(launch, problem) * floats, 0.0f);
  each_student_in_teams(launch, problem, in.lags,
                        [&](int64_t student, Team& team, float* work, int thread) {
                          tasks.hyper_backward(problem, in, grad, student, team, work,
                                               grad.matrices + thread * floats);
                        });
}

}  // namespace ktfast
