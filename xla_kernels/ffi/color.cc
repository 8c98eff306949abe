// Handlers for the colour ops. An image's axes are [batch..., pixels..., channels], but in memory
// the channel axis has `axes_after_channels` of the others after it.
#include "kernels/color/color.h"

#include <algorithm>
#include <string_view>

#include "ffi/handler.h"

namespace jaxops {
namespace {

using color::StepKind;

struct StepSignature {
  std::string_view name;
  StepKind kind;
  int parameters;
};

constexpr StepSignature kSignatures[] = {
    {"add", StepKind::kAdd, 1},
    {"multiply", StepKind::kMultiply, 1},
    {"contrast_per_channel", StepKind::kContrastPerChannel, 1},
    {"contrast_about_grey", StepKind::kContrastAboutGrey, 1},
    {"saturation_hsv", StepKind::kSaturationHsv, 1},
    {"saturation_blend", StepKind::kSaturationBlend, 1},
    {"hue", StepKind::kHue, 1},
    {"gamma", StepKind::kGamma, 2},
    {"solarize", StepKind::kSolarize, 1},
    {"grayscale", StepKind::kGrayscale, 0},
    {"rgb_to_hsv", StepKind::kRgbToHsv, 0},
    {"hsv_to_rgb", StepKind::kHsvToRgb, 0},
    {"normalize", StepKind::kNormalize, 2},
};

bool is_image(DType dtype) { return dtype == DType::kUint8 || is_float(dtype); }

// The shape of one call's images, and the checks that depend on it.
struct Call {
  Call(const ffi::AnyBuffer& image, const ffi::AnyBuffer& out, int64_t batch_rank,
       int64_t axes_after_channels)
      : batch_rank(batch_rank) {
    const int64_t last = rank_of(image) - 1;
    layout = {extent(image, 0, batch_rank), extent(image, batch_rank, last),
              extent(image, last, last + 1), extent(image, last - axes_after_channels, last)};
    require(is_image(dtype_of(image)) && is_image(dtype_of(out)), "uint8 or float images");
    require(size_of(out) == size_of(image) ||
                (layout.channels == 3 && 3 * size_of(out) == size_of(image)),
            "a result with the image's pixels");
    const bool wide = dtype_of(image) == DType::kFloat64 || dtype_of(out) == DType::kFloat64;
    compute = wide ? DType::kFloat64 : DType::kFloat32;
  }

  // One value for an image, or `count` of them.
  color::Parameter parameter(const ffi::AnyBuffer& buffer, DType dtype, int64_t count) const {
    const int64_t values = extent(buffer, batch_rank, rank_of(buffer));
    require(dtype_of(buffer) == dtype, "a parameter of another dtype");
    require(values == 1 || values == count, "a parameter of another shape");
    return {buffer.untyped_data(), example_stride(buffer, batch_rank, layout.images), values > 1};
  }

  DeviceArray floats(const ffi::AnyBuffer& buffer) const {
    require(dtype_of(buffer) == compute, "sums in the dtype of the parameters");
    return array_of(buffer);
  }

