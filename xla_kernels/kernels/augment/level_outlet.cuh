// The short way from a patch of levels to the result, if they are at most normalised on the way. A
// lane takes four values of each row while they are still bytes.
#pragma once

#include "kernels/augment/colors.cuh"
#include "kernels/augment/outlet.cuh"

namespace jaxops::augment {

// It lives in shared memory.
struct LevelScale {
  // For a whole warp, once `colors` is prepared.
  __device__ void prepare(const Stage& stage, const Colors<float, 3>& colors) {
    if (lane() >= 3) return;
    int turn = colors.before;
    const auto is = [&](color::Kind kind) {
      return turn < colors.all && colors.turns[turn].kind == kind;
    };
    float factor = 1.f / 255, offset = 0;
    if (is(color::Kind::kNormalize)) {
      const color::Ready<float>& ready = colors.turns[turn++];
      factor *= ready.b[lane()], offset = -ready.a[lane()] * ready.b[lane()];
    }
    of_channels[lane()] = {factor, offset};
    if (lane() > 0) return;
    elsewhere = {};
    if (is(color::Kind::kErase) || is(color::Kind::kEraseWithNoise)) {
      const float* box = values_of<float>(
          stage.colors.list[colors.turns[turn++].index].parameters[0], colors.image);
      elsewhere = {int(box[0]), int(box[1]), int(box[2]), int(box[3])};
    }
    if (turn < colors.all) elsewhere = {0, 0, kMaxSide, kMaxSide};
  }

  // Whether it is all that happens to the patch with this corner.
  __device__ bool covers(int top, int left) const {
    return top + kPatchRows <= elsewhere.x || left + kPatchColumns <= elsewhere.y ||
           top >= elsewhere.z || left >= elsewhere.w;
  }

  int4 elsewhere;  // the top, left, bottom and right of where more happens
  float2 of_channels[3];
};

// `words` is a lane's column of pixels, and `scratch` has room for the patch.
__device__ __forceinline__ void write_levels(RgbOutlet& outlet, const Images& out,
                                             const LevelScale& scale, const uint32_t (&words)[kRun],
                                             uint32_t* scratch, int rows_left) {
#pragma unroll
  for (int i = 0; i < kRun; ++i) scratch[i * kPatchColumns + lane()] = words[i];
  const bool interleaved = Patch<float, 3>::interleaves(out);
  const uint8_t* bytes[4];
  float2 scales[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const unsigned value = 4 * min(lane(), 23) + i;
    const int column = interleaved ? value / 3 : value % kPatchColumns;
    const int channel = interleaved ? value % 3 : value / kPatchColumns;
    bytes[i] = reinterpret_cast<const uint8_t*>(scratch + column) + channel;
    scales[i] = scale.of_channels[channel];
  }
  outlet.write_rows(rows_left, [&](int row) {
    Packed<float, 4> four;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      four.values[i] =
          fmaf(bytes[i][row * kPatchColumns * sizeof(uint32_t)], scales[i].x, scales[i].y);
    }
    return four;
  });
}

}  // namespace jaxops::augment
