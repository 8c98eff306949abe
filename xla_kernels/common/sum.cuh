// Sums in a fixed order, so that every run gives the same bits.
#pragma once

#include <algorithm>

#include "common/dtype.h"
#include "common/launch.cuh"

namespace jaxops {

template <class T>
__device__ T warp_sum(T value) {
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kWholeWarp, value, distance);
  }
  return value;
}

template <class T>
__global__ void sum_rows_kernel(const T* rows, int64_t length, T scale, T* sums) {
  __shared__ double warp_sums[kWarpSize];
  const T* row = rows + blockIdx.x * length;
  double sum = 0;
  for (int64_t i = threadIdx.x; i < length; i += blockDim.x) sum += row[i];
  sum = warp_sum(sum);
  if (lane() == 0) warp_sums[threadIdx.x / kWarpSize] = sum;
  __syncthreads();
  if (threadIdx.x >= kWarpSize) return;
  sum = warp_sum(lane() < blockDim.x / kWarpSize ? warp_sums[lane()] : 0);
  if (lane() == 0) sums[blockIdx.x] = sum * scale;
}

// sums[i] = scale * sum(rows[i, :]): the second stage of a reduction.
template <class T>
[[nodiscard]] cudaError_t sum_rows(cudaStream_t stream, const T* rows, int64_t count,
                                   int64_t length, T scale, T* sums) {
  const int threads = length <= 128 ? kWarpSize : length <= 4096 ? 128 : 1024;
  constexpr int64_t kRowsPerLaunch = 1 << 30;
  for (int64_t done = 0; done < count; done += kRowsPerLaunch) {
    JAXOPS_RETURN_IF_FAILED(launch(sum_rows_kernel<T>,
                                   {std::min(count - done, kRowsPerLaunch), threads}, stream,
                                   rows + done * length, length, scale, sums + done));
  }
  return cudaSuccess;
}

// A kernel that needs means runs twice: to sum its pieces, and then to write its result.
enum class Phase { kSum, kWrite };

// Leaves `count` means at the start of `workspace`. `sum_pieces` launches the kernel that fills
// what follows them, [count, pieces].
template <class T, class SumPieces>
[[nodiscard]] cudaError_t find_means(cudaStream_t stream, DeviceArray workspace, int64_t count,
                                     int64_t pieces, T per_value, SumPieces sum_pieces) {
  if (workspace.size < count * (1 + pieces)) return cudaErrorInvalidValue;
  T* means = static_cast<T*>(workspace.data);
  JAXOPS_RETURN_IF_FAILED(sum_pieces());
  return sum_rows(stream, means + count, count, pieces, per_value, means);
}

}  // namespace jaxops
