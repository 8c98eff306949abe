// What the tone kernels read of their job.
#pragma once

#include "kernels/color/pixel.cuh"
#include "kernels/tone/tone.h"

namespace jaxops::tone {

using color::ImageTypes;

__device__ inline bool is_drawn(const Job& job, int64_t image) {
  return !job.drawn.data || color::read_parameter<int>(job.drawn, image) == int(job.op);
}

}  // namespace jaxops::tone
