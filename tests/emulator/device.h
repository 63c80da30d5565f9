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
#define KT_KERNEL(most_threads, blocks) inline
#define KT_UNROLL
#define KT_NO_UNROLL

namespace ktfast {
namespace emulator {

constexpr int kLanes = 32, kStackBytes = 64 * 1024;

// What a fiber waits for: the rest of its warp, the end, or the source line of a barrier.
constexpr int kWarp = -1, kDone = -2;

struct Fiber {
  ucontext_t context;
  int waiting;
  float offered, delivered;
  char stack[kStackBytes];
};

struct Block {
  int64_t index;
  int threads, current;
  std::unique_ptr<char, decltype(&std::free)> shared{nullptr, std::free};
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
    if (lanes[0].waiting != kWarp) return lanes[0].waiting;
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

template <class Words>
Words& aligned(const void* p) {
  if (reinterpret_cast<uintptr_t>(p) % sizeof(Words)) std::abort();
  return *static_cast<Words*>(const_cast<void*>(p));
}

template <class To, class From>
To same_bits(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

inline const std::vector<float> kHalfValues = [] {
  std::vector<float> values(1 << 16);
  for (size_t bits = 0; bits < values.size(); ++bits)
    values[bits] = same_bits<_Float16, uint16_t>(bits);
  return values;
}();

}  // namespace emulator

struct float2 {
  float x, y;
};
struct float4 {
  float x, y, z, w;
};
struct uint2 {
  uint32_t x, y;
};

inline int thread_index() { return emulator::block.current; }
inline int thread_count() { return emulator::block.threads; }
inline int64_t block_index() { return emulator::block.index; }
inline char* shared_memory() { return emulator::block.shared.get(); }
inline float exponential(float x) { return std::exp(x); }
inline float square_root(float x) { return std::sqrt(x); }
inline float reciprocal(float x) { return 1 / x; }
inline float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }
inline int afresh(int x) { return x; }
inline int64_t afresh(int64_t x) { return x; }
inline int bits_of(float x) { return emulator::same_bits<int>(x); }
inline float from_bits(int bits) { return emulator::same_bits<float>(bits); }

inline uint32_t pack_halves(float first, float second) {
  const auto half = [](float x) { return uint32_t{emulator::same_bits<uint16_t, _Float16>(x)}; };
  return half(first) | half(second) << 16;
}
inline float2 unpack_halves(uint32_t word) {
  return {emulator::kHalfValues[word & 0xffff], emulator::kHalfValues[word >> 16]};
}

// The tests plant a fault by naming a barrier's line in EMULATOR_SKIP_BARRIER.
inline int skipped_barrier = 0;
inline void barrier(int line = __builtin_LINE()) {
  if (line != skipped_barrier) emulator::wait_for(line);
}

inline void warp_barrier() { emulator::wait_for(emulator::kWarp); }

inline float shuffle(float x, int lane) {
  emulator::block.fibers[thread_index()].offered = x;
  warp_barrier();
  return emulator::block.fibers[thread_index() / emulator::kLanes * emulator::kLanes + lane]
      .delivered;
}
inline float shuffle_xor(float x, int mask) {
  return shuffle(x, thread_index() % emulator::kLanes ^ mask);
}

inline float4 load_words(const float* p) { return emulator::aligned<float4>(p); }
inline uint2 load_words(const Half* p) { return emulator::aligned<uint2>(p); }
inline void store_words(float* p, float4 x) { emulator::aligned<float4>(p) = x; }
inline void store_words(Half* p, uint2 x) { emulator::aligned<uint2>(p) = x; }
inline void prefetch(const void* p) { *static_cast<const volatile char*>(p); }  // for ASan to see

// WMMA, with its rules of alignment. Lane k has 8 rows of column k % 16 of the sums, which is no
// GPU's order, so a kernel that relied on one would fail here.
constexpr int kTileSize = 16, kLaneRows = 8;

inline int tile_column() { return thread_index() % kTileSize; }
inline int tile_row(int i) { return thread_index() % emulator::kLanes / kTileSize * kLaneRows + i; }

template <bool Transposed>
struct RowsOfTile {
  float rows[kLaneRows][kTileSize];
};
using LeftTile = RowsOfTile<false>;
using TransposedTile = RowsOfTile<true>;
template <bool Transposed>
struct ColumnOfTile {
  float column[kTileSize];
};
using RightTile = ColumnOfTile<false>;
using TransposedRightTile = ColumnOfTile<true>;
struct SumTile {
  float column[kLaneRows];
};

template <class T>
void require_tile(const T* corner, int stride) {
  if (reinterpret_cast<uintptr_t>(corner) % 32 || stride * sizeof(T) % 16) std::abort();
}

template <bool Transposed>
void load_tile(RowsOfTile<Transposed>& tile, const Half* corner, int stride) {
  require_tile(corner, stride);
  for (int i = 0; i < kLaneRows; ++i)
    for (int k = 0; k < kTileSize; ++k) {
      const Half x = corner[Transposed ? k * stride + tile_row(i) : tile_row(i) * stride + k];
      tile.rows[i][k] = unpack_halves(x.bits).x;
    }
}
template <bool Transposed>
void load_tile(ColumnOfTile<Transposed>& tile, const Half* corner, int stride) {
  require_tile(corner, stride);
  for (int k = 0; k < kTileSize; ++k) {
    const Half x = corner[Transposed ? tile_column() * stride + k : k * stride + tile_column()];
    tile.column[k] = unpack_halves(x.bits).x;
  }
}
inline void clear_tile(SumTile& sums) { sums = {}; }
template <class Left, class Right>
void add_product(SumTile& sums, const Left& left, const Right& right) {
  for (int i = 0; i < kLaneRows; ++i)
    for (int k = 0; k < kTileSize; ++k) sums.column[i] += left.rows[i][k] * right.column[k];
}
inline void scale_tile(SumTile& sums, float factor) {
  for (float& sum : sums.column) sum *= factor;
}
inline void store_tile(float* corner, const SumTile& sums, int stride) {
  require_tile(corner, stride);
  for (int i = 0; i < kLaneRows; ++i) corner[tile_row(i) * stride + tile_column()] = sums.column[i];
}

inline int multiprocessors(const Launch&) { return 3; }

template <class... Arguments>
void launch_kernel(const Launch&, void (*kernel)(Arguments...), int64_t blocks, int threads,
                   int shared_bytes, Arguments... arguments) {
  using emulator::block;
  if (threads % emulator::kLanes || threads > 512 || shared_bytes > 64 * 1024)
    throw std::runtime_error("the launch is outside the kernels' bounds or does not fit a T4");
  const char *order = std::getenv("EMULATOR_ORDER"), *skip = std::getenv("EMULATOR_SKIP_BARRIER");
  const bool falling = order && std::string(order) == "falling";
  skipped_barrier = skip ? std::atoi(skip) : 0;
  block.threads = threads;
  block.fibers.reset(new emulator::Fiber[threads]);
  block.kernel = [&] { kernel(arguments...); };
  for (int64_t i = 0; i < blocks; ++i) {
    block.index = falling ? blocks - 1 - i : i;
    void* shared = nullptr;
    if (posix_memalign(&shared, 128, shared_bytes)) throw std::bad_alloc();
    block.shared.reset(static_cast<char*>(std::memset(shared, 0xff, shared_bytes)));
    emulator::run_block(falling);
  }
}

}  // namespace ktfast
