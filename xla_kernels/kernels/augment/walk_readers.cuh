// How a walking block reads what the window shows, eight rows at a time. Each reader has a table of
// the band's rows in shared memory, and `row_at` gives, for a place in it, the row in the result.
#pragma once

#include "common/vector.cuh"
#include "kernels/augment/patch.cuh"
#include "kernels/augment/walk.h"
#include "kernels/augment/window.cuh"

namespace jaxops::augment {

constexpr int kMostWalkWarps = 8, kMostWalkPatches = 32;
// With a blur's margins, and the patch past the end that is prefetched.
constexpr int kMostWalkRows = (kMostWalkPatches + 4) * kPatchRows;
static_assert(kMostWalkRows % kWarpSize == 0);

struct WalkAxes {
  FilteredAxis<float> rows, columns;
};

// Only a constant edge shows it.
template <int kChannels, class RowAt>
__device__ __forceinline__ void show_fill(const Stage& stage, const WalkAxes& axes, int64_t image,
                                          int column, RowAt row_at,
                                          Pixels<float, kChannels>& pixels) {
  const auto is_padding = [](const Axis& axis, int output) {
    return axis.place(output, Edge::kConstant) == kOutside;
  };
  const unsigned padded_rows =
      __ballot_sync(kWholeWarp, is_padding(axes.rows, row_at(lane() % kRun)));
  const unsigned rows = is_padding(axes.columns, column) ? kWholeWarp : padded_rows;
  if (rows == 0) return;
  float fill[kChannels];
  for (int c = 0; c < kChannels; ++c)
    fill[c] = color::read_parameter<float>(stage.geometry.fill, image, c);
  each_value(pixels, [&](float& value, int i, int c) { value = rows >> i & 1 ? fill[c] : value; });
}

// The nearest pixels, of any source.
template <int kItsChannels>
class CopyingReader {
 public:
  static constexpr int kChannels = kItsChannels;
  static constexpr bool kTakesFloats = true;

  struct Shared {
    alignas(16) int rows[kMostWalkRows];  // in the source, or kOutside
  };

  // For the whole block, which must then synchronise.
  template <class RowAt>
  __device__ __forceinline__ CopyingReader(const Stage& stage, const WalkAxes& axes, Shared& shared,
                                           int64_t image, int column, int count, RowAt row_at)
      : in_(stage.in), shared_(shared) {
    const auto source_of = [&](const FilteredAxis<float>& axis, int output) {
      const Taps<float> taps(axis, axis.place(output, stage.geometry.edge), Geometry{});
      return taps.any() ? axis.source(taps.first) : kOutside;
    };
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      shared.rows[i] = source_of(axes.rows, row_at(i));
    }
    const int own = source_of(axes.columns, column);
    is_in_source_ = own != kOutside;
    column_ = static_cast<const char*>(in_.data) +
              (in_.start_of(image) + max(own, 0) * in_.column_stride) * size_of(in_.dtype);
  }

  __device__ __forceinline__ void read(int done, Patch<float, kChannels>&,
                                       Pixels<float, kChannels>& pixels) const {
    dispatch(StoredTypes<float>(), in_.dtype, [&](auto type) {
      using Value = typename decltype(type)::type;
      if (kChannels > 1 && in_.column_stride == 1) {
        copy<Value>(done, in_.channel_stride, pixels);
      } else {
        copy<Value>(done, 1, pixels);
      }
    });
    if (in_.low != 0 || in_.per_span != 1) {
      each_value(pixels, [&](float& value, int, int) { value = (value - in_.low) * in_.per_span; });
    }
  }

 private:
  __device__ void prefetch(int done, int to_next_row, int64_t to_next_plane) const {
    const char* line = advance(column_, max(shared_.rows[done + lane() % kRun], 0), to_next_row);
    prefetch_to_l2(line);
    if (to_next_plane == 0) return;
    prefetch_to_l2(line + to_next_plane);
    prefetch_to_l2(line + 2 * to_next_plane);
  }

  template <class Value, class Stride>
  __device__ __forceinline__ void copy(int done, Stride channel_stride,
                                       Pixels<float, kChannels>& pixels) const {
    const auto rows = reinterpret_cast<const Packed<int, kRun>&>(shared_.rows[done]);
    const int to_next_row = int(in_.row_stride) * sizeof(Value);
    int any_outside = is_in_source_ ? 0 : kOutside;
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const auto* pixel =
          reinterpret_cast<const Value*>(advance(column_, max(rows.values[i], 0), to_next_row));
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        pixels[i][c] = color::to_unit<float>(__ldg(pixel + c * channel_stride));
      }
      any_outside |= rows.values[i];
    }
    prefetch(done + kRun, to_next_row,
             std::is_same_v<Stride, int> ? 0 : channel_stride * sizeof(Value));
    if (!__any_sync(kWholeWarp, any_outside < 0)) return;
    each_value(pixels, [&](float& value, int i, int) {
      if (!is_in_source_ || rows.values[i] == kOutside) value = in_.low;
    });
  }

  const Images& in_;
  const Shared& shared_;
  const char* column_;
  bool is_in_source_;
};

