// The handlers of resized_crop, gaussian_blur and warp, each a stage with one part.
#include "ffi/format_0_1.h"
#include "ffi/stage_call.h"

namespace jaxops {
namespace {

using namespace augment;
using Buffer = ffi::AnyBuffer;
using Result = ffi::Result<ffi::AnyBuffer>;

Filter filter_of(const Attributes& attributes) {
  if (attributes.has("interpolation")) return format_0_1::filter(attributes);
  return numbered(attributes.get<int64_t>("filter"), Filter::kCubic);
}

// As in filters.py, for a box that is the whole image.
int most_taps(const Stage& stage) {
  const int width = filter_width(stage.geometry);
  if (stage.out.image_stride == 0) return width;
  const int spread = stage.geometry.antialias ? width : 1;
  const auto along = [&](int length, int resized) { return (spread * length - 1) / resized + 1; };
  return std::max(
      {width, along(stage.in.height, stage.out.height), along(stage.in.width, stage.out.width)});
}

cudaError_t resized_crop(cudaStream_t stream, ffi::Dictionary attributes, Buffer image,
                         ffi::RemainingArgs operands, Result out, ffi::RemainingRets) {
  StageCall call(attributes, image, operands, *out);
  call.read_window();
  call.stage.geometry.filter = filter_of(call.attributes);
  call.stage.geometry.antialias = call.attributes.get<bool>("antialias");
  call.stage.geometry.most_taps = most_taps(call.stage);
  return run_stage(stream, call.stage, {});
}

cudaError_t gaussian_blur(cudaStream_t stream, ffi::Dictionary attributes, Buffer image,
                          ffi::RemainingArgs operands, Result out, ffi::RemainingRets rest) {
  StageCall call(attributes, image, operands, *out);
  require(call.are_alike(image, *out), "a result like the image");
  call.stage.blur.sigma = call.whole_parameter(call.compute, 1);
  call.stage.blur.edge = call.attributes.has("blur_edge")
                             ? format_0_1::edge(call.attributes, "blur_edge")
                             : numbered(call.attributes.get<int64_t>("edge"), Edge::kSymmetric);
  if (call.read_radii() <= kMaxRadius) return run_stage(stream, call.stage, {});
  const DeviceArray workspace = call.workspace(rest);
  require(workspace.size == size_of(*out), "a workspace like the image");
  return run_wide_blur(stream, call.stage, workspace.data);
}

cudaError_t warp(cudaStream_t stream, ffi::Dictionary attributes, Buffer image,
                 ffi::RemainingArgs operands, Result out, ffi::RemainingRets) {
  StageCall call(attributes, image, operands, *out);
  call.require_small_sides();
  call.stage.detour.kind = Detour::kWarp;
  Warp& its = call.stage.warp;
  its.matrix = call.whole_parameter(call.compute, 9);
  its.fill = call.parameter(call.operands.next(), call.compute, call.stage.channels);
  its.canvas_height = call.stage.in.height, its.canvas_width = call.stage.in.width;

  its.interpolations[0].filter = filter_of(call.attributes);
  return run_stage(stream, call.stage, {});
}

JAXOPS_HANDLER(resized_crop, bind_image_and_more());
JAXOPS_HANDLER(gaussian_blur, bind_image_and_more());
JAXOPS_HANDLER(warp, bind_image_and_more());

}  // namespace
}  // namespace jaxops
