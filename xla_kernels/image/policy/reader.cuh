// Reads a patch of a policy's intermediate as the op that leads a round leaves it. A pixel is one
// word, whose last byte is zero, and a lane has a column of them.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "common/vector.cuh"
#include "image/policy/ops.cuh"
#include "image/tile/word_filter.cuh"

namespace jaxops::image {

// It holds what a bicubic patch reads at any angle, or at a shear of up to 1.
constexpr int kBoxPitch = 48, kBoxRows = 44;

class PolicyReader {
 public:
  using Words = uint32_t[kRun];

  __device__ __forceinline__ PolicyReader(const Stage& stage, const uint32_t* pixels, int64_t image,
                                          const Round& round, int left)
      : in_(stage.global_op.intermediate),
        size_(extent_of(stage, stage.policy.extent, image)),
        pixels_(pixels),
        op_(round.leader),
        left_(left),
        enhance_(values_of<float>(stage.policy.amounts, image)[round.first]) {
    const float* matrix = values_of<float>(stage.policy.matrices, image) + 6 * round.first;
#pragma unroll
    for (int i = 0; i < 6; ++i) matrix_[i / 3][i % 3] = is_warp(op_) ? matrix[i] : i % 4 == 0;
    const auto fill = [&](int c) {
      return color::nearest_level(color::read_parameter<float>(stage.policy.fill, image, c));
    };
    fill_ = pixel_of(fill(0), fill(1), fill(2));
  }

