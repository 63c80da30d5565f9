// Everything the kernels need from CUDA. The tests' emulator has a header of the same name.
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <mma.h>

#include <stdexcept>
#include <string>

#include "../../kernels.h"

#define KT_DEVICE __device__ __forceinline__
// ptxas leaves registers for that many blocks on an SM, and spills none to fit more.
#define KT_KERNEL(most_threads, blocks) __global__ __launch_bounds__(most_threads, blocks)
#define KT_UNROLL _Pragma("unroll")
#define KT_NO_UNROLL _Pragma("unroll 1")

namespace ktfast {

KT_DEVICE int thread_index() { return threadIdx.x; }
KT_DEVICE int thread_count() { return blockDim.x; }
KT_DEVICE int64_t block_index() { return blockIdx.x; }
KT_DEVICE void barrier() { __syncthreads(); }
KT_DEVICE void warp_barrier() { __syncwarp(); }
KT_DEVICE float shuffle_xor(float x, int mask) { return __shfl_xor_sync(0xffffffffu, x, mask); }
KT_DEVICE float shuffle(float x, int lane) { return __shfl_sync(0xffffffffu, x, lane); }

// Each is one approximate instruction, good to about 2e-7.
KT_DEVICE float exponential(float x) {
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 1.442695041f));
  return x;
}
KT_DEVICE float square_root(float x) {
  asm("sqrt.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;
}
KT_DEVICE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x));
  return x;
}
KT_DEVICE float sigmoid(float x) { return reciprocal(1.0f + exponential(-x)); }

// x, from where the compiler cannot see. What follows from it is then worked out where it is used,
// and not once before a loop, to sit in registers throughout.
KT_DEVICE int afresh(int x) {
  asm volatile("" : "+r"(x));
  return x;
}
KT_DEVICE int64_t afresh(int64_t x) {
  asm volatile("" : "+l"(x));
  return x;
}

KT_DEVICE int bits_of(float x) { return __float_as_int(x); }
KT_DEVICE float from_bits(int bits) { return __int_as_float(bits); }

// Two float16 numbers in a word, the first in its low half.
KT_DEVICE uint32_t pack_halves(float first, float second) {
  const __half2 pair = __floats2half2_rn(first, second);
  return reinterpret_cast<const uint32_t&>(pair);
}
KT_DEVICE float2 unpack_halves(uint32_t word) {
  return __half22float2(reinterpret_cast<const __half2&>(word));
}

KT_DEVICE char* shared_memory() {
  extern __shared__ __align__(128) char dynamic[];
  return dynamic;
}

// One access each, of 16 or 8 bytes.
KT_DEVICE float4 load_words(const float* p) { return *reinterpret_cast<const float4*>(p); }
KT_DEVICE uint2 load_words(const Half* p) { return *reinterpret_cast<const uint2*>(p); }
KT_DEVICE void store_words(float* p, float4 x) { *reinterpret_cast<float4*>(p) = x; }
KT_DEVICE void store_words(Half* p, uint2 x) { *reinterpret_cast<uint2*>(p) = x; }
KT_DEVICE void prefetch(const void* p) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(p)));
}

// 16 x 16 tiles, each spread over a warp in an order that WMMA keeps to itself. A tile in memory
// starts at a multiple of 32 bytes, and its rows are a multiple of 16 bytes apart.
namespace wmma = nvcuda::wmma;
using LeftTile = wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::row_major>;
using TransposedTile = wmma::fragment<wmma::matrix_a, 16, 16, 16, __half, wmma::col_major>;
using RightTile = wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::row_major>;
using TransposedRightTile = wmma::fragment<wmma::matrix_b, 16, 16, 16, __half, wmma::col_major>;
using SumTile = wmma::fragment<wmma::accumulator, 16, 16, 16, float>;

template <class Operand>
KT_DEVICE void load_tile(Operand& tile, const Half* corner, int stride) {
  wmma::load_matrix_sync(tile, reinterpret_cast<const __half*>(corner), stride);
}
KT_DEVICE void clear_tile(SumTile& sums) { wmma::fill_fragment(sums, 0.0f); }
template <class Left, class Right>
KT_DEVICE void add_product(SumTile& sums, const Left& left, const Right& right) {
  wmma::mma_sync(sums, left, right, sums);
}
KT_DEVICE void scale_tile(SumTile& sums, float factor) {
  KT_UNROLL
  for (int i = 0; i < sums.num_elements; ++i) sums.x[i] *= factor;
}
KT_DEVICE void store_tile(float* corner, const SumTile& sums, int stride) {
  wmma::store_matrix_sync(corner, sums, stride, wmma::mem_row_major);
}

inline void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("ktfast CUDA kernel: ") + cudaGetErrorString(status));
}

inline int multiprocessors(const Launch& launch) {
  int count;
  check(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, launch.device));
  return count;
}

// Python has made launch.device current through PyTorch, whose guard makes no context on the device
// that it returns to; cudaSetDevice would.
template <class... Arguments>
void launch_kernel(const Launch& launch, void (*kernel)(Arguments...), int64_t blocks, int threads,
                   int shared_bytes, Arguments... arguments) {
  if (blocks == 0) return;
  check(cudaSetDevice(launch.device));
  if (shared_bytes > 48 * 1024)  // always the same value, so concurrent callers do not lower it
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 64 * 1024));
  kernel<<<blocks, threads, shared_bytes, static_cast<cudaStream_t>(launch.stream)>>>(arguments...);
  check(cudaGetLastError());
}

}  // namespace ktfast
