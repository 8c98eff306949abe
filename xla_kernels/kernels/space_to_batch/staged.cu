// Moves narrow pixels through shared memory, so that accesses to global memory stay wide.
//
// A row runs along the last spatial axis, padding included. Rows with the same block offsets on the
// other axes, laid end to end, are dealt out pixel by pixel to `block` runs of the batch. A warp
// takes a tile of that sequence: parts of a few rows on one side, and of every run on the other.
// It stages one side in, deals or collects the pixels, and stages the other side out.
#include <algorithm>

#include "common/dispatch.cuh"
#include "common/divisor.cuh"
#include "common/staging.cuh"
#include "kernels/space_to_batch/space_to_batch.h"

namespace jaxops::space_batch {
namespace {

constexpr int kWarpsPerBlock = 2;
constexpr int kTileBytes = 3072;
constexpr int kMaxBlock = 32, kMinBlocksPerTile = 4;
constexpr int kSectorBytes = 32;
constexpr int kRowGap = 2 * kSectorBytes;  // for a row's place in a sector, and its widening

struct Tiling {
  explicit Tiling(const Move& move) : last(move.axes[move.rank - 1]), leading(move.rank - 1) {
    int64_t offsets = 1, rows = move.images;
    image_bytes = last.size * move.pixel_bytes;
    for (int a = 0; a < leading; ++a) {
      const Axis& axis = move.axes[leading - 1 - a];
      axes[a] = {Divisor<int64_t>(axis.blocks), Divisor<int64_t>(axis.block), axis.before,
                 axis.size, image_bytes};
      image_bytes *= axis.size;
      offsets *= axis.block;
      rows *= axis.blocks;
    }
    pixel_bytes = move.pixel_bytes;
    run_pixels = rows * last.blocks;
    run_bytes = run_pixels * pixel_bytes;

    // Each lane works out one row, so a tile can't touch more rows than there are lanes.
    tile_blocks =
        std::min<int64_t>(kTileBytes / (last.block * pixel_bytes), (kWarpSize - 2) * last.blocks);
    if (tile_blocks >= 2 * kVectorBytes) tile_blocks &= -kVectorBytes;
    const int most_rows = (tile_blocks - 1) / last.blocks + 2;
    rows_room =
        round_up(tile_blocks * last.block * pixel_bytes + most_rows * kRowGap, kVectorBytes);
    // Runs start in different banks, and each at its own alignment in global memory.
    run_pitch = round_up(tile_blocks * pixel_bytes + 2 * kVectorBytes, kSectorBytes);
    while (last.block > 1 && last.block <= 4 &&
           run_pitch % kLineBytes != (kLineBytes / last.block & -kSectorBytes)) {
      run_pitch += kSectorBytes;
    }
    run_pitch += run_bytes % kSectorBytes;
    room = rows_room + round_up(last.block * run_pitch + kLineBytes, kVectorBytes);

    block = Divisor<int>(last.block);
    blocks_per_row = Divisor<int64_t>(last.blocks);
    leading_offsets = Divisor<int64_t>(offsets);
    tiles_per_run = Divisor<int64_t>(ceil_div(run_pixels, tile_blocks));
    tiles = move.examples * tiles_per_run.value() * offsets;
    example_bytes = move.images * image_bytes;
    space_bytes = move.examples * example_bytes;
    batch_bytes = move.examples * offsets * last.block * run_bytes;
  }

  // Where a row starts in its example's space, in bytes, or -1 if it is all padding.
  __device__ int64_t row_start(int64_t row, int64_t offsets) const {
    int64_t start = 0;
    bool is_real = true;
#pragma unroll 1
    for (int a = 0; a < leading; ++a) {
      const auto [slower_rows, block] = axes[a].blocks.divide(row);
      const auto [slower_offsets, offset] = axes[a].block.divide(offsets);
      const int64_t position = block * axes[a].block.value() + offset - axes[a].before;
      is_real &= position >= 0 && position < axes[a].size;
      start += position * axes[a].stride;
      row = slower_rows;
      offsets = slower_offsets;
    }
    return is_real ? start + row * image_bytes : -1;
  }

