// A faster way for a narrow Gaussian, on RGB or on planes. Down the image, a lane keeps the
// unfinished sums of its column in registers. The block then turns eight rows in shared memory, so
// that a lane has a run along one.
#pragma once

#include "image/stencil/none.cuh"

namespace jaxops::image {

// Calls `visit` with a reach from kLeast to kMost, as a constant.
template <int kLeast = 0, int kMost = kMostSlidingRadius, class Visit>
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

template <class Lanes>
class SlidingStencil {
  static constexpr int kSlots = Lanes::kSlots, kMargin = (kMostSlidingRadius + 3) / 4 * 4;

  // Four columns of eight rows. With the spare vector, neither writing a row nor reading a vector
  // from each of the rows has two lanes on a bank.
  struct FourColumns {
    Packed<float, 4> rows[kRun][kSlots], spare;
  };
  static constexpr int kToNextSlot = 4, kToNextRow = 4 * kSlots;

  static constexpr int four_columns_for(int warps) { return (warps * kWarpSize + 2 * kMargin) / 4; }

 public:
  static constexpr int kMostResidentWarps = kSlots == 3 ? 16 : 28;

  // The weights down and across, from the centre outwards.
  struct Shared {
    __device__ void prepare(const Stage& stage, int64_t image, Reach reach) {
#pragma unroll 1
      for (int axis = 0; axis < 2; ++axis) {
        const float weight =
            Bell<float>(stage.stencil, image).share(axis ? reach.across : reach.down);
        if (lane() <= kMostSlidingRadius) of_axes[axis].values[lane()] = weight;
      }
    }

    Packed<float, kMostSlidingRadius + 1> of_axes[2];
  };

  // Rows are turned in two buffers, so that one barrier serves for each patch.
  template <class Reader>
  static Blocks cut(const Stage& stage, Work, int) {
    const int across = ceil_div(stage.out.width, kWarpSize);
    const bool has_margins = across > kMostBandWarps;
    const int own = even_part(across, kMostBandWarps - has_margins), warps = own + has_margins;
    const int bytes =
        warps * sizeof(Patch<Lanes>) + 2 * four_columns_for(warps) * sizeof(FourColumns);
    return {Pieces(stage, kSlots, stage.out.width, own * kWarpSize), warps, bytes, 3500};
  }

  static __device__ int rows_above(Reach reach) { return runs_for(reach.down) * kRun - reach.down; }

  // A block that has the whole width mirrors its own columns, and reads no margins.
  static __device__ int columns_before(const Pieces& pieces, Reach) {
    return pieces.strips.value() == 1 ? 0 : kMargin;
  }

  __device__ SlidingStencil(const Stage& stage, const Pieces& pieces, int64_t, Reach reach,
                            const Shared& shared, char* memory)
      : stage_(stage),
        pieces_(pieces),
        shared_(shared),
        patches_(reinterpret_cast<Patch<Lanes>*>(memory)),
        reach_(reach) {}

  __device__ Scratch<float> scratch() const { return patches_[warp_].scratch(); }

  __device__ __forceinline__ void run(Pixels<float, kSlots>& pixels, bool is_due, bool writes) {
    const int warps = blockDim.x / kWarpSize, width = stage_.out.width, own = thread_now();
    const bool mirrors = pieces_.strips.value() == 1;
    auto* turned =
        reinterpret_cast<FourColumns*>(patches_ + warps) + buffer_ * four_columns_for(warps);
    buffer_ ^= 1;
    const auto column_at = [&](unsigned at) { return &turned[at / 4].rows[0][0].values[at % 4]; };
    if (!mirrors || own < width) {
      const bool is_left = own <= kMostSlidingRadius;
      const int from_edge = is_left ? own : width - 1 - own;
      float* column = column_at(own + mirrors * kMargin);
      each_value(pixels,
                 [&](float x, int i, int c) { column[i * kToNextRow + c * kToNextSlot] = x; });
      blur_down(column, mirrors && 0 < from_edge && from_edge <= kMostSlidingRadius,
                column_at(kMargin + (is_left ? -own : width - 1 + from_edge)));
    }
    if (is_due) __syncthreads();
    // Nothing reads this patch again. Told so, the compiler frees its registers.
    if (!is_due || !writes)
      return each_value(pixels, [](float& x, int, int) { asm volatile("" : "=f"(x)); });
    blur_across(turned + own / kRun * 2, own % kRun, pixels);
    // Past the width lies stale memory, which must not sway the point ops' test for NaNs.
    if (__builtin_expect(mirrors && (warp_ + 1) * kWarpSize > width, false))
      each_value(pixels, [&](float& x, int i, int) { x = (own & -kRun) + i < width ? x : 0; });
    if constexpr (!Lanes::kIsRgb) {
      scratch().put_across(pixels, false);
      __syncwarp();
      scratch().get(pixels);
    }
  }

  __device__ bool gives_runs_across() const { return Lanes::kIsRgb; }

 private:
  // Takes a column's next rows, and leaves the blurred ones from a reach before them there, and
  // perhaps in its mirror image. A sum moves up by one place as it gains a term, at no cost.
  __device__ __forceinline__ void blur_down(float* column, bool is_mirrored, float* mirrored) {
    with_reach(reach_.down, [&](auto constant) {
      constexpr int kReach = decltype(constant)::value;
      const auto weights = shared_.of_axes[0];
#pragma unroll 1
      for (int i = 0; i < kRun; ++i, column += kToNextRow, mirrored += kToNextRow) {
        float next[kSlots];
#pragma unroll
        for (int c = 0; c < kSlots; ++c) next[c] = column[c * kToNextSlot];
#pragma unroll
        for (int c = 0; c < kSlots; ++c) {
          const float x = next[c],
                      blurred = kReach ? fmaf(weights.values[kReach], x, sums_[0][c]) : x;
#pragma unroll
          for (int k = 1; k <= 2 * kReach; ++k) {
            const float weight = weights.values[abs(k - kReach)];
            sums_[k - 1][c] = k < 2 * kReach ? fmaf(weight, x, sums_[k][c]) : weight * x;
          }
          column[c * kToNextSlot] = blurred;
          if (is_mirrored) mirrored[c * kToNextSlot] = blurred;
        }
      }
    });
  }

  // Blurs the run in `row` that starts kMargin columns into `columns`.
  __device__ __forceinline__ void blur_across(const FourColumns* columns, int row,
                                              Pixels<float, kSlots>& sums) const {
    with_reach(reach_.across, [&](auto constant) {
      constexpr int kReach = decltype(constant)::value;
      const auto weights = shared_.of_axes[1];
#pragma unroll
      for (int c = 0; c < kSlots; ++c) {
#pragma unroll
        for (int at = (kMargin - kReach) & -4; at < kMargin + kRun + kReach; at += 4) {
          const Packed<float, 4> four = columns[at / 4].rows[row][c];
#pragma unroll
          for (int j = 0; j < 4; ++j) {
#pragma unroll
            for (int i = 0; i < kRun; ++i) {
              const int offset = at + j - kMargin - i;
              if (abs(offset) > kReach) continue;
              const float weight = weights.values[abs(offset)], x = four.values[j];
              sums[i][c] = offset == -kReach ? weight * x : fmaf(weight, x, sums[i][c]);
            }
          }
        }
      }
    });
  }

  const Stage& stage_;
  const Pieces& pieces_;
  const Shared& shared_;
  Patch<Lanes>* patches_;
  Reach reach_;
  int warp_ = warp_in_block(), buffer_ = 0;
  float sums_[2 * kMostSlidingRadius][kSlots] = {};
};

}  // namespace jaxops::image
