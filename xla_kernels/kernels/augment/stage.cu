// A stage is a few launches, and an image takes part only in those that it needs. Two find its mean
// for contrast. Then one writes it if it is blurred, one draws its canvas if it takes the detour,
// and one writes it if neither.
#include "common/launch.cuh"
#include "kernels/augment/rolling.cuh"
#include "kernels/augment/walk.h"

namespace jaxops::augment {
namespace {

bool walk_can_read(const Stage& stage) {
  const Images& in = stage.in;
  const Geometry& geometry = stage.geometry;
  const bool resizes = in.dtype == DType::kUint8 && 0 < geometry.most_taps &&
                       geometry.most_taps <= kMostWalkTaps && in.width >= kMostWalkTaps;
  return (stage.channels == 1 || stage.channels == 3) && in.dtype != DType::kFloat64 &&
         std::min(in.height, in.width) > 0 && std::max(in.height, in.width) <= kMaxSide &&
         !geometry.surround.data && (geometry.filter == Filter::kNearest || resizes);
}

// In a smaller image, a pixel would be mirrored past both edges.
bool walk_can_blur(const Stage& stage) {
  const Blur& blur = stage.blur;
  return std::max(blur.vertical_radius, blur.horizontal_radius) <= kMostWalkRadius &&
         blur.edge == Edge::kReflect && stage.out.width > 2 * kMostWalkRadius + 1 &&
         stage.out.height > kMostWalkRadius;
}

bool may_walk(const Stage& stage) {
  // Other kernels are faster at these two.
  const bool only_blurs_rgb = blurs(stage) && stage.channels == 3 &&
                              stage.geometry.filter == Filter::kNearest && stage.colors.all == 0;
  if (only_blurs_rgb || may_roll(stage)) return false;
  return stage.detour.kind == Detour::kNone && !has_any(stage.colors, color::has_table) &&
         walk_can_read(stage) && (!blurs(stage) || walk_can_blur(stage));
}

auto runner_of(const Stage& stage) {
  if (may_walk(stage))
    return stage.geometry.filter == Filter::kNearest ? walk_copying : walk_resizing;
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
