// What a stage is: a window, point ops, a stencil or a global op, and more point ops. Each part may
// be left out, so resized_crop, gaussian_blur, filter2d and warp are stages too.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "common/sharing.h"
#include "image/color/color.h"
#include "image/edge.h"
#include "image/tone.h"

namespace jaxops::image {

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

// Exported programs hold the numbers of these two enums.
enum class Filter { kNearest = 0, kLinear = 1, kCubic = 2 };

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
constexpr int kMaxStencilSide = 1 << 29;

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
  static constexpr int kAny = -1;  // of those that drew one

  Parameter drawn;
  int number;
};

constexpr int kMaxAdjustments = 32;  // in a stage
constexpr int kMaxTurns = 16;        // of those, for one image

// An image may run at most one adjustment that needs the mean, and only before the stencil or
// global op.
struct Adjustments {
  int before, all;  // how many come before those, and in all
  // For each of those two sides, an int32 for each turn: the index on that side to run, or -1.
  Parameter orders[2];
  Parameter extent;  // null, or int32: the height and width of the corner that a mean is taken of
  color::Adjustment list[kMaxAdjustments];
};

inline bool has_mean(const Adjustments& points) {
  return std::any_of(points.list, points.list + points.all,
                     [](const color::Adjustment& each) { return each.is(color::kNeedsMean); });
}

// A wider stencil doesn't fit in shared memory.
constexpr int kMaxRadius = 16;

// It reads each pixel's neighbours. stencil/stencils.cuh lists the kinds.
struct Stencil {
  static constexpr int kGaussian = 0, kMedian = 2;

  int kind;
  Parameter values;  // null for no stencil; a Gaussian's sigma, or a filter's weights
  Parameter cuts;    // null, or an image's own two radii; negative if it has no such stencil
  int radii[2];      // down and across
  Edge edge;
};

struct Interpolation {
  Filter filter;
  bool clip;
  Edge edge;
  bool displaces;  // by a field, in place of the matrix
};

// Where a field's nodes lie. Each pair has the rows first. lattice.py describes them.
struct Lattice {
  int nodes[2];
  double origin[2], per_pixel[2];
};

struct Displacement {
  Parameter field;  // [rows, columns, 2]: how far from each node its source lies, as (x, y)
  Lattice lattice;
  int drawn;  // the index of its interpolation
};

constexpr int kMaxInterpolations = 16, kFarthest = 1 << 20;

struct Warp {
  Parameter matrix;     // [3, 3] from its result to its source
  Parameter fill;       // what lies past a constant edge
  Parameter placement;  // null, or int32: the first row and column, and their directions
  int source_height, source_width;  // of what the window shows
  Interpolation interpolations[kMaxInterpolations];
  Displacement displacement;  // of a launch that is for one
};

// Exported programs hold these numbers. The ops up to kEqualize each begin a round.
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
  Parameter extent;  // null, or int32: the height and width of the corner that is the image
  int slots;
  bool filters;  // whether a warp may be other than kNearest
};

struct Tones {
  unsigned ops;  // a bit for each tone::Op that an image may draw
  Parameter amount;
  int grid[2];  // CLAHE's tiles, down and across
};

// It reads all over an image. So what the window shows first goes through the point ops before it,
// into an intermediate.
struct GlobalOp {
  enum Kind { kNone, kWarp, kPolicy, kTones } kind;
  // Null if all images take it as 0 would. Otherwise -1 for one that doesn't, or else the index of
  // its warp's interpolation, the number of its tone::Op, or for a policy 0.
  Parameter drawn;
  // The planner places these.
  Images intermediate;
  void* spare;    // a second intermediate, or the first again if none is needed
  void* tallies;  // for histograms, extremes, and any other scratch of a tone op
};

// No image may have both the stencil and the global op. If `channels` is 3, an image with a
// channel_stride of 0 has one, which stands for three equal ones. A mean needs one or three
// channels. With float64, both images have it and there is no point op.
struct Stage {
  int64_t images, channels;
  Images in, out;
  Route route;
  Geometry geometry;
  Stencil stencil;
  GlobalOp global_op;
  Warp warp;
  Policy policy;
  Tones tones;
  Adjustments points;
  bool is_for_global_op;  // whether a launch writes the images that take it, or the others
};

inline tone::Job tone_job(tone::Op op, const Stage& stage, const Images& in, void* out) {
  const int64_t planes = stage.channels / in.column_stride;
  return {op,
          in.data,
          out,
          in.dtype,
          stage.images,
          planes,
          in.height,
          in.width,
          int(in.column_stride),
          in.sharing,
          {stage.tones.grid[0], stage.tones.grid[1]}};
}

// A warp of threads works on a patch of this size at a time.
constexpr int kPatchRows = 8, kPatchColumns = 32;

}  // namespace jaxops::image
