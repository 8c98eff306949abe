// The colour steps that one image runs in a pass, without those that its coins have switched off.
#pragma once

#include "kernels/augment/patch.cuh"
#include "kernels/color/steps.cuh"

namespace jaxops::augment {

// It lives in shared memory.
template <class T, int kChannels, Input kInput>
struct Colors {
  // For a whole warp. `means` is null until they are known.
  __device__ void prepare(const Pass& pass, int64_t image, int64_t channel, const T* means) {
    static_assert(2 * color::kMaxSteps <= kWarpSize, "a lane readies each step");
    const bool is_after = lane() >= color::kMaxSteps;
    const auto step =
        color::step_at<T, kChannels>(is_after ? pass.after_blur : pass.before_blur,
                                     lane() - is_after * color::kMaxSteps, image, channel, means);
    const bool runs = step.kind != color::StepKind::kSkip;
    const unsigned running = __ballot_sync(kWholeWarp, runs);
    const auto running_before = [&](int lane) { return __popc(running & ((1u << lane) - 1)); };
    if (runs) steps[running_before(lane())] = step;
    bool finite = true;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) finite &= isfinite(step.a[c] + step.b[c]);
    finite = __all_sync(kWholeWarp, finite);
    const unsigned with_mean = __ballot_sync(kWholeWarp, color::needs_mean(step.kind));
    if (lane() == 0) {
      before_mean = with_mean ? running_before(__ffs(with_mean) - 1) : -1;
      before_blur = running_before(color::kMaxSteps);
      all = __popc(running);
      is_finite = finite;
    }
    __syncwarp();
  }

  __device__ __forceinline__ void run(int first, int last, Pixels<T, kChannels>& pixels) const {
#pragma unroll 1
    for (int turn = first; turn < last; ++turn) {
      const color::ReadyStep<T> step = steps[turn];
      if constexpr (kInput != Input::kAny) {
        if (is_finite && step.clip) {
          color::apply<color::ByteFormat>(step, pixels);
          continue;
        }
      }
      color::apply<color::AnyFormat<T>>(step, pixels);
    }
  }

  color::ReadyStep<T> steps[2 * color::kMaxSteps];
  // Numbers of steps. The first is -1 if none needs the mean.
  int before_mean, before_blur, all;
  bool is_finite;  // With no NaN to keep, a step can clip as bytes do, at no cost.
};

}  // namespace jaxops::augment
