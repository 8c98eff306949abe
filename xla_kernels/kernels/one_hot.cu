// A warp fills a tile of the output with `off` in shared memory, drops in `on` for the indices that
// fall there, and copies the tile out. So the output is written once, in whole vectors, at any
// depth.
#include "kernels/one_hot.h"

#include "common/dispatch.cuh"
#include "common/divisor.cuh"
#include "common/staging.cuh"

namespace jaxops {
namespace {

#ifndef OH_TILE
#define OH_TILE 4096
#endif
#ifndef OH_STRIP
#define OH_STRIP 1024
#endif
#ifndef OH_WARPS
#define OH_WARPS 4
#endif
constexpr int kWarpsPerBlock = OH_WARPS;
constexpr int kTileBytes = OH_TILE;
// Where each class has a long run of the output, a tile is a strip of that many bytes from each of
// a few classes. A piece of just one run would need an index read for every element written.
constexpr int kStripBytes = OH_STRIP;
constexpr int kStripsPerTile = kTileBytes / kStripBytes;
constexpr int kStripPitch = kStripBytes + kVectorBytes;
constexpr int kRoomBytes = kStripsPerTile * kStripPitch;

struct Tile {
  int64_t start;        // in the output
  int rows, length;     // one row, or a row for each strip
  int64_t first_index;  // the indices that can fall in it
  int indices;
  int first_class;  // of its first strip
};

struct Tiling {
  explicit Tiling(const OneHot& job)
      : in_strips(job.inner * job.element_bytes > kStripBytes / 2),
        length((in_strips ? kStripBytes : kTileBytes) / job.element_bytes),
        size(job.indices.size * job.depth),
        inner(job.inner),
        slab(job.depth * job.inner),
        bands(ceil_div(job.depth, kStripsPerTile)),
        strips(ceil_div(job.inner, length)),
        tiles(in_strips ? job.indices.size / job.inner * strips.value() * bands.value()
                        : ceil_div(size, length)) {}

  __device__ Tile tile(int64_t index, int depth) const {
    if (!in_strips) {
      const int64_t start = index * length, end = min(start + length, size);
      const int64_t first = slab.quotient(start), last = slab.quotient(end - 1);
      return {start,
              1,
              int(end - start),
              first * inner.value(),
              int((last + 1 - first) * inner.value()),
              0};
    }
    const auto [rest, band] = bands.divide(index);
    const auto [outer, strip] = strips.divide(rest);
    const int first_class = band * kStripsPerTile;
    const int64_t column = strip * length;
    const int columns = min(inner.value() - column, int64_t{length});
    return {outer * slab.value() + first_class * inner.value() + column,
            min(depth - first_class, kStripsPerTile),
            columns,
            outer * inner.value() + column,
            columns,
            first_class};
  }

  bool in_strips;
  int length;
  int64_t size;
  Divisor<int64_t> inner, slab, bands, strips;
  int64_t tiles;
};

// The class that an index names, or -1.
template <class Index>
__device__ int class_of(Index index, int depth) {
  if constexpr (std::is_integral_v<Index>) {
    return static_cast<uint64_t>(index) < static_cast<uint64_t>(depth) ? static_cast<int>(index)
                                                                       : -1;
  } else {
    const std::conditional_t<sizeof(Index) == 8, double, float> value = index;
    return value > -1 && value < 0x1p31f ? class_of(static_cast<int>(value), depth) : -1;
  }
}

template <class Element>
__global__ void __launch_bounds__(kWarpsPerBlock* kWarpSize)
    one_hot_kernel(const __grid_constant__ OneHot job, const __grid_constant__ Tiling tiling,
                   Divisor<int> short_inner) {
  __shared__ uint4 rooms[kWarpsPerBlock][kRoomBytes / kVectorBytes];
  if (warp_in_grid() >= tiling.tiles) return;
  const Tile tile = tiling.tile(warp_in_grid(), job.depth);
  char* room = reinterpret_cast<char*>(rooms[warp_in_block()]);
  const Element* on = static_cast<const Element*>(job.on.data);
  const Element* off = static_cast<const Element*>(job.off.data);
  const auto in_global = [&](int row) {
    return reinterpret_cast<char*>(static_cast<Element*>(job.out) + tile.start + row * job.inner);
  };
  const auto in_shared = [&](int row, int column) -> Element& {
    return reinterpret_cast<Element*>(room + row * kStripPitch +
                                      misalignment(in_global(row)))[column];
  };

  if (job.off.per_index) {
    for (int row = 0; row < tile.rows; ++row) {
      for (int column = lane(); column < tile.length; column += kWarpSize) {
        const int64_t at = tile.start + column;
        in_shared(row, column) =
            off[tiling.slab.quotient(at) * job.inner + tiling.inner.divide(at).remainder];
      }
    }
  } else {
    Element repeated[kVectorBytes / sizeof(Element)];
    for (Element& element : repeated) element = *off;
    uint4 vector;
    memcpy(&vector, repeated, kVectorBytes);
    each_vector(0, kRoomBytes,
                [&](int at, int more) { *reinterpret_cast<uint4*>(room + at + more) = vector; });
  }
  __syncwarp();

  constexpr int kAtOnce = 4;
  const Element shared_on = *on;
  const int64_t skipped = tile.start - tile.first_index * job.depth;
  for (int first = lane(); first < tile.indices; first += kAtOnce * kWarpSize) {
    int classes[kAtOnce];
    dispatch(AllTypes(), job.indices.dtype, [&](auto type) {
      const auto* indices =
          static_cast<typename decltype(type)::type*>(job.indices.data) + tile.first_index;
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        classes[i] = class_of(indices[min(first + i * kWarpSize, tile.indices - 1)], job.depth);
      }
    });
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int which = first + i * kWarpSize;
      if (which >= tile.indices || classes[i] < 0) continue;
      const Element value = job.on.per_index ? on[tile.first_index + which] : shared_on;
      if (tiling.in_strips) {
        const int row = classes[i] - tile.first_class;
        if (row >= 0 && row < tile.rows) in_shared(row, which) = value;
      } else {
        const auto [outer, inner] = short_inner.divide(which);
        const int64_t column =
            (int64_t{outer} * job.depth + classes[i]) * short_inner.value() + inner - skipped;
        if (column >= 0 && column < tile.length) in_shared(0, column) = value;
      }
    }
  }
  __syncwarp();

  for (int row = 0; row < tile.rows; ++row) {
    stage_out(in_global(row), room + row * kStripPitch, tile.length * sizeof(Element));
  }
}

}  // namespace

cudaError_t run_one_hot(cudaStream_t stream, const OneHot& job) {
  if (job.indices.size == 0 || job.depth == 0) return cudaSuccess;
  const Tiling tiling(job);
  const Grid grid = {ceil_div(tiling.tiles, kWarpsPerBlock), kWarpsPerBlock * kWarpSize};
  return dispatch_width(job.element_bytes, [&](auto type) {
    return launch(one_hot_kernel<typename decltype(type)::type>, grid, stream, job, tiling,
                  Divisor<int>(tiling.in_strips ? 1 : job.inner));
  });
}

}  // namespace jaxops
