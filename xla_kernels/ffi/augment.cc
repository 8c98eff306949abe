// The handler of a pipeline's stage. stage.py describes its operands, and stage_call.py writes its
// attributes.
#include <string>

#include "ffi/format_0_1.h"
#include "ffi/stage_call.h"

namespace jaxops {
namespace {

using namespace augment;

// The two vectors that hold each image's parameters. With several views, each has a row of them.
class Record {
 public:
  Record(StageCall& call, int views)
      : call_(call), views_(views), integers_(call.operands.next()), floats_(call.operands.next()) {
    require(dtype_of(integers_) == DType::kInt32 && dtype_of(floats_) == DType::kFloat32,
            "a record of int32 and float32");
  }

  Parameter floats(int64_t offset, int64_t length, bool per_channel) const {
    require(1 <= length && length <= INT16_MAX, "a shorter parameter");
    Parameter parameter = part(floats_, offset, length * (per_channel ? call_.stage.channels : 1));
    parameter.per_channel = per_channel, parameter.length = length;
    return parameter;
  }

  // Each of these is null if the record lacks the field.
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
    const std::string attribute = std::string("field_") + name;
    if (!call_.attributes.has(attribute)) return {};
    const auto place = call_.attributes.rows<2>(attribute);
    require(place.size() == 1 && (place[0][1] == size || place[0][1] == other_size),
            "a field of another size");
    return part(vector, place[0][0], place[0][1]);
  }

