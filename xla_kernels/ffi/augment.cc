// The handler of a pipeline's stage. Python's stage/call.py writes its attributes, and each of the
// stage's parts names its parameters.
#include "ffi/augment.h"

#include <string>

#include "ffi/released/format_0_1.h"
#include "ffi/released/format_0_2.h"

namespace jaxops {
namespace {

using namespace image;

// Of an attribute or a parameter.
const char* name_in(const StageCall& call, const char* name) {
  return format_0_2::wrote(call) ? format_0_2::name_of(name) : name;
}

// The two vectors that hold each image's parameters. With several views, each has a row of them.
class Packed {
 public:
  Packed(StageCall& call, int views)
      : call_(call), views_(views), integers_(call.operands.next()), floats_(call.operands.next()) {
    require(dtype_of(integers_) == DType::kInt32 && dtype_of(floats_) == DType::kFloat32,
            "parameters of int32 and float32");
  }

  Parameter floats(int64_t offset, int64_t length, bool per_channel) const {
    require(1 <= length && length <= INT16_MAX, "a shorter parameter");
    Parameter parameter = part(floats_, offset, length * (per_channel ? call_.stage.channels : 1));
    parameter.per_channel = per_channel, parameter.length = length;
    return parameter;
  }

  // Each of these is null if the stage lacks the field.
  Parameter integers(const char* name, int count) const {
    return field(integers_, name, count, count);
  }
  Parameter floats(const char* name, int count) const { return field(floats_, name, count, count); }
  Parameter per_channel(const char* name) const {
    return field(floats_, name, 1, call_.stage.channels);
  }

 private:
  Parameter field(const ffi::AnyBuffer& vector, const char* name, int64_t size,
                  int64_t other_size) const {
    const std::string attribute = std::string("field_") + name_in(call_, name);
    if (!call_.attributes.has(attribute)) return {};
    const auto place = call_.attributes.rows<2>(attribute);
    require(place.size() == 1 && (place[0][1] == size || place[0][1] == other_size),
            "a field of another size");
    return part(vector, place[0][0], place[0][1]);
  }

  Parameter part(const ffi::AnyBuffer& vector, int64_t offset, int64_t size) const {
    const int64_t values = extent(vector, call_.batch_rank, rank_of(vector));
    require(0 <= offset && offset <= values / views_ - size, "more parameters");
    Parameter parameter = call_.parameter(vector, dtype_of(vector), values);
    if (views_ > 1) {
      require(size_of(vector) == call_.images * values, "parameters for each image");
      parameter.image_stride = values / views_;
    }
    parameter.data = static_cast<const char*>(parameter.data) + offset * element_bytes(vector);
    parameter.per_channel = size > 1;
    return parameter;
  }

