// The launchers that move pixels between space and batch, in either direction. A pixel is all that
// follows the spatial axes, and to them it is only bytes.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace jaxops::space_batch {

constexpr int kMaxSpatialAxes = 16;

// Position p of the padded axis is `p - before` in space. In the batch it is `p / block`, at block
// offset `p % block`.
struct Axis {
  int64_t size, before, block, blocks;
};

// `space` is [examples, images, sizes..., pixel], and
// `batch` is [examples, block offsets..., images, blocks..., pixel].
struct Move {
  char* space;
  char* batch;
  bool to_batch;
  int64_t examples, images, pixel_bytes;
  int rank;  // at least 1
  Axis axes[kMaxSpatialAxes];

  // The widest access that every pixel is aligned to.
  int unit_bytes() const {
    const uintptr_t bits =
        reinterpret_cast<uintptr_t>(space) | reinterpret_cast<uintptr_t>(batch) | pixel_bytes | 16;
    return bits & -bits;
  }
};

// Both take a move whose batch side is not empty. Staging is for narrow pixels, where it keeps the
// accesses to global memory wide.
cudaError_t move_directly(cudaStream_t stream, const Move& move);
bool suits_staging(const Move& move);
cudaError_t move_staged(cudaStream_t stream, const Move& move);

// The same, by whichever way is faster, and at any rank.
inline cudaError_t run_move(cudaStream_t stream, Move move) {
  // Last axes that stay as they are belong to the pixel, and wider pixels move faster.
  while (move.rank > 1 && move.axes[move.rank - 1].block == 1 &&
         move.axes[move.rank - 1].blocks == move.axes[move.rank - 1].size) {
    move.pixel_bytes *= move.axes[--move.rank].size;
  }
  if (move.rank == 0) move.axes[move.rank++] = {1, 0, 1, 1};
  return suits_staging(move) ? move_staged(stream, move) : move_directly(stream, move);
}

}  // namespace jaxops::space_batch
