// A warp moves a run of bytes between global and shared memory in 16-byte accesses, wherever the
// run begins and ends. The copy in shared memory keeps the run's offset within 16 bytes, so one
// access is aligned on both sides, and only an unaligned head and tail go byte by byte.
#pragma once

#include <cuda_pipeline_primitives.h>

#include <cstdint>

#include "common/launch.cuh"

namespace jaxops {

constexpr int kVectorBytes = 16;

__device__ inline char* dynamic_shared() {
  extern __shared__ __align__(kVectorBytes) char memory[];
  return memory;
}

__host__ __device__ inline int misalignment(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % kVectorBytes;
}

// Deals the bytes of a run to a warp's lanes, as offsets of whole vectors and of single bytes.
template <class OnVector, class OnByte>
__device__ __forceinline__ void split_run(const char* run, int bytes, OnVector on_vector,
                                          OnByte on_byte) {
  const int head = min(-misalignment(run) & (kVectorBytes - 1), bytes);
  const int tail = head + ((bytes - head) & -kVectorBytes);
#pragma unroll 1
  for (int at = head + lane() * kVectorBytes; at < tail; at += kWarpSize * kVectorBytes) {
    on_vector(at);
  }
  if (tail - head == bytes) return;
  const bool on_head = lane() < kVectorBytes;
  const int at = on_head ? lane() : tail + lane() - kVectorBytes;
  if (at < (on_head ? head : bytes)) on_byte(at);
}

// Starts copying `bytes` from `start` in `buffer` to `aligned_shared + misalignment(source)`.
// Where the buffer goes on, the run is widened to whole vectors: single bytes would make the warp
// wait here. So leave room for that on both sides.
__device__ __forceinline__ void begin_stage_in(char* aligned_shared, const char* buffer,
                                               int64_t buffer_bytes, int64_t start, int bytes) {
  const char* source = buffer + start;
  char* target = aligned_shared + misalignment(source);
  if (start >= kVectorBytes && start + bytes + kVectorBytes <= buffer_bytes) {
    bytes = (misalignment(source) + bytes + kVectorBytes - 1) & -kVectorBytes;
    source -= misalignment(source);
    target = aligned_shared;
  }
  split_run(
      source, bytes,
      [&](int at) { __pipeline_memcpy_async(target + at, source + at, kVectorBytes); },
      [&](int at) { target[at] = source[at]; });
}

__device__ __forceinline__ void finish_stage_in() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncwarp();
}

// Copies `bytes` from `aligned_shared + misalignment(target)`. Call __syncwarp() first.
__device__ __forceinline__ void stage_out(char* target, const char* aligned_shared, int bytes) {
  const char* source = aligned_shared + misalignment(target);
  split_run(
      target, bytes,
      [&](int at) {
        *reinterpret_cast<uint4*>(target + at) = *reinterpret_cast<const uint4*>(source + at);
      },
      [&](int at) { target[at] = source[at]; });
}

}  // namespace jaxops