  // `box` is the warp's own shared memory. Without kFilters there is none, and no filtered warp.
  template <bool kFilters>
  __device__ __forceinline__ void read(int top, uint32_t* box, Words& words) const {
    if (!is_warp(op_)) {
      const int column = min(left_ + lane(), size_.x - 1);
      if (op_ == PolicyOp::kSharpness) return sharpen(top, column, words);
#pragma unroll
      for (int i = 0; i < kRun; ++i) words[i] = below(pixels_ + column, min(top + i, size_.y - 1));
      if (op_ != PolicyOp::kColor) return;
#pragma unroll
      for (uint32_t& word : words) word = enhanced(word, [&](int) { return grey_level(word); });
    } else if (!kFilters || op_ == PolicyOp::kNearest) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const auto nearest = [&](int axis) { return __float2int_rd(point(axis, top + i, lane())); };
        words[i] = or_fill(nearest(1), nearest(0));
      }
    } else if (op_ == PolicyOp::kLinear) {
      filter<2>(top, box, words);
    } else {
      filter<4>(top, box, words);
    }
  }

  // Between them, the lanes touch about every sector that the patch will read.
  __device__ __forceinline__ void prefetch(int top) const {
    const int row = point(1, top + lane() % kRun, lane()),
              column = point(0, top + lane() % kRun, lane());
    if (is_inside(row, column)) {
      prefetch_to_l2(pixels_ + (row * pitch() + column));
    }
  }

 private:
  __device__ int pitch() const { return unsigned(in_.row_stride) / 4; }
  __device__ uint32_t below(const uint32_t* in_first_row, int row) const {
    return __ldg(advance_fused(in_first_row, row, int(in_.row_stride)));
  }
  __device__ bool is_inside(int row, int column) const {
    return unsigned(row) < size_.y && unsigned(column) < size_.x;
  }
  __device__ uint32_t or_fill(int row, int column) const {
    return is_inside(row, column) ? __ldg(pixels_ + unsigned(row * pitch() + column)) : fill_;
  }

  // x or y on the image. Even with rounding, it is monotonic in the row and in the column.
  __device__ float point(int axis, int row, int in_patch) const {
    const float (&of_axis)[3] = matrix_[axis];
    return fmaf(of_axis[1], row + 0.5f, fmaf(of_axis[0], left_ + in_patch + 0.5f, of_axis[2]));
  }

  template <class Centre>
  __device__ __forceinline__ uint32_t enhanced(uint32_t word, Centre centre) const {
    const auto level = [&](int c) { return enhance_.unclipped(level_in(word, c), centre(c)); };
    // It clips two levels, and puts them below the third.
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;"
        : "=r"(word)
        : "r"(level(1)), "r"(level(0)), "r"(clamp(level(2), 0, 255)));
    return word;
  }

  __device__ __forceinline__ void sharpen(int top, int column, Words& words) const {
    constexpr uint32_t kRedAndBlue = 0x00ff00ff;
    const int aside = 0 < column && column < size_.x - 1;
    const uint32_t* middle = pixels_ + column;
    uint32_t own[kRun + 2], all[kRun + 2], outer[kRun + 2];
#pragma unroll
    for (int i = 0; i < kRun + 2; ++i) {
      const int row = clamp(top + i - 1, 0, size_.y - 1);
      const uint32_t left = below(middle - aside, row), right = below(middle + aside, row);
      own[i] = below(middle, row), all[i] = left + own[i] + right;
      outer[i] = (left & kRedAndBlue) + (own[i] & kRedAndBlue) + (right & kRedAndBlue);
    }
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const uint32_t word = own[i + 1];
      const uint32_t ends = outer[i] + outer[i + 1] + outer[i + 2] + 4 * (word & kRedAndBlue);
      const uint32_t green = (all[i] + all[i + 1] + all[i + 2] + 4 * word - ends) >> 8;
      const uint32_t sums[] = {ends & 0xffff, green, ends >> 16};
      // The product is the quotient by 13, for sums as small as these.
      const uint32_t sharp = enhanced(word, [&](int c) { return (sums[c] + 6) * 5042 >> 16; });
      words[i] = aside && 0 < top + i && top + i < size_.y - 1 ? sharp : word;
    }
  }

  // Whether the warp leaves every pixel's x, or y, as it is.
  __device__ bool keeps(int axis) const {
    return matrix_[axis][axis] == 1 && matrix_[axis][1 - axis] == 0 && matrix_[axis][2] == 0;
  }

  template <int kTaps>
  __device__ __forceinline__ void filter(int top, uint32_t* box, Words& words) const {
    constexpr int kBefore = kTaps == 4;
    constexpr float kFar = 4 * kMaxSide;
    const auto floor_at = [&](int axis, int i, int in_patch) {
      return Floor<float>(fminf(fmaxf(point(axis, top + i, in_patch), -kFar), kFar) - 0.5f);
    };
    int first[2], count[2];
#pragma unroll
    for (int axis = 0; axis < 2; ++axis) {
      const int i = matrix_[axis][1] < 0 ? kRun - 1 : 0;
      const int in_patch = matrix_[axis][0] < 0 ? kWarpSize - 1 : 0;
      first[axis] = floor_at(axis, i, in_patch).whole - kBefore;
      if (axis == 0) first[axis] &= -4;
      count[axis] = floor_at(axis, kRun - 1 - i, kWarpSize - 1 - in_patch).whole - kBefore + kTaps -
                    first[axis];
    }
    if (first[0] >= size_.x || first[0] + count[0] <= 0 || first[1] >= size_.y ||
        first[1] + count[1] <= 0) {
#pragma unroll
      for (uint32_t& word : words) word = fill_;
      return;
    }

    // The words go round, which keeps the code short and them in registers.
    const auto each_word = [&](auto at_once, auto sample) {
#pragma unroll 1
      for (int done = 0; done < kRun; done += at_once) {
#pragma unroll
        for (int i = 0; i < kRun; ++i) {
          if (i + at_once < kRun) {
            words[i] = words[i + at_once];
          } else {
            float pixel[3];
            sample(done + i + at_once - kRun, pixel);
            words[i] = to_padded<uint32_t>(pixel);
          }
        }
      }
    };
    // A box that fits and meets the image has no corner that was NaN or cut off at kFar.
    if (unsigned(count[0]) > kBoxPitch || unsigned(count[1]) > kBoxRows) {
      return each_word(std::integral_constant<int, 1>(), [&](int i, float (&pixel)[3]) {
        const Floor<float> x = floor_at(0, i, lane()), y = floor_at(1, i, lane());
        const auto read = [&](int row, int column) {
          return or_fill(y.whole - kBefore + row, x.whole - kBefore + column);
        };
        filter_words<kTaps>(x.fraction, y.fraction, read, pixel);
      });
    }

    load_box(first, count, box);
    const uint32_t* origin = box - ((first[1] + kBefore) * kBoxPitch + first[0] + kBefore);
    const auto near = [&](int axis, int i) {
      return Floor<float>(point(axis, top + i, lane()) - 0.5f);
    };
    // A shift or a shear has taps along only one axis.
    if (const bool goes_across = keeps(1); goes_across || keeps(0)) {
      const int step = goes_across ? 1 : kBoxPitch;
      const uint32_t* line = origin + kBefore * (kBoxPitch + 1 - step);
      each_word(std::integral_constant<int, kRun>(), [&](int i, float (&pixel)[3]) {
        const Floor<float> x = near(0, i), y = near(1, i);
        const uint32_t* taps = line + (y.whole * kBoxPitch + x.whole);
        const WordFilter<kTaps> filter(x.fraction + y.fraction);
        filter.sum([&](int tap) { return taps[tap * step]; }, pixel);
#pragma unroll
        for (float& value : pixel) value *= filter.kToUnit;
      });
    } else {
      each_word(std::integral_constant<int, 2 * kRun / kTaps>(), [&](int i, float (&pixel)[3]) {
        const Floor<float> x = near(0, i), y = near(1, i);
        const uint32_t* taps = origin + (y.whole * kBoxPitch + x.whole);
        const auto read = [&](int row, int column) { return taps[row * kBoxPitch + column]; };
        filter_words<kTaps>(x.fraction, y.fraction, read, pixel);
      });
    }
    __syncwarp();
  }

  // What lies outside the image is the fill. Half a warp takes a row, in vectors of four pixels.
  __device__ __forceinline__ void load_box(const int (&first)[2], const int (&count)[2],
                                           uint32_t* box) const {
    constexpr int kLanes = kWarpSize / 2;
    const int offset = lane() % kLanes * 4, column = first[0] + offset;
    const bool is_whole = column >= 0 && column + 4 <= size_.x;
    const bool is_cut = column >= 0 && column < size_.x && !is_whole;
#pragma unroll 1
    for (int i = lane() / kLanes; i < (offset < count[0] ? count[1] : 0); i += 2) {
      const int row = first[1] + i;
      uint4* to = reinterpret_cast<uint4*>(box + i * kBoxPitch + offset);
      if (is_whole && unsigned(row) < size_.y) {
        __pipeline_memcpy_async(to, pixels_ + (row * pitch() + column), sizeof(uint4));
      } else if (is_cut) {  // Its last pixel is past the edge.
        *to = {or_fill(row, column), or_fill(row, column + 1), or_fill(row, column + 2), fill_};
      } else {
        *to = {fill_, fill_, fill_, fill_};
      }
    }
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncwarp();
  }

  const Images& in_;
  int2 size_;
  const uint32_t* pixels_;
  PolicyOp op_;
  int left_;
  Enhancement enhance_;
  float matrix_[2][3];  // from the result to the image
  uint32_t fill_;
};

}  // namespace jaxops::image
