// The one_hot launcher.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "common/dtype.h"

namespace jaxops {

struct OneHot {
  // One element for all the indices, or one for each.
  struct Value {
    const void* data;
    bool per_index;
  };

  DeviceArray indices;  // [indices.size / inner, inner]
  Value on, off;
  void* out;  // [indices.size / inner, depth, inner]
  int element_bytes;
  int depth;
  int64_t inner;
};

cudaError_t run_one_hot(cudaStream_t stream, const OneHot& job);

}  // namespace jaxops
