// The stages of RGB images.
#include "kernels/augment/rgb_blur.cuh"

namespace jaxops::augment {
namespace {

template <Input kInput>
cudaError_t run_from(cudaStream_t stream, const Stage& stage, DeviceArray workspace) {
  return run_up_to_detour<Rgb<kInput>>(stream, stage, workspace, launch_rgb_blur<Rgb<kInput>>);
}

}  // namespace

cudaError_t run_rgb(cudaStream_t stream, const Stage& stage, DeviceArray workspace) {
  if (stage.in.dtype != DType::kUint8) return run_from<Input::kAny>(stream, stage, workspace);
  return stage.in.column_stride == 1 ? run_from<Input::kPlanarBytes>(stream, stage, workspace)
                                     : run_from<Input::kInterleavedBytes>(stream, stage, workspace);
}

}  // namespace jaxops::augment
