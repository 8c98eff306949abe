// What a warp reads: a part of an image in global memory, perhaps mirrored.
#pragma once

#include "common/vector.cuh"
#include "image/read/window.cuh"
#include "image/tile/mapping.cuh"

namespace jaxops::image {

// Its offsets are in elements of the stage's source.
struct WarpSource {
  WarpSource() = default;

  __device__ WarpSource(const Stage& stage, int64_t image, int64_t first_channel) {
    const Images& in = stage.in;
    start = in.start_of(image) + first_channel * in.channel_stride;
    const auto place = [&](int side, int size, int length, int64_t stride) {
      const Axis axis(stage, image, side);
      const bool mirrors = axis.direction < 0;
      start += stride * (mirrors ? clamp(axis.first, length - 1, size - 1)
                                 : clamp(axis.first, 0, size - length));
      return mirrors ? -stride : stride;
    };
    to_next_row = place(0, in.height, stage.warp.source_height, in.row_stride);
    to_next_column = place(1, in.width, stage.warp.source_width, in.column_stride);
  }

  // The pixel at a point that is confined to the source's extent, straight from global memory. What
  // lies outside the source is zero, and the slots from `channels` on are not read.
  template <int kTaps, class Value, class T, int kChannels>
  __device__ __forceinline__ void gather(const Stage& stage, const Coordinates<T, 1>& point,
                                         int channels, T (&pixel)[kChannels]) const {
    const Images& in = stage.in;
    const Floor<T> x(point.x[0]), y(point.y[0]);
    const int left = x.whole - (kTaps == 4), top = y.whole - (kTaps == 4);
    constexpr int64_t kBytes = sizeof(Value);
    const char* corner = as_computed(static_cast<const char*>(in.data) +
                                     (start + top * to_next_row + left * to_next_column) * kBytes);
    const auto read = [&](int row, int column, T(&values)[kChannels]) {
      const bool exists = unsigned(top + row) < stage.warp.source_height &&
                          unsigned(left + column) < stage.warp.source_width;
      const char* tap =
          as_computed(corner + (row * to_next_row + column * to_next_column) * kBytes);
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        const auto* at =
            reinterpret_cast<const Value*>(as_computed(tap + c * in.channel_stride * kBytes));
        const bool has = exists && (kChannels < 4 || c < channels);
        const T value = color::to_unit<T>(has ? __ldg(at) : Value());
        values[c] = std::is_same_v<Value, uint8_t> ? value : value - (exists ? in.low : 0);
      }
    };
    weigh_taps(tap_weights<kTaps, T>(x.fraction, 1), tap_weights<kTaps, T>(y.fraction, in.per_span),
               read, pixel);
  }

  // The same where an edge that is not constant shows other pixels.
  template <class T>
  __device__ __noinline__ Packed<T, 4> gather_folded(const Stage& stage, Interpolation how,
                                                     Coordinates<T, 1> point, int channels) const {
    const Images& in = stage.in;
    const Floor<T> x(point.x[0]), y(point.y[0]);
    T across[4], down[4];
    with_taps(how.filter, [&](auto taps) {
      const auto first = tap_weights<decltype(taps)::value, T>(x.fraction, 1);
      const auto second = tap_weights<decltype(taps)::value, T>(y.fraction, in.per_span);
      memcpy(across, &first, sizeof(first)), memcpy(down, &second, sizeof(second));
    });
    const int taps = taps_of(how.filter), before = taps_before(how.filter);
    Packed<T, 4> pixel = {};
#pragma unroll 1
    for (int i = 0; i < taps * taps; ++i) {
      const int row = i / taps, column = i % taps;
      const int64_t at =
          start + fold(y.whole - before + row, stage.warp.source_height, how.edge) * to_next_row +
          fold(x.whole - before + column, stage.warp.source_width, how.edge) * to_next_column;
      dispatch(StoredTypes<T>(), in.dtype, [&](auto type) {
        const auto* tap = static_cast<const typename decltype(type)::type*>(in.data) + at;
        for (int c = 0; c < 4; ++c) {
          if (c >= channels) break;
          const T value = color::to_unit<T>(__ldg(tap + c * in.channel_stride)) - in.low;
          pixel.values[c] += down[row] * across[column] * value;
        }
      });
    }
    return pixel;
  }

  int64_t start, to_next_row, to_next_column;
};

// The share of the weights that falls outside the source, along one axis.
template <int kTaps, class T>
__device__ __forceinline__ T share_outside(T point, int size) {
  const Floor<T> at(point);
  const int first = at.whole - (kTaps == 4);
  const auto weights = tap_weights<kTaps, T>(at.fraction, 1);
  T share = 0;
#pragma unroll
  for (int i = 0; i < kTaps; ++i) share += unsigned(first + i) >= size ? weights.values[i] : 0;
  return first <= -kTaps || first >= size ? 1 : share;
}

// For pixels that were read with zeros outside the source, where taps should have read `fill`.
template <int kTaps, class T, int kChannels>
__device__ __forceinline__ void add_fill(const Warp& warp, const Coordinates<T, kRun>& points,
                                         const T (&fill)[kChannels], Pixels<T, kChannels>& pixels) {
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    const T across = share_outside<kTaps>(points.x[i], warp.source_width);
    const T down = share_outside<kTaps>(points.y[i], warp.source_height);
    const T share = down == 1 ? 1 : across + down * (1 - across);
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      if (share != 0) pixels[i][c] += share * fill[c];
    }
  }
}

}  // namespace jaxops::image
