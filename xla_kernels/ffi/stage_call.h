// What the handlers that run a stage share. An image's axes are [batch..., height, width,
// channels], or with the attribute `channels_first`, [batch..., channels, height, width].
#pragma once

#include "ffi/image_call.h"
#include "kernels/augment/stage.h"

namespace jaxops {

// Starts as a stage that copies the image to the result.
class StageCall : public ImageCall {
 public:
  StageCall(ffi::Dictionary dictionary, const ffi::AnyBuffer& image, ffi::RemainingArgs others,
            const ffi::AnyBuffer& out, bool takes_uint16 = false)
      : ImageCall(image, out, Attributes(dictionary).get<int64_t>("batch_rank"), takes_uint16),
        attributes(dictionary),
        operands{others},
        channels_first_(attributes.get<bool>("channels_first")) {
    require(compute == DType::kFloat32 || dtype_of(image) == dtype_of(out),
            "float64 for both images or neither");
    stage.images = images;
    stage.channels = takes_grey_as_rgb() ? 3 : channels_of(image);
    stage.in = images_of(image);
    stage.in.sharing = sharing;
    stage.out = images_of(out);
  }

  augment::Images images_of(const ffi::AnyBuffer& image) const {
    const int64_t channels = channels_of(image);
    const bool is_grey = channels == 1 && takes_grey_as_rgb();
    require(channels == stage.channels || is_grey, "images with the same channels");
    const auto* sides = image.dimensions().begin() + batch_rank + channels_first_;
    require(std::max(sides[0], sides[1]) <= augment::kMaxBlurredSide, "smaller images");
    const int64_t pixels = sides[0] * sides[1], column = channels_first_ ? 1 : channels;
    return {image.untyped_data(),
            dtype_of(image),
            int(sides[0]),
            int(sides[1]),
            pixels * channels,
            sides[1] * column,
            column,
            is_grey           ? 0
            : channels_first_ ? pixels
                              : 1,
            0,
            dtype_of(image) == DType::kUint16 ? 1.f / 65535 : 1};
  }

  void require_small_sides() const {
    require(std::max({stage.in.height, stage.in.width, stage.out.height, stage.out.width}) <=
                augment::kMaxSide,
            "smaller images");
  }

  // The next operand, with exactly `count` values for an image.
  color::Parameter whole_parameter(DType dtype, int count) {
    const color::Parameter whole = parameter(operands.next(), dtype, count);
    require(count == 1 || whole.per_channel, "a parameter of another shape");
    return whole;
  }

  void read_window() {
    require_small_sides();
    stage.geometry.window = whole_parameter(DType::kInt32, 2 * augment::kWindowFields);
  }

  // Returns the larger, or -1 if there is no blur.
  int read_radii() {
    const auto radii = attributes.rows<2>("radii");
    if (radii.empty()) return -1;
    const auto [down, across] = radii[0];
    require(std::min(down, across) >= 0 && std::max(down, across) <= augment::kMaxSide,
            "two radii");
    stage.blur.vertical_radius = down, stage.blur.horizontal_radius = across;
    return std::max(down, across);
  }

  void add_adjustment(const color::Adjustment& adjustment, bool is_after) {
    augment::Adjustments& colors = stage.colors;
    require(compute == DType::kFloat32, "no float64 image");
    require(colors.all < augment::kMaxAdjustments, "fewer adjustments");
    require(
        !needs_mean(adjustment.kind) || (!is_after && (stage.channels == 1 || stage.channels == 3)),
        "a mean only of one or three channels, and before any blur or detour");
    colors.list[colors.all++] = adjustment;
    colors.before += !is_after;
  }

  Attributes attributes;
  Operands operands;
  augment::Stage stage = {};

 private:
  bool takes_grey_as_rgb() const {
    return attributes.has("grey_as_rgb") && attributes.get<bool>("grey_as_rgb");
  }

  int64_t channels_of(const ffi::AnyBuffer& image) const {
    require(rank_of(image) == batch_rank + 3, "a height, a width and channels");
    return image.dimensions()[batch_rank + (channels_first_ ? 0 : 2)];
  }

  bool channels_first_;
};

}  // namespace jaxops
