// A warp's patch of pixels in shared memory, and its way out to the result.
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
#pragma unroll
    for (int first = 0; first < kRun * kChannels; first += 4) {
      Four<T> four;
#pragma unroll
      for (int i = first; i < first + 4; ++i) {
        four.values[i % 4] =
            interleaved ? pixels[i / kChannels][i % kChannels] : pixels[i % kRun][i / kRun];
      }
      const int at = interleaved ? column_of_run() * kChannels + first
                                 : first / kRun * kPatchColumns + column_of_run() + first % kRun;
      reinterpret_cast<Four<T>&>(rows[row_of_run()][at]) = four;
    }
  }

  // Writes what was put here to `out`, where its first channel begins at `start`. A lane takes four
  // values of each row.
  __device__ __forceinline__ void flush(const Images& out, int64_t start, int top, int left) const {
    const int height = min(out.height - top, kPatchRows);
    const int width = min(out.width - left, kPatchColumns);
    const int value = 4 * lane(), channel = value / kPatchColumns, column = value % kPatchColumns;
    const bool interleaved = interleaves(out);
    const int count = interleaved ? width * kChannels - value : width - column;
    const int64_t stride = interleaved ? 1 : out.column_stride;
    start += top * out.row_stride + left * out.column_stride +
             (interleaved ? value : channel * out.channel_stride + column * stride);
    __syncwarp();
    dispatch(StoredTypes<T>(), out.dtype, [&](auto type) {
      using Stored = typename decltype(type)::type;
      if (channel >= kChannels) return;
      Stored* target = static_cast<Stored*>(out.data) + start;
      const auto converted = [&](int row) {
        const Four<T> four = reinterpret_cast<const Four<T>&>(rows[row][value]);
        Four<Stored> stored;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          color::from_unit<color::AnyFormat<T>>(four.values[i], stored.values[i]);
        }
        return stored;
      };
      if (count >= 4 && stride == 1 && out.row_stride % 4 == 0 && height == kPatchRows &&
          reinterpret_cast<uintptr_t>(target) % alignof(Four<Stored>) == 0) {
#pragma unroll
        for (int row = 0; row < kPatchRows; ++row, target += out.row_stride) {
          *reinterpret_cast<Four<Stored>*>(target) = converted(row);
        }
        return;
      }
#pragma unroll 1
      for (int row = 0; row < height; ++row, target += out.row_stride) {
        const Four<Stored> stored = converted(row);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          if (i < count) target[i * stride] = stored.values[i];
        }
      }
    });
    __syncwarp();
  }
};

}  // namespace jaxops::augment
