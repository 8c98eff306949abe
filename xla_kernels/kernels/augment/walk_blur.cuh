// A walking block's blur. Down the image, a lane keeps the unfinished sums of its column in
// registers. The block then turns eight rows in shared memory, so that a lane has a run along one.
#pragma once

#include "kernels/augment/gaussian.cuh"
#include "kernels/augment/walk.h"

namespace jaxops::augment {

constexpr int kWalkMargin = (kMostWalkRadius + 3) / 4 * 4;

// One image's weights down and across, from the centre outwards. It lives in shared memory.
struct WalkWeights {
  // For a whole warp.
  __device__ void prepare(const Blur& blur, int64_t image, int reach) {
#pragma unroll 1
    for (int axis = 0; axis < 2; ++axis) {
      const int radius = min(own_radius(blur, image, axis), reach);
      const float weight = Gaussian<float>(blur, image).weight(lane(), radius);
      const float total = 2 * warp_sum(weight) - 1;
      if (lane() <= kMostWalkRadius) of_axes[axis].values[lane()] = weight / total;
    }
  }

  Packed<float, kMostWalkRadius + 1> of_axes[2];
};

// Calls `visit` with a reach from kLeast to kMost, as a constant.
template <int kLeast = 1, int kMost = kMostWalkRadius, class Visit>
__device__ __forceinline__ void with_reach(int reach, Visit visit) {
  constexpr int kMiddle = (kLeast + kMost) / 2;
  if constexpr (kLeast == kMost) {
    visit(std::integral_constant<int, kLeast>());
  } else if (reach <= kMiddle) {
    with_reach<kLeast, kMiddle>(reach, visit);
  } else {
    with_reach<kMiddle + 1, kMost>(reach, visit);
  }
}

// Four columns of eight rows. With the spare vector, neither writing a row nor reading a vector
// from each of the rows has two lanes on a bank.
template <int kChannels>
struct FourColumns {
  static constexpr int kToNextChannel = 4, kToNextRow = 4 * kChannels;

  static __device__ float* column(FourColumns* all, unsigned column) {
    return &all[column / 4].rows[0][0].values[column % 4];
  }

  Packed<float, 4> rows[kRun][kChannels], spare;
};

template <int kChannels>
class BlurDown {
  using Columns = FourColumns<kChannels>;

 public:
  // Takes a column's next rows, and leaves the blurred ones from `reach` rows before them there,
  // and perhaps in its mirror image. A sum moves up by one place as it gains a term, so the ring
  // turns at no cost.
  __device__ __forceinline__ void run(int reach, const WalkWeights& all, float* column,
                                      bool is_mirrored, float* mirrored) {
    with_reach(reach, [&](auto constant) {
      constexpr int kReach = decltype(constant)::value;
      const auto weights = all.of_axes[0];
#pragma unroll 1
      for (int at = 0; at < kRun * Columns::kToNextRow; at += Columns::kToNextRow) {
        float next[kChannels];
#pragma unroll
        for (int c = 0; c < kChannels; ++c) next[c] = column[at + c * Columns::kToNextChannel];
#pragma unroll
        for (int c = 0; c < kChannels; ++c) {
          const float x = next[c], blurred = fmaf(weights.values[kReach], x, sums_[0][c]);
#pragma unroll
          for (int k = 1; k < 2 * kReach; ++k) {
            sums_[k - 1][c] = fmaf(weights.values[abs(k - kReach)], x, sums_[k][c]);
          }
          sums_[2 * kReach - 1][c] = weights.values[kReach] * x;
          const int own = at + c * Columns::kToNextChannel;
          column[own] = blurred;
          if (is_mirrored) mirrored[own] = blurred;
        }
      }
    });
  }

 private:
  float sums_[2 * kMostWalkRadius][kChannels] = {};
};

// Blurs the run in `row` that starts kWalkMargin columns into `columns`, and puts it at `target` in
// a patch.
template <int kChannels>
__device__ __forceinline__ void blur_across(int reach, const WalkWeights& all,
                                            const FourColumns<kChannels>* columns, int row,
                                            float* target) {
  with_reach(reach, [&](auto constant) {
    constexpr int kReach = decltype(constant)::value;
    const auto weights = all.of_axes[1];
#pragma unroll 1
    for (int c = 0; c < kChannels; ++c) {
      Packed<float, kRun> sums;
#pragma unroll
      for (int at = (kWalkMargin - kReach) & -4; at < kWalkMargin + kRun + kReach; at += 4) {
        const Packed<float, 4> four = columns[at / 4].rows[row][c];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
#pragma unroll
          for (int i = 0; i < kRun; ++i) {
            const int offset = at + j - kWalkMargin - i;
            if (abs(offset) > kReach) continue;
            const float weight = weights.values[abs(offset)], x = four.values[j];
            sums.values[i] = offset == -kReach ? weight * x : fmaf(weight, x, sums.values[i]);
          }
        }
      }
      reinterpret_cast<Packed<float, kRun>&>(target[c * kPatchColumns]) = sums;
    }
  });
}

}  // namespace jaxops::augment
