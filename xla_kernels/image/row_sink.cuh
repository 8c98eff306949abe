// Where RGB rows go that a reader streams. With so little to do, gathering them into patches would
// be a third of the work. The point ops are lines, which add up to one, and for bytes a last one
// that keeps some bits. Boxes are erased afterwards.
#pragma once

#include "image/point/points.cuh"
#include "image/sink.cuh"

namespace jaxops::image {

// What an image's turns do outside the boxes that they erase. It lives in shared memory.
struct alignas(16) Lines {
  // For a whole warp, after `points.prepare`.
  __device__ void prepare(const Points<3>& points) {
    const int c = min(lane(), 2);
    float2 line = {1, 0}, own_ends = {-INFINITY, INFINITY};
    bool any_clips = false;
    uint32_t bits = 0xff;
    const auto append = [&](float2 next) {
      // An infinite factor must not make a NaN of an offset that isn't there.
      line = {line.x * next.x, line.y == 0 ? next.y : fmaf(line.y, next.x, next.y)};
      if (!any_clips) return;
      const auto end = [&](float at) { return at == 0 ? next.y : fmaf(at, next.x, next.y); };
      const float a = end(own_ends.x), b = end(own_ends.y);
      own_ends = {minimum(a, b), maximum(a, b)};
    };
#pragma unroll 1
    for (int i = 0; i < points.all; ++i) {
      const point::Ready<float>& turn = points.turn(i);
      point::with_op(point::OpsWith<color::kIsLine, color::kNeedsMean>(), turn.kind,
                     [&](auto op) { append(op.line(turn.a[c], turn.b[c])); });
      if (turn.is(color::kKeepsBits)) {
        append({1, turn.b[c]}), bits &= uint32_t(turn.a[0]);
      } else if (turn.clip) {
        own_ends = {clamp(own_ends.x, 0.f, 1.f), clamp(own_ends.y, 0.f, 1.f)}, any_clips = true;
      }
    }
    if (lane() < 3) of_channels[c] = line, ends[c] = own_ends;
    if (lane() == 0) clips = any_clips, kept_bits = bits * 0x1010101;
  }

  float2 ends[3], of_channels[3];  // the least and the most; a factor and an offset
  uint32_t kept_bits;              // of four bytes
  bool clips;
};

// For a whole warp, whose columns start at `left`. A lane past the edge repeats the last column.
class RowSink {
 public:
  __device__ __forceinline__ RowSink(const Stage& stage, const Axes<float>& axes,
                                     const Points<3>& points, const Lines& lines, int image,
                                     int left)
      : stage_(stage),
        points_(points),
        lines_(lines),
        image_(image),
        left_(left),
        has_fill_(shows_fill(stage.geometry)) {
    is_padding_ = has_fill_ && axes.columns.place(column(), Edge::kConstant) == kOutside;
    for (int c = 0; c < 3; ++c)
      fill_[c] = has_fill_ ? color::read_parameter<float>(stage.geometry.fill, image, c) : 0;
  }

  // Calls `stream` with a function that takes a lane's pixel, and its row's number. That number is
  // complemented for a row of padding.
  template <class Stream>
  __device__ __forceinline__ void take(float* scratch, Stream stream) const {
    const Images& out = stage_.out;
    if (out.column_stride != 4) {
      return dispatch(Types(), out.dtype, [&](auto type) {
        take_for_result<typename decltype(type)::type>(scratch, stream);
      });
    }
    with_pixel_type(out, [&](auto type) {
      using Pixel = typename decltype(type)::type;
      auto* first = static_cast<PixelBits<Pixel>*>(out.data) + out.start_of(image_) / 4 + column();
      const unsigned to_next_row = out.row_stride / 4;
      stream([&](float (&pixel)[3], int row) {
        show_fill(pixel, row);
        first[row * to_next_row] = to_padded<Pixel>(pixel);
      });
    });
  }

