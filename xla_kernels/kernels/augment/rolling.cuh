// Which canvases rolling.cu draws. The direct kernel draws the others.
#pragma once

#include "kernels/augment/window.cuh"

namespace jaxops::augment {

constexpr int kMostRollingTaps = 10;

// For a stage whose result is its canvas.
__host__ __device__ inline bool may_roll(const Stage& stage) {
  return stage.channels == 3 && stage.in.dtype == DType::kUint8 && stage.out.column_stride == 4 &&
         stage.colors.all == 0 && stage.geometry.filter != Filter::kNearest;
}

// How many taps it takes along both axes, of the few numbers that it is compiled for. It is 0 for
// an image that shows padding, has too many taps, or skips most rows of its box.
__device__ inline int rolling_taps(const Stage& stage, const FilteredAxis<float>& rows,
                                   const FilteredAxis<float>& columns) {
  const auto is_inside = [](const Axis& axis, int size) {
    const int last = axis.first + axis.direction * (size - 1);
    return axis.length > 0 && axis.low == 0 && axis.high == axis.length && axis.direction != 0 &&
           axis.begin <= min(axis.first, last) && max(axis.first, last) < axis.end;
  };
  if (!is_inside(rows, stage.out.height) || !is_inside(columns, stage.out.width)) return 0;
  for (const int taps : {2, 3, 4, 5, 7, kMostRollingTaps}) {
    if (rows.reach <= taps * rows.resized && columns.reach <= taps * columns.resized) {
      return taps <= stage.in.width && rows.length <= taps * rows.resized ? taps : 0;
    }
  }
  return 0;
}

cudaError_t run_rolling(cudaStream_t stream, const Stage& stage);

}  // namespace jaxops::augment
