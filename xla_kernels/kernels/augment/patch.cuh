// A warp's patch of pixels in shared memory.
#pragma once

#include "common/launch.cuh"
#include "kernels/augment/pass.h"
#include "kernels/color/pixel.cuh"

namespace jaxops::augment {

// A lane holds either a column of its warp's patch, or as many pixels of one row.
constexpr int kRun = kPatchRows;
static_assert(kPatchColumns == kWarpSize);

template <class T, int kChannels>
using Pixels = T[kRun][kChannels];

template <class T, int kChannels, class Visit>
__device__ __forceinline__ void each_value(Pixels<T, kChannels>& pixels, Visit visit) {
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) visit(pixels[i][c], i, c);
  }
}

// What a kernel knows of its source. Knowing that it is RGB bytes saves registers and branches.
enum class Input { kAny, kInterleavedBytes, kPlanarBytes };

template <class T>
using StoredTypes = typename color::AnyFormat<T>::Stored;

template <class T>
struct alignas(4 * sizeof(T) < 16 ? 4 * sizeof(T) : 16) Four {
  T values[4];
};

// A row has its channels apart, or on the way out to channels-last images, interleaved.
template <class T, int kChannels>
struct alignas(16) Patch {
  // With the four spare values, the same place in eight rows takes all the banks.
  T rows[kPatchRows][kChannels * kPatchColumns + 4];

  static __device__ int row_of_run() { return lane() % kPatchRows; }
  static __device__ int column_of_run() { return lane() / kPatchRows * kRun; }

  static __device__ bool interleaves(const Images& images) {
    return kChannels > 1 && images.column_stride > 1;
  }

  __device__ __forceinline__ void put_column(const Pixels<T, kChannels>& pixels, bool interleaved) {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      const int at = interleaved ? lane() * kChannels + c : c * kPatchColumns + lane();
#pragma unroll
      for (int i = 0; i < kRun; ++i) rows[i][at] = pixels[i][c];
    }
  }

  __device__ __forceinline__ void put_run(const Pixels<T, kChannels>& pixels, bool interleaved) {
    const auto put = [&](auto place, auto value) {
#pragma unroll
      for (int i = 0; i < kRun * kChannels; i += 4) {
        reinterpret_cast<Four<T>&>(rows[row_of_run()][place(i)]) = {value(i), value(i + 1),
                                                                    value(i + 2), value(i + 3)};
      }
    };
    if (interleaved) {
      put([](int i) { return column_of_run() * kChannels + i; },
          [&](int i) { return pixels[i / kChannels][i % kChannels]; });
    } else {
      put([](int i) { return i / kRun * kPatchColumns + column_of_run() + i % kRun; },
          [&](int i) { return pixels[i % kRun][i / kRun]; });
    }
  }
};

}  // namespace jaxops::augment
