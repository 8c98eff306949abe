// The launcher of the array-with-scalar ops.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "common/dtype.h"

namespace jaxops::scalar_ops {

// A scalar for every element of x. Along an axis with stride 0, one scalar is held.
struct Operand {
  struct Axis {
    int64_t size, stride;
  };

  const void* data = nullptr;
  DType dtype = {};
  std::vector<Axis> axes;  // those of x, the fastest first
};

// The type that an op computes in, when its operands promote to `dtype`.
constexpr DType compute_dtype(DType dtype) {
  if (size_of(dtype) >= 4) return dtype;
  if (is_float(dtype)) return DType::kFloat32;
  return dtype == DType::kInt8 || dtype == DType::kInt16 ? DType::kInt32 : DType::kUint32;
}

struct Call {
  std::string_view op;
  DType promoted;  // what x is converted to first; s has the same compute dtype
  DeviceArray x, out;
  Operand s;
  // Only for conditions. `eps` is float64 where the compute dtype has 64 bits, and else float32.
  // With a `replacement`, the result is that where the condition holds, and x elsewhere.
  Operand eps, replacement;
};

// Each family gives nothing if it doesn't have the op for that dtype.
std::optional<cudaError_t> run_arithmetic(cudaStream_t stream, const Call& call);
std::optional<cudaError_t> run_condition(cudaStream_t stream, const Call& call);
std::optional<cudaError_t> run_special(cudaStream_t stream, const Call& call);

}  // namespace jaxops::scalar_ops
