// Where rolling.cu puts its rows. A lane has a pixel of each, and one past the image's edge repeats
// the last column.
#pragma once

#include "common/vector.cuh"
#include "kernels/augment/outlet.cuh"
#include "kernels/augment/record.cuh"

namespace jaxops::augment {

__device__ inline float fill_of(const Stage& stage, int64_t image, int channel) {
  const Parameter& fill = stage.geometry.fill;
  return fill.data ? color::read_parameter<float>(fill, image, channel) : 0;
}

// A canvas of padded pixels.
template <class Pixel>
class CanvasSink {
 public:
  static constexpr int kResidentBlocks = 4;
  struct Shared {};

  __device__ CanvasSink(const Stage& stage, int64_t image, int, int column, int row, int direction,
                        Shared&)
      : target_(static_cast<PixelBits<Pixel>*>(stage.out.data) +
                (image * stage.out.image_stride + row * stage.out.row_stride) / 4 + column),
        to_next_row_(direction * int(stage.out.row_stride / 4 * sizeof(*target_))) {}

  // From here on, this lane's taps have no weight.
  __device__ void show_fill(const Stage& stage, int64_t image) {
#pragma unroll
    for (int c = 0; c < 3; ++c) starts_[c] = fill_of(stage, image, c);
  }

  // What a pixel's sum starts from.
  __device__ float start(int channel) const { return starts_[channel]; }

  __device__ __forceinline__ void put(const float (&pixel)[3]) {
    __stwb(target_, to_padded<Pixel>(pixel));
    target_ = advance(target_, 1, int64_t{to_next_row_});
  }

 private:
  PixelBits<Pixel>* target_;
  int to_next_row_;
  float starts_[3] = {};
};

// The result of a stage that at most normalizes. Interleaved rows go through shared memory.
template <class Stored, bool kPlanar>
class ResultSink {
 public:
  static constexpr int kResidentBlocks = 3;
  struct alignas(16) Shared {
    Stored row[3 * kWarpSize];
  };

  __device__ ResultSink(const Stage& stage, int64_t image, int left, int column, int row,
                        int direction, Shared& shared)
      : out_(stage.out),
        row_(shared.row),
        to_next_row_(direction * int(out_.row_stride * sizeof(Stored))),
        count_(3 * min(out_.width - left, kWarpSize)) {
    const int64_t start = out_.start_of(image) + row * out_.row_stride;
    packs_ = count_ % 4 == 0 && packs(out_, start + 3 * left, 4);
    target_ = static_cast<Stored*>(out_.data) + start +
              (kPlanar ? column : 3 * left + (packs_ ? 4 : 1) * lane());
    const Adjustments& colors = stage.colors;
    if (colors.all == 0 || *values_of<int32_t>(colors.orders[0], image) != 0) return;
#pragma unroll
    for (int c = 0; c < 3; ++c) {
      means_[c] = color::read_parameter<float>(colors.list[0].parameters[0], image, c);
      inverse_stds_[c] = 1 / color::read_parameter<float>(colors.list[0].parameters[1], image, c);
    }
  }

  __device__ void show_fill(const Stage& stage, int64_t image) {
#pragma unroll
    for (int c = 0; c < 3; ++c) means_[c] -= fill_of(stage, image, c);
  }

  __device__ float start(int) const { return 0; }

  __device__ __forceinline__ void put(const float (&pixel)[3]) {
    float values[3];
#pragma unroll
    for (int c = 0; c < 3; ++c) values[c] = (__saturatef(pixel[c]) - means_[c]) * inverse_stds_[c];
    Stored stored[3];
#pragma unroll
    for (int c = 0; c < 3; ++c) color::from_unit<color::AnyFormat<float>>(values[c], stored[c]);
    if constexpr (kPlanar) {
#pragma unroll
      for (int c = 0; c < 3; ++c) target_[c * out_.channel_stride] = stored[c];
    } else {
#pragma unroll
      for (int c = 0; c < 3; ++c) row_[3 * lane() + c] = stored[c];
      __syncwarp();
      if (packs_) {
        using Four = Packed<Stored, 4>;
        if (4 * lane() < count_)
          *reinterpret_cast<Four*>(target_) = reinterpret_cast<Four*>(row_)[lane()];
      } else {
#pragma unroll
        for (int i = 0; i < 3 * kWarpSize; i += kWarpSize) {
          if (i + lane() < count_) target_[i] = row_[i + lane()];
        }
      }
      __syncwarp();
    }
    target_ = advance(target_, 1, int64_t{to_next_row_});
  }

 private:
  const Images& out_;
  Stored *row_, *target_;
  int to_next_row_, count_;  // the values in the warp's part of a row
  bool packs_;
  float means_[3] = {}, inverse_stds_[3] = {1, 1, 1};
};

}  // namespace jaxops::augment
