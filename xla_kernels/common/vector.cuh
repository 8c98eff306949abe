// The widest access that a thread can make.
#pragma once

#include <cstdint>

namespace jaxops {

constexpr int kVectorBytes = 16;

__host__ __device__ inline int misalignment(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % kVectorBytes;
}

}  // namespace jaxops