  Axis last;
  int leading, pixel_bytes, tile_blocks, rows_room, run_pitch, room;
  int64_t run_pixels, run_bytes, image_bytes, example_bytes, space_bytes, batch_bytes, tiles;
  Divisor<int> block;
  Divisor<int64_t> blocks_per_row, leading_offsets, tiles_per_run;
  struct {
    Divisor<int64_t> blocks, block;
    int64_t before, size, stride;
  } axes[kMaxSpatialAxes - 1];  // the fastest first
};

// The part of a row that is in a tile and isn't padding.
struct Row {
  int begin, end;  // in pixels from the tile's first
  int64_t start;   // in bytes of space
};

template <int kUnits, class Unit>
__device__ void copy_pixel(Unit* target, const Unit* source, int units) {
  if constexpr (kUnits > 0) {
    Unit values[kUnits];
#pragma unroll
    for (int i = 0; i < kUnits; ++i) values[i] = source[i];
#pragma unroll
    for (int i = 0; i < kUnits; ++i) target[i] = values[i];
  } else {
#pragma unroll 2
    for (int i = 0; i < units; ++i) target[i] = source[i];
  }
}

// kUnits is the number of units in a pixel, or 0 if that is only known at run time.
template <class Unit, int kUnits, bool kToBatch>
__global__ void __launch_bounds__(kWarpsPerBlock* kWarpSize)
    staged_kernel(const __grid_constant__ Tiling tiling, char* space, char* batch) {
  if (warp_in_grid() >= tiling.tiles) return;
  const int block = tiling.block.value();
  const int pixel_bytes = kUnits ? kUnits * sizeof(Unit) : tiling.pixel_bytes;
  // Tiles that interleave in space run together, and so share the sectors at their rows' ends.
  const auto [rest, offsets] = tiling.leading_offsets.divide(warp_in_grid());
  const auto [example, tile_in_run] = tiling.tiles_per_run.divide(rest);
  const int64_t first_block = tile_in_run * tiling.tile_blocks;
  const int blocks = min(tiling.run_pixels - first_block, int64_t{tiling.tile_blocks});
  const int pixels = blocks * block;

  char* const rows_room = dynamic_shared() + warp_in_block() * tiling.room;
  const int64_t first_run =
      (example * tiling.leading_offsets.value() + offsets) * block * tiling.run_bytes +
      first_block * pixel_bytes;
  char* const runs_room = rows_room + tiling.rows_room;
  char* const runs =
      runs_room + to_match_line(runs_room, batch + first_run) + misalignment(batch + first_run);
  const auto each_run = [&](auto function) {
#pragma unroll 1
    for (int run = 0; run < block; ++run) {
      const int64_t start = first_run + run * tiling.run_bytes;
      function(runs + run * tiling.run_pitch - misalignment(batch + start), start,
               blocks * pixel_bytes);
    }
  };
  if constexpr (!kToBatch) {
    each_run([&](char* shared, int64_t start, int bytes) {
      begin_stage_in(shared, batch + start, bytes, is_inside(start, bytes, tiling.batch_bytes));
    });
  }

  const auto [first_row, skipped] = tiling.blocks_per_row.divide(first_block);
  const int64_t origin = (lane() * tiling.last.blocks - skipped) * block + tiling.last.before;
  const int64_t row_start = tiling.row_start(first_row + lane(), offsets);
  const auto in_tile = [&](int64_t pixel) -> int {
    return min(max(pixel, int64_t{0}), int64_t{pixels});
  };
  Row mine = {in_tile(origin), in_tile(origin + tiling.last.size)};
  mine.start = example * tiling.example_bytes + row_start + (mine.begin - origin) * pixel_bytes;
  const unsigned real_rows = __ballot_sync(kWholeWarp, row_start >= 0 && mine.begin < mine.end);
  const unsigned ends = mine.begin | mine.end << 16;
  const auto each_real_row = [&](auto function) {
#pragma unroll 1
    for (unsigned rows = real_rows; rows != 0; rows &= rows - 1) {
      const int index = __ffs(rows) - 1;
      const unsigned its_ends = __shfl_sync(kWholeWarp, ends, index);
      const Row row = {int(its_ends & 0xffff), int(its_ends >> 16),
                       __shfl_sync(kWholeWarp, mine.start, index)};
      char* const slot = rows_room + (row.begin * pixel_bytes & -kVectorBytes) + index * kRowGap;
      function(slot + to_match_line(slot, space + row.start) % kSectorBytes, row);
    }
  };
  if constexpr (kToBatch) {
    each_real_row([&](char* shared, const Row& row) {
      const int bytes = (row.end - row.begin) * pixel_bytes;
      begin_stage_in(shared, space + row.start, bytes,
                     is_inside(row.start, bytes, tiling.space_bytes));
    });
  }
  finish_stage_in();

  // With a whole number of blocks between its pixels, a lane keeps to one run.
  const int blocks_at_once = tiling.block.quotient(kWarpSize), step = blocks_at_once * block;
  const auto each_pixel = [&](int begin, int end, char* in_row, auto function) {
    if (lane() >= step) return;
    const auto [place, run] = tiling.block.divide(begin + lane());
    char* in_run = runs + run * tiling.run_pitch + place * pixel_bytes;
    in_row += lane() * pixel_bytes;
#pragma unroll 4
    for (int left = end - begin - lane(); left > 0; left -= step) {
      function(reinterpret_cast<Unit*>(in_row), reinterpret_cast<Unit*>(in_run));
      in_row += step * pixel_bytes;
      in_run += blocks_at_once * pixel_bytes;
    }
  };
  const int units = pixel_bytes / sizeof(Unit);
  const auto pad = [&](int begin, int end) {
    if (begin == end) return;
    each_pixel(begin, end, rows_room, [&](Unit*, Unit* in_run) {
      for (int i = 0; i < units; ++i) in_run[i] = {};
    });
  };
  int written = 0;
  each_real_row([&](char* shared, const Row& row) {
    if constexpr (kToBatch) pad(written, row.begin);
    written = row.end;
    each_pixel(row.begin, row.end, shared + misalignment(space + row.start),
               [&](Unit* in_row, Unit* in_run) {
                 copy_pixel<kUnits>(kToBatch ? in_run : in_row, kToBatch ? in_row : in_run, units);
               });
  });
  if constexpr (kToBatch) pad(written, pixels);
  __syncwarp();

  if constexpr (kToBatch) {
    each_run(
        [&](char* shared, int64_t start, int bytes) { stage_out(batch + start, shared, bytes); });
  } else {
    each_real_row([&](char* shared, const Row& row) {
      stage_out(space + row.start, shared, (row.end - row.begin) * pixel_bytes);
    });
  }
}

template <class Unit, int kUnits>
auto kernel_for(const Move& move) {
  return move.to_batch ? staged_kernel<Unit, kUnits, true> : staged_kernel<Unit, kUnits, false>;
}

}  // namespace

bool suits_staging(const Move& move) {
  const int64_t block = move.axes[move.rank - 1].block;
  return move.unit_bytes() < kVectorBytes && block <= kMaxBlock &&
         kMinBlocksPerTile * block * move.pixel_bytes <= kTileBytes;
}

cudaError_t move_staged(cudaStream_t stream, const Move& move) {
  const Tiling tiling(move);
  const Grid grid = {ceil_div(tiling.tiles, kWarpsPerBlock), kWarpsPerBlock * kWarpSize,
                     kWarpsPerBlock * tiling.room};
  return dispatch_width(move.unit_bytes(), [&](auto type) {
    using Unit = typename decltype(type)::type;
    if constexpr (sizeof(Unit) < kVectorBytes) {
      const int units = move.pixel_bytes / sizeof(Unit);
      const auto kernel = units == 1   ? kernel_for<Unit, 1>(move)
                          : units == 3 ? kernel_for<Unit, 3>(move)
                                       : kernel_for<Unit, 0>(move);
      return launch(kernel, grid, stream, tiling, move.space, move.batch);
    } else {
      return cudaErrorInvalidValue;
    }
  });
}

}  // namespace jaxops::space_batch
