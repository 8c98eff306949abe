// Resamples a patch straight from global memory, a column to a lane. Each source row is filtered
// across once, and then added to all the patch's rows with their weights for it, most of them zero.
// Those wasted multiplications buy a loop that keeps no source pixel, whatever the scale.
#pragma once

#include "kernels/augment/patch.cuh"
#include "kernels/augment/window.cuh"

namespace jaxops::augment {

// Where a warp reads. It lives in shared memory, to spare registers.
struct Source {
  Axis rows, columns;
  int64_t start;  // of the image's first channel at hand
  int64_t image, channel;

  // For a whole warp.
  __device__ void prepare(const Pass& pass, int64_t its_image, int64_t first_channel) {
    const auto& [data, stride, per_channel] = pass.geometry.window;
    const int32_t* window = data ? static_cast<const int32_t*>(data) + its_image * stride : nullptr;
    if (lane() < 2) {
      (lane() ? columns : rows) = Axis(window, lane(), lane() ? pass.in.width : pass.in.height);
    }
    if (lane() == 0) {
      image = its_image, channel = first_channel;
      start = image * pass.in.image_stride + channel * pass.in.channel_stride;
    }
    __syncwarp();
  }
};

template <class T, int kChannels>
class Resampler {
  static constexpr int kRowsAtOnce = kWarpSize / kPatchRows;  // a lane for each weight
  // A byte's bits are a subnormal float, which multiplies at full speed and needs no conversion.
  // Two factors then bring it to 0..1, since their product would overflow.
  static constexpr bool kTakesBytesAsTheyAre = std::is_same_v<T, float>;
  static constexpr T kByteFactorAcross = 0x1p120f, kByteFactorDown = 0x1p29f * (1.f / 255);

 public:
  // `column` is this lane's in the result, or kOutside.
  __device__ __forceinline__ Resampler(const Pass& pass, const Source& source, int column)
      : in_(pass.in),
        geometry_(pass.geometry),
        source_(source),
        place_(source.columns.place(column, geometry_.edge)),
        across_(source.columns, place_, geometry_) {}

  // `row` is the patch's row `lane() % kPatchRows` in the result, or kOutside.
  __device__ __forceinline__ void read(int row, Pixels<T, kChannels>& pixels,
                                       Patch<T, kChannels>& scratch) const {
    const int place = source_.rows.place(row, geometry_.edge);
    const Taps<T> down(source_.rows, place, geometry_);
    each_value(pixels, [](T& value, int, int) { value = 0; });
    if (geometry_.filter == Filter::kNearest) {
      copy(down, pixels);
    } else {
      filter(down, pixels, scratch.rows[0]);
    }
    if (geometry_.clip)
      each_value(pixels, [](T& value, int, int) { value = clamp<T>(value, 0, 1); });
    if (!geometry_.fill.data) return;
    const unsigned outside = __ballot_sync(kWholeWarp, place == kOutside || place_ == kOutside);
    const unsigned rows_outside = __ballot_sync(kWholeWarp, place == kOutside);
    if (outside == 0) return;
    each_value(pixels, [&](T& value, int i, int c) {
      if (place_ == kOutside || rows_outside >> i & 1) {
        value = color::read_parameter<T>(geometry_.fill, source_.image, source_.channel + c);
      }
    });
  }

 private:
  template <class Visit>
  static __device__ __forceinline__ void each_value(Pixels<T, kChannels>& pixels, Visit visit) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
#pragma unroll
      for (int c = 0; c < kChannels; ++c) visit(pixels[i][c], i, c);
    }
  }

  // Calls `visit` with this lane's first tap in the image's row 0, and the channels' stride, which
  // is a constant where that saves instructions.
  template <class Visit>
  __device__ __forceinline__ void with_column(Visit visit) const {
    const int64_t start = source_.start + source_.columns.source(across_.first) * in_.column_stride;
    dispatch(StoredTypes<T>(), in_.dtype, [&](auto type) {
      const auto* column = static_cast<const typename decltype(type)::type*>(in_.data) + start;
      if (kChannels == 1 || in_.channel_stride == 1) {
        visit(column, 1);
      } else {
        visit(column, in_.channel_stride);
      }
    });
  }

  __device__ __forceinline__ void copy(const Taps<T>& down, Pixels<T, kChannels>& pixels) const {
    const int own_row = down.any() ? source_.rows.source(down.first) : kOutside;
    with_column([&](const auto* column, auto channel_stride) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const int row = __shfl_sync(kWholeWarp, own_row, i);
        const bool exists = row != kOutside && across_.any();
#pragma unroll
        for (int c = 0; c < kChannels; ++c) {
          using Stored = std::decay_t<decltype(*column)>;
          const Stored* at = column + row * in_.row_stride + c * channel_stride;
          pixels[i][c] = color::to_unit<T>(exists ? __ldg(at) : Stored(0.f));
        }
      }
    });
  }

  __device__ __forceinline__ void filter(const Taps<T>& down, Pixels<T, kChannels>& pixels,
                                         T* weights) const {
    const int first = __reduce_min_sync(kWholeWarp, down.any() ? down.first : kMaxSide);
    const int last = __reduce_max_sync(kWholeWarp, down.any() ? down.last : 0);
    const T factor = kTakesBytesAsTheyAre && in_.dtype == DType::kUint8 ? kByteFactorDown : 1;
#pragma unroll 1
    for (int top = first; top < last; top += kRowsAtOnce) {
      const int tap = top + lane() / kPatchRows;
      const bool is_seen = down.first <= tap && tap < down.last;
      if (!__any_sync(kWholeWarp, is_seen)) continue;
      weights[lane()] = is_seen ? down.weight(tap, source_.rows, geometry_) * factor : 0;

      T sums[kRowsAtOnce][kChannels] = {};
      filter_across(top, last, sums);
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

  __device__ __forceinline__ void filter_across(int top, int last,
                                                T (&sums)[kRowsAtOnce][kChannels]) const {
    const int64_t step = source_.columns.step * in_.column_stride;
    with_column([&](const auto* column, auto channel_stride) {
      using Stored = std::decay_t<decltype(*column)>;
      constexpr bool kAsItIs = kTakesBytesAsTheyAre && std::is_same_v<Stored, uint8_t>;
      const Stored* rows[kRowsAtOnce];
#pragma unroll
      for (int r = 0; r < kRowsAtOnce; ++r) {
        rows[r] = column + source_.rows.source(min(top + r, last - 1)) * in_.row_stride;
      }
#pragma unroll 1
      for (int tap = across_.first; tap < across_.last; ++tap) {
        T values[kRowsAtOnce][kChannels];
#pragma unroll
        for (int r = 0; r < kRowsAtOnce; ++r) {
#pragma unroll
          for (int c = 0; c < kChannels; ++c) {
            const Stored value = __ldg(rows[r] + c * channel_stride);
            if constexpr (kAsItIs) {
              values[r][c] = __uint_as_float(value);
            } else {
              values[r][c] = color::to_unit<T>(value);
            }
          }
          rows[r] += step;
        }
        const T weight =
            across_.weight(tap, source_.columns, geometry_) * (kAsItIs ? kByteFactorAcross : 1);
#pragma unroll
        for (int r = 0; r < kRowsAtOnce; ++r) {
#pragma unroll
          for (int c = 0; c < kChannels; ++c) sums[r][c] += weight * values[r][c];
        }
      }
    });
  }

  const Images& in_;
  const Geometry& geometry_;
  const Source& source_;
  int place_;
  Taps<T> across_;
};

}  // namespace jaxops::augment
