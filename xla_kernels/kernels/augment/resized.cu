// The rest of a stage whose images have been resized onto a canvas: all but its window.
#include "kernels/augment/rgb_blur.cuh"

namespace jaxops::augment {

cudaError_t run_resized(cudaStream_t stream, Stage stage, DeviceArray workspace) {
  stage.in = stage.detour.canvas;
  stage.route = {stage.detour.drawn, 0};
  stage.geometry = {}, stage.detour = {};
  return run_up_to_detour<Fine>(stream, stage, workspace, launch_rgb_blur<Fine>);
}

}  // namespace jaxops::augment
