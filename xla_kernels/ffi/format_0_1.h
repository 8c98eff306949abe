// Reads the calls in programs that jaxops 0.1 exported. They name things in text, and have an
// operand for each parameter.
#pragma once

#include <initializer_list>

#include "ffi/stage_call.h"

namespace jaxops::format_0_1 {

template <class Value>
Value named(std::string_view name,
            std::initializer_list<std::pair<std::string_view, Value>> known) {
  const auto* found = std::find_if(known.begin(), known.end(),
                                   [&](const auto& each) { return each.first == name; });
  require(found != known.end(), "a known colour step, interpolation or padding");
  return found->second;
}

inline augment::Edge edge(const Attributes& attributes, std::string_view name) {
  using augment::Edge;
  return named<Edge>(attributes.get<std::string_view>(name), {{"constant", Edge::kConstant},
                                                              {"edge", Edge::kNearest},
                                                              {"reflect", Edge::kReflect},
                                                              {"symmetric", Edge::kSymmetric}});
}

inline augment::Filter filter(const Attributes& attributes) {
  using augment::Filter;
  return named<Filter>(attributes.get<std::string_view>("interpolation"),
                       {{"nearest-exact", Filter::kNearest},
                        {"bilinear", Filter::kLinear},
                        {"bicubic", Filter::kCubic}});
}

// From an attribute like "hue+clip,gamma".
inline std::vector<AdjustmentRow> adjustment_rows(const Attributes& attributes,
                                                  std::string_view attribute) {
  using color::Kind;
  std::vector<AdjustmentRow> rows;
  for (auto names = attributes.get<std::string_view>(attribute); !names.empty();) {
    const std::string_view entry = names.substr(0, names.find(','));
    const std::string_view name = entry.substr(0, entry.find("+clip"));
    names.remove_prefix(std::min(entry.size() + 1, names.size()));
    const auto [kind, parameters] = named<std::pair<Kind, int>>(
        name, {
                  {"add", {Kind::kAdd, 1}},
                  {"multiply", {Kind::kMultiply, 1}},
                  {"contrast_per_channel", {Kind::kContrastPerChannel, 1}},
                  {"contrast_about_grey", {Kind::kContrastAboutGrey, 1}},
                  {"saturation_hsv", {Kind::kSaturationHsv, 1}},
                  {"saturation_blend", {Kind::kSaturationBlend, 1}},
                  {"hue", {Kind::kHue, 1}},
                  {"gamma", {Kind::kGamma, 2}},
                  {"solarize", {Kind::kSolarize, 1}},
                  {"grayscale", {Kind::kGrayscale, 0}},
                  {"rgb_to_hsv", {Kind::kRgbToHsv, 0}},
                  {"hsv_to_rgb", {Kind::kHsvToRgb, 0}},
                  {"normalize", {Kind::kNormalize, 2}},
              });
    rows.push_back({int64_t(kind), name != entry, parameters});
  }
  return rows;
}

// A pipeline's pass. Its operands are a window and perhaps its fill; the parameters and the order
// of the adjustments before the blur; the sigma; and those of the adjustments after it.
inline void read_pass(StageCall& call) {
  const Attributes& attributes = call.attributes;
  augment::Stage& stage = call.stage;
  call.read_window();
  stage.geometry.filter = filter(attributes);
  stage.geometry.antialias = attributes.get<bool>("antialias");
  stage.geometry.clip = attributes.get<bool>("clip");
  stage.geometry.edge = edge(attributes, "edge");
  if (attributes.get<bool>("fills")) {
    stage.geometry.fill = call.parameter(call.operands.next(), call.compute, stage.channels);
  }
  const auto read_colors = [&](std::string_view name, bool is_after) {
    const auto list =
        read_adjustments(call, stage.channels, adjustment_rows(attributes, name), call.operands);
    require(list.count == 0 || (list.order.data && list.order.per_channel == (list.count > 1)),
            "a whole order");
    for (int i = 0; i < list.count; ++i) call.add_adjustment(list.adjustments[i], is_after);
    stage.colors.orders[is_after] = list.order;
  };
  read_colors("before_blur", false);
  if (const int radius = call.read_radii(); radius >= 0) {
    require(radius <= augment::kMaxRadius, "a narrower blur");
    stage.blur.sigma = call.whole_parameter(call.compute, 1);
    stage.blur.edge = edge(attributes, "blur_edge");
  }
  read_colors("after_blur", true);
}

}  // namespace jaxops::format_0_1
