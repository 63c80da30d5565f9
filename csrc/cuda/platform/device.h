// Everything the kernels need from CUDA. The tests' emulator has a header of the same name.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "../../kernels.h"

#define KT_DEVICE __device__ __forceinline__
// Asking for one block an SM stops ptxas from spilling registers to fit more.
#define KT_KERNEL(most_threads) __global__ __launch_bounds__(most_threads, 1)
#define KT_UNROLL _Pragma("unroll")
#define KT_UNROLL_TWICE _Pragma("unroll 2")
#define KT_NO_UNROLL _Pragma("unroll 1")

namespace ktfast {

KT_DEVICE int thread_index() { return threadIdx.x; }
KT_DEVICE int thread_count() { return blockDim.x; }
KT_DEVICE int64_t block_index() { return blockIdx.x; }
KT_DEVICE void barrier() { __syncthreads(); }
KT_DEVICE float shuffle_xor(float x, int mask) { return __shfl_xor_sync(0xffffffffu, x, mask); }
KT_DEVICE float sigmoid(float x) { return __fdividef(1.0f, 1.0f + __expf(-x)); }

KT_DEVICE float* shared_memory() {
  extern __shared__ float4 dynamic[];
  return reinterpret_cast<float*>(dynamic);
}

// One 16-byte access each.
KT_DEVICE float4 load16(const float* p) { return *reinterpret_cast<const float4*>(p); }
KT_DEVICE float4 load16_constant(const float* p) {
  return __ldg(reinterpret_cast<const float4*>(p));
}
KT_DEVICE void store16(float* p, float4 x) { *reinterpret_cast<float4*>(p) = x; }

inline void check(cudaError_t status) {
  if (status != cudaSuccess)
    throw std::runtime_error(std::string("ktfast CUDA kernel: ") + cudaGetErrorString(status));
}

// Makes a device current and then puts the caller's back.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device) : wanted_(device) {
    check(cudaGetDevice(&previous_));
    if (previous_ != wanted_) check(cudaSetDevice(wanted_));
  }
  ~DeviceGuard() {
    if (previous_ != wanted_) cudaSetDevice(previous_);
  }

 private:
  int wanted_, previous_;
};

template <class... Arguments>
void launch_kernel(const Launch& launch, void (*kernel)(Arguments...), int64_t blocks, int threads,
                   int shared_bytes, Arguments... arguments) {
  if (blocks == 0) return;
  const DeviceGuard guard(launch.device);
  if (shared_bytes > 48 * 1024)  // always the same value, so concurrent callers do not lower it
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, 64 * 1024));
  kernel<<<blocks, threads, shared_bytes, static_cast<cudaStream_t>(launch.stream)>>>(arguments...);
  check(cudaGetLastError());
}

}  // namespace ktfast
