// A stage is a few launches, and an image takes part only in those that it needs. Two find its mean
// for contrast. Then one writes it if it is blurred, one draws its canvas if it takes the detour,
// and one writes it if neither.
#include "common/launch.cuh"
#include "kernels/augment/stage.h"

namespace jaxops::augment {
namespace {

auto runner_of(const Stage& stage) {
  return stage.channels == 3 && stage.in.dtype != DType::kFloat64 ? run_rgb : run_flat;
}

}  // namespace

cudaError_t run_stage(cudaStream_t stream, const Stage& stage, DeviceArray workspace) {
  if (stage.images == 0 || stage.out.image_stride == 0) return cudaSuccess;
  JAXOPS_RETURN_IF_FAILED(runner_of(stage)(stream, stage, workspace));
  if (stage.detour.kind != Detour::kWarp) return cudaSuccess;
  return run_warp(stream, stage, has_mean(stage.colors) ? workspace.data : nullptr);
}

cudaError_t run_tones(cudaStream_t stream, Stage stage) {
  const Detour& detour = stage.detour;
  for (int op = 0; op <= int(tone::Op::kSharpness); ++op) {
    if (!(stage.tones.ops >> op & 1)) continue;
    tone::Job job = tone_job(tone::Op(op), stage, detour.canvas, detour.spare);
    job.amount = stage.tones.amount, job.drawn = detour.drawn;
    JAXOPS_RETURN_IF_FAILED(tone::run(stream, job, detour.tallies));
  }
  // What is left is a stage that only recolours.
  stage.in = detour.canvas, stage.in.data = detour.spare;
  stage.route = {}, stage.geometry = {}, stage.blur = {};
  Adjustments& colors = stage.colors;
  std::rotate(colors.list, colors.list + colors.before, colors.list + colors.all);
  colors.all -= colors.before, colors.before = 0;
  stage.detour.canvas.data = nullptr, stage.is_for_detour = true;
  return runner_of(stage)(stream, stage, {});
}

}  // namespace jaxops::augment