  int64_t batch_rank;
  color::Layout layout;
  DType compute;
};

// `names` is like "hue+clip,gamma". `operands` holds the steps' parameters, then perhaps an order.
color::StepList read_steps(const Call& call, std::string_view names, ffi::RemainingArgs operands) {
  color::StepList list = {};
  size_t next = 0;
  const auto next_operand = [&] { return required(operands.get<ffi::AnyBuffer>(next++)); };
  int means = 0;
  while (!names.empty()) {
    const std::string_view entry = names.substr(0, names.find(','));
    const std::string_view name = entry.substr(0, entry.find("+clip"));
    names.remove_prefix(std::min(entry.size() + 1, names.size()));
    const auto* signature = std::find_if(std::begin(kSignatures), std::end(kSignatures),
                                         [&](const auto& known) { return known.name == name; });
    require(signature != std::end(kSignatures), "a known colour step");
    require(list.count < color::kMaxSteps, "fewer steps");
    color::Step& step = list.steps[list.count++] = {signature->kind, name != entry};
    means += color::needs_mean(step.kind);
    for (int i = 0; i < signature->parameters; ++i) {
      step.parameters[i] = call.parameter(next_operand(), call.compute, call.layout.channels);
    }
  }
  require(means <= 1, "at most one step that needs a mean");
  if (next < operands.size())
    list.order = call.parameter(next_operand(), DType::kInt32, list.count);
  return list;
}

cudaError_t color_steps(cudaStream_t stream, int64_t batch_rank, int64_t axes_after_channels,
                        std::string_view steps, ffi::AnyBuffer image, ffi::RemainingArgs parameters,
                        ffi::Result<ffi::AnyBuffer> out, ffi::RemainingRets workspace) {
  const Call call(image, *out, batch_rank, axes_after_channels);
  return color::run_steps(
      stream, call.layout, read_steps(call, steps, parameters), array_of(image), array_of(*out),
      workspace.empty() ? DeviceArray{} : call.floats(*required(workspace.get<ffi::AnyBuffer>(0))));
}

Call derivative_call(const ffi::AnyBuffer& image, const ffi::AnyBuffer& vector,
                     const ffi::AnyBuffer& out, int64_t batch_rank, int64_t axes_after_channels) {
  const Call call(image, out, batch_rank, axes_after_channels);
  require(call.layout.channels == 3, "three channels");
  for (const auto& other : {vector, out}) {
    require(dtype_of(other) == dtype_of(image) && size_of(other) == size_of(image),
            "arrays like the image");
  }
  return call;
}

cudaError_t hue_jvp(cudaStream_t stream, int64_t batch_rank, int64_t axes_after_channels,
                    ffi::AnyBuffer image, ffi::AnyBuffer tangent, ffi::AnyBuffer delta,
                    ffi::AnyBuffer delta_tangent, ffi::Result<ffi::AnyBuffer> out) {
  const Call call = derivative_call(image, tangent, *out, batch_rank, axes_after_channels);
  return color::hue_jvp(stream, call.layout, array_of(image), array_of(tangent),
                        call.parameter(delta, call.compute, 1),
                        call.parameter(delta_tangent, call.compute, 1), array_of(*out));
}

cudaError_t hue_vjp(cudaStream_t stream, int64_t batch_rank, int64_t axes_after_channels,
                    ffi::AnyBuffer image, ffi::AnyBuffer cotangent, ffi::AnyBuffer delta,
                    ffi::Result<ffi::AnyBuffer> image_gradient,
                    ffi::Result<ffi::AnyBuffer> delta_gradient,
                    ffi::Result<ffi::AnyBuffer> workspace) {
  const Call call =
      derivative_call(image, cotangent, *image_gradient, batch_rank, axes_after_channels);
  require(size_of(*delta_gradient) == call.layout.images, "a gradient for each image's delta");
  return color::hue_vjp(stream, call.layout, array_of(image), array_of(cotangent),
                        call.parameter(delta, call.compute, 1), array_of(*image_gradient),
                        call.floats(*delta_gradient), call.floats(*workspace));
}

auto bind_images() { return bind().Attr<int64_t>("axes_after_channels"); }

JAXOPS_HANDLER(color_steps, bind_images()
                                .Attr<std::string_view>("steps")
                                .Arg<ffi::AnyBuffer>()
                                .RemainingArgs()
                                .Ret<ffi::AnyBuffer>()
                                .RemainingRets());
JAXOPS_HANDLER(hue_jvp, bind_images()
                            .Arg<ffi::AnyBuffer>()
                            .Arg<ffi::AnyBuffer>()
                            .Arg<ffi::AnyBuffer>()
                            .Arg<ffi::AnyBuffer>()
                            .Ret<ffi::AnyBuffer>());
JAXOPS_HANDLER(hue_vjp, bind_images()
                            .Arg<ffi::AnyBuffer>()
                            .Arg<ffi::AnyBuffer>()
                            .Arg<ffi::AnyBuffer>()
                            .Ret<ffi::AnyBuffer>()
                            .Ret<ffi::AnyBuffer>()
                            .Ret<ffi::AnyBuffer>());

}  // namespace
}  // namespace jaxops