  const StageCall& call_;
  int views_;
  ffi::AnyBuffer integers_, floats_;
};

void read_points(StageCall& call, const Packed& packed, bool is_after) {
  const auto rows = call.attributes.rows<8>(is_after ? "after" : "before");
  for (const auto& row : rows) {
    color::Adjustment adjustment = adjustment_of(row[0], row[1]);
    for (int i = 0; i < 2; ++i) {
      const int64_t offset = row[2 + 3 * i], length = row[3 + 3 * i], per_channel = row[4 + 3 * i];
      if (length > 0) adjustment.parameters[i] = packed.floats(offset, length, per_channel);
    }
    call.add_adjustment(adjustment, is_after);
  }
  Parameter& order = call.stage.points.orders[is_after];
  order = packed.integers(is_after ? "order_after" : "order_before", rows.size());
  require(rows.empty() || order.data, "an order");
}

void read_stencil(StageCall& call, const Packed& packed) {
  const int radius = call.read_radii();
  if (radius < 0) return;
  require(radius <= kMaxRadius, "a narrower stencil");
  Stencil& stencil = call.stage.stencil;
  const int64_t kind = call.attributes.get_or<int64_t>("stencil", Stencil::kGaussian);
  stencil.values =
      packed.floats(kind == Stencil::kGaussian ? "sigma" : "weights", call.read_stencil_kind(kind));
  stencil.cuts = packed.integers("radii", 2);
  stencil.edge =
      edge_numbered(call.attributes.get_or<int64_t>("stencil_edge", int(Edge::kReflect)));
}

void read_warp(StageCall& call, const Packed& packed) {
  const auto rows = call.attributes.rows<2>("warps"),
             sides = call.attributes.rows<2>(name_in(call, "window_size"));
  if (rows.empty()) return;
  require(rows.size() <= kMaxInterpolations, "fewer kinds of warp");
  require(sides.size() == 1 && std::min(sides[0][0], sides[0][1]) > 0 &&
              std::max(sides[0][0], sides[0][1]) <= kMaxSide,
          "the size that a warp sees");
  Stage& stage = call.stage;
  stage.global_op.kind = GlobalOp::kWarp;
  Warp& warp = stage.warp;
  warp = {packed.floats("matrix", 9), packed.per_channel("global_op_fill"),
          packed.integers("placement", 4), int(sides[0][0]), int(sides[0][1])};
  require(!call.warps_source ||
              (warp.source_height <= stage.in.height && warp.source_width <= stage.in.width),
          "a warp that sees a part of the image");
  const auto edges = call.attributes.get_or<ffi::Span<const int64_t>>("warp_edges", {});
  for (size_t i = 0; i < rows.size(); ++i) {
    warp.interpolations[i] = {numbered(rows[i][0], Filter::kCubic), rows[i][1] != 0,
                              edge_numbered(i < edges.size() ? edges[i] : 0)};
  }
  for (const auto [drawn, down, across] : call.attributes.rows<3>("fields")) {
    require(0 <= drawn && drawn < int64_t(rows.size()), "a warp for each field");
    const Parameter field = packed.floats(("field" + std::to_string(drawn)).c_str(),
                                          call.values_in_field(down, across));
    require(field.data, "a field");
    call.add_displacement(field, down, across, drawn);
  }
  call.has_matrices = std::any_of(warp.interpolations, warp.interpolations + rows.size(),
                                  [](const Interpolation& each) { return !each.displaces; });
  require((warp.matrix.data || !call.has_matrices) && warp.fill.data, "a warp's matrix and fill");
}

void read_policy(StageCall& call, const Packed& packed) {
  const auto rows = call.attributes.rows<2>("policy");
  if (rows.empty()) return;
  const auto [slots, filters] = rows[0];
  require(1 <= slots && slots <= kMaxSlots && call.stage.channels == 3,
          "a policy of fewer slots, on RGB");
  Policy& policy = call.stage.policy;
  policy = {packed.integers("ops", slots),
            packed.floats("amounts", slots),
            packed.floats("matrices", 6 * slots),
            packed.per_channel("global_op_fill"),
            packed.integers("policy_extent", 2),
            int(slots),
            filters != 0};
  require(policy.ops.data && policy.amounts.data && policy.matrices.data && policy.fill.data,
          "a policy's parameters");
  call.stage.global_op.kind = GlobalOp::kPolicy;
}

void read_tones(StageCall& call, const Packed& packed) {
  Stage& stage = call.stage;
  for (const auto [op] : call.attributes.rows<1>("tones")) {
    stage.tones.ops |= 1 << int(numbered(op, tone::Op::kLast));
    if (op == int(tone::Op::kClahe)) call.read_grid();
    stage.tones.amount = packed.floats("amounts", 1);
    require(stage.tones.amount.data && stage.channels <= tone::kMaxInterleaved,
            "an amount, and fewer channels");
    stage.global_op.kind = GlobalOp::kTones;
  }
}

std::vector<Images> read_sources(StageCall& call) {
  const auto range = call.attributes.get<ffi::Span<const double>>("value_range");
  require(range.size() == 2, "a value range");
  std::vector<Images> sources = {call.stage.in};
  sources[0].low = range[0];
  sources[0].per_span *= 1 / (range[1] - range[0]);
  while (call.operands.any_left()) {
    const ffi::AnyBuffer source = call.operands.next();
    Images& images = sources.emplace_back(call.images_of(source));
    require(images.dtype == DType::kFloat32 && images.height == sources[0].height &&
                images.width == sources[0].width && images.image_stride == sources[0].image_stride,
            "further sources of float32, and of the first one's size");
    images.image_stride = example_stride(source, call.batch_rank, call.images);
  }
  return sources;
}

// Makes each view of an image an image of its own. The results after the first are among `rest`.
size_t read_views(StageCall& call, const ffi::AnyBuffer& out, ffi::RemainingRets rest) {
  if (!call.attributes.has("views")) return 1;
  Stage& stage = call.stage;
  const int64_t views = call.attributes.get<int64_t>("views");
  require(1 <= views && views <= kMaxViews && call.images * views <= INT_MAX &&
              call.operands.all.size() == 2,
          "fewer views, of one source");
  for (int view = 1; view < views; ++view) {
    const ffi::AnyBuffer other = *required(rest.get<ffi::AnyBuffer>(view - 1));
    require(dtype_of(other) == dtype_of(out) && size_of(other) == size_of(out), "equal results");
    const auto address = [](const auto& x) { return reinterpret_cast<int64_t>(x.untyped_data()); };
    stage.out.view_offsets[view] = (address(other) - address(out)) / element_bytes(out);
  }
  stage.images *= views;
  return stage.in.views = stage.out.views = views;
}

void read_stage(StageCall& call, size_t views) {
  Stage& stage = call.stage;
  call.require_small_sides();
  const Packed packed(call, views);
  if (format_0_2::wrote(call)) {
    format_0_2::read_facts(call);
  } else {
    call.stays_in_unit_range = call.attributes.get<bool>("stays_in_unit_range");
    call.warps_source = call.attributes.get<bool>("warps_source");
  }
  stage.route.drawn = packed.integers("route", 1);
  Geometry geometry = {packed.integers("window", 2 * kWindowFields), packed.per_channel("fill")};
  geometry.surround = packed.per_channel("surround");
  geometry.most_taps = std::min<int64_t>(call.attributes.get_or<int64_t>("most_taps", 0), INT_MAX);
  read_points(call, packed, false);
  stage.points.extent = packed.integers("extent", 2);
  read_stencil(call, packed);
  stage.global_op.drawn = packed.integers("global_op", 1);
  read_warp(call, packed);
  read_policy(call, packed);
  read_tones(call, packed);
  read_points(call, packed, true);

  const std::vector<Images> sources = read_sources(call);
  for (const auto& [source, filter, antialias, clip, edge] : call.attributes.rows<5>("routes")) {
    require(0 <= source && source < int64_t(sources.size()), "more sources");
    geometry.filter = numbered(filter, Filter::kCubic);
    geometry.antialias = antialias, geometry.clip = clip, geometry.edge = edge_numbered(edge);
    call.routes.push_back({sources[source], geometry});
  }
}

cudaError_t augment_pass(cudaStream_t stream, ffi::Dictionary attributes, ffi::AnyBuffer image,
                         ffi::RemainingArgs operands, ffi::Result<ffi::AnyBuffer> out,
                         ffi::RemainingRets rest) {
  StageCall call(attributes, image, operands, *out, /*takes_uint16=*/true);
  require(call.compute == DType::kFloat32, "no float64 image");
  if (call.images == 0) return cudaSuccess;
  const size_t views = read_views(call, *out, rest);
  call.attributes.has("before_blur") ? format_0_1::read_stage(call) : read_stage(call, views);
  return call.run(stream, rest, views - 1);
}

constexpr auto augment_views = augment_pass;

JAXOPS_HANDLER(augment_pass, bind_image_and_more());
JAXOPS_HANDLER(augment_views, bind_image_and_more());

}  // namespace

Plan plan_of_stage(ffi::Dictionary attributes, ffi::AnyBuffer image, ffi::RemainingArgs operands,
                   ffi::AnyBuffer out) {
  StageCall call(attributes, image, operands, out, /*takes_uint16=*/true);
  read_stage(call, 1);
  return plan(call, nullptr);
}

}  // namespace jaxops
