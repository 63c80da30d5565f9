// Runs a function on a fixed number of threads, with denormals flushed to zero meanwhile.
#pragma once

#include <cstdint>
#include <thread>
#include <vector>
#ifdef _OPENMP
#include <omp.h>
#endif
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace ktfast {

// Gradients decay into denormals, which x86 may handle a hundred times more slowly.
struct FlushDenormals {
#ifdef __x86_64__
  const unsigned saved = _mm_getcsr();
  FlushDenormals() { _mm_setcsr(saved | 0x8040); }  // flush-to-zero and denormals-are-zero
  ~FlushDenormals() { _mm_setcsr(saved); }
#endif
};

// All `count` calls of body(thread) run at the same time, so they may wait for each other.
template <class Body>
void run_threads(int count, Body body) {
  const auto run = [&](int thread) {
    [[maybe_unused]] const FlushDenormals flush;
    body(thread);
  };
  if (count == 1) return run(0);
#ifdef _OPENMP
  // PyTorch's own pool. It may grant fewer threads, as inside another parallel region.
  bool granted = false;
#pragma omp parallel num_threads(count)
  if (omp_get_num_threads() == count) {
    if (omp_get_thread_num() == 0) granted = true;
    run(omp_get_thread_num());
  }
  if (granted) return;
#endif
  std::vector<std::thread> helpers;
  for (int thread = 1; thread < count; ++thread) helpers.emplace_back(run, thread);
  run(0);
  for (std::thread& helper : helpers) helper.join();
}

}  // namespace ktfast
