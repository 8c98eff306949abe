// Resamples a patch straight from global memory, a column to a lane. Each source row is filtered
// across once, and then added to all the patch's rows with their weights for it, most of them zero.
// Those wasted multiplications buy a loop that keeps no source pixel, whatever the scale. Bytes,
// whose limit is instructions, have a shorter way for rows that are enlarged.
#pragma once

#include "kernels/augment/patch.cuh"
#include "kernels/augment/window.cuh"

namespace jaxops::augment {

// If a column has more taps, their weights are found again for every few rows.
constexpr int kKeptTaps = 7;

// Where a warp reads. It lives in shared memory, to spare registers.
template <class T>
struct Source {
  // For a whole warp.
  __device__ void prepare(const Pass& pass, int64_t its_image, int64_t first_channel) {
    const auto& [data, stride, per_channel] = pass.geometry.window;
    const int32_t* window = data ? static_cast<const int32_t*>(data) + its_image * stride : nullptr;
    if (lane() < 2) {
      const Axis axis(window, lane(), lane() ? pass.in.width : pass.in.height);
      (lane() ? columns : rows) = FilteredAxis<T>(axis, pass.geometry);
    }
    if (lane() == 0) image = its_image, channel = first_channel;
    __syncwarp();
  }

  FilteredAxis<T> rows, columns;
  int64_t image, channel;
  T weights_across[kKeptTaps][kWarpSize];
  Taps<T> of_rows[kWarpSize];  // found together, for the next few patches
};

__device__ inline const char* advance(const char* start, int steps, int64_t stride) {
  return start + steps * stride;
}

// In a loop, the compiler would widen the stride first, and then take five instructions.
__device__ inline const char* advance(const char* start, int steps, int stride) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(start) : "r"(steps), "r"(stride));
  return start;
}

template <class T, int kChannels, Input kInput>
class Resampler {
  static constexpr bool kBytes = kInput != Input::kAny;
  using Stored = std::conditional_t<kBytes, TypeList<uint8_t>, StoredTypes<T>>;
  using RowStride = std::conditional_t<kBytes, int, int64_t>;
  static constexpr int kRowsAtOnce = kWarpSize / kPatchRows;  // a lane for each weight
  // A byte's bits are a subnormal float, which multiplies at full speed and needs no conversion.
  // Two factors then bring it to 0..1, since their product would overflow.
  static constexpr T kFactorAcross = kBytes ? 0x1p120f : 1;
  static constexpr T kFactorDown = kBytes ? 0x1p29f * (1.f / 255) : 1;

 public:
  // `column` is this lane's in the result, or kOutside.
  __device__ __forceinline__ Resampler(const Pass& pass, Source<T>& source, int column)
      : in_(pass.in),
        geometry_(pass.geometry),
        source_(source),
        across_(source.columns, source.columns.place(column, geometry_.edge), geometry_) {
    const int leftmost = across_.any() ? source.columns.source(tap_from_left(0)) : 0;
    column_ =
        static_cast<const char*>(in_.data) +
        value_bytes() * (source.image * in_.image_stride + source.channel * in_.channel_stride +
                         source.rows.origin * in_.row_stride + leftmost * in_.column_stride);
    weigh_across(0);
  }

  // Reads the patch that follows `done` rows. `row_at` gives, for such a number, the row in the
  // result, or kOutside.
  template <class RowAt>
  __device__ __forceinline__ void read(int done, RowAt row_at, Pixels<T, kChannels>& pixels,
                                       Patch<T, kChannels>& scratch) {
    if (done % kWarpSize == 0) {
      __syncwarp();
      const int place = source_.rows.place(row_at(done + lane()), geometry_.edge);
      Taps<T> taps(source_.rows, place, geometry_);
      taps.per_total *= kFactorDown;
      source_.of_rows[lane()] = taps;
      __syncwarp();
    }
    const Taps<T> down = source_.of_rows[unsigned(done) % kWarpSize + lane() % kPatchRows];
    if (geometry_.filter == Filter::kNearest) {
      copy(down, pixels);
    } else if (kBytes && only_enlarges(down)) {
      enlarge(down, pixels, scratch.rows[0]);
    } else {
      filter(down, pixels, scratch.rows[0]);
    }
    if (geometry_.clip)
      each_value(pixels, [](T& value, int, int) { value = clamp<T>(value, 0, 1); });
    if (!geometry_.fill.data) return;
    const unsigned padded_rows = __ballot_sync(kWholeWarp, down.is_padding());
    if (padded_rows == 0 && !across_.is_padding()) return;
    each_value(pixels, [&](T& value, int i, int c) {
      if (across_.is_padding() || padded_rows >> i & 1) {
        value = color::read_parameter<T>(geometry_.fill, source_.image, source_.channel + c);
      }
    });
  }

