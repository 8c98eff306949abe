// Where a warp's patches go. `put` takes the first row's number, how many rows are left, and
// whether a lane has a run across, which only RGB may.
#pragma once

#include "common/sum.cuh"
#include "image/lanes.cuh"

namespace jaxops::image {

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

// Through shared memory, where a row has the result's layout. A lane takes four values that follow
// each other if all can be one access, and otherwise every 32nd.
class RgbSink {
 public:
  // For a whole warp.
  __device__ __forceinline__ RgbSink(const Images& out, int64_t image, int left) : out_(out) {
    const int width = min(out.width - left, kPatchColumns), channels = out.channel_stride ? 3 : 1;
    corner_ = out.start_of(image) + left * out.column_stride;
    const int value = 4 * lane(), channel = value / kPatchColumns, column = value % kPatchColumns;
    const bool interleaves = out.column_stride > 1, is_padded = out.column_stride == 4;
    const bool is_inside = is_padded     ? lane() < width
                           : interleaves ? value < 3 * width
                                         : channel < channels && column < width;
    const uint64_t offset = interleaves ? value : column + channel * out.channel_stride;
    const bool is_packed =
        is_padded ||
        __all_sync(kWholeWarp, width % 4 == 0 && (out.row_stride * 2 | offset / 4) <= INT_MAX &&
                                   packs(out, corner_ + offset, 4));
    const int singles = interleaves      ? (3 * width - lane() + kWarpSize - 1) / kWarpSize
                        : lane() < width ? channels
                                         : 0;
    share_ = !is_packed ? kNoSingles - max(singles, 0) : is_inside ? int(offset / 4) : kNoFour;
  }

  // Only a stencil gives runs across, and it writes no intermediate.
  __device__ __forceinline__ void put(const Pixels<float, 3>& pixels, Scratch<float> scratch,
                                      int top, int rows_left, bool runs_across = false) const {
    if (!runs_across && out_.column_stride == 4) return put_padded(pixels, top, rows_left);
    __syncwarp();
    const bool interleaves = out_.column_stride > 1;
    runs_across ? scratch.put_across(pixels, interleaves) : scratch.put(pixels, interleaves);
    put_rows(top, rows_left, [&](int row, bool is_packed) {
      const float* own = scratch.row(row);
      if (is_packed) return reinterpret_cast<const Packed<float, 4>*>(own)[min(lane(), 23)];
      return Packed<float, 4>{own[lane()], own[kWarpSize + lane()], own[2 * kWarpSize + lane()]};
    });
  }

  __device__ bool has_four() const { return share_ > kNoFour; }

  // Where this lane's four values are in the first row, in elements.
  __device__ int64_t four() const { return corner_ + 4 * int64_t{share_}; }

  // Which of a row's values is this lane's i-th.
  __device__ int index_of(int i) const {
    return min(share_ >= kNoFour ? 4 * lane() + i : i * kWarpSize + lane(), 3 * kWarpSize - 1);
  }

  // `values_of(row, is_packed)` reads this lane's, from what the warp has put in shared memory.
  template <class ValuesOf>
  __device__ __forceinline__ void put_rows(int top, int rows_left, ValuesOf values_of) const {
    __syncwarp();
    dispatch(StoredTypes<float>(), out_.dtype, [&](auto type) {
      using Stored = typename decltype(type)::type;
      Stored* target = static_cast<Stored*>(out_.data) + (corner_ + top * out_.row_stride);
      if (share_ >= kNoFour) {
        return put_fours(reinterpret_cast<Packed<Stored, 4>*>(target), rows_left,
                         [&](int row) { return to_stored<Stored>(values_of(row, true).values); });
      }
      target += thread_now() % kWarpSize;
      const int64_t to_next = out_.column_stride > 1 ? kWarpSize : out_.channel_stride;
#pragma unroll 1
      for (int row = 0; row < min(rows_left, kPatchRows); ++row, target += out_.row_stride) {
        const auto three = values_of(row, false);
        const Packed<Stored, 4> stored = to_stored<Stored>(three.values);
#pragma unroll
        for (int i = 0; i < 3; ++i) {
          if (i < kNoSingles - share_) target[i * to_next] = stored.values[i];
        }
      }
    });
    __syncwarp();
  }

 private:
  static constexpr int kNoFour = -1, kNoSingles = -2;

  // For an intermediate whose pixels are four aligned values. A lane has its own column.
  __device__ __forceinline__ void put_padded(const Pixels<float, 3>& pixels, int top,
                                             int rows_left) const {
    with_pixel_type(out_, [&](auto type) {
      using Pixel = typename decltype(type)::type;
      put_fours(
          static_cast<PixelBits<Pixel>*>(out_.data) + ((corner_ + top * out_.row_stride) >> 2),
          rows_left, [&](int row) { return to_padded<Pixel>(pixels[row]); });
    });
  }

