// Stored channel values, and the 0..1 scale that steps compute on.
#pragma once

#include "common/dispatch.cuh"
#include "kernels/color/color.h"

namespace jaxops::color {

// The stored types that a kernel computing in T can meet.
template <class T>
using StoredTypes =
    std::conditional_t<std::is_same_v<T, float>, TypeList<uint8_t, float, __nv_bfloat16, __half>,
                       TypeList<double, uint8_t, float, __nv_bfloat16, __half>>;

// From here up to twice this, a float's low mantissa bits are an integer. Going through it
// converts at the full arithmetic rate, where the conversion instructions run at an eighth.
constexpr float kIntegerBias = 0x1p23f;

template <class T, class Stored>
__device__ T to_unit(Stored value) {
  if constexpr (std::is_same_v<Stored, uint8_t> && std::is_same_v<T, float>) {
    const float biased = __uint_as_float(__float_as_uint(kIntegerBias) | value);
    return fmaf(biased, 1.f / 255, -kIntegerBias * (1.f / 255));
  } else if constexpr (std::is_same_v<Stored, uint8_t>) {
    return value * (T{1} / 255);
  } else if constexpr (sizeof(Stored) == 2) {
    return static_cast<float>(value);
  } else {
    return value;
  }
}

template <class Stored, class T>
__device__ Stored from_unit(T value) {
  if constexpr (std::is_same_v<Stored, uint8_t>) {
    return __float_as_uint(fmaf(__saturatef(value), 255.f, kIntegerBias));
  } else {
    return static_cast<Stored>(value);
  }
}

template <class T>
__device__ T read_parameter(const Parameter& parameter, int64_t image, int64_t channel = 0) {
  return static_cast<const T*>(
      parameter.data)[image * parameter.image_stride + channel * parameter.channel_stride];
}

}  // namespace jaxops::color
