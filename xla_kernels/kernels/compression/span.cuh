// A run of floats that threads read and write a vector at a time.
#pragma once

#include "common/dispatch.cuh"
#include "common/vector.cuh"

namespace jaxops {

using FloatTypes = TypeList<float, __nv_bfloat16, __half, double>;

template <class Stored>
constexpr int kPerVector = kVectorBytes / sizeof(Stored);

// The vector at `first`, an element at a time. Inlined, these would take registers from the kernel.
template <class Stored>
__device__ __noinline__ uint4 load_elements(const Stored* row, unsigned first, unsigned begin,
                                            unsigned end) {
  Stored values[kPerVector<Stored>];
#pragma unroll
  for (int i = 0; i < kPerVector<Stored>; ++i) {
    values[i] = begin <= first + i && first + i < end ? row[first + i] : Stored(0.0f);
  }
  return pack_values<Stored>(values);
}

template <class Stored>
__device__ __noinline__ void store_elements(Stored* row, uint4 vector, unsigned first,
                                            unsigned begin, unsigned end) {
  Stored values[kPerVector<Stored>];
  unpack_values<Stored>(vector, values);
#pragma unroll
  for (int i = 0; i < kPerVector<Stored>; ++i) {
    if (begin <= first + i && first + i < end) row[first + i] = values[i];
  }
}

// A thread's kVectors vectors, kStride elements apart, of which only the elements from `begin` to
// `end` exist. The others read as zero.
template <class Stored, int kVectors, int kStride>
class Span {
  static constexpr int kValues = kPerVector<Stored>;

 public:
  // Positions are unsigned because a tile may reach past the largest int.
  __device__ Span(unsigned first, unsigned begin, unsigned end)
      : first_(first), begin_(begin), end_(end) {}

  __device__ unsigned position(int vector) const { return first_ + vector * kStride; }

  __device__ __forceinline__ void load(const Stored* row, uint4 (&vectors)[kVectors]) const {
    if (is_whole(row)) {
#pragma unroll
      for (int i = 0; i < kVectors; ++i) {
        vectors[i] = load_aligned(row + first_ + i * kStride, kVectorBytes);
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < kVectors; ++i) vectors[i] = load_elements(row, position(i), begin_, end_);
  }

  __device__ __forceinline__ void store(Stored* row, const uint4 (&vectors)[kVectors]) const {
    if (is_whole(row)) {
#pragma unroll
      for (int i = 0; i < kVectors; ++i) {
        store_aligned(row + first_ + i * kStride, vectors[i], kVectorBytes);
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < kVectors; ++i) store_elements(row, vectors[i], position(i), begin_, end_);
  }

 private:
  __device__ bool is_whole(const Stored* row) const {
    return misalignment(row) == 0 && begin_ <= first_ && position(kVectors - 1) + kValues <= end_;
  }

  unsigned first_, begin_, end_;
};

}  // namespace jaxops