  // After `take`, for the patches that start at `top` and every `step` rows below. What an erasing
  // turn leaves in its box depends only on the turns from that one on.
  __device__ __forceinline__ void erase(int top, int bottom, int step) const {
    __syncwarp();
#pragma unroll 1
    for (unsigned turns = erasing_turns(); turns; turns &= turns - 1) {
      const int turn = __ffs(turns) - 1;
      const point::Ready<float>& box = points_.formed[turn];
#pragma unroll 1
      for (int row = top; row < bottom; row += step) {
        if (!point::meets_box(box, {row, left_}, {row + kRun - 1, left_ + kWarpSize - 1})) continue;
        Pixels<float, 3> pixels = {};
        points_.apply(stage_, turn, points_.all, true, pixels,
                      [&](int) { return Spot{{row, column()}}; });
        put_within(box, pixels, row, bottom);
      }
    }
  }

 private:
  using Types = TypeList<__nv_bfloat16, float, uint8_t, __half>;

  __device__ int column() const { return min(left_ + lane(), stage_.out.width - 1); }

  __device__ unsigned erasing_turns() const {
    return __ballot_sync(kWholeWarp,
                         lane() < points_.all && points_.formed[lane()].is(color::kErases));
  }

  __device__ __forceinline__ void show_fill(float (&pixel)[3], int& row) const {
    if (__builtin_expect(!has_fill_, true)) return;
    for (int c = 0; c < 3; ++c) pixel[c] = is_padding_ || row < 0 ? fill_[c] : pixel[c];
    row = max(row, ~row);
  }

  // As in RgbSink, whose fours must all be packed.
  template <class Stored, class Stream>
  __device__ __forceinline__ void take_for_result(float* scratch, Stream stream) const {
    const Images& out = stage_.out;
    const RgbSink sink(out, image_, left_);
    const bool has_four = sink.has_four(), interleaves = out.column_stride > 1;
    auto* first =
        reinterpret_cast<Packed<Stored, 4>*>(static_cast<Stored*>(out.data) + sink.four());
    const unsigned to_next_row = out.row_stride / 4;
    const float2 own[] = {lines_.of_channels[0], lines_.of_channels[1], lines_.of_channels[2]};
    const bool clips = __any_sync(kWholeWarp, lines_.clips);
    stream([&](float (&pixel)[3], int row) {
      show_fill(pixel, row);
      for (int c = 0; c < 3; ++c) pixel[c] = fmaf(pixel[c], own[c].x, own[c].y);
      if (__builtin_expect(clips, false)) {
        for (int c = 0; c < 3; ++c) pixel[c] = clamp(pixel[c], lines_.ends[c].x, lines_.ends[c].y);
      }
      for (int c = 0; c < 3; ++c)
        scratch[interleaves ? 3 * lane() + c : c * kWarpSize + lane()] = pixel[c];
      __syncwarp();
      const auto four = reinterpret_cast<const Packed<float, 4>*>(scratch)[min(lane(), 23)];
      __syncwarp();
      auto stored = to_stored<Stored>(four.values);
      if constexpr (sizeof(Stored) == 1) reinterpret_cast<uint32_t&>(stored) &= lines_.kept_bits;
      if (has_four) first[row * to_next_row] = stored;
    });
  }

  __device__ __forceinline__ void put_within(const point::Ready<float>& box,
                                             const Pixels<float, 3>& pixels, int top,
                                             int bottom) const {
    const Images& out = stage_.out;
    if (left_ + lane() >= out.width) return;
    dispatch(Types(), out.dtype, [&](auto type) {
      using Stored = typename decltype(type)::type;
      Stored* target = static_cast<Stored*>(out.data) + out.start_of(image_) +
                       top * out.row_stride + column() * out.column_stride;
#pragma unroll
      for (int i = 0; i < kRun; ++i, target += out.row_stride) {
        const int2 place = {top + i, column()};
        if (place.x >= bottom || !point::meets_box(box, place, place)) continue;
        // A result with one channel gets the first.
        for (int c = 2; c >= 0; --c)
          color::from_unit<color::AnyFormat<float>>(pixels[i][c], target[c * out.channel_stride]);
      }
    });
  }

  const Stage& stage_;
  const Points<3>& points_;
  const Lines& lines_;
  int image_, left_;
  bool has_fill_, is_padding_;
  float fill_[3];
};

}  // namespace jaxops::image
