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

}  // namespace jaxops::space_batch
