// How the values of a row are dealt to lanes. A lane has a few slots, and fills them for a run of
// rows at a time.
#pragma once

#include "common/launch.cuh"
#include "kernels/augment/stage.h"
#include "kernels/color/pixel.cuh"

namespace jaxops::augment {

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

// What a kernel knows of its source. Knowing that it is bytes saves registers and branches.
// kFine is a canvas of FinePixels, which were resized from bytes.
enum class Input { kAny, kInterleavedBytes, kPlanarBytes, kFine };

// A lane's slots are the R, G and B of one pixel, and share its taps.
template <Input kItsInput>
struct Rgb {
  using T = float;
  static constexpr Input kInput = kItsInput;
  static constexpr bool kIsRgb = true, kIsPixel = true, kBytes = kInput != Input::kAny;
  static constexpr int kSlots = 3, kPlaces = 1, kMostPatches = 8;
  // Planes need an address each, and spill registers with five blocks.
  static constexpr int kResidentBlocks = kInput == Input::kFine          ? 7
                                         : kInput == Input::kPlanarBytes ? 4
                                                                         : 5;
  using Offset = std::conditional_t<kBytes, int, int64_t>;  // in bytes, within a row or to the next
};

// The same for four interleaved bytes, which are never mixed.
struct FourBytes : Rgb<Input::kInterleavedBytes> {
  static constexpr bool kIsRgb = false;
  static constexpr int kSlots = 4, kMostPatches = 16;
};

// For any other number of channels, which are never mixed. A lane's slots are values that follow
// each other in memory, whichever pixels they belong to, so accesses coalesce at any number.
template <class Compute, int kValues, bool kOfBytes = false>
struct Flat {
  using T = Compute;
  static constexpr bool kIsRgb = false, kIsPixel = false, kBytes = kOfBytes;
  static constexpr int kSlots = kValues, kPlaces = kValues, kResidentBlocks = kValues > 2 ? 4 : 5,
                       kMostPatches = 32;
  using Offset = std::conditional_t<(kValues > 1), int, int64_t>;
};

// The other kernels for bytes have no registers to spare for it.
template <class Layout>
constexpr bool kHasNoise = Layout::kIsRgb || !Layout::kBytes;

// Where a lane's slots lie in a row of the result. A pixel has one place for all of them.
template <class Layout>
struct Places {
  __device__ int column(int slot) const { return columns[Layout::kIsPixel ? 0 : slot]; }
  __device__ int64_t channel(int slot) const { return Layout::kIsPixel ? slot : channels[slot]; }

  int columns[Layout::kPlaces];
  int64_t channels[Layout::kPlaces];
};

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

// What a canvas's pixel is stored as.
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

// Calls `visit` with the type of a padded canvas's pixels.
#pragma nv_exec_check_disable
template <class Visit>
__host__ __device__ __forceinline__ auto with_pixel_type(const Images& canvas, Visit visit) {
  if (canvas.is_fine) return visit(Type<FinePixel>());
  return canvas.dtype == DType::kUint8 ? visit(Type<uint32_t>()) : visit(Type<uint2>());
}

// A byte's bits are a subnormal float, which multiplies at full speed and needs no conversion. The
// weights across and down then bring it to 0..1, since their factors' product would overflow.
constexpr float kByteFactorAcross = 0x1p120f, kByteFactorDown = 0x1p29f * (1.f / 255);

template <bool kAsSubnormal, class T, class Value>
__device__ T to_weigh(Value value) {
  if constexpr (kAsSubnormal) {
    return __uint_as_float(value);
  } else {
    return color::to_unit<T>(value);
  }
}

}  // namespace jaxops::augment
