// The planner. It makes every choice of kernel and lays out the workspace, and needs no GPU.
#pragma once

#include <string>
#include <tuple>
#include <vector>

#include "image/spec.h"

namespace jaxops::image {

// One way to read an image.
struct Source {
  Images images;
  Geometry geometry;
};

// A stage, and what the planner needs to know besides.
struct Call {
  Stage stage;
  std::vector<Source> routes;  // If there are none, the stage has its one source.
  std::vector<Displacement> displacements;
  bool has_matrices = true;  // whether a warp may be other than those
  bool stays_in_unit_range;  // what the window shows, and what a warp reads
  bool warps_source;         // For a warped image, the window only crops and flips.
};

enum class Reader { kCopy, kCopyFine, kFewTaps, kFewTapsOfPlanes, kManyTaps, kManyTapsOfBytes };

// How a row's values are dealt to lanes: a pixel to each, or so many that follow each other.
enum class Layout { kRgb, kRgba, kOne, kTwo, kFour, kOneDouble };

// What a band kernel does besides reading, and the point ops. To stream is to write row by row.
enum class Work { kWrite, kSum, kSlidingStencil, kRingStencil, kStream, kMedian };

constexpr bool runs_stencil(Work work) {
  return work == Work::kSlidingStencil || work == Work::kRingStencil || work == Work::kMedian;
}

// A reader of few taps is compiled for 2 to 8 of them, and for 10, if it has the registers.
constexpr int kMostFewTaps = 10;
constexpr int most_few_taps(Layout layout, Work work) {
  return layout == Layout::kRgba || runs_stencil(work) ? 6 : kMostFewTaps;
}

constexpr int kMostSlidingRadius = 11;

struct BandKernel {
  auto key() const { return std::tuple(reader, layout, work); }

  Reader reader;
  Layout layout;
  Work work;
  int taps = 0;  // the most that a reader of few takes on its fast way
};

// What a tile kernel keeps in shared memory. With the last, it writes RGB bytes as they are.
enum class Cache { kNone, kShorts, kBytes, kBytesToBytes };

struct Launch {
  enum Kernel { kBand, kShrink, kTile, kPolicy, kTone, kWideBlur, kDisplacedTile } kernel;
  Stage stage;
  BandKernel band;  // A tile kernel has only its layout.
  Cache cache;
  tone::Op tone;
  // Two launches may share images by their taps, which only the device knows.
  enum Share { kAll, kWithFewTaps, kTheRest } share;
  // It may start before the one before it has ended, so it never reads what that one writes, but
  // for sums that it awaits.
  bool overlaps, awaits_sums;
};

struct Plan {
  std::vector<Launch> launches;
  void* scratch;  // for the sums of a mean, or between a wide blur's two axes
  size_t workspace_bytes;
};

// A workspace that suits one image of a call, repeated, suits a batch of them.
Plan plan(const Call& call, void* workspace);

// It throws if that kernel was not compiled.
std::string name_of(const Launch& launch);

cudaError_t run(cudaStream_t stream, const Plan& plan);

}  // namespace jaxops::image
