// Element types, as launchers and handlers name them to each other.
#pragma once

#include <cstdint>

namespace jaxops {

enum class DType : int {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
};

constexpr int size_of(DType dtype) {
  switch (dtype) {
    case DType::kBool:
    case DType::kInt8:
    case DType::kUint8:
      return 1;
    case DType::kInt16:
    case DType::kUint16:
    case DType::kFloat16:
    case DType::kBfloat16:
      return 2;
    case DType::kInt32:
    case DType::kUint32:
    case DType::kFloat32:
      return 4;
    default:
      return 8;
  }
}

constexpr bool is_float(DType dtype) { return dtype >= DType::kFloat16; }

// A dense array in device memory, aligned to its element and perhaps no more.
struct DeviceArray {
  void* data;
  DType dtype;
  int64_t size;
};

}  // namespace jaxops
