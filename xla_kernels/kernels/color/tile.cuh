// How colour kernels walk over images of one or three channels.
//
// A warp takes a tile of one image and stages it in shared memory, where lanes can pick out single
// channel values at any alignment while global memory sees only coalesced 16-byte accesses. It
// works through the tile in passes, and writes each pass's results over inputs already read.
// Warps never wait for each other. Stored types are run-time values, which a warp branches on once
// a pass, so one kernel serves every pair of them.
#pragma once

#include <algorithm>

#include "common/divisor.cuh"
#include "common/staging.cuh"
#include "kernels/color/pixel.cuh"

namespace jaxops::color {

#ifndef TILE_BYTES
#define TILE_BYTES 3072
#endif
#ifndef WARPS
#define WARPS 4
#endif
constexpr int kWarpsPerBlock = WARPS;
constexpr int kThreadsPerBlock = kWarpsPerBlock * kWarpSize;
constexpr int kValuesPerLane = 24;  // in one pass
constexpr int kValuesPerPass = kValuesPerLane * kWarpSize;
constexpr int kTileBytes = TILE_BYTES;
static_assert(kValuesPerPass / 3 >= kPixelsPerPartialSum);

template <class T, int kChannels>
using Pixels = T[kValuesPerLane / kChannels][kChannels];

struct Tile {
  int64_t image, index_in_image;
  int64_t outer, inner;  // where it starts, in the terms of Layout
  int pixels;
};

// Tiles cut up runs: the pixels of one image that lie together in memory.
struct Tiling {
  Tiling(Layout layout, int widest_element)
      : planar(layout.inner > 1 && layout.channels > 1),
        inner(planar ? layout.inner : 1),
        run(planar ? std::min(inner, layout.pixels) : layout.pixels) {
    const int values = std::max(kTileBytes / widest_element, kValuesPerPass);
    const int planes = planar ? layout.channels : 1;
    tile_pixels = values / layout.channels;
    plane_bytes = values / planes * widest_element + 2 * kVectorBytes;
    stage_bytes = planes * plane_bytes;
    tiles_per_run = Divisor<int64_t>(ceil_div(run, tile_pixels));
    tiles_per_image = Divisor<int64_t>(layout.pixels / run * tiles_per_run.value());
    runs_per_plane = Divisor<int64_t>(planar ? inner / run : 1);
    tiles = layout.images * tiles_per_image.value();
  }

  // A grid in which each warp has room to stage that many inputs.
  Grid grid(int inputs) const {
    return {ceil_div(tiles, kWarpsPerBlock), kThreadsPerBlock,
            kWarpsPerBlock * inputs * stage_bytes};
  }

  __device__ Tile tile(int64_t index) const {
    const auto [image, index_in_image] = tiles_per_image.divide(index);
    const auto [run_index, index_in_run] = tiles_per_run.divide(index);
    const int64_t first = index_in_run * tile_pixels;
    const int pixels = min(run - first, int64_t{tile_pixels});
    if (!planar) return {image, index_in_image, run_index * run + first, 0, pixels};
    const auto [outer, run_in_plane] = runs_per_plane.divide(run_index);
    return {image, index_in_image, outer, run_in_plane * run + first, pixels};
  }

  bool planar;
  int64_t inner, run, tiles;
  int tile_pixels, plane_bytes, stage_bytes;
  Divisor<int64_t> tiles_per_run, tiles_per_image, runs_per_plane;
};

__device__ inline int64_t warp_in_grid() {
  return int64_t{blockIdx.x} * kWarpsPerBlock + warp_in_block();
}

// An array of images, with what kernels would otherwise work out for every tile.
struct Images {
  Images(DeviceArray array, Layout layout)
      : data(static_cast<char*>(array.data)),
        dtype(array.dtype),
        element_bytes(size_of(array.dtype)),
        channels(array.size / (layout.images * layout.pixels)),
        bytes(array.size * element_bytes) {}

