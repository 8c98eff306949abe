// The handlers of resized_crop, gaussian_blur and a pipeline's passes. An image's axes are
// [batch..., height, width, channels], or with `channels_first`, [batch..., channels, height,
// width].
#include <initializer_list>

#include "ffi/image_call.h"
#include "kernels/augment/pass.h"

namespace jaxops {
namespace {

using namespace augment;
using Buffer = ffi::AnyBuffer;
using Result = ffi::Result<ffi::AnyBuffer>;

constexpr int kMaxBlurSide = 1 << 29;

// The enumerator at the place that `name` has among `names`.
template <class Enum>
Enum named(std::string_view name, std::initializer_list<std::string_view> names) {
  const auto* found = std::find(names.begin(), names.end(), name);
  require(found != names.end(), "a known interpolation or padding");
  return static_cast<Enum>(found - names.begin());
}

Edge edge_named(std::string_view name) {
  return named<Edge>(name, {"constant", "edge", "reflect", "symmetric"});
}

template <class T>
T attribute(const ffi::Dictionary& attributes, std::string_view name) {
  const auto value = attributes.get<T>(name);
  require(value.has_value(), "other attributes");
  return *value;
}

// Builds a pass from a call's attributes and operands, a part at a time.
class PassReader {
 public:
  PassReader(ffi::Dictionary attributes, const Buffer& image, const Buffer& out,
             ffi::RemainingArgs operands)
      : call_(image, out, attribute<int64_t>(attributes, "batch_rank")),
        attributes_(attributes),
        operands_{operands} {
    require(extent(out, 0, call_.batch_rank) == call_.images, "a result for each image");
    pass.images = call_.images;
    pass.channels = channels_of(image);
    require(channels_of(out) == pass.channels, "a result with the image's channels");
    pass.in = images_of(image);
    pass.out = images_of(out);
  }

  void read_geometry() {
    require(std::max({pass.in.height, pass.in.width, pass.out.height, pass.out.width}) <= kMaxSide,
            "smaller images");
    Geometry& geometry = pass.geometry;
    geometry.window = call_.parameter(operands_.next(), DType::kInt32, 2 * kWindowFields);
    require(geometry.window.per_channel, "a whole window");
    geometry.filter =
        named<Filter>(text("interpolation"), {"nearest-exact", "bilinear", "bicubic"});
    geometry.antialias = attribute<bool>(attributes_, "antialias");
    geometry.clip = attribute<bool>(attributes_, "clip");
    geometry.edge = edge_named(text("edge"));
    if (attribute<bool>(attributes_, "fills")) {
      geometry.fill = call_.parameter(operands_.next(), call_.compute, pass.channels);
    }
  }

  // Returns the larger radius.
  int read_blur() {
    const auto radii = attribute<ffi::Span<const int64_t>>(attributes_, "radii");
    if (radii.size() == 0) return 0;
    require(radii.size() == 2 && std::min(radii[0], radii[1]) >= 0 &&
                std::max(radii[0], radii[1]) <= kMaxSide,
            "two radii");
    pass.blur = {call_.parameter(operands_.next(), call_.compute, 1), int(radii[0]), int(radii[1]),
                 edge_named(text("blur_edge"))};
    return std::max(radii[0], radii[1]);
  }

  color::StepList read_colors(std::string_view name) {
    require(call_.compute == DType::kFloat32, "no float64 image");
    return read_steps(call_, pass.channels, text(name), operands_);
  }

  DeviceArray workspace(ffi::RemainingRets rest) const { return call_.workspace(rest); }

  Pass pass = {};

 private:
  std::string_view text(std::string_view name) const {
    return attribute<std::string_view>(attributes_, name);
  }

  bool channels_first() const { return attribute<bool>(attributes_, "channels_first"); }

  int64_t channels_of(const Buffer& image) const {
    require(rank_of(image) == call_.batch_rank + 3, "a height, a width and channels");
    return image.dimensions()[call_.batch_rank + (channels_first() ? 0 : 2)];
  }

  Images images_of(const Buffer& image) const {
    const auto* sides = image.dimensions().begin() + call_.batch_rank + channels_first();
    require(std::max(sides[0], sides[1]) <= kMaxBlurSide, "smaller images");
    const int64_t pixels = sides[0] * sides[1], column = channels_first() ? 1 : pass.channels;
    return {
        image.untyped_data(),   dtype_of(image),   int(sides[0]), int(sides[1]),
        pixels * pass.channels, sides[1] * column, column,        channels_first() ? pixels : 1};
  }

  ImageCall call_;
  ffi::Dictionary attributes_;
  Operands operands_;
};

cudaError_t resized_crop(cudaStream_t stream, ffi::Dictionary attributes, Buffer image,
                         ffi::RemainingArgs operands, Result out, ffi::RemainingRets) {
  PassReader reader(attributes, image, *out, operands);
  reader.read_geometry();
  return run_pass(stream, reader.pass, {});
}

cudaError_t gaussian_blur(cudaStream_t stream, ffi::Dictionary attributes, Buffer image,
                          ffi::RemainingArgs operands, Result out, ffi::RemainingRets rest) {
  PassReader reader(attributes, image, *out, operands);
  if (reader.read_blur() <= kMaxRadius) return run_pass(stream, reader.pass, {});
  const DeviceArray workspace = reader.workspace(rest);
  require(dtype_of(*out) == dtype_of(image) && size_of(*out) == size_of(image) &&
              workspace.size == size_of(image),
          "a result and a workspace like the image");
  return run_wide_blur(stream, reader.pass, workspace.data);
}

cudaError_t augment_pass(cudaStream_t stream, ffi::Dictionary attributes, Buffer image,
                         ffi::RemainingArgs operands, Result out, ffi::RemainingRets rest) {
  PassReader reader(attributes, image, *out, operands);
  reader.read_geometry();
  reader.pass.before_blur = reader.read_colors("before_blur");
  require(reader.read_blur() <= kMaxRadius, "a narrower blur");
  reader.pass.after_blur = reader.read_colors("after_blur");
  require(!color::has_mean(reader.pass.after_blur), "no mean after the blur");
  return run_pass(stream, reader.pass, reader.workspace(rest));
}

// `batch_rank` comes with the other attributes.
auto bind_pass() {
  return ffi::Ffi::Bind()
      .Ctx<ffi::PlatformStream<cudaStream_t>>()
      .Attrs()
      .Arg<Buffer>()
      .RemainingArgs()
      .Ret<Buffer>()
      .RemainingRets();
}

JAXOPS_HANDLER(resized_crop, bind_pass());
JAXOPS_HANDLER(gaussian_blur, bind_pass());
JAXOPS_HANDLER(augment_pass, bind_pass());

}  // namespace
}  // namespace jaxops
