// Rows of 32 pixels in shared memory.
#pragma once

#include "kernels/augment/layout.cuh"

namespace jaxops::augment {

// A row has its channels apart, or on the way out to channels-last images, interleaved.
template <class T, int kChannels, int kRows = kPatchRows>
struct alignas(16) Patch {
  // With the four spare values, the same place in eight rows takes all the banks.
  static constexpr int kPitch = kChannels * kPatchColumns + 4;
  T rows[kRows][kPitch];

  static __device__ bool interleaves(const Images& images) {
    return kChannels > 1 && images.column_stride > 1;
  }

  // Each lane has its own column.
  __device__ __forceinline__ void put_column(const T (&pixels)[kRows][kChannels],
                                             bool interleaved) {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      const int at = interleaved ? lane() * kChannels + c : c * kPatchColumns + lane();
#pragma unroll
      for (int i = 0; i < kRows; ++i) rows[i][at] = pixels[i][c];
    }
  }

  // From channels that lie apart.
  __device__ __forceinline__ void get_column(T (&pixels)[kRows][kChannels]) const {
    each_value(pixels,
               [&](T& value, int i, int c) { value = rows[i][c * kPatchColumns + lane()]; });
  }

  // The pixels lie side by side, from a column that is a multiple of four.
  template <int kCount>
  __device__ __forceinline__ void put_run(const T (&pixels)[kCount][kChannels], bool interleaved,
                                          int row, int left) {
    const auto put = [&](auto place, auto value) {
#pragma unroll
      for (int i = 0; i < kCount * kChannels; i += 4) {
        reinterpret_cast<Packed<T, 4>&>(rows[row][place(i)]) = {value(i), value(i + 1),
                                                                value(i + 2), value(i + 3)};
      }
    };
    if (interleaved) {
      put([&](int i) { return left * kChannels + i; },
          [&](int i) { return pixels[i / kChannels][i % kChannels]; });
    } else {
      put([&](int i) { return i / kCount * kPatchColumns + left + i % kCount; },
          [&](int i) { return pixels[i % kCount][i / kCount]; });
    }
  }
};

}  // namespace jaxops::augment