// One place of the resized box, with any number of taps. Only a box that is larger than its image
// needs it, and no step draws one. Inlined, its loops would take the registers of the common ones.
__device__ __noinline__ inline float3 filter_slowly(const Stage& stage, const WalkAxes& axes,
                                                    const uint8_t* image, int row, int column) {
  const Images& in = stage.in;
  const Geometry& geometry = stage.geometry;
  const int64_t to_next_channel = stage.channels == 3 ? in.channel_stride : 0;
  const Taps<float> down(axes.rows, row, geometry), across(axes.columns, column, geometry);
  float sums[3] = {};
#pragma unroll 1
  for (int y = down.first; y < down.last; ++y) {
    float of_row[3] = {};
#pragma unroll 1
    for (int x = across.first; x < across.last; ++x) {
      const uint8_t* pixel =
          image + axes.rows.source(y) * in.row_stride + axes.columns.source(x) * in.column_stride;
      const float weight = across.weight(x, axes.columns, geometry);
      for (int c = 0; c < 3; ++c) {
        of_row[c] += weight * color::to_unit<float>(pixel[c * to_next_channel]);
      }
    }
    const float weight = down.weight(y, axes.rows, geometry);
    for (int c = 0; c < 3; ++c) sums[c] += weight * of_row[c];
  }
  return {sums[0], sums[1], sums[2]};
}

// Filters bytes. Each source row is filtered across just once for a patch, the last few stay in
// registers, and a result's row is their sum.
template <int kItsChannels, bool kPlanar>
class ResizingReader {
 public:
  static constexpr int kChannels = kItsChannels;
  static constexpr bool kTakesFloats = false;

  // `key` is its last tap times kRun, plus its place in the patch. The weights are from that tap
  // upwards.
  struct alignas(16) Row {
    int key;
    float weights[kMostWalkTaps];
  };

  struct Rows {
    Row in_order[kRun];  // of their keys
    int4 taps;           // a key that ends that list, and the first and the last tap of any row
  };

  struct Shared {
    Rows patches[kMostWalkRows / kRun];
    // For each thread: its leftmost tap in the box's first row, and its weights across.
    const uint8_t* sources[kMostWalkWarps * kWarpSize];
    float weights[kMostWalkTaps][kMostWalkWarps * kWarpSize];
    int to_next_row;
  };

  // For the whole block, which must then synchronise.
  template <class RowAt>
  __device__ __forceinline__ ResizingReader(const Stage& stage, const WalkAxes& axes,
                                            Shared& shared, int64_t image, int column, int count,
                                            RowAt row_at)
      : stage_(stage), axes_(axes), shared_(shared) {
    const FilteredAxis<float>&rows = axes.rows, &columns = axes.columns;
    const Images& in = stage.in;
    const Geometry& geometry = stage.geometry;
    int taps = 2;
#pragma unroll 1
    while (taps <= kMostWalkTaps &&
           (rows.reach > taps * rows.resized || columns.reach > taps * columns.resized)) {
      ++taps;
    }
    taps_ = __shfl_sync(kWholeWarp, taps, 0), shared.to_next_row = rows.step * int(in.row_stride);
    const uint8_t*& source = shared.sources[threadIdx.x];
    source = static_cast<const uint8_t*>(in.data) + in.start_of(image);
    const bool is_slow = taps > kMostWalkTaps;

    // First its column, and then its rows: one copy of the code serves both.
#pragma unroll 1
    for (int i = int(threadIdx.x - blockDim.x); i - lane() < count; i += blockDim.x) {
      const FilteredAxis<float>& axis = i < 0 ? columns : rows;
      const int place = axis.place(i < 0 ? column : row_at(i), geometry.edge);
      const Taps<float> own(axis, place, geometry);
      float* weights = &shared.weights[0][threadIdx.x];
      int first_tap, to_next_tap = -1;
      if (i < 0) {
        // A lane with fewer taps reads more, with no weight.
        const int left = own.any() ? min(axis.source(own.from_left(0, axis)), in.width - taps) : 0;
        first_tap = (left - axis.origin) * axis.step, to_next_tap = axis.step;
        *weights = __int_as_float(place);
        const int top = rows.low < rows.high ? rows.origin : 0;
        if (!is_slow) source += top * in.row_stride + left * in.column_stride;
      } else {
        first_tap = own.last - 1;
        weights = sort_row(shared.patches[i / kRun], own, is_slow, place).weights;
      }
#pragma unroll 1
      for (int k = 0; k < taps && !is_slow; ++k) {
        const int tap = first_tap + k * to_next_tap;
        const float factor = i < 0 ? kByteFactorAcross : kByteFactorDown;
        weights[i < 0 ? k * kMostWalkWarps * kWarpSize : k] =
            own.first <= tap && tap < own.last ? own.weight(tap, axis, geometry) * factor : 0;
      }
    }
  }

  __device__ __forceinline__ void read(int done, Patch<float, kChannels>& tile,
                                       Pixels<float, kChannels>& pixels) const {
    read_with<2>(taps_, shared_.patches[done / kRun], tile);
    tile.get_column(pixels);
    if (stage_.geometry.clip) each_value(pixels, [](float& x, int, int) { x = __saturatef(x); });
  }

