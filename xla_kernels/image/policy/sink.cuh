// The short way from a patch of levels to the result, if they are at most normalised on the way. A
// lane takes its values of each row while they are still bytes.
#pragma once

#include "image/point/points.cuh"
#include "image/sink.cuh"

namespace jaxops::image {

// It lives in shared memory.
struct LevelScale {
  // For a whole warp, once `points` has its forms.
  __device__ void prepare(const Points<3>& points) {
    if (lane() >= 3) return;
    const point::Ready<float>* turn = points.after_split();
    const bool is_line = turn->kind == points.kLine;
    of_channels[lane()] = {(is_line ? turn->a[lane()] : 1) / 255, is_line ? turn->b[lane()] : 0};
    if (lane() > 0) return;
    turn += is_line, elsewhere = {};
    if (turn->is(color::kReadsPlace) && !turn->clip) elsewhere = *turn++;
    if (turn->kind != color::kSkip) elsewhere = {}, elsewhere.b[0] = elsewhere.b[1] = kMaxSide;
  }

  // Whether it is all that happens to the patch with this corner.
  __device__ bool covers(int top, int left) const {
    return !point::meets_box(elsewhere, {top, left},
                             {top + kPatchRows - 1, left + kPatchColumns - 1});
  }

  point::Ready<float> elsewhere;  // the box in which more happens
  float2 of_channels[3];
};

// Where a lane's four values lie in a row of words: a byte for each.
__device__ inline uint32_t offsets_of_values(const RgbSink& sink, const Images& out) {
  uint32_t offsets = 0;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const unsigned value = sink.index_of(i);
    const unsigned in_plane = value % kPatchColumns * 4 + value / kPatchColumns;
    offsets |= (out.column_stride > 1 ? value + value / 3 : in_plane) << 8 * i;
  }
  return offsets;
}

// `words` is a lane's column of pixels, and `scratch` has room for the patch.
__device__ __forceinline__ void write_levels(const RgbSink& sink, uint32_t offsets,
                                             const LevelScale& scale, const uint32_t (&words)[kRun],
                                             uint32_t* scratch, int top, int rows_left) {
#pragma unroll
  for (int i = 0; i < kRun; ++i) scratch[i * kPatchColumns + lane()] = words[i];
  asm volatile("" : "+r"(offsets));  // or they are unpacked ahead of the loop, into registers
  const uint8_t* bytes[4];
  float2 scales[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    bytes[i] = reinterpret_cast<const uint8_t*>(scratch) + __byte_perm(offsets, 0, 0x4440 + i);
    scales[i] = scale.of_channels[offsets >> 8 * i & 3];
  }
  sink.put_rows(top, rows_left, [&](int row, bool) {
    Packed<float, 4> four;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      four.values[i] =
          fmaf(bytes[i][row * kPatchColumns * sizeof(uint32_t)], scales[i].x, scales[i].y);
    }
    return four;
  });
}

}  // namespace jaxops::image