 private:
  // Calls `visit` with the stored type and the strides of columns and channels, which are constants
  // where they can be.
  template <class Visit>
  __device__ __forceinline__ void with_format(Visit visit) const {
    dispatch(Stored(), in_.dtype, [&](auto type) {
      if (kBytes ? kInput == Input::kPlanarBytes : in_.column_stride == 1) {
        visit(type, 1, in_.channel_stride);
      } else if constexpr (kChannels > 1) {
        visit(type, kChannels, 1);
      } else {
        visit(type, in_.column_stride, 1);
      }
    });
  }

  __device__ int value_bytes() const { return kBytes ? 1 : size_of(in_.dtype); }

  __device__ RowStride bytes_to_next_row() const {
    return source_.rows.step * RowStride(in_.row_stride) * value_bytes();
  }

  __device__ int taps_across() const { return across_.last - across_.first; }

  __device__ int tap_from_left(int i) const {
    return source_.columns.step > 0 ? across_.first + i : across_.last - 1 - i;
  }

  __device__ __forceinline__ void weigh_across(int from) const {
    if (geometry_.filter == Filter::kNearest) return;
#pragma unroll 1
    for (int i = from; i < min(taps_across(), from + kKeptTaps); ++i) {
      source_.weights_across[i - from][lane()] =
          across_.weight(tap_from_left(i), source_.columns, geometry_) * kFactorAcross;
    }
  }

