// A tone op's images as pixels of 256 levels. RGB is one picture, and any other channel is one of
// its own.
#pragma once

#include "common/launch.cuh"
#include "common/vector.cuh"
#include "image/color/pixel.cuh"
#include "image/tone.h"

namespace jaxops::tone {

template <class Stored, int kItsChannels>
class Picture {
 public:
  static constexpr int kChannels = kItsChannels;
  using Levels = int[kChannels];

  // Pictures are numbered through the batch.
  __device__ Picture(const Job& job, int64_t number) : job_(job) {
    const int64_t channels = job.planes * job.interleaved, pixels = int64_t{job.height} * job.width;
    image = kChannels == 3 ? number : number / channels;
    const int64_t first = number * kChannels - image * channels;
    for (int c = 0; c < kChannels; ++c) {
      const int64_t start =
          image * channels * pixels + (first + c) * (job.interleaved > 1 ? 1 : pixels);
      in_[c] = static_cast<const Stored*>(job.in) + start;
      out_[c] = static_cast<Stored*>(job.out) + start;
    }
  }

  __device__ float amount() const {
    return color::read_parameter<Wide<Stored>>(job_.amount, image);
  }

  __device__ __forceinline__ void read(int row, int column, Levels& levels) const {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      const Stored value = *at(in_[c], row, column);
      if constexpr (std::is_same_v<Stored, uint8_t>) {
        levels[c] = value;
      } else {
        levels[c] = color::nearest_level(color::to_unit<Wide<Stored>>(value));
      }
    }
  }

  __device__ __forceinline__ void write(int row, int column, const Levels& levels) const {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      const uint8_t level = levels[c];
      if constexpr (std::is_same_v<Stored, uint8_t>) {
        *at(out_[c], row, column) = level;
      } else {
        *at(out_[c], row, column) = static_cast<Stored>(color::to_unit<Wide<Stored>>(level));
      }
    }
  }

  int64_t image;

 private:
  template <class Value>
  __device__ Value* at(Value* corner, int row, int column) const {
    Value* value =
        advance(corner, row * job_.width + column, job_.interleaved * int(sizeof(Value)));
    __builtin_assume(__isGlobal(value));
    return value;
  }

  const Job& job_;
  const Stored* in_[kChannels];
  Stored* out_[kChannels];
};

// Calls `visit` with the type of the job's pictures, and their number.
template <class Visit>
cudaError_t with_pictures(const Job& job, Visit visit) {
  const int64_t channels = job.planes * job.interleaved;
  return dispatch(color::ImageTypes(), job.dtype, [&](auto type) {
    using Stored = typename decltype(type)::type;
    return channels == 3 ? visit(Type<Picture<Stored, 3>>(), job.images)
                         : visit(Type<Picture<Stored, 1>>(), job.images * channels);
  });
}

// Cuts each picture into a grid of parts, which are numbered through the batch.
struct Parts {
  struct Part {
    int64_t picture;
    int row, column;
  };

  Parts(int down, int across) : down(down), across(across) {}

  int64_t in(int64_t pictures) const { return pictures * down.value() * across.value(); }

  __device__ Part at(int number) const {
    const auto [row_in_all, column] = across.divide(number);
    const auto [picture, row] = down.divide(row_in_all);
    return {picture, row, column};
  }

  Divisor<int> down, across;
};

// For kernels that go pixel by pixel: a part is a square, in which a lane has a run of one column.
constexpr int kSquareSide = kWarpSize, kSquareRun = 8;
constexpr int kSquareThreads = kSquareSide * kSquareSide / kSquareRun;

inline Parts squares_of(const Job& job) {
  return Parts(ceil_div(job.height, kSquareSide), ceil_div(job.width, kSquareSide));
}

__device__ inline int column_in(const Parts::Part& square) {
  return square.column * kSquareSide + lane();
}

__device__ inline int first_row_in(const Parts::Part& square) {
  return square.row * kSquareSide + warp_in_block() * kSquareRun;
}

}  // namespace jaxops::tone
