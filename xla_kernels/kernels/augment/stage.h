// One stage over images: a window, colour adjustments, a blur or a detour, and more adjustments.
// Each part may be left out, so resized_crop, gaussian_blur and warp are such stages too.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "common/sharing.h"
#include "kernels/color/color.h"
#include "kernels/tone/tone.h"

namespace jaxops::augment {

using color::Parameter;

constexpr int kMaxViews = 16;

// Strides are in elements. Other than for uint8, a source's value x stands for (x - low) *
// per_span.
struct Images {
#ifdef __CUDACC__
  __device__ int64_t start_of(int64_t image) const {
    if (views == 1 && !sharing.is_shared) return image * image_stride;
    return sharing.source_of(unsigned(image) / views) * image_stride +
           view_offsets[unsigned(image) % views];
  }
#endif

  void* data;
  DType dtype;
  int height, width;
  int64_t image_stride, row_stride, column_stride, channel_stride;
  float low = 0, per_span = 1;
  bool is_fine = false;  // The four uint16 of a pixel are a FinePixel.
  // Where a stage makes several views of each source image, they count as images that follow each
  // other. Each view has an array of its own, or for the source the same one.
  unsigned views = 1;
  int64_t view_offsets[kMaxViews] = {};
  Sharing sharing = {};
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
  Parameter surround;  // what the box has outside the image, or null for zero
  int most_taps;       // along an axis, of any box within the image; or 0 if that is not known
};

// How many taps its filter has where nothing shrinks.
constexpr int filter_width(const Geometry& geometry) {
  return geometry.filter == Filter::kCubic ? 4 : 2;
}

// Which images a launch is for: all if `drawn` is null, and otherwise those that drew `number`.
struct Route {
  Parameter drawn;
  int number;
};

constexpr int kMaxAdjustments = 32;  // in a stage
constexpr int kMaxTurns = 16;        // of those, for one image

// An image may run at most one adjustment that needs the mean, and only before the blur or detour.
struct Adjustments {
  int before, all;  // how many come before the blur or detour, and in all
  // For each of those two sides, an int32 for each turn: the index on that side to run, or -1.
  Parameter orders[2];
  color::Adjustment list[kMaxAdjustments];
};

inline bool has_any(const Adjustments& colors, bool (*is_such)(color::Kind)) {
  return std::any_of(colors.list, colors.list + colors.all,
                     [&](const color::Adjustment& each) { return is_such(each.kind); });
}

inline bool has_mean(const Adjustments& colors) { return has_any(colors, color::needs_mean); }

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

struct Warp {
  Parameter matrix;     // [3, 3] from its result to the canvas
  Parameter fill;       // what lies outside the canvas
  Parameter placement;  // null, or int32: the first row and column, and their directions
  int canvas_height, canvas_width;  // of what the window shows
  Interpolation interpolations[kMaxInterpolations];
};

// Exported programs hold these numbers. The ops up to kEqualize each need a pass of their own.
enum class PolicyOp {
  kNone = 0,
  kNearest = 1,
  kLinear = 2,
  kCubic = 3,
  kSharpness = 4,
  kColor = 5,
  kContrast = 6,
  kAutocontrast = 7,
  kEqualize = 8,
  kBrightness = 9,
  kPosterize = 10,
  kSolarize = 11,
  kSolarizeAdd = 12,
};

// A filter often lands on the middle of two levels. Adding 2^-this first takes it up on any
// backend.
constexpr int kTieBreakBits = 20;

constexpr int kMaxSlots = 32, kMaxEnhancement = 64;

// Ops on the 256 levels of three channels, one in each slot. policy.py describes the parameters.
struct Policy {
  Parameter ops, amounts, matrices, fill;
  int slots;
  bool filters;  // whether a warp may be other than kNearest
};

struct Tones {
  unsigned ops;  // a bit for each tone::Op that an image may draw
  Parameter amount;
};

// For ops that read all over an image. What the window shows is recoloured, and drawn on a canvas.
// kResizeOnce draws it as it is, for a mean or a blur that would each resample it again.
struct Detour {
  enum Kind { kNone, kWarp, kPolicy, kTones, kResizeOnce } kind;
  // Null if all images take it as 0 would. Otherwise -1 for one that doesn't, or else the index of
  // its warp's interpolation, the number of its tone::Op, or for the other kinds 0.
  Parameter drawn;
  // If a warp's window only crops and flips and nothing is recoloured, its data is null.
  Images canvas;
  void* spare;    // a second canvas, or the first again if none is needed
  void* tallies;  // for histograms and extremes
};

// With kResizeOnce, an image that needs a mean or is blurred must take the detour. Otherwise none
// may both be blurred and take it. If `channels` is 3, an image with a channel_stride of 0 has one,
// which stands for three equal ones.
struct Stage {
  int64_t images, channels;
  Images in, out;
  Route route;
  Geometry geometry;
  Blur blur;
  Detour detour;
  Warp warp;
  Policy policy;
  Tones tones;
  Adjustments colors;
  bool is_for_detour;  // whether it writes the images that take the detour, or the others
  bool is_rolled;      // whether run_rolling writes those of them that it can
};

inline bool blurs(const Stage& stage) {
  const Blur& blur = stage.blur;
  return blur.sigma.data && std::max(blur.vertical_radius, blur.horizontal_radius) > 0;
}

// A canvas has the source's layout. For a warp its rows have an even number of pixels, and for a
// policy a multiple of four. RGB for a policy, or in uint16, is interleaved with a fourth value.
// stage_call.py counts the workspace in the same way.
inline Images canvas_for(const Stage& stage, DType dtype, int height, int width) {
  const Detour::Kind kind = stage.detour.kind;
  const bool is_short = dtype == DType::kUint16;
  const bool is_padded = kind == Detour::kPolicy || (is_short && stage.channels == 3);
  const int64_t together = kind == Detour::kPolicy ? 4 : kind == Detour::kWarp ? 2 : 1;
  const int64_t pitch = (width + together - 1) / together * together;
  const int64_t slots = is_padded ? 4 : stage.channels;
  const int64_t column = is_padded || stage.in.column_stride > 1 ? slots : 1;
  return {nullptr,
          dtype,
          height,
          width,
          height * pitch * slots,
          pitch * column,
          column,
          column > 1 ? 1 : height * pitch,
          0,
          is_short ? 1.f / 65535 : 1,
          kind == Detour::kResizeOnce};
}

inline tone::Job tone_job(tone::Op op, const Stage& stage, const Images& in, void* out) {
  const int64_t planes = stage.channels / in.column_stride;
  return {op,        in.data,      out,
          in.dtype,  stage.images, planes,
          in.height, in.width,     int(in.column_stride),
          in.sharing};
}

// For a mean, the workspace holds a float for each image and channel, and one more for each of
// their patches of this size.
constexpr int kPatchRows = 8, kPatchColumns = 32;

// A mean needs one or three channels. With float64, both images have it and nothing is recoloured.
cudaError_t run_stage(cudaStream_t stream, const Stage& stage, DeviceArray workspace);

// These finish such a detour, once run_stage has drawn the canvases of every route.
cudaError_t run_policy(cudaStream_t stream, const Stage& stage);
cudaError_t run_tones(cudaStream_t stream, Stage stage);
cudaError_t run_resized(cudaStream_t stream, Stage stage, DeviceArray workspace);

// Only blurs. `workspace` has a float32, or for float64 images a float64, for each value.
cudaError_t run_wide_blur(cudaStream_t stream, const Stage& stage, void* workspace);

// The parts of run_stage. The first two find the means, draw the canvases, and write the images
// that take no detour.
cudaError_t run_rgb(cudaStream_t stream, const Stage& stage, DeviceArray workspace);
cudaError_t run_flat(cudaStream_t stream, const Stage& stage, DeviceArray workspace);
cudaError_t run_warp(cudaStream_t stream, Stage stage, const void* means);

}  // namespace jaxops::augment