  char* data;
  DType dtype;
  int element_bytes, channels;
  int64_t bytes;
};

// One array's share of a tile, in shared memory. An input lies at the end of its room and an
// output at the start, so that an output can share the room of an input and never overtake it.
template <class T, int kChannels>
class StagedTile {
 public:
  static __device__ StagedTile input(const Tiling& tiling, const Tile& tile, const Images& images,
                                     int room = 0) {
    const int bytes = tiling.tile_pixels * (tiling.planar ? 1 : kChannels) * images.element_bytes;
    const StagedTile staged(tiling, tile, images, room, tiling.plane_bytes - bytes - kVectorBytes);
    staged.each_plane([&](char* shared, int64_t start, int bytes) {
      begin_stage_in(shared, images.data, images.bytes, start, bytes);
    });
    return staged;
  }

  static __device__ StagedTile output(const Tiling& tiling, const Tile& tile,
                                      const Images& images) {
    return StagedTile(tiling, tile, images, 0, 0);
  }

  // Pixel i of a lane is `first + lane() + i * kWarpSize`. Past the tile's end it is arbitrary.
  __device__ __forceinline__ void read(int first, Pixels<T, kChannels>& pixels) const {
    each_value<kChannels>(first, pixels,
                          [](T& value, auto& stored) { value = to_unit<T>(stored); });
  }

  __device__ __forceinline__ void write(int first, Pixels<T, kChannels>& pixels) const {
    const auto store = [](T& value, auto& stored) {
      stored = from_unit<std::remove_reference_t<decltype(stored)>>(value);
    };
    __syncwarp();
    if (kChannels == 1 || images_.channels == kChannels) {
      each_value<kChannels>(first, pixels, store);
    } else {
      each_value<1>(first, pixels, store);
    }
  }

  __device__ __forceinline__ void flush() const {
    __syncwarp();
    each_plane([&](char* shared, int64_t start, int bytes) {
      stage_out(images_.data + start, shared, bytes);
    });
  }

 private:
  __device__ StagedTile(const Tiling& tiling, const Tile& tile, const Images& images, int room,
                        int offset)
      : tiling_(tiling),
        images_(images),
        pixels_(tile.pixels),
        room_((room * kWarpsPerBlock + warp_in_block()) * tiling.stage_bytes + offset),
        start_((tile.outer * images.channels * tiling.inner + tile.inner) * images.element_bytes) {}

  __device__ bool planar() const { return kChannels > 1 && tiling_.planar; }

  __device__ int64_t plane_start(int plane) const {
    return start_ + plane * tiling_.inner * images_.element_bytes;
  }

  __device__ char* plane_room(int plane) const {
    return dynamic_shared() + room_ + plane * tiling_.plane_bytes;
  }

  template <class Function>
  __device__ __forceinline__ void each_plane(Function function) const {
    const int planes = planar() ? images_.channels : 1;
    const int bytes = pixels_ * (planar() ? 1 : images_.channels) * images_.element_bytes;
#pragma unroll 1
    for (int plane = 0; plane < planes; ++plane)
      function(plane_room(plane), plane_start(plane), bytes);
  }

  template <int kStored, class Function>
  __device__ __forceinline__ void each_value(int first, Pixels<T, kChannels>& pixels,
                                             Function function) const {
    dispatch(StoredTypes<T>(), images_.dtype, [&](auto type) {
      using Stored = typename decltype(type)::type;
      const auto visit = [&](int c, int plane, int offset, int stride) {
        char* bytes = plane_room(plane) + misalignment(images_.data + plane_start(plane));
        Stored* stored = reinterpret_cast<Stored*>(bytes) + (first + lane()) * stride + offset;
#pragma unroll
        for (int i = 0; i < kValuesPerLane / kChannels; ++i) {
          function(pixels[i][c], stored[i * kWarpSize * stride]);
        }
      };
      if (kStored > 1 && planar()) {
#pragma unroll
        for (int c = 0; c < kStored; ++c) visit(c, c, 0, 1);
      } else {
#pragma unroll
        for (int c = 0; c < kStored; ++c) visit(c, 0, c, kStored);
      }
    });
  }

  const Tiling& tiling_;
  const Images& images_;
  int pixels_, room_;
  int64_t start_;
};

}  // namespace jaxops::color