  __device__ __forceinline__ void copy(const Taps<T>& down, Pixels<T, kChannels>& pixels) const {
    const int own_tap = down.any() ? down.first : kOutside;
    const RowStride to_next_row = bytes_to_next_row();
    with_format([&](auto type, auto, auto channel_stride) {
      using Value = typename decltype(type)::type;
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const int tap = __shfl_sync(kWholeWarp, own_tap, i);
        const bool exists = tap != kOutside && across_.any();
        const auto* pixel = reinterpret_cast<const Value*>(advance(column_, tap, to_next_row));
#pragma unroll
        for (int c = 0; c < kChannels; ++c) {
          pixels[i][c] = color::to_unit<T>(exists ? __ldg(pixel + c * channel_stride) : Value(0.f));
        }
      }
    });
  }

  // Whether each row of the patch lies between two source rows, at most one below the last one's.
  __device__ bool only_enlarges(const Taps<T>& down) const {
    if (geometry_.filter != Filter::kLinear) return false;
    const unsigned step = down.last - __shfl_up_sync(kWholeWarp, down.last, 1, kPatchRows);
    return __all_sync(kWholeWarp, down.any() & (down.last - down.first <= 2) & (step <= 1));
  }

  // Filters each row's lower source row across. Its upper one is then among those of the last row.
  __device__ __forceinline__ void enlarge(const Taps<T>& down, Pixels<T, kChannels>& pixels,
                                          T* scratch) {
    struct alignas(16) Between {
      T upper_weight, lower_weight;
      int lower;
    };
    const auto weight = [&](int tap) {
      return source_.rows.linear(tap, down.centre) * down.per_total;
    };
    const int lower = down.last - 1;
    Between* between = reinterpret_cast<Between*>(scratch);
    if (lane() < kPatchRows) {
      between[lane()] = {down.first < lower ? weight(down.first) : 0, weight(lower), lower};
    }
    __syncwarp();
    const RowStride to_next_row = bytes_to_next_row();
    const char* rows[kRun + 1] = {
        advance(column_, max(between[0].lower - 1, source_.rows.low), to_next_row)};
#pragma unroll
    for (int i = 0; i < kRun; ++i) rows[i + 1] = advance(column_, between[i].lower, to_next_row);
    prefetch_from(between[kRun - 1].lower + 1, to_next_row);
    T sums[kRun + 1][kChannels] = {};
    filter_across(rows, sums);
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const bool stays = i > 0 && between[i].lower == between[i - 1].lower;
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        if (stays) sums[i][c] = sums[i - 1][c];
        pixels[i][c] =
            fma(between[i].lower_weight, sums[i + 1][c], between[i].upper_weight * sums[i][c]);
      }
    }
    __syncwarp();
  }

  // The rows of the next patch, unless the image is upside down.
  __device__ void prefetch_from(int first, RowStride to_next_row) const {
    if (const int tap = first + lane() % kPatchRows; tap < source_.rows.high) {
      asm volatile("prefetch.global.L1 [%0];" ::"l"(advance(column_, tap, to_next_row)));
    }
  }

  __device__ __forceinline__ void filter(const Taps<T>& down, Pixels<T, kChannels>& pixels,
                                         T* weights) {
    const int first = __reduce_min_sync(kWholeWarp, down.any() ? down.first : kMaxSide);
    const int last = __reduce_max_sync(kWholeWarp, down.any() ? down.last : 0);
    const RowStride to_next_row = bytes_to_next_row();
    const auto row = [&](int tap) { return advance(column_, tap, to_next_row); };
    each_value(pixels, [](T& value, int, int) { value = 0; });
    if (first < last) prefetch_from(last, to_next_row);
#pragma unroll 1
    for (int top = first; top < last; top += kRowsAtOnce) {
      const int tap = top + lane() / kPatchRows;
      const bool is_seen = down.first <= tap && tap < down.last;
      if (!__any_sync(kWholeWarp, is_seen)) continue;
      const T weight = down.weight(tap, source_.rows, geometry_);
      weights[lane()] = is_seen ? weight : 0;

      const char* rows[kRowsAtOnce];
#pragma unroll
      for (int r = 0; r < kRowsAtOnce; ++r) rows[r] = row(min(top + r, last - 1));
      T sums[kRowsAtOnce][kChannels] = {};
      filter_across(rows, sums);
      __syncwarp();
#pragma unroll
      for (int r = 0; r < kRowsAtOnce; ++r) {
#pragma unroll
        for (int half = 0; half < kRun; half += 4) {
          const Four<T> four = reinterpret_cast<const Four<T>&>(weights[r * kRun + half]);
#pragma unroll
          for (int i = 0; i < 4; ++i) {
#pragma unroll
            for (int c = 0; c < kChannels; ++c) pixels[half + i][c] += four.values[i] * sums[r][c];
          }
        }
      }
      __syncwarp();
    }
  }

  template <int kRows>
  __device__ __forceinline__ void filter_across(const char* (&rows)[kRows],
                                                T (&sums)[kRows][kChannels]) {
#pragma unroll 1
    for (int from = 0;;) {
      with_format([&](auto type, auto column_stride, auto channel_stride) {
        using Value = typename decltype(type)::type;
#pragma unroll
        for (int i = 0; i < kKeptTaps; ++i) {
          if (from + i >= taps_across()) break;
          const T weight = source_.weights_across[i][lane()];
#pragma unroll
          for (int r = 0; r < kRows; ++r) {
            const auto* pixel = reinterpret_cast<const Value*>(rows[r]) + i * column_stride;
#pragma unroll
            for (int c = 0; c < kChannels; ++c) {
              const Value value = __ldg(pixel + c * channel_stride);
              if constexpr (kBytes) {
                sums[r][c] += weight * __uint_as_float(value);
              } else {
                sums[r][c] += weight * color::to_unit<T>(value);
              }
            }
          }
        }
      });
      if (taps_across() <= kKeptTaps) return;
      from = from + kKeptTaps < taps_across() ? from + kKeptTaps : 0;
      weigh_across(from);
      if (from == 0) return;
#pragma unroll
      for (auto& row : rows) row += kKeptTaps * in_.column_stride * value_bytes();
    }
  }

  const Images& in_;
  const Geometry& geometry_;
  Source<T>& source_;
  Taps<T> across_;
  const char* column_;  // this lane's leftmost tap, in the box's first row
};

}  // namespace jaxops::augment