 private:
  // For the eight lanes of each patch. A mirror or a flip puts its rows out of the source's order.
  // The slow way only keeps their places.
  static __device__ __forceinline__ Row& sort_row(Rows& patch, const Taps<float>& own, bool is_slow,
                                                  int place) {
    const int slot = lane() % kRun, key = (own.any() && !is_slow ? own.last - 1 : 0) * kRun + slot;
    int rank = 0, first = kMaxSide, last = -1;
#pragma unroll 1
    for (int other = 0; other < kRun; ++other) {
      const int its_key = __shfl_sync(kWholeWarp, key, other, kRun);
      rank += its_key < key, last = max(last, its_key / kRun);
      first = min(first, __shfl_sync(kWholeWarp, own.any() ? own.first : kMaxSide, other, kRun));
    }
    if (slot == 0) patch.taps = {INT_MAX, first, last};
    patch.in_order[rank].key = is_slow ? place : key;
    return patch.in_order[rank];
  }

  template <int kTaps>
  __device__ __forceinline__ void read_with(int taps, const Rows& patch,
                                            Patch<float, kChannels>& tile) const {
    if constexpr (kTaps > kMostWalkTaps) {
      const int column = __float_as_int(shared_.weights[0][thread_now()]);
#pragma unroll 1
      for (int i = 0; i < kRun; ++i) {
        const float3 pixel = filter_slowly(stage_, axes_, shared_.sources[thread_now()],
                                           patch.in_order[i].key, column);
        for (int c = 0; c < kChannels; ++c) {
          tile.rows[i][c * kWarpSize + lane()] = c == 0 ? pixel.x : c == 1 ? pixel.y : pixel.z;
        }
      }
    } else if (__builtin_expect(taps <= kTaps, kTaps <= 3)) {
      roll<kTaps>(patch, tile);
    } else {
      read_with<kTaps + 1>(taps, patch, tile);
    }
  }

  template <int kTaps>
  __device__ __forceinline__ void roll(const Rows& patch, Patch<float, kChannels>& tile) const {
    constexpr int kAtOnce = kTaps == 2 ? 4 : kTaps == 3 ? 3 : 2, kKept = kTaps - 1;
    const unsigned thread = thread_now();
    const int first = patch.taps.y, last = patch.taps.z, to_next_row = shared_.to_next_row;
    const int64_t to_next_channel = kPlanar ? stage_.in.channel_stride : 1;
    const uint8_t* source = shared_.sources[thread];
    float* own = &tile.rows[0][thread % kWarpSize];
    if (first > last) {
#pragma unroll 1
      for (int i = 0; i < kRun * kChannels; ++i) {
        own[i / kChannels * tile.kPitch + i % kChannels * kWarpSize] = 0;
      }
      return;
    }
    const int4 later = (&patch)[1].taps;
#pragma unroll 1
    for (int ahead = later.y + thread % kRun; ahead <= later.z; ahead += kRun) {
#pragma unroll
      for (int c = 0; c < (kPlanar ? kChannels : 1); ++c) {
        prefetch_to_l2(advance(source, ahead, to_next_row) + c * to_next_channel);
      }
    }
    float weights[kTaps], sums[kKept + kAtOnce][kChannels] = {};
#pragma unroll
    for (int i = 0; i < kTaps; ++i) weights[i] = shared_.weights[i][thread];
    const Row* next = patch.in_order;
    int key = next->key;
#pragma unroll 1
    for (int top = first; top <= last; top += kAtOnce) {
#pragma unroll
      for (int r = 0; r < kAtOnce; ++r) {
        const uint8_t* start = advance(source, min(top + r, last), to_next_row);
#pragma unroll
        for (int c = 0; c < kChannels; ++c) {
          float& sum = sums[kKept + r][c];
#pragma unroll
          for (int i = 0; i < kTaps; ++i) {
            const uint8_t* tap = start + c * to_next_channel + i * (kPlanar ? 1 : kChannels);
            const float value = to_weigh<true, float>(__ldg(tap));
            sum = i ? fmaf(weights[i], value, sum) : weights[0] * value;
          }
        }
      }
#pragma unroll
      for (int r = 0; r < kAtOnce; ++r) {
#pragma unroll 1
        while (key < (top + r + 1) * kRun) {
          const Row row = *next++;
          float* target = own + (key & (kRun - 1)) * tile.kPitch;
          key = next->key;
#pragma unroll
          for (int c = 0; c < kChannels; ++c) {
            float value = row.weights[0] * sums[kKept + r][c];
#pragma unroll
            for (int up = 1; up < kTaps; ++up) {
              value = fmaf(row.weights[up], sums[kKept + r - up][c], value);
            }
            target[c * kWarpSize] = value;
          }
        }
      }
#pragma unroll
      for (int r = 0; r < kKept; ++r) memcpy(sums[r], sums[r + kAtOnce], sizeof(sums[r]));
    }
  }

  const Stage& stage_;
  const WalkAxes& axes_;
  const Shared& shared_;
  int taps_;
};

}  // namespace jaxops::augment