  Parameter part(const ffi::AnyBuffer& vector, int64_t offset, int64_t size) const {
    const int64_t values = extent(vector, call_.batch_rank, rank_of(vector));
    require(0 <= offset && offset <= values / views_ - size, "a longer record");
    Parameter parameter = call_.parameter(vector, dtype_of(vector), values);
    if (views_ > 1) {
      require(size_of(vector) == call_.images * values, "a record for each image");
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

void read_colors(StageCall& call, const Record& record, bool is_after) {
  const auto rows = call.attributes.rows<8>(is_after ? "after" : "before");
  for (const auto& row : rows) {
    color::Adjustment adjustment = {numbered(row[0], color::Kind::kNoise), row[1] != 0};
    for (int i = 0; i < 2; ++i) {
      const int64_t offset = row[2 + 3 * i], length = row[3 + 3 * i], per_channel = row[4 + 3 * i];
      if (length > 0) adjustment.parameters[i] = record.floats(offset, length, per_channel);
    }
    require_whole_tables(adjustment);
    call.add_adjustment(adjustment, is_after);
  }
  Parameter& order = call.stage.colors.orders[is_after];
  order = record.integers(is_after ? "order_after" : "order_before", rows.size());
  require(rows.empty() || order.data, "an order");
}

void read_blur(StageCall& call, const Record& record) {
  require(call.read_radii() <= kMaxRadius, "a narrower blur");
  call.stage.blur.sigma = record.floats("sigma", 1);
  call.stage.blur.radii = record.integers("radii", 2);
  call.stage.blur.edge = Edge::kReflect;
}

void read_warp(StageCall& call, const Record& record) {
  const auto rows = call.attributes.rows<2>("warps"), canvas = call.attributes.rows<2>("canvas");
  if (rows.empty()) return;
  require(rows.size() <= kMaxInterpolations, "fewer kinds of warp");
  require(canvas.size() == 1 && std::min(canvas[0][0], canvas[0][1]) > 0 &&
              std::max(canvas[0][0], canvas[0][1]) <= kMaxSide,
          "a canvas");
  call.stage.detour.kind = Detour::kWarp;
  Warp& warp = call.stage.warp;
  warp = {record.floats("matrix", 9), record.per_channel("detour_fill"),
          record.integers("placement", 4), int(canvas[0][0]), int(canvas[0][1])};
  require(warp.matrix.data && warp.fill.data, "a warp's matrix and fill");
  for (size_t i = 0; i < rows.size(); ++i) {
    warp.interpolations[i] = {numbered(rows[i][0], Filter::kCubic), rows[i][1] != 0};
  }
}

void read_policy(StageCall& call, const Record& record) {
  const auto rows = call.attributes.rows<2>("policy");
  if (rows.empty()) return;
  const auto [slots, filters] = rows[0];
  require(1 <= slots && slots <= kMaxSlots && call.stage.channels == 3,
          "a policy of fewer slots, on RGB");
  Policy& policy = call.stage.policy;
  policy = {record.integers("ops", slots),
            record.floats("amounts", slots),
            record.floats("matrices", 6 * slots),
            record.per_channel("detour_fill"),
            int(slots),
            filters != 0};
  require(policy.ops.data && policy.amounts.data && policy.matrices.data && policy.fill.data,
          "a policy's parameters");
  call.stage.detour.kind = Detour::kPolicy;
}

void read_tones(StageCall& call, const Record& record) {
  Stage& stage = call.stage;
  for (const auto [op] : call.attributes.rows<1>("tones")) {
    stage.tones.ops |= 1 << int(numbered(op, tone::Op::kSharpness));
    stage.tones.amount = record.floats("amounts", 1);
    require(stage.tones.amount.data && stage.channels <= tone::kMaxInterleaved,
            "an amount, and fewer channels");
    stage.detour.kind = Detour::kTones;
  }
}

void read_resize_once(StageCall& call) {
  if (!call.attributes.has("resizes_once")) return;
  Stage& stage = call.stage;
  require(
      stage.detour.kind == Detour::kNone && stage.channels == 3 && stage.in.dtype == DType::kUint8,
      "RGB bytes, and no other detour");
  stage.detour.kind = Detour::kResizeOnce;
}

// Gives the start of the workspace to the detour, and returns the rest.
DeviceArray place_canvases(StageCall& call, Workspace workspace) {
  Stage& stage = call.stage;
  Detour& detour = stage.detour;
  if (detour.kind == Detour::kNone) return workspace.rest();
  const int64_t value_bytes = call.attributes.get<int64_t>("canvas_value_bytes");
  const bool warps = detour.kind == Detour::kWarp;
  const int height = warps ? stage.warp.canvas_height : stage.out.height;
  const int width = warps ? stage.warp.canvas_width : stage.out.width;
  if (warps && value_bytes == 0) {
    require(height <= stage.in.height && width <= stage.in.width, "a canvas within the image");
    return workspace.rest();
  }
  const bool has_one_canvas = warps || detour.kind == Detour::kResizeOnce;
  const DType narrow = has_one_canvas ? DType::kUint16 : DType::kUint8;
  const bool is_narrow = value_bytes == size_of(narrow) || detour.kind == Detour::kPolicy ||
                         detour.kind == Detour::kResizeOnce;
  detour.canvas = canvas_for(stage, is_narrow ? narrow : DType::kFloat32, height, width);
  const int64_t bytes = stage.images * detour.canvas.image_stride * size_of(detour.canvas.dtype);
  detour.canvas.data = workspace.take(bytes);
  if (has_one_canvas) return workspace.rest();
  const bool sharpens = stage.tones.ops >> int(tone::Op::kSharpness) & 1;
  detour.spare = sharpens || stage.policy.slots > 1 ? workspace.take(bytes) : detour.canvas.data;
  detour.tallies = workspace.take(stage.images * stage.channels * tone::kTallyBytes);
  return workspace.rest();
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

cudaError_t augment_pass(cudaStream_t stream, ffi::Dictionary attributes, ffi::AnyBuffer image,
                         ffi::RemainingArgs operands, ffi::Result<ffi::AnyBuffer> out,
                         ffi::RemainingRets rest) {
  StageCall call(attributes, image, operands, *out, /*takes_uint16=*/true);
  Stage& stage = call.stage;
  require(call.compute == DType::kFloat32, "no float64 image");
  if (call.attributes.has("before_blur")) {
    format_0_1::read_pass(call);
    return run_stage(stream, stage, call.workspace(rest));
  }
  if (call.images == 0) return cudaSuccess;
  call.require_small_sides();
  const size_t views = read_views(call, *out, rest);
  const Record record(call, views);
  stage.route.drawn = record.integers("route", 1);
  stage.geometry = {record.integers("window", 2 * kWindowFields), record.per_channel("fill")};
  stage.geometry.surround = record.per_channel("surround");
  if (call.attributes.has("most_taps")) {
    stage.geometry.most_taps =
        std::min<int64_t>(call.attributes.get<int64_t>("most_taps"), INT_MAX);
  }
  read_colors(call, record, false);
  read_blur(call, record);
  stage.detour.drawn = record.integers("detour", 1);
  read_warp(call, record);
  read_policy(call, record);
  read_tones(call, record);
  read_resize_once(call);
  read_colors(call, record, true);
  const DeviceArray workspace = place_canvases(call, Workspace(call.workspace(rest, views - 1)));

  // Each route has launches of its own, so that within a kernel the way to read is a constant.
  const std::vector<Images> sources = read_sources(call);
  for (const auto& [source, filter, antialias, clip, edge] : call.attributes.rows<5>("routes")) {
    require(0 <= source && source < int64_t(sources.size()), "more sources");
    stage.in = sources[source];
    stage.geometry.filter = numbered(filter, Filter::kCubic);
    stage.geometry.antialias = antialias, stage.geometry.clip = clip;
    stage.geometry.edge = numbered(edge, Edge::kSymmetric);
    if (const cudaError_t status = run_stage(stream, stage, workspace)) return status;
    ++stage.route.number;
  }
  if (stage.detour.kind == Detour::kResizeOnce) return run_resized(stream, stage, workspace);
  if (stage.detour.kind == Detour::kPolicy) return run_policy(stream, stage);
  return stage.detour.kind == Detour::kTones ? run_tones(stream, stage) : cudaSuccess;
}

constexpr auto augment_views = augment_pass;

JAXOPS_HANDLER(augment_pass, bind_image_and_more());
JAXOPS_HANDLER(augment_views, bind_image_and_more());

}  // namespace
}  // namespace jaxops
