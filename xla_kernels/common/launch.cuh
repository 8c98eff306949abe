// Launching with 64-bit sizes, and a thread's place in the launch.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <limits>

#define JAXOPS_RETURN_IF_FAILED(call) \
  if (const cudaError_t status = (call); status != cudaSuccess) return status

namespace jaxops {

constexpr int kWarpSize = 32;
constexpr unsigned kWholeWarp = 0xffffffff;

struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
};

// An empty grid is no error: empty arrays need no case of their own.
template <class... Parameters, class... Arguments>
[[nodiscard]] cudaError_t launch(void (*kernel)(Parameters...), Grid grid, cudaStream_t stream,
                                 const Arguments&... arguments) {
  if (grid.blocks == 0) return cudaSuccess;
  if (grid.blocks > std::numeric_limits<int>::max()) return cudaErrorInvalidConfiguration;
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3(grid.blocks);
  config.blockDim = dim3(grid.threads);
  config.dynamicSmemBytes = grid.shared_bytes;
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

__device__ inline int lane() { return threadIdx.x % kWarpSize; }

// The shuffle tells the compiler that the warp agrees, so it can use its uniform registers.
__device__ inline int warp_in_block() {
  return __shfl_sync(kWholeWarp, threadIdx.x / kWarpSize, 0);
}

__device__ inline int64_t warp_in_grid() {
  return int64_t{blockIdx.x} * (blockDim.x / kWarpSize) + warp_in_block();
}

__device__ inline int64_t thread_in_grid() {
  return int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

}  // namespace jaxops
