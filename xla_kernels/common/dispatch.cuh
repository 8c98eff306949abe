// From a DType to its C++ type, on the host or inside a kernel.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <type_traits>

#include "common/dtype.h"

namespace jaxops {

template <class T>
struct Type {
  using type = T;
};

template <class... Ts>
struct TypeList {};

using AllTypes = TypeList<float, int32_t, __nv_bfloat16, uint8_t, bool, __half, int8_t, int16_t,
                          uint16_t, uint32_t, int64_t, uint64_t, double>;

// The float type in which values of a stored type are computed.
template <class Stored>
using Wide = std::conditional_t<std::is_same_v<Stored, double>, double, float>;

template <class... As, class... Bs>
constexpr TypeList<As..., Bs...> operator+(TypeList<As...>, TypeList<Bs...>) {
  return {};
}

// The types T of a list for which `Test::template kKeeps<T>` is true.
template <class Test, class... Ts>
constexpr auto filter(TypeList<Ts...>) {
  return (std::conditional_t<Test::template kKeeps<Ts>, TypeList<Ts>, TypeList<>>() + ...);
}

template <class T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, bool>) return DType::kBool;
  if constexpr (std::is_same_v<T, int8_t>) return DType::kInt8;
  if constexpr (std::is_same_v<T, int16_t>) return DType::kInt16;
  if constexpr (std::is_same_v<T, int32_t>) return DType::kInt32;
  if constexpr (std::is_same_v<T, int64_t>) return DType::kInt64;
  if constexpr (std::is_same_v<T, uint8_t>) return DType::kUint8;
  if constexpr (std::is_same_v<T, uint16_t>) return DType::kUint16;
  if constexpr (std::is_same_v<T, uint32_t>) return DType::kUint32;
  if constexpr (std::is_same_v<T, uint64_t>) return DType::kUint64;
  if constexpr (std::is_same_v<T, __half>) return DType::kFloat16;
  if constexpr (std::is_same_v<T, __nv_bfloat16>) return DType::kBfloat16;
  if constexpr (std::is_same_v<T, float>) return DType::kFloat32;
  if constexpr (std::is_same_v<T, double>) return DType::kFloat64;
}

// Calls `visit(Type<T>())` for the listed T that `dtype` names. The last one takes whatever is
// left, so that a kernel has no dead end: handlers refuse other dtypes before the launch.
#pragma nv_exec_check_disable
template <class T, class... Rest, class Visit>
__host__ __device__ __forceinline__ auto dispatch(TypeList<T, Rest...>, DType dtype, Visit visit) {
  if constexpr (sizeof...(Rest) > 0) {
    if (dtype != dtype_of<T>()) return dispatch(TypeList<Rest...>(), dtype, visit);
  }
  return visit(Type<T>());
}

// For kernels that only move elements: calls `visit` with a type of 1, 2, 4, 8 or 16 bytes.
template <class Visit>
auto dispatch_width(int bytes, Visit visit) {
  if (bytes == 1) return visit(Type<uint8_t>());
  if (bytes == 2) return visit(Type<uint16_t>());
  if (bytes == 4) return visit(Type<uint32_t>());
  if (bytes == 8) return visit(Type<uint2>());
  return visit(Type<uint4>());
}

}  // namespace jaxops
