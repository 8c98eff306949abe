// What the handlers of image ops share: per-image parameters, and lists of colour steps.
#pragma once

#include <algorithm>
#include <string_view>

#include "ffi/handler.h"
#include "kernels/color/color.h"

namespace jaxops {

struct ImageCall {
  ImageCall(const ffi::AnyBuffer& image, const ffi::AnyBuffer& out, int64_t batch_rank)
      : batch_rank(batch_rank),
        images(extent(image, 0, batch_rank)),
        compute(color::compute_dtype(dtype_of(image), dtype_of(out))) {
    for (const DType dtype : {dtype_of(image), dtype_of(out)}) {
      require(dtype == DType::kUint8 || is_float(dtype), "uint8 or float images");
    }
  }

  // One value for an image, or `count` of them.
  color::Parameter parameter(const ffi::AnyBuffer& buffer, DType dtype, int64_t count) const {
    const int64_t values = extent(buffer, batch_rank, rank_of(buffer));
    require(dtype_of(buffer) == dtype, "a parameter of another dtype");
    require(values == 1 || values == count, "a parameter of another shape");
    return {buffer.untyped_data(), example_stride(buffer, batch_rank, images), values > 1};
  }

  DeviceArray floats(const ffi::AnyBuffer& buffer) const {
    require(dtype_of(buffer) == compute, "sums in the dtype of the parameters");
    return array_of(buffer);
  }

  DeviceArray workspace(ffi::RemainingRets rest) const {
    return rest.empty() ? DeviceArray{} : floats(*required(rest.get<ffi::AnyBuffer>(0)));
  }

  int64_t batch_rank, images;
  DType compute;
};

// Operands, to be taken in order.
struct Operands {
  ffi::AnyBuffer next() { return required(all.get<ffi::AnyBuffer>(taken++)); }
  bool any_left() const { return taken < all.size(); }

  ffi::RemainingArgs all;
  size_t taken = 0;
};

struct StepSignature {
  std::string_view name;
  color::StepKind kind;
  int parameters;
};

constexpr StepSignature kSignatures[] = {
    {"add", color::StepKind::kAdd, 1},
    {"multiply", color::StepKind::kMultiply, 1},
    {"contrast_per_channel", color::StepKind::kContrastPerChannel, 1},
    {"contrast_about_grey", color::StepKind::kContrastAboutGrey, 1},
    {"saturation_hsv", color::StepKind::kSaturationHsv, 1},
    {"saturation_blend", color::StepKind::kSaturationBlend, 1},
    {"hue", color::StepKind::kHue, 1},
    {"gamma", color::StepKind::kGamma, 2},
    {"solarize", color::StepKind::kSolarize, 1},
    {"grayscale", color::StepKind::kGrayscale, 0},
    {"rgb_to_hsv", color::StepKind::kRgbToHsv, 0},
    {"hsv_to_rgb", color::StepKind::kHsvToRgb, 0},
    {"normalize", color::StepKind::kNormalize, 2},
};

// `names` is like "hue+clip,gamma". `operands` holds the steps' parameters, then perhaps an order.
inline color::StepList read_steps(const ImageCall& call, int64_t channels, std::string_view names,
                                  Operands& operands) {
  color::StepList list = {};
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
      step.parameters[i] = call.parameter(operands.next(), call.compute, channels);
    }
  }
  require(means <= 1, "at most one step that needs a mean");
  if (list.count > 0 && operands.any_left())
    list.order = call.parameter(operands.next(), DType::kInt32, list.count);
  return list;
}

}  // namespace jaxops
