// Pixels in a lane's registers: it has a few slots, and fills them for a run of rows at a time.
#pragma once

#include "common/launch.cuh"
#include "image/color/pixel.cuh"
#include "image/spec.h"

namespace jaxops::image {

constexpr int kRun = kPatchRows;
static_assert(kPatchColumns == kWarpSize);

template <class T, int kSlots>
using Pixels = T[kRun][kSlots];

template <class T, int kRows, int kSlots, class Visit>
__device__ __forceinline__ void each_value(T (&pixels)[kRows][kSlots], Visit visit) {
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) visit(pixels[i][slot], i, slot);
  }
}

// Values that move in as few accesses as they can.
template <class T, int kCount>
struct alignas(kCount * sizeof(T) < 16 ? kCount * sizeof(T) : 16) Packed {
  T values[kCount];
};

template <class T>
using StoredTypes =
    std::conditional_t<std::is_same_v<T, float>,
                       TypeList<__nv_bfloat16, float, uint8_t, __half, uint16_t>, TypeList<double>>;

// Null if the parameter is.
template <class T>
__device__ const T* values_of(const Parameter& parameter, int64_t image) {
  if (!parameter.data) return nullptr;
  return static_cast<const T*>(parameter.data) + image * parameter.image_stride;
}

// The width and the height of the result's corner that counts.
__device__ inline int2 extent_of(const Stage& stage, const Parameter& extent, int64_t image) {
  const int32_t* own = values_of<int32_t>(extent, image);
  if (!own) return {stage.out.width, stage.out.height};
  return {min(max(own[1], 1), stage.out.width), min(max(own[0], 1), stage.out.height)};
}

__device__ inline bool is_on_route(const Stage& stage, int64_t image) {
  const int32_t* drawn = values_of<int32_t>(stage.route.drawn, image);
  return !drawn || (stage.route.number == Route::kAny ? *drawn >= 0 : *drawn == stage.route.number);
}

// Negative if the image takes none.
__device__ inline int global_op_drawn(const Stage& stage, int64_t image) {
  if (stage.global_op.kind == GlobalOp::kNone) return -1;
  const int32_t* drawn = values_of<int32_t>(stage.global_op.drawn, image);
  return drawn ? *drawn : 0;
}

// Three values on 0..1, in 21 bits each. A level of a byte is 2^13 steps, so it stays exact.
struct FinePixel {
  static constexpr float kSteps = 255 << 13;

  // The product is subnormal, so its bits are the number of steps.
  static __device__ uint2 pack(const float (&pixel)[3]) {
    const auto steps = [&](int c) {
      return __float_as_uint(__fmul_rn(__saturatef(pixel[c]), kSteps * 0x1p-149f));
    };
    return {steps(0) + (steps(1) << 21), (steps(1) >> 11) + (steps(2) << 11)};
  }

  static __device__ void unpack(uint2 bits, float (&pixel)[3]) {
    constexpr uint32_t kMask = (1 << 21) - 1;
    const uint32_t bias = __float_as_uint(color::kIntegerBias);
    const uint32_t biased[3] = {bits.x & kMask | bias,
                                __funnelshift_r(bits.x, bits.y, 21) & kMask | bias,
                                __funnelshift_r(bits.y, bias >> 21, 11)};
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      pixel[c] = fmaf(__uint_as_float(biased[c]), 1 / kSteps, -color::kIntegerBias * (1 / kSteps));
    }
  }
};

// What an intermediate's pixel is stored as.
template <class Pixel>
using PixelBits = std::conditional_t<std::is_same_v<Pixel, FinePixel>, uint2, Pixel>;

// A FinePixel, or the levels of a pixel and a fourth of zero: bytes in a uint32_t, or twice as wide
// in a uint2.
template <class Pixel>
__device__ PixelBits<Pixel> to_padded(const float (&pixel)[3]) {
  if constexpr (std::is_same_v<Pixel, FinePixel>) {
    return FinePixel::pack(pixel);
  } else if constexpr (std::is_same_v<Pixel, uint2>) {
    const auto level = [&](int c) { return color::unit_to_short(pixel[c]); };
    return {__byte_perm(level(0), level(1), 0x5410), level(2) & 0xffff};
  } else {
    const auto level = [&](int c) {
      return color::unit_to_byte(__saturatef(pixel[c] + 1.f / (1 << kTieBreakBits)));
    };
    // Above its level, each has a byte of zero.
    return __byte_perm(__byte_perm(level(0), level(1), 0x40), level(2), 0x5410);
  }
}

// Calls `visit` with the type of an intermediate's pixels, if those have four values.
#pragma nv_exec_check_disable
template <class Visit>
__host__ __device__ __forceinline__ auto with_pixel_type(const Images& images, Visit visit) {
  if (images.is_fine) return visit(Type<FinePixel>());
  return images.dtype == DType::kUint8 ? visit(Type<uint32_t>()) : visit(Type<uint2>());
}

// A byte's bits are a subnormal float, which multiplies at full speed and needs no conversion. The
// weights across and down then bring it to 0..1, since their factors' product would overflow.
constexpr float kByteFactorAcross = 0x1p120f, kByteFactorDown = 0x1p29f * (1.f / 255);

}  // namespace jaxops::image
