// The colour adjustments that one image runs in a stage, without those that it did not draw.
#pragma once

#include "kernels/augment/layout.cuh"
#include "kernels/augment/noise.cuh"
#include "kernels/augment/record.cuh"
#include "kernels/color/kinds.cuh"

namespace jaxops::augment {

// It lives in shared memory. With three slots they are R, G and B; any others are never mixed.
template <class T, int kSlots>
struct Colors {
  static constexpr int kChannels = kSlots == 3 ? 3 : 1;

  // For a whole warp. `means` are the image's own, or null until they are known.
  __device__ void prepare(const Stage& stage, int64_t its_image, const T* means) {
    static_assert(kMaxAdjustments <= kWarpSize, "a lane readies each turn");
    const color::Ready<T> own = ready_at_lane(stage.colors, its_image, means);
    const bool runs = own.kind != color::Kind::kSkip;
    const unsigned running = __ballot_sync(kWholeWarp, runs);
    const auto running_before = [&](int lane) {
      return min(__popc(running & ~__funnelshift_lc(0, kWholeWarp, lane)), kMaxTurns);
    };
    if (runs && running_before(lane()) < kMaxTurns) turns[running_before(lane())] = own;
    bool finite = !reads_table(own.kind);
#pragma unroll
    for (int c = 0; c < kChannels; ++c) finite &= isfinite(own.a[c] + own.b[c]);
    finite = __all_sync(kWholeWarp, finite);
    const unsigned with_mean = __ballot_sync(kWholeWarp, color::needs_mean(own.kind));
    if (lane() == 0) {
      image = its_image;
      before_mean = with_mean ? running_before(__ffs(with_mean) - 1) : -1;
      before = running_before(stage.colors.before);
      all = running_before(kWarpSize);
      is_finite = finite;
    }
    __syncwarp();
  }

  // `channel_of` gives a slot's channel, and `place` is as in add_noise. Values that came from
  // bytes are known to be finite.
  template <bool kFromBytes, bool kWithNoise = true, bool kWithTables = true, int kRows,
            class ChannelOf, class Place>
  __device__ __forceinline__ void run(const Stage& stage, int first, int last,
                                      T (&pixels)[kRows][kSlots], ChannelOf channel_of,
                                      Place place) const {
    if constexpr (std::is_same_v<T, float>) {
#pragma unroll 1
      for (int turn = first; turn < last; ++turn) {
        const color::Ready<T> ready = turns[turn];
        if (kFromBytes && is_finite && ready.clip) {
          color::apply<color::ByteFormat>(ready, pixels);
        } else if (kWithTables && reads_table(ready.kind)) {
          apply_table<kWithNoise>(stage.colors.list[ready.index], pixels, channel_of, place);
        } else {
          color::apply<color::AnyFormat<T>>(ready, pixels);
        }
      }
    }
  }

  color::Ready<T> turns[kMaxTurns];
  int64_t image;
  // Numbers of turns: before the mean, or -1 if none needs it; before the blur or detour; and in
  // all.
  int before_mean, before, all;
  bool is_finite;  // With no NaN to keep, an adjustment can clip as bytes do, at no cost.

 private:
  // Whether it has more parameters than a Ready holds.
  static __device__ bool reads_table(color::Kind kind) {
    return color::has_table(kind) || (kChannels == 1 && kind == color::Kind::kNormalize);
  }

  static __device__ color::Ready<T> ready_at_lane(const Adjustments& colors, int64_t image,
                                                  const T* means) {
    if (lane() >= colors.all) return {color::Kind::kSkip};
    const bool is_after = lane() >= colors.before;
    const int first = is_after ? colors.before : 0, last = is_after ? colors.all : colors.before;
    const int drawn = values_of<int32_t>(colors.orders[is_after], image)[lane() - first];
    if (drawn < 0 || drawn >= last - first) return {color::Kind::kSkip};
    auto ready = color::make_ready<T, kChannels>(colors.list[first + drawn], image, 0, means);
    ready.index = first + drawn;
    if (kChannels == 1 && color::needs_rgb(ready.kind)) {
      ready.kind = ready.clip ? color::Kind::kMultiply : color::Kind::kSkip;
      ready.a[0] = 1;
    }
    return ready;
  }

  template <bool kWithNoise, int kRows, class ChannelOf, class Place>
  __device__ __forceinline__ void apply_table(const color::Adjustment& adjustment,
                                              T (&pixels)[kRows][kSlots], ChannelOf channel_of,
                                              Place place) const {
    const auto table = [&](int which, int slot) {
      const Parameter& parameter = adjustment.parameters[which];
      const int channel = parameter.per_channel ? channel_of(slot) : 0;
      return static_cast<const T*>(parameter.data) + image * parameter.image_stride +
             channel * parameter.length;
    };
    if (is_noise(adjustment.kind)) {
      if constexpr (!kWithNoise) return;  // Launchers give such a stage to other kernels.
      add_noise(
          adjustment.kind != color::Kind::kNoise, adjustment.clip, table(0, 0),
          [&](int slot) { return table(1, slot); }, place, pixels);
    } else if (adjustment.kind == color::Kind::kToneCurve) {
      const T segments = adjustment.parameters[0].length - 1;
      // The pixels go round, two at a time. With all their loads at once, every kernel would spill
      // registers, whether or not it met a curve.
      static_assert(kRows % 2 == 0);
#pragma unroll 1
      for (int done = 0; done < kRows; done += 2) {
#pragma unroll
        for (int slot = 0; slot < kSlots; ++slot) {
          const T* knots = table(0, slot);
          const T first = color::along_curve(pixels[0][slot], knots, segments);
          const T second = color::along_curve(pixels[1][slot], knots, segments);
#pragma unroll
          for (int row = 2; row < kRows; ++row) pixels[row - 2][slot] = pixels[row][slot];
          pixels[kRows - 2][slot] = first, pixels[kRows - 1][slot] = second;
        }
      }
    } else if constexpr (kChannels == 3) {
      color::multiply_by_matrix(pixels, table(0, 0));
    } else {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        const T mean = __ldg(table(0, slot)), inverse_std = 1 / __ldg(table(1, slot));
#pragma unroll
        for (auto& pixel : pixels) pixel[slot] = (pixel[slot] - mean) * inverse_std;
      }
    }
  }
};

}  // namespace jaxops::augment
