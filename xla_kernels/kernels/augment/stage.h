// One stage over images: a window, colour adjustments, a blur or a warp, and more adjustments. Each
// part may be left out, so resized_crop, gaussian_blur and warp are such stages too.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "kernels/color/color.h"

namespace jaxops::augment {

using color::Parameter;

// Strides are in elements. Other than for uint8, a source's value x stands for (x - low) *
// per_span.
struct Images {
  void* data;
  DType dtype;
  int height, width;
  int64_t image_stride, row_stride, column_stride, channel_stride;
  float low = 0, per_span = 1;
};

// Exported programs hold the numbers of these three enums.
enum class Filter { kNearest = 0, kLinear = 1, kCubic = 2 };

// What lies past an edge.
enum class Edge { kConstant = 0, kNearest = 1, kReflect = 2, kSymmetric = 3 };

// window.py describes them.
enum class WindowField {
  kOrigin = 0,
  kStep = 1,
  kLength = 2,
  kLow = 3,
  kHigh = 4,
  kResized = 5,
  kFirst = 6,
  kDirection = 7,
  kBegin = 8,
  kEnd = 9,
};

constexpr int kWindowFields = 10;
constexpr int kMaxSide = 1 << 15;  // of an image that has a window or a warp
constexpr int kMaxResized = 1 << 24;
constexpr int kMaxBlurredSide = 1 << 29;

struct Geometry {
  Parameter window;  // null for the whole image, or int32 [kWindowFields, 2]
  Parameter fill;    // null for zero
  Filter filter;
  bool antialias;
  bool clip;  // to 0..1, for a cubic's overshoot
  Edge edge;
};

// Which images a launch is for: all if `drawn` is null, and otherwise those that drew `number`.
struct Route {
  Parameter drawn;
  int number;
};

constexpr int kMaxAdjustments = 32;  // in a stage
constexpr int kMaxTurns = 16;        // of those, for one image

// An image may run at most one adjustment that needs the mean, and only before the blur or warp.
struct Adjustments {
  int before, all;  // how many come before the blur or warp, and in all
  // For each of those two sides, an int32 for each turn: the index on that side to run, or -1.
  Parameter orders[2];
  color::Adjustment list[kMaxAdjustments];
};

inline bool has_mean(const Adjustments& colors) {
  return std::any_of(colors.list, colors.list + colors.all,
                     [](const color::Adjustment& each) { return needs_mean(each.kind); });
}

// A wider blur doesn't fit in shared memory, and needs run_wide_blur.
constexpr int kMaxRadius = 16;

struct Blur {
  Parameter sigma;  // null for no blur
  Parameter radii;  // null, or two int32 that cut these shorter for an image
  int vertical_radius, horizontal_radius;
  Edge edge;
};

struct Interpolation {
  Filter filter;
  bool clip;
};

constexpr int kMaxInterpolations = 4;

constexpr int kCanvasAlignment = 16;  // in bytes

// A drawn canvas has the source's layout, with rows of an even number of pixels. RGB in uint16 is
// always interleaved, with a fourth value. stage.py counts the workspace in the same way.
inline Images canvas_like(const Images& in, int64_t channels, DType dtype, int height, int width) {
  const bool is_short = dtype == DType::kUint16, is_padded = is_short && channels == 3;
  const int64_t pitch = width + width % 2, slots = is_padded ? 4 : channels;
  const int64_t column = is_padded || in.column_stride > 1 ? slots : 1;
  return {nullptr,
          dtype,
          height,
          width,
          height * pitch * slots,
          pitch * column,
          column,
          column > 1 ? 1 : height * pitch,
          0,
          is_short ? 1.f / 65535 : 1};
}

struct Warp {
  Parameter matrix;     // null for no warp, or [3, 3] from its result to the canvas
  Parameter fill;       // what lies outside the canvas
  Parameter placement;  // null, or int32: the first row and column, and their directions
  Parameter drawn;      // null if all images take the first interpolation; or its index, or -1
  int canvas_height, canvas_width;  // of what the window shows
  // Unless the window only crops and flips and nothing is recoloured, the canvas is drawn here
  // first. Otherwise its data is null.
  Images canvas;
  Interpolation interpolations[kMaxInterpolations];
};

// No image may be both blurred and warped.
struct Stage {
  int64_t images, channels;
  Images in, out;
  Route route;
  Geometry geometry;
  Blur blur;
  Warp warp;
  Adjustments colors;
  bool draws_canvas;  // It is for the images that are warped, and stops before the warp.
};

// For a mean, the workspace holds a float for each image and channel, and one more for each of
// their patches of this size.
constexpr int kPatchRows = 8, kPatchColumns = 32;

// A mean needs one or three channels. With float64, both images have it and nothing is recoloured.
cudaError_t run_stage(cudaStream_t stream, const Stage& stage, DeviceArray workspace);

// Only blurs. `workspace` has a float32, or for float64 images a float64, for each value.
cudaError_t run_wide_blur(cudaStream_t stream, const Stage& stage, void* workspace);

// The parts of run_stage. The first two find the means, draw the canvases, and write the images
// that aren't warped.
cudaError_t run_rgb(cudaStream_t stream, const Stage& stage, DeviceArray workspace);
cudaError_t run_flat(cudaStream_t stream, const Stage& stage, DeviceArray workspace);
cudaError_t run_warp(cudaStream_t stream, Stage stage, const void* means);

}  // namespace jaxops::augment
