// The widest access that a thread can make, and accesses of up to that many bytes.
#pragma once

#include <cstdint>
#include <cstring>

namespace jaxops {

constexpr int kVectorBytes = 16;

__host__ __device__ inline int misalignment(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % kVectorBytes;
}

// The first `valid` of `width` bytes, which is a power of two from 2 to 16. One access serves if
// all are valid and they are aligned to their width.
__device__ __forceinline__ uint4 load_bytes(const char* source, int width, int valid) {
  uint4 bytes = {};
  if (valid == width && (reinterpret_cast<uintptr_t>(source) & (width - 1)) == 0) {
    if (width == 16) return *reinterpret_cast<const uint4*>(source);
    if (width == 8) {
      const uint2 half = *reinterpret_cast<const uint2*>(source);
      return {half.x, half.y, 0, 0};
    }
    bytes.x = width == 4 ? *reinterpret_cast<const uint32_t*>(source)
                         : *reinterpret_cast<const uint16_t*>(source);
    return bytes;
  }
#pragma unroll 1
  for (int i = valid - 1; i >= 0; --i) {
    bytes = {bytes.x << 8 | static_cast<uint8_t>(source[i]), __funnelshift_l(bytes.x, bytes.y, 8),
             __funnelshift_l(bytes.y, bytes.z, 8), __funnelshift_l(bytes.z, bytes.w, 8)};
  }
  return bytes;
}

__device__ __forceinline__ void store_bytes(char* target, uint4 bytes, int width, int valid) {
  if (valid == width && (reinterpret_cast<uintptr_t>(target) & (width - 1)) == 0) {
    if (width == 16) {
      *reinterpret_cast<uint4*>(target) = bytes;
    } else if (width == 8) {
      *reinterpret_cast<uint2*>(target) = {bytes.x, bytes.y};
    } else if (width == 4) {
      *reinterpret_cast<uint32_t*>(target) = bytes.x;
    } else {
      *reinterpret_cast<uint16_t*>(target) = bytes.x;
    }
    return;
  }
#pragma unroll 1
  for (int i = 0; i < valid; ++i) {
    target[i] = bytes.x;
    bytes = {__funnelshift_r(bytes.x, bytes.y, 8), __funnelshift_r(bytes.y, bytes.z, 8),
             __funnelshift_r(bytes.z, bytes.w, 8), bytes.w >> 8};
  }
}

// Converts the kCount values of type Stored at the start of `bytes`.
template <class Stored, class T, int kCount>
__device__ __forceinline__ void unpack_values(uint4 bytes, T (&values)[kCount]) {
  Stored stored[kCount];
  memcpy(stored, &bytes, sizeof(stored));
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = static_cast<T>(stored[i]);
}

template <class Stored, class T, int kCount>
__device__ __forceinline__ uint4 pack_values(const T (&values)[kCount]) {
  Stored stored[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) stored[i] = static_cast<Stored>(values[i]);
  uint4 bytes = {};
  memcpy(&bytes, stored, sizeof(stored));
  return bytes;
}

}  // namespace jaxops