  // `first` is the corner's, in the patch's first row. Rows past the last go to its place, before
  // it does. That takes no branch, so loads overlap.
  template <class Four, class FourOf>
  __device__ __forceinline__ void put_fours(Four* first, int rows_left, FourOf four_of) const {
    if (!has_four() || rows_left <= 0) return;
    const unsigned to_next_row = unsigned(out_.row_stride) / 4;
    const unsigned last = share_ + (min(rows_left, kRun) - 1) * to_next_row;
    Four fours[kRun];
    unsigned places[kRun];
#pragma unroll
    for (int row = 0; row < kRun; ++row) {
      fours[row] = four_of(row);
      places[row] = row ? min(places[row - 1] + to_next_row, last) : share_;
    }
#pragma unroll
    for (int row = kRun - 1; row >= 0; --row) first[places[row]] = fours[row];
  }

  const Images& out_;
  int64_t corner_;  // the warp's first value
  // One register says what this lane has of a row: which four values from the corner on, kNoFour,
  // or kNoSingles less the number of its single values.
  int share_;
};

// Straight from registers, since a lane's slots lie side by side.
template <class Lanes>
class FlatSink {
  using T = typename Lanes::T;
  static constexpr int kSlots = Lanes::kSlots;

 public:
  // Places from column `right` on, and those past the last channel, are not written.
  __device__ __forceinline__ FlatSink(const Stage& stage, int64_t image,
                                      const Places<Lanes>& places, int right)
      : out_(stage.out) {
    const auto offset = [&](int slot) {
      return places.column(slot) * out_.column_stride + places.channel(slot) * out_.channel_stride;
    };
    start_ = out_.start_of(image) + offset(0);
    is_packed_ = packs(out_, start_, kSlots);
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      const bool exists = places.column(slot) < right && places.channel(slot) < stage.channels;
      offsets_[slot] = exists ? offset(slot) - offset(0) : kNowhere;
      is_packed_ &= offsets_[slot] == slot;
    }
  }

  __device__ __forceinline__ void put(const Pixels<T, kSlots>& pixels, Scratch<T>, int top,
                                      int rows_left, bool) const {
    dispatch(StoredTypes<T>(), out_.dtype, [&](auto type) {
      using Stored = typename decltype(type)::type;
      Stored* target = static_cast<Stored*>(out_.data) + (start_ + top * out_.row_stride);
      if (is_packed_ && rows_left >= kRun) {
#pragma unroll
        for (int row = 0; row < kRun; ++row, target += out_.row_stride) {
          *reinterpret_cast<Packed<Stored, kSlots>*>(target) = to_stored<Stored>(pixels[row]);
        }
        return;
      }
      bool has_any = false;
      for (const int offset : offsets_) has_any |= offset != kNowhere;
#pragma unroll
      for (int row = 0; row < kRun; ++row, target += out_.row_stride) {
        if (!has_any || row >= rows_left) return;
        const auto stored = to_stored<Stored>(pixels[row]);
#pragma unroll
        for (int slot = 0; slot < kSlots; ++slot) {
          if (offsets_[slot] != kNowhere) target[offsets_[slot]] = stored.values[slot];
        }
      }
    });
  }

 private:
  static constexpr int kNowhere = -1;

  const Images& out_;
  int64_t start_;
  int offsets_[kSlots];  // from the first slot's value
  bool is_packed_;
};

// Adds up an image of one or three channels, in a fixed order.
template <class Lanes>
class SumSink {
  static constexpr int kSlots = Lanes::kSlots, kChannels = Lanes::kIsRgb ? 3 : 1;

 public:
  __device__ SumSink(const Places<Lanes>& places, int right) {
    for (int p = 0; p < Lanes::kPlaces; ++p) count_ += places.columns[p] < right;
  }

  __device__ __forceinline__ void put(Pixels<float, kSlots>& pixels, Scratch<float>, int,
                                      int rows_left, bool) {
    if (__builtin_expect(rows_left < kRun, false))
      each_value(pixels, [&](float& value, int i, int) { value = i < rows_left ? value : 0; });
    each_value(pixels, [&](float value, int, int slot) { sums_[slot] += value; });
  }

  // For the whole block.
  __device__ void finish(float* totals) const {
    __shared__ float of_warps[kChannels][kWarpSize];
    float own[kChannels] = {};
    for (int slot = 0; slot < kSlots; ++slot)
      own[slot % kChannels] += slot % Lanes::kPlaces < count_ ? sums_[slot] : 0;
    for (int c = 0; c < kChannels; ++c) {
      const float of_warp = warp_sum(own[c]);
      if (lane() == 0) of_warps[c][threadIdx.x / kWarpSize] = of_warp;
    }
    __syncthreads();
    if (threadIdx.x >= kChannels) return;
    float total = 0;
#pragma unroll 1
    for (int i = 0; i < blockDim.x / kWarpSize; ++i) total += of_warps[threadIdx.x][i];
    totals[threadIdx.x] = total;
  }

 private:
  float sums_[kSlots] = {};
  int count_ = 0;  // of the places that are in the image
};

}  // namespace jaxops::image
