// Which images rolling.cu writes. The direct kernel writes the others.
#pragma once

#include "kernels/augment/window.cuh"

namespace jaxops::augment {

constexpr int kMostRollingTaps = 10;

// The kernel is compiled for 2 to 8, and for 10.
constexpr int next_rolling_taps(int taps) { return taps + (taps < 8 ? 1 : 2); }

// Whether it resizes RGB bytes onto a canvas, or into a result that it at most normalizes.
inline bool may_roll(const Stage& stage) {
  const Geometry& geometry = stage.geometry;
  if (stage.channels != 3 || stage.in.dtype != DType::kUint8 ||
      geometry.filter == Filter::kNearest) {
    return false;
  }
  const Adjustments& colors = stage.colors;
  if (stage.out.column_stride == 4) return colors.all == 0;
  const bool normalizes = colors.all == 1 && colors.before == 1 && colors.orders[0].data &&
                          colors.list[0].kind == color::Kind::kNormalize && !colors.list[0].clip;
  const bool clips = geometry.filter == Filter::kLinear || geometry.clip ||
                     (colors.all == 0 && stage.out.dtype == DType::kUint8);
  return (colors.all == 0 || normalizes) && clips && !stage.blur.sigma.data &&
         stage.detour.kind == Detour::kNone && stage.out.dtype != DType::kUint16 &&
         stage.out.column_stride == stage.in.column_stride && stage.out.channel_stride != 0;
}

// The outputs along an axis that show no padding, from the first up to the second.
__device__ inline int2 shown_outputs(const Axis& axis) {
  if (axis.direction > 0) return {axis.begin - axis.first, axis.end - axis.first};
  return {axis.first + 1 - axis.end, axis.first + 1 - axis.begin};
}

// How many taps it takes along both axes, of the few numbers that it is compiled for. It is 0 for
// an image that has too many, skips most rows of its box, has a box that reaches outside it, or
// shows padding that is not constant.
__device__ inline int rolling_taps(const Stage& stage, const FilteredAxis<float>& rows,
                                   const FilteredAxis<float>& columns) {
  const auto is_plain = [&](const Axis& axis, int size) {
    const int2 shown = shown_outputs(axis);
    return axis.length > 0 && axis.low == 0 && axis.high == axis.length && axis.direction != 0 &&
           (stage.geometry.edge == Edge::kConstant || (shown.x <= 0 && size <= shown.y));
  };
  if (!is_plain(rows, stage.out.height) || !is_plain(columns, stage.out.width)) return 0;
#pragma unroll
  for (int taps = 2; taps <= kMostRollingTaps; taps = next_rolling_taps(taps)) {
    if (rows.reach <= taps * rows.resized && columns.reach <= taps * columns.resized) {
      return taps <= stage.in.width && rows.length <= taps * rows.resized ? taps : 0;
    }
  }
  return 0;
}

cudaError_t run_rolling(cudaStream_t stream, const Stage& stage);

// In the direct kernel's place, shrink.cu writes the other images of a stage that needs no mean.
bool may_shrink(const Stage& stage);
cudaError_t run_shrinking(cudaStream_t stream, const Stage& stage, bool overlaps);

}  // namespace jaxops::augment
