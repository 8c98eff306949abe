// Reads what one image drew.
#pragma once

#include "kernels/augment/stage.h"

namespace jaxops::augment {

// Null if the parameter is.
template <class T>
__device__ const T* values_of(const Parameter& parameter, int64_t image) {
  if (!parameter.data) return nullptr;
  return static_cast<const T*>(parameter.data) + image * parameter.image_stride;
}

__device__ inline bool is_on_route(const Stage& stage, int64_t image) {
  const int32_t* drawn = values_of<int32_t>(stage.route.drawn, image);
  return !drawn || *drawn == stage.route.number;
}

// An index of the warp's interpolations, or a negative number if the image is not warped.
__device__ inline int warp_drawn(const Stage& stage, int64_t image) {
  if (!stage.warp.matrix.data) return -1;
  const int32_t* drawn = values_of<int32_t>(stage.warp.drawn, image);
  return drawn ? min(*drawn, kMaxInterpolations - 1) : 0;
}

}  // namespace jaxops::augment
