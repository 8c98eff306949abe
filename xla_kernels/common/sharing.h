// Which example of an operand an example of the result reads, where vmap shares the operand along
// some of the batch axes.
#pragma once

#include <cuda_runtime_api.h>

#include "common/divisor.cuh"

namespace jaxops {

struct Sharing {
  static constexpr int kMaxAxes = 4;

#ifdef __CUDACC__
  __device__ int64_t source_of(int64_t example) const {
    if (!is_shared) return example;
    int rest = example, source = 0;
#pragma unroll
    for (int axis = 0; axis < kMaxAxes; ++axis) {
      const auto [outer, index] = sizes[axis].divide(rest);
      rest = outer, source += index * strides[axis];
    }
    return source;
  }
#endif

  __host__ __device__ int64_t sources(int64_t examples) const {
    return is_shared ? count : examples;
  }

  bool is_shared = false;
  int count = 0;  // of the operand's examples
  // From the last batch axis to the first. A stride counts examples, and is 0 on a shared axis.
  Divisor<int> sizes[kMaxAxes];
  int strides[kMaxAxes] = {};
};

}  // namespace jaxops
