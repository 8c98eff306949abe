// A stage is up to six launches, and an image takes part only in those that it needs. Two find its
// mean for contrast. Then one writes it if it is blurred, two if it is warped, and one if neither.
#include "common/launch.cuh"
#include "kernels/augment/stage.h"

namespace jaxops::augment {

cudaError_t run_stage(cudaStream_t stream, const Stage& stage, DeviceArray workspace) {
  if (stage.images == 0 || stage.out.image_stride == 0) return cudaSuccess;
  const bool is_rgb = stage.channels == 3 && stage.in.dtype != DType::kFloat64;
  JAXOPS_RETURN_IF_FAILED((is_rgb ? run_rgb : run_flat)(stream, stage, workspace));
  if (!stage.warp.matrix.data) return cudaSuccess;
  return run_warp(stream, stage, has_mean(stage.colors) ? workspace.data : nullptr);
}

}  // namespace jaxops::augment
