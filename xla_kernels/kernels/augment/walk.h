// The kernels for the most common stages: RGB or grey, with at most a mild resize, no detour, no
// colour table and a blur of at most 23 taps. A block walks down a band, with a lane for each
// column. Their code is kept short, since a GPU whose loops overflow the instruction cache spends a
// third of its time waiting for them.
#pragma once

#include "kernels/augment/stage.h"

namespace jaxops::augment {

constexpr int kMostWalkTaps = 6, kMostWalkRadius = 11;

// These take the place of run_rgb or run_flat, where `may_walk` in stage.cu says so.
cudaError_t walk_copying(cudaStream_t stream, const Stage& stage, DeviceArray workspace);
cudaError_t walk_resizing(cudaStream_t stream, const Stage& stage, DeviceArray workspace);

}  // namespace jaxops::augment
