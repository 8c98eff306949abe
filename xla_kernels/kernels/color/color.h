// The colour launchers.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdint>

#include "common/dtype.h"
#include "common/sharing.h"

namespace jaxops::color {

// Memory is [images * pixels / inner, channels, inner]: `inner` is 1 for channels last, and
// `pixels` for channels first. One of `inner` and `pixels` divides the other.
struct Layout {
  int64_t images, pixels, channels, inner;
};

// Exported programs hold these numbers. Only pipelines have the kinds from kColorMatrix on.
enum class Kind : int {
  kSkip = 0,
  kAdd = 1,
  kMultiply = 2,
  kContrastPerChannel = 3,
  kContrastAboutGrey = 4,
  kSaturationHsv = 5,
  kSaturationBlend = 6,
  kHue = 7,
  kGamma = 8,
  kSolarize = 9,
  kGrayscale = 10,
  kRgbToHsv = 11,
  kHsvToRgb = 12,
  kNormalize = 13,
  kPosterize = 14,
  kColorMatrix = 15,
  kToneCurve = 16,
  kErase = 17,
  kEraseWithNoise = 18,
  kNoise = 19,
};

constexpr bool needs_mean(Kind kind) {
  return kind == Kind::kContrastPerChannel || kind == Kind::kContrastAboutGrey;
}

// Whether it leaves an image alone that has other than three channels.
constexpr bool needs_rgb(Kind kind) {
  return kind == Kind::kSaturationHsv || kind == Kind::kSaturationBlend || kind == Kind::kHue ||
         kind == Kind::kGrayscale || kind == Kind::kRgbToHsv || kind == Kind::kHsvToRgb ||
         kind == Kind::kColorMatrix;
}

// Whether a parameter of it is more than a number for each channel.
constexpr bool has_table(Kind kind) { return kind >= Kind::kColorMatrix; }

// Whether it depends on a value's place.
constexpr bool is_noise(Kind kind) { return kind >= Kind::kErase; }

// That of the arithmetic, of float parameters and of sums.
constexpr DType compute_dtype(DType in, DType out) {
  return in == DType::kFloat64 || out == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

// Values in device memory. A stride of 0 gives all images the same ones.
struct Parameter {
  const void* data;
  int image_stride;
  bool per_channel;
  int16_t length = 1;  // how many values a channel has
};

struct Adjustment {
  Kind kind;
  bool clip;
  Parameter parameters[2];
};

constexpr int kMaxListed = 8;

// At most one adjustment may need the mean.
struct AdjustmentList {
  int count;
  Adjustment adjustments[kMaxListed];
  // Null, or `count` int32 for an image: the adjustment to run at each turn. An entry that is out
  // of range, or that repeats an earlier one, is skipped.
  Parameter order;
};

inline bool has_mean(const AdjustmentList& list) {
  return std::any_of(list.adjustments, list.adjustments + list.count,
                     [](const Adjustment& adjustment) { return needs_mean(adjustment.kind); });
}

// A workspace holds, for each image and channel, one float for the sum and one for each piece of
// at most this many pixels that lie together in memory.
constexpr int kPixelsPerPartialSum = 256;

// `out` has the channels of `in`, or only the first of them. Adjustments that mix channels, other
// than contrast, leave images alone unless they have three. `workspace` is only used for a mean.
cudaError_t run_adjustments(cudaStream_t stream, Layout layout, const AdjustmentList& list,
                            DeviceArray in, const Sharing& sharing, DeviceArray out,
                            DeviceArray workspace);

cudaError_t hue_jvp(cudaStream_t stream, Layout layout, DeviceArray image, DeviceArray tangent,
                    Parameter delta, Parameter delta_tangent, DeviceArray out);

cudaError_t hue_vjp(cudaStream_t stream, Layout layout, DeviceArray image, DeviceArray cotangent,
                    Parameter delta, DeviceArray image_gradient, DeviceArray delta_gradient,
                    DeviceArray workspace);

}  // namespace jaxops::color
