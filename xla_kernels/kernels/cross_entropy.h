// The cross-entropy of logits against a smoothed one-hot row, and its gradient.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "common/dtype.h"
#include "common/sharing.h"

namespace jaxops {

// The logits are [rows / inner, depth, inner] in memory. The other floats are float32, or float64
// if the logits are.
struct CrossEntropy {
  DeviceArray logits;
  int64_t rows, inner;
  int depth;
  const int32_t* classes;  // A row whose class is out of range has no loss.
  const void* smoothing;
  int smoothing_stride;
  void* normalizers;  // for each row: its largest logit, and the log of its sum of exponentials
  Sharing sharing;    // of the logits' rows, for the losses only
};

// Writes the normalizers too.
cudaError_t cross_entropy_losses(cudaStream_t stream, const CrossEntropy& job, void* losses);

cudaError_t cross_entropy_gradient(cudaStream_t stream, const CrossEntropy& job,
                                   const void* cotangents, void* gradient);

}  // namespace jaxops
