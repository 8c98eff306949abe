// One pass over images: resample, colour steps, blur, and more colour steps. Each part may be left
// out, so resized_crop and gaussian_blur are such passes too.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/color/color.h"

namespace jaxops::augment {

// Strides are in elements.
struct Images {
  void* data;
  DType dtype;
  int height, width;
  int64_t image_stride, row_stride, column_stride, channel_stride;
};

enum class Filter { kNearest, kLinear, kCubic };

// What lies past an edge.
enum class Edge { kConstant, kNearest, kReflect, kSymmetric };

constexpr int kWindowFields = 10;
constexpr int kMaxSide = 1 << 15;  // of an image that has a window

struct Geometry {
  color::Parameter window;  // null, or int32 [kWindowFields, 2]: see window.py
  color::Parameter fill;    // null for zero
  Filter filter;
  bool antialias;
  bool clip;  // to 0..1, for a cubic's overshoot
  Edge edge;
};

// A wider blur doesn't fit in shared memory, and needs run_wide_blur.
constexpr int kMaxRadius = 16;

struct Blur {
  color::Parameter sigma;  // null for no blur
  int vertical_radius, horizontal_radius;
  Edge edge;
};

struct Pass {
  int64_t images, channels;
  Images in, out;
  Geometry geometry;
  color::StepList before_blur;
  Blur blur;
  color::StepList after_blur;  // none may need the mean
};

// A warp's unit of work. For a mean, the workspace holds a float for each image and channel, and
// one more for each of their patches.
constexpr int kPatchRows = 8, kPatchColumns = 32;

// Colour steps can't mix the channels of float64 images.
cudaError_t run_pass(cudaStream_t stream, const Pass& pass, DeviceArray workspace);

// Only blurs. `workspace` has a float32, or for float64 images a float64, for each value.
cudaError_t run_wide_blur(cudaStream_t stream, const Pass& pass, void* workspace);

}  // namespace jaxops::augment
