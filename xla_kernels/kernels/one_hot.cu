// A warp fills a tile of the output with `off` in shared memory, drops in `on` for the indices that
// fall there, and copies the tile out. So the output is written once, in whole vectors, at any
// depth.
#include "kernels/one_hot.h"

#include "common/dispatch.cuh"
#include "common/divisor.cuh"
#include "common/staging.cuh"

namespace jaxops {
namespace {

constexpr int kWarpsPerBlock = 2;
constexpr int kTileBytes = 4096;
// Where each class has a long run of the output, a tile is a strip of that many bytes from each of
// a few classes. A piece of just one run would need an index read for every element written.
constexpr int kStripBytes = 512;
constexpr int kStripsPerTile = 8;
constexpr int kRoomBytes = kStripsPerTile * (kStripBytes + kVectorBytes) + kVectorBytes;
static_assert(kRoomBytes >= kTileBytes + kVectorBytes);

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
        pitch(kStripBytes + job.inner * job.element_bytes % kVectorBytes),
        length((in_strips ? kStripBytes : kTileBytes) / job.element_bytes),
        short_inner(in_strips ? 1 : job.inner),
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
  int pitch;  // of strips in shared memory, where each then has its alignment in the output
  int length;
  Divisor<int> short_inner;
  int64_t size;
  Divisor<int64_t> inner, slab, bands, strips;
  int64_t tiles;
};

// The class that an index names, at any depth. Negative if there is none.
template <class Index>
__device__ int class_of(Index index) {
  if constexpr (std::is_integral_v<Index>) {
    return sizeof(Index) < 8 || static_cast<uint64_t>(index) >> 31 == 0 ? static_cast<int>(index)
                                                                        : -1;
  } else {
    const Wide<Index> value = index;
    return value > -1 && value < 0x1p31f ? static_cast<int>(value) : -1;
  }
}

// Calls `visit(which, class)` for this lane's share of a tile's indices.
template <class Visit>
__device__ __forceinline__ void each_class(const OneHot& job, const Tile& tile, Visit visit) {
  constexpr int kAtOnce = 4;
#pragma unroll 1
  for (int first = lane(); first < tile.indices; first += kAtOnce * kWarpSize) {
    int classes[kAtOnce];
    dispatch(AllTypes(), job.indices.dtype, [&](auto type) {
      const auto* indices =
          static_cast<typename decltype(type)::type*>(job.indices.data) + tile.first_index + first;
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        classes[i] = i * kWarpSize < tile.indices - first ? class_of(indices[i * kWarpSize]) : -1;
      }
    });
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      visit(first + i * kWarpSize, static_cast<unsigned>(classes[i]));
  }
}

template <class Element>
__global__ void __launch_bounds__(kWarpsPerBlock* kWarpSize)
    one_hot_kernel(const __grid_constant__ OneHot job, const __grid_constant__ Tiling tiling) {
  __shared__ uint4 rooms[kWarpsPerBlock][kRoomBytes / kVectorBytes];
  if (warp_in_grid() >= tiling.tiles) return;
  const Tile tile = tiling.tile(warp_in_grid(), job.depth);
  const Element on = *static_cast<const Element*>(job.on.data);
  char* target = reinterpret_cast<char*>(static_cast<Element*>(job.out) + tile.start);
  uint4* room = rooms[warp_in_block()];
  char* staged = reinterpret_cast<char*>(room) + misalignment(target);

  Element repeated[kVectorBytes / sizeof(Element)];
  for (Element& element : repeated) element = *static_cast<const Element*>(job.off.data);
  uint4 all_off;
  memcpy(&all_off, repeated, kVectorBytes);
#pragma unroll
  for (int at = 0; at < kRoomBytes / kVectorBytes; at += kWarpSize) {
    if (at + lane() < kRoomBytes / kVectorBytes) room[at + lane()] = all_off;
  }
  __syncwarp();

  if (tiling.in_strips) {
    each_class(job, tile, [&](int which, unsigned its_class) {
      const unsigned row = its_class - tile.first_class;
      if (row < tile.rows) reinterpret_cast<Element*>(staged + row * tiling.pitch)[which] = on;
    });
  } else {
    const int64_t skipped = tile.start - tile.first_index * job.depth;
    each_class(job, tile, [&](int which, unsigned its_class) {
      const auto [outer, inner] = tiling.short_inner.divide(which);
      const uint64_t column =
          (int64_t{outer} * job.depth + its_class) * tiling.short_inner.value() + inner - skipped;
      if (its_class < job.depth && column < tile.length)
        reinterpret_cast<Element*>(staged)[column] = on;
    });
  }
  __syncwarp();

#pragma unroll 1
  for (int row = 0; row < tile.rows; ++row) {
    stage_out(target, staged - misalignment(target), tile.length * sizeof(Element));
    target += job.inner * sizeof(Element);
    staged += tiling.pitch;
  }
}

// Under vmap each index may have values of its own. A thread then writes one element.
template <class Element>
__global__ void one_hot_per_index_kernel(const __grid_constant__ OneHot job,
                                         const __grid_constant__ Tiling tiling) {
  if (thread_in_grid() >= tiling.size) return;
  const auto [outer, in_slab] = tiling.slab.divide(thread_in_grid());
  const auto [its_class, inner] = tiling.inner.divide(in_slab);
  const int64_t which = outer * job.inner + inner;
  const int named = dispatch(AllTypes(), job.indices.dtype, [&](auto type) {
    return class_of(static_cast<typename decltype(type)::type*>(job.indices.data)[which]);
  });
  const OneHot::Value& value = named == its_class ? job.on : job.off;
  static_cast<Element*>(job.out)[thread_in_grid()] =
      static_cast<const Element*>(value.data)[value.per_index ? which : 0];
}

}  // namespace

cudaError_t run_one_hot(cudaStream_t stream, const OneHot& job) {
  if (job.indices.size == 0 || job.depth == 0) return cudaSuccess;
  constexpr int kThreads = kWarpsPerBlock * kWarpSize;
  const Tiling tiling(job);
  return dispatch_width(job.element_bytes, [&](auto type) {
    using Element = typename decltype(type)::type;
    if (job.on.per_index || job.off.per_index) {
      return launch(one_hot_per_index_kernel<Element>, {ceil_div(tiling.size, kThreads), kThreads},
                    stream, job, tiling);
    }
    return launch(one_hot_kernel<Element>, {ceil_div(tiling.tiles, kWarpsPerBlock), kThreads},
                  stream, job, tiling);
  });
}

}  // namespace jaxops
