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

// Negative if the image takes no detour.
__device__ inline int detour_drawn(const Stage& stage, int64_t image) {
  if (stage.detour.kind == Detour::kNone) return -1;
  const int32_t* drawn = values_of<int32_t>(stage.detour.drawn, image);
  return drawn ? *drawn : 0;
}

}  // namespace jaxops::augment
