// The ways from a warp's values to the result. Each writes patches one below another.
#pragma once

#include "kernels/augment/patch.cuh"

namespace jaxops::augment {

template <class Stored, class Format = color::AnyFormat<Wide<Stored>>, class T, int kCount>
__device__ __forceinline__ Packed<Stored, kCount> to_stored(const T (&values)[kCount]) {
  Packed<Stored, kCount> stored;
#pragma unroll
  for (int i = 0; i < kCount; ++i) color::from_unit<Format>(values[i], stored.values[i]);
  return stored;
}

// Whether `count` values from element `start` on, and those below them, can each be one access.
__device__ inline bool packs(const Images& out, int64_t start, int count) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(out.data) + start * size_of(out.dtype);
  return out.row_stride % count == 0 && (address & (min(count * size_of(out.dtype), 16) - 1)) == 0;
}

// Through a patch in shared memory, from which a lane takes four values of each row.
class RgbOutlet {
 public:
  __device__ __forceinline__ RgbOutlet(const Images& out, int64_t image, int top, int left)
      : out_(out) {
    const int width = min(out.width - left, kPatchColumns);
    const int value = 4 * lane(), channel = value / kPatchColumns, column = value % kPatchColumns;
    const bool interleaved = Patch<float, 3>::interleaves(out);
    next_ = out.start_of(image) + top * out.row_stride + left * out.column_stride +
            (interleaved ? value : channel * out.channel_stride + column);
    const int count = interleaved ? width * int(out.column_stride) - value
                      : channel < (out.channel_stride == 0 ? 1 : 3) ? width - column
                                                                    : 0;
    share_ = {int8_t(min(max(count, 0), 4)), count >= 4 && packs(out, next_, 4)};
  }

  __device__ __forceinline__ void write(const Patch<float, 3>& patch, int rows_left) {
    write_rows(rows_left, [&](int row) {
      return reinterpret_cast<const Packed<float, 4>*>(patch.rows[row])[lane()];
    });
  }

  // `four_of(row)` reads this lane's values, from what the warp has put in shared memory.
  template <class FourOf>
  __device__ __forceinline__ void write_rows(int rows_left, FourOf four_of) {
    __syncwarp();
    dispatch(StoredTypes<float>(), out_.dtype, [&](auto type) {
      using Stored = typename decltype(type)::type;
      const auto converted = [&](int row) {
        const auto four = four_of(row);
        return to_stored<Stored>(four.values);
      };
      Stored* target = static_cast<Stored*>(out_.data) + next_;
      if (share_.is_packed && rows_left >= kPatchRows) {
#pragma unroll
        for (int row = 0; row < kPatchRows; ++row, target += out_.row_stride) {
          *reinterpret_cast<Packed<Stored, 4>*>(target) = converted(row);
        }
      } else if (share_.count > 0) {
#pragma unroll 1
        for (int row = 0; row < min(rows_left, kPatchRows); ++row, target += out_.row_stride) {
          const Packed<Stored, 4> stored = converted(row);
#pragma unroll
          for (int i = 0; i < 4; ++i) {
            if (i < share_.count) target[i] = stored.values[i];
          }
        }
      }
    });
    next_ += kPatchRows * out_.row_stride;
    __syncwarp();
  }

  // For a canvas whose pixels are four aligned uint16 or uint8. A lane has its own column.
  __device__ __forceinline__ void write_padded(const Pixels<float, 3>& pixels, int rows_left) {
    const int to_next_row = int(out_.row_stride) >> 2, rows = share_.count > 0 ? rows_left : 0;
    with_pixel_type(out_, [&](auto type) {
      using Pixel = typename decltype(type)::type;
      auto* target = static_cast<PixelBits<Pixel>*>(out_.data) + (next_ >> 2);
#pragma unroll
      for (int row = 0; row < kRun; ++row) {
        const auto pixel = to_padded<Pixel>(pixels[row]);
        if (row < rows) target[row * to_next_row] = pixel;
      }
    });
    next_ += kPatchRows * out_.row_stride;
  }

  __device__ void skip_patches(int count) { next_ += count * kPatchRows * out_.row_stride; }

 private:
  const Images& out_;
  int64_t next_;
  struct {
    int8_t count;  // of this lane's values that are in the result
    bool is_packed;
  } share_;
};

// Straight from registers, since a lane's slots lie side by side.
template <class Layout>
class FlatOutlet {
  using T = typename Layout::T;
  static constexpr int kSlots = Layout::kSlots;

 public:
  // Places from column `right` on, and those past the last channel, are not written.
  __device__ __forceinline__ FlatOutlet(const Stage& stage, int64_t image, int top,
                                        const Places<Layout>& places, int right)
      : out_(stage.out) {
    const auto offset = [&](int slot) {
      return places.column(slot) * out_.column_stride + places.channel(slot) * out_.channel_stride;
    };
    next_ = out_.start_of(image) + top * out_.row_stride + offset(0);
    is_packed_ = packs(out_, next_, kSlots);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const bool exists = places.column(slot) < right && places.channel(slot) < stage.channels;
      offsets_[slot] = exists ? offset(slot) - offset(0) : kNowhere;
      is_packed_ &= offsets_[slot] == slot;
    }
  }

  __device__ __forceinline__ void write(const Pixels<T, kSlots>& pixels, int rows_left) {
    dispatch(StoredTypes<T>(), out_.dtype, [&](auto type) {
      using Stored = typename decltype(type)::type;
      Stored* target = static_cast<Stored*>(out_.data) + next_;
      if (is_packed_ && rows_left >= kRun) {
#pragma unroll
        for (int row = 0; row < kRun; ++row, target += out_.row_stride) {
          *reinterpret_cast<Packed<Stored, kSlots>*>(target) = to_stored<Stored>(pixels[row]);
        }
        return;
      }
      bool has_any = false;
      for (const auto offset : offsets_) has_any |= offset != kNowhere;
      if (!has_any) return;
#pragma unroll
      for (int row = 0; row < kRun; ++row, target += out_.row_stride) {
        if (row >= rows_left) return;
        const auto stored = to_stored<Stored>(pixels[row]);
#pragma unroll
        for (int slot = 0; slot < kSlots; ++slot) {
          if (offsets_[slot] != kNowhere) target[offsets_[slot]] = stored.values[slot];
        }
      }
    });
    next_ += kPatchRows * out_.row_stride;
  }

 private:
  static constexpr int kNowhere = -1;

  const Images& out_;
  int64_t next_;
  typename Layout::Offset offsets_[kSlots];  // from the first slot's value
  bool is_packed_;
};

}  // namespace jaxops::augment
