// The colour launchers.
#pragma once

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstdint>

#include "common/dtype.h"

namespace jaxops::color {

// Memory is [images * pixels / inner, channels, inner]: `inner` is 1 for channels last, and
// `pixels` for channels first. One of `inner` and `pixels` divides the other.
struct Layout {
  int64_t images, pixels, channels, inner;
};

enum class StepKind : int {
  kSkip,
  kAdd,
  kMultiply,
  kContrastPerChannel,
  kContrastAboutGrey,
  kSaturationHsv,
  kSaturationBlend,
  kHue,
  kGamma,
  kSolarize,
  kGrayscale,
  kRgbToHsv,
  kHsvToRgb,
  kNormalize,
};

constexpr bool needs_mean(StepKind kind) {
  return kind == StepKind::kContrastPerChannel || kind == StepKind::kContrastAboutGrey;
}

// That of the arithmetic, of float parameters and of sums.
constexpr DType compute_dtype(DType in, DType out) {
  return in == DType::kFloat64 || out == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
}

// Values in device memory. A stride of 0 gives all images the same ones.
struct Parameter {
  const void* data;
  int64_t image_stride;
  bool per_channel;
};

struct Step {
  StepKind kind;
  bool clip;
  Parameter parameters[2];
};

constexpr int kMaxSteps = 8;

// At most one step may need the mean.
struct StepList {
  int count;
  Step steps[kMaxSteps];
  // Null, or `count` int32 for an image: the step to run at each turn. An entry that is out of
  // range, or that repeats an earlier one, is skipped.
  Parameter order;
};

inline bool has_mean(const StepList& list) {
  return std::any_of(list.steps, list.steps + list.count,
                     [](const Step& step) { return needs_mean(step.kind); });
}

// A workspace holds, for each image and channel, one float for the sum and one for each piece of
// at most this many pixels that lie together in memory.
constexpr int kPixelsPerPartialSum = 256;

// `out` has the channels of `in`, or only the first of them. Steps that mix channels, other than
// contrast, leave images alone unless they have three. `workspace` is only used for a mean.
cudaError_t run_steps(cudaStream_t stream, Layout layout, const StepList& list, DeviceArray in,
                      DeviceArray out, DeviceArray workspace);

cudaError_t hue_jvp(cudaStream_t stream, Layout layout, DeviceArray image, DeviceArray tangent,
                    Parameter delta, Parameter delta_tangent, DeviceArray out);

cudaError_t hue_vjp(cudaStream_t stream, Layout layout, DeviceArray image, DeviceArray cotangent,
                    Parameter delta, DeviceArray image_gradient, DeviceArray delta_gradient,
                    DeviceArray workspace);

}  // namespace jaxops::color
