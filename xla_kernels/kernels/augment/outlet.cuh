// The way from a patch in shared memory to the result.
#pragma once

#include "kernels/augment/patch.cuh"

namespace jaxops::augment {

// Where a warp's patches go in the result, one below another. A lane takes four values of each row.
template <class T, int kChannels>
class Outlet {
 public:
  // The first channel of the image begins at `start`.
  __device__ __forceinline__ Outlet(const Images& out, int64_t start, int top, int left)
      : out_(out) {
    const int width = min(out.width - left, kPatchColumns);
    const int value = 4 * lane(), channel = value / kPatchColumns, column = value % kPatchColumns;
    const bool interleaved = Patch<T, kChannels>::interleaves(out);
    start += top * out.row_stride + left * out.column_stride +
             (interleaved ? value : channel * out.channel_stride + column * out.column_stride);
    next_ = start;
    const uintptr_t address = reinterpret_cast<uintptr_t>(out.data) + start * size_of(out.dtype);
    count_ = min(interleaved           ? width * kChannels - value
                 : channel < kChannels ? width - column
                                       : 0,
                 4);
    if (count_ == 4 && stride() == 1 && out.row_stride % 4 == 0 &&
        (address & (min(4 * size_of(out.dtype), 16) - 1)) == 0) {
      count_ = kAlignedFour;
    }
  }

  __device__ __forceinline__ void write(const Patch<T, kChannels>& patch, int rows_left) {
    __syncwarp();
    dispatch(StoredTypes<T>(), out_.dtype, [&](auto type) {
      using Stored = typename decltype(type)::type;
      const auto converted = [&](int row) {
        const Four<T> four = reinterpret_cast<const Four<T>&>(patch.rows[row][4 * lane()]);
        Four<Stored> stored;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          color::from_unit<color::AnyFormat<T>>(four.values[i], stored.values[i]);
        }
        return stored;
      };
      Stored* target = static_cast<Stored*>(out_.data) + next_;
      if (count_ == kAlignedFour && rows_left >= kPatchRows) {
#pragma unroll
        for (int row = 0; row < kPatchRows; ++row, target += out_.row_stride) {
          *reinterpret_cast<Four<Stored>*>(target) = converted(row);
        }
      } else if (count_ > 0) {
#pragma unroll 1
        for (int row = 0; row < min(rows_left, kPatchRows); ++row, target += out_.row_stride) {
          const Four<Stored> stored = converted(row);
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            if (i < count_) target[i * stride()] = stored.values[i];
          }
        }
      }
    });
    next_ += kPatchRows * out_.row_stride;
    __syncwarp();
  }

 private:
  static constexpr int kAlignedFour = 5;

  __device__ int64_t stride() const { return kChannels > 1 ? 1 : out_.column_stride; }

  const Images& out_;
  int64_t next_;
  int count_;  // of this lane's values that are in the result, or kAlignedFour
};

}  // namespace jaxops::augment
