// Runs the real CUDA kernel source on a CPU, in place of csrc/cuda/platform/device.h.
//
// Each CUDA thread is a fiber that runs until a barrier or a shuffle. One warp at a time runs all
// the way to the next barrier, so a missing barrier shows as a stale read. Warps and lanes go in
// rising order, or falling when EMULATOR_ORDER is "falling". Shared memory starts as NaN and has
// exactly the size asked for, so that ASan sees a stray access.
#pragma once

#include <ucontext.h>

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include "kernels.h"

#define KT_DEVICE inline
#define KT_KERNEL(most_threads) inline
#define KT_UNROLL
#define KT_UNROLL_TWICE
#define KT_NO_UNROLL

namespace ktfast {
namespace emulator {

constexpr int kLanes = 32, kStackBytes = 32 * 1024;

// What a fiber waits for: kShuffle, kDone, or the source line of a barrier.
constexpr int kShuffle = -1, kDone = -2;

struct Fiber {
  ucontext_t context;
  int waiting;
  float offered, delivered;
  char stack[kStackBytes];
};

struct Block {
  int64_t index;
  int threads, current;
  std::vector<float> shared;
  std::unique_ptr<Fiber[]> fibers;
  std::function<void()> kernel;
  ucontext_t scheduler;
};
inline Block block;

inline void wait_for(int what) {
  Fiber& fiber = block.fibers[block.current];
  fiber.waiting = what;
  swapcontext(&fiber.context, &block.scheduler);
}

inline void fiber_main() {
  block.kernel();
  wait_for(kDone);
}

// Returns what the whole warp then waits for.
inline int run_warp(int first, bool falling) {
  Fiber* lanes = &block.fibers[first];
  while (true) {
    for (int i = 0; i < kLanes; ++i) {
      block.current = first + (falling ? kLanes - 1 - i : i);
      swapcontext(&block.scheduler, &block.fibers[block.current].context);
    }
    for (int i = 0; i < kLanes; ++i) {
      if (lanes[i].waiting != lanes[0].waiting) throw std::runtime_error("a warp diverged");
      lanes[i].delivered = lanes[i].offered;
    }
    if (lanes[0].waiting != kShuffle) return lanes[0].waiting;
  }
}

inline void run_block(bool falling) {
  for (int i = 0; i < block.threads; ++i) {
    Fiber& fiber = block.fibers[i];
    getcontext(&fiber.context);
    fiber.context.uc_stack = {fiber.stack, 0, kStackBytes};
    makecontext(&fiber.context, fiber_main, 0);
  }
  for (int reached = 0; reached != kDone;) {
    for (int first = 0; first < block.threads; first += kLanes) {
      const int waiting = run_warp(falling ? block.threads - kLanes - first : first, falling);
      if (first > 0 && waiting != reached) throw std::runtime_error("a barrier diverged");
      reached = waiting;
    }
  }
}

inline void require_aligned(const float* p) {
  if (reinterpret_cast<uintptr_t>(p) % 16) std::abort();
}

}  // namespace emulator

struct float4 {
  float x, y, z, w;
};

inline int thread_index() { return emulator::block.current; }
inline int thread_count() { return emulator::block.threads; }
inline int64_t block_index() { return emulator::block.index; }
inline float* shared_memory() { return emulator::block.shared.data(); }
inline float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

// The tests plant a fault by naming a barrier's line in EMULATOR_SKIP_BARRIER.
inline int skipped_barrier = 0;
inline void barrier(int line = __builtin_LINE()) {
  if (line != skipped_barrier) emulator::wait_for(line);
}

inline float shuffle_xor(float x, int mask) {
  emulator::block.fibers[thread_index()].offered = x;
  emulator::wait_for(emulator::kShuffle);
  return emulator::block.fibers[thread_index() ^ mask].delivered;
}

inline float4 load16(const float* p) {
  emulator::require_aligned(p);
  return {p[0], p[1], p[2], p[3]};
}
inline float4 load16_constant(const float* p) { return load16(p); }
inline void store16(float* p, float4 x) {
  emulator::require_aligned(p);
  p[0] = x.x, p[1] = x.y, p[2] = x.z, p[3] = x.w;
}

template <class... Arguments>
void launch_kernel(const Launch&, void (*kernel)(Arguments...), int64_t blocks, int threads,
                   int shared_bytes, Arguments... arguments) {
  using emulator::block;
  if (threads % emulator::kLanes || threads > 256 || shared_bytes > 64 * 1024)
    throw std::runtime_error("the launch is outside the kernels' bounds or does not fit a T4");
  const char *order = std::getenv("EMULATOR_ORDER"), *skip = std::getenv("EMULATOR_SKIP_BARRIER");
  const bool falling = order && std::string(order) == "falling";
  skipped_barrier = skip ? std::atoi(skip) : 0;
  block.threads = threads;
  block.fibers.reset(new emulator::Fiber[threads]);
  block.kernel = [&] { kernel(arguments...); };
  for (int64_t i = 0; i < blocks; ++i) {
    block.index = falling ? blocks - 1 - i : i;
    block.shared = std::vector<float>(shared_bytes / sizeof(float), NAN);
    emulator::run_block(falling);
  }
}

}  // namespace ktfast
