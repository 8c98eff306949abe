// The widest access that a thread can make, and accesses of up to that many bytes.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

namespace jaxops {

constexpr int kVectorBytes = 16;
constexpr int kLineBytes = 128;  // of the caches, and across the banks of shared memory

__host__ __device__ inline int misalignment(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % kVectorBytes;
}

// `start`, moved on by that many strides of bytes.
template <class T>
__device__ T* advance(T* start, int steps, int64_t stride) {
  using Byte = std::conditional_t<std::is_const_v<T>, const char, char>;
  return reinterpret_cast<T*>(reinterpret_cast<Byte*>(start) + steps * stride);
}

// In a loop, the compiler would widen the stride first, and then take five instructions.
template <class T>
__device__ T* advance(T* start, int steps, int stride) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(start) : "r"(steps), "r"(stride));
  return start;
}

// The same for many rows of one column. The compiler would split `advance` into three instructions,
// which pays only if several columns share a product. It makes one instruction of this.
template <class T>
__device__ T* advance_fused(T* start, int steps, int stride) {
  asm("{ .reg .b32 low, high; mov.b64 {low, high}, %0; mad.lo.cc.s32 low, %1, %2, low; "
      "madc.hi.s32 high, %1, %2, high; mov.b64 %0, {low, high}; }"
      : "+l"(start)
      : "r"(steps), "r"(stride));
  return start;
}

template <class T>
__device__ T* advance_fused(T* start, int steps, int64_t stride) {
  return advance(start, steps, stride);
}

// The compiler would take an address apart, and put it together again for each access near it.
template <class T>
__device__ T* as_computed(T* address) {
  asm("" : "+l"(address));
  return address;
}

__device__ inline void prefetch_to_l1(const void* line) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(line));
}

__device__ inline void prefetch_to_l2(const void* line) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(line));
}

// One access of `width` bytes, a power of two from 2 to 16, at an address aligned to that.
__device__ __forceinline__ uint4 load_aligned(const void* source, int width) {
  uint4 bytes = {};
  if (width >= 16) {
    bytes = *static_cast<const uint4*>(source);
  } else if (width >= 8) {
    const uint2 half = *static_cast<const uint2*>(source);
    bytes = {half.x, half.y};
  } else {
    bytes.x =
        width >= 4 ? *static_cast<const uint32_t*>(source) : *static_cast<const uint16_t*>(source);
  }
  return bytes;
}

__device__ __forceinline__ void store_aligned(void* target, uint4 bytes, int width) {
  if (width >= 16) {
    *static_cast<uint4*>(target) = bytes;
  } else if (width >= 8) {
    *static_cast<uint2*>(target) = {bytes.x, bytes.y};
  } else if (width >= 4) {
    *static_cast<uint32_t*>(target) = bytes.x;
  } else {
    *static_cast<uint16_t*>(target) = bytes.x;
  }
}

// Up to 16 bytes, one at a time: for the tail of an array, and for one that is not aligned.
__device__ __forceinline__ uint4 load_bytes(const char* source, int count) {
  uint4 bytes = {};
#pragma unroll 1
  for (int i = count - 1; i >= 0; --i) {
    bytes = {bytes.x << 8 | static_cast<uint8_t>(source[i]), __funnelshift_l(bytes.x, bytes.y, 8),
             __funnelshift_l(bytes.y, bytes.z, 8), __funnelshift_l(bytes.z, bytes.w, 8)};
  }
  return bytes;
}

__device__ __forceinline__ void store_bytes(char* target, uint4 bytes, int count) {
#pragma unroll 1
  for (int i = 0; i < count; ++i) {
    target[i] = bytes.x;
    bytes = {__funnelshift_r(bytes.x, bytes.y, 8), __funnelshift_r(bytes.y, bytes.z, 8),
             __funnelshift_r(bytes.z, bytes.w, 8), bytes.w >> 8};
  }
}

// An array of bools would be put in local memory.
template <class Stored>
using InRegisters = std::conditional_t<std::is_same_v<Stored, bool>, uint8_t, Stored>;

// Converts the kCount values of type Stored at the start of `bytes`.
template <class Stored, class T, int kCount>
__device__ __forceinline__ void unpack_values(uint4 bytes, T (&values)[kCount]) {
  InRegisters<Stored> stored[kCount];
  memcpy(stored, &bytes, sizeof(stored));
#pragma unroll
  for (int i = 0; i < kCount; ++i) values[i] = static_cast<T>(stored[i]);
}

template <class Stored, class T, int kCount>
__device__ __forceinline__ uint4 pack_values(const T (&values)[kCount]) {
  InRegisters<Stored> stored[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) stored[i] = static_cast<Stored>(values[i]);
  uint4 bytes = {};
  memcpy(&bytes, stored, sizeof(stored));
  return bytes;
}

}  // namespace jaxops
