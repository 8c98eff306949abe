// A warp moves a run of bytes between global and shared memory in 16-byte accesses, wherever the
// run begins and ends. The copy in shared memory keeps the run's offset within 16 bytes, so one
// access is aligned on both sides, and only an unaligned head and tail go byte by byte.
#pragma once

#include <cuda_pipeline_primitives.h>

#include <cstdint>

#include "common/launch.cuh"
#include "common/vector.cuh"

namespace jaxops {

__device__ inline char* dynamic_shared() {
  extern __shared__ __align__(kVectorBytes) char memory[];
  return memory;
}

// How far to move `aligned_shared` on, so that what is staged there has the same place in a line
// as it has at `source`. Otherwise the copy asks for some of its sectors twice.
__device__ inline int to_match_line(const char* aligned_shared, const char* source) {
  return (reinterpret_cast<uintptr_t>(source) - __cvta_generic_to_shared(aligned_shared)) &
         (kLineBytes - kVectorBytes);
}

// Deals the vectors from offset `begin` to `end` to a warp's lanes.
template <class OnVector>
__device__ __forceinline__ void each_vector(int begin, int end, OnVector on_vector) {
  constexpr int kStride = kWarpSize * kVectorBytes, kAtOnce = 4;
#pragma unroll 1
  for (int at = begin + lane() * kVectorBytes; at < end; at += kAtOnce * kStride) {
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (i == 0 || i * kStride < end - at) on_vector(at, i * kStride);
    }
  }
}

// Copies a run whose two ends have the same misalignment.
template <class CopyVector>
__device__ __forceinline__ void copy_run(char* target, const char* source, int offset, int bytes,
                                         CopyVector copy_vector) {
  const int head = min(-offset & (kVectorBytes - 1), bytes);
  const int tail = head + ((bytes - head) & -kVectorBytes);
  each_vector(head, tail,
              [&](int at, int more) { copy_vector(target + at + more, source + at + more); });
  if (tail - head == bytes) return;
  const bool on_head = lane() < kVectorBytes;
  const int at = on_head ? lane() : tail + lane() - kVectorBytes;
  if (at < (on_head ? head : bytes)) target[at] = source[at];
}

// Whether a run is at least a vector from both ends of its buffer.
__device__ inline bool is_inside(int64_t start, int bytes, int64_t buffer_bytes) {
  return start >= kVectorBytes && start + bytes + kVectorBytes <= buffer_bytes;
}

// Starts copying `bytes` from `source` to `aligned_shared + misalignment(source)`. If the run is
// `inside` its buffer, it is widened to whole vectors: single bytes would make the warp wait here.
// So leave room for that on both sides.
__device__ __forceinline__ void begin_stage_in(char* aligned_shared, const char* source, int bytes,
                                               bool inside) {
  const auto copy = [](char* to, const char* from) {
    __pipeline_memcpy_async(to, from, kVectorBytes);
  };
  const int offset = misalignment(source);
  if (inside) {
    each_vector(0, offset + bytes, [&](int at, int more) {
      copy(aligned_shared + at + more, source - offset + at + more);
    });
  } else {
    copy_run(aligned_shared + offset, source, offset, bytes, copy);
  }
}

__device__ __forceinline__ void finish_stage_in() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncwarp();
}

// Copies `bytes` from `aligned_shared + misalignment(target)`. Call __syncwarp() first.
__device__ __forceinline__ void stage_out(char* target, const char* aligned_shared, int bytes) {
  const int offset = misalignment(target);
  copy_run(target, aligned_shared + offset, offset, bytes, [](char* to, const char* from) {
    *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(from);
  });
}

}  // namespace jaxops
