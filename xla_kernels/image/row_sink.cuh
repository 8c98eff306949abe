// Where RGB rows go that a reader streams. With so little to do, gathering them into patches would
// be a third of the work. The point ops are lines, which add up to one, and for bytes a last one
// that keeps some bits. Boxes are erased afterwards.
#pragma once

#include "image/point/points.cuh"
#include "image/sink.cuh"

namespace jaxops::image {

// What an image's turns from one on do to a channel, outside the boxes that they erase.
struct JoinedLine {
  JoinedLine() = default;

  __device__ JoinedLine(const Points<3>& points, int first, int channel)
      : factor(1), offset(0), least(-INFINITY), most(INFINITY), kept_bits(0xff), clips(false) {
#pragma unroll 1
    for (int i = first; i < points.all; ++i) {
      const point::Ready<float>& turn = points.turn(i);
      float2 next = {1, turn.is(color::kKeepsBits) ? turn.b[channel] : 0};
      point::with_op(point::OpsWith<color::kIsLine, color::kNeedsMean>(), turn.kind,
                     [&](auto op) { next = op.line(turn.a[channel], turn.b[channel]); });
      // An infinite factor must not make a NaN of a zero that only stands for no offset.
      const auto moved = [&](float x) { return x == 0 ? next.y : fmaf(x, next.x, next.y); };
      factor *= next.x, offset = moved(offset);
      if (const float a = moved(least), b = moved(most); clips)
        least = minimum(a, b), most = maximum(a, b);
      if (turn.is(color::kKeepsBits)) {
        kept_bits &= uint32_t(turn.a[0]);
      } else if (turn.clip) {
        least = clamp(least, 0.f, 1.f), most = clamp(most, 0.f, 1.f), clips = true;
      }
    }
  }

  __device__ float operator()(float x) const { return clamp(fmaf(x, factor, offset), least, most); }

  alignas(16) float factor;
  float offset, least, most;
  uint32_t kept_bits;
  bool clips;
};

// For a whole warp, whose columns start at `left`. A lane past the edge repeats the last column.
class RowSink {
 public:
  // `lines` are those of all the turns, in shared memory.
  __device__ __forceinline__ RowSink(const Stage& stage, const Axes<float>& axes,
                                     const JoinedLine (&lines)[3], int image, int left)
      : stage_(stage),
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
        if (__builtin_expect(has_fill_, false)) show_fill(pixel, row);
        first[row * to_next_row] = to_padded<Pixel>(pixel);
      });
    });
  }

  // After `take`, for the patches that start at `top` and every `step` rows below.
  __device__ __forceinline__ void erase(const Points<3>& points, int top, int bottom,
                                        int step) const {
    const Images& out = stage_.out;
    __syncwarp();
#pragma unroll 1
    for (int number = 0; number < points.all; ++number) {
      const point::Ready<float> turn = points.turn(number);
      if (!turn.is(color::kErases) || left_ + lane() >= out.width ||
          !point::meets_box(turn, {top, column()}, {bottom - 1, column()})) {
        continue;
      }
      const JoinedLine lines[] = {{points, number, 0}, {points, number, 1}, {points, number, 2}};
      const int64_t start = out.start_of(image_) + column() * out.column_stride;
      const int first = turn.a[0], last = fminf(turn.b[0], bottom);
      point::with_op(point::OpsWith<color::kErases>(), turn.kind, [&](auto op) {
        dispatch(Types(), out.dtype, [&](auto type) {
          using Stored = typename decltype(type)::type;
#pragma unroll 1
          for (int patch = top; patch < last; patch += step) {
#pragma unroll 1
            for (int row = max(patch, first); row < min(patch + kRun, last); ++row) {
              float pixel[3] = {};
              op.in_box(turn, pixel, {stage_.points.list[turn.index], image_, 0, {row, column()}});
              put_one(lines, pixel, static_cast<Stored*>(out.data) + start + row * out.row_stride);
            }
          }
        });
      });
    }
  }

 private:
  using Types = TypeList<__nv_bfloat16, float, uint8_t, __half>;

  __device__ int column() const { return min(left_ + lane(), stage_.out.width - 1); }

  __device__ __forceinline__ void show_fill(float (&pixel)[3], int& row) const {
    for (int c = 0; c < 3; ++c) pixel[c] = is_padding_ || row < 0 ? fill_[c] : pixel[c];
    row = max(row, ~row);
  }

  // As in RgbSink, whose fours must all be packed. An image that clips runs its line in the rare
  // branch, so that the others have only one to skip.
  template <class Stored, class Stream>
  __device__ __forceinline__ void take_for_result(float* scratch, Stream stream) const {
    const Images& out = stage_.out;
    const RgbSink sink(out, image_, left_);
    const bool has_four = sink.has_four(), interleaves = out.column_stride > 1;
    auto* first =
        reinterpret_cast<Packed<Stored, 4>*>(static_cast<Stored*>(out.data) + sink.four());
    const unsigned to_next_row = out.row_stride / 4;
    const bool clips = __any_sync(kWholeWarp, lines_[0].clips), is_rare = clips || has_fill_;
    const uint32_t kept_bits = lines_[0].kept_bits * 0x1010101;
    float2 lines[3];
    for (int c = 0; c < 3; ++c)
      lines[c] = clips ? float2{1, 0} : float2{lines_[c].factor, lines_[c].offset};
    stream([&](float (&pixel)[3], int row) {
      if (__builtin_expect(is_rare, false)) {
        show_fill(pixel, row);
        if (__builtin_expect(clips, false)) {
          for (int c = 0; c < 3; ++c) pixel[c] = lines_[c](pixel[c]);
        }
      }
      for (int c = 0; c < 3; ++c) {
        scratch[interleaves ? 3 * lane() + c : c * kWarpSize + lane()] =
            fmaf(pixel[c], lines[c].x, lines[c].y);
      }
      __syncwarp();
      const auto four = reinterpret_cast<const Packed<float, 4>*>(scratch)[min(lane(), 23)];
      __syncwarp();
      if constexpr (sizeof(Stored) == 1) {
        const auto value = [&](int i) { return __saturatef(four.values[i]); };
        const uint32_t bytes = color::pack<uint8_t>(value) & kept_bits;
        if (has_four) reinterpret_cast<uint32_t*>(first)[row * to_next_row] = bytes;
      } else if (has_four) {
        first[row * to_next_row] = to_stored<Stored>(four.values);
      }
    });
  }

  template <class Stored>
  __device__ __forceinline__ void put_one(const JoinedLine (&lines)[3], const float (&pixel)[3],
                                          Stored* target) const {
    // A result with one channel gets the first.
    for (int c = 2; c >= 0; --c) {
      Stored stored;
      color::from_unit<color::AnyFormat<float>>(lines[c](pixel[c]), stored);
      if constexpr (sizeof(Stored) == 1) stored &= lines[c].kept_bits;
      target[c * stage_.out.channel_stride] = stored;
    }
  }

  const Stage& stage_;
  const JoinedLine (&lines_)[3];
  int image_, left_;
  bool has_fill_, is_padding_;
  float fill_[3];
};

}  // namespace jaxops::image
