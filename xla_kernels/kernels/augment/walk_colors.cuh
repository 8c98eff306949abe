// A walking block's colour adjustments. On finite values, the common ones have forms that take
// fewer instructions, and that lie together in the instruction cache.
#pragma once

#include "kernels/augment/colors.cuh"
#include "kernels/augment/patch.cuh"

namespace jaxops::augment {

// Out of line, so that the rare kinds take no room among the common ones.
template <int kChannels>
__device__ __noinline__ void adjust_tile(const color::Ready<float>& ready,
                                         Patch<float, kChannels>& tile) {
  Pixels<float, kChannels> pixels;
  tile.get_column(pixels);
  color::apply<color::AnyFormat<float>>(ready, pixels);
  tile.put_column(pixels, false);
}

// It lives in shared memory.
template <int kChannels>
struct WalkColors : Colors<float, kChannels> {
  using Kind = color::Kind;
  enum Form { kClippedLine = 1, kLine, kSaturation, kHue, kGrey, kSolarize, kGeneral };

  struct alignas(16) Turn {
    Form form;
    float a[3], b[3];
  };

  // For a whole warp, once `prepare` has run and any mean is worked in.
  __device__ void choose_forms() {
    __syncwarp();
    const color::Ready<float> ready =
        lane() < this->all ? this->turns[lane()] : color::Ready<float>{};
    float all_parameters = 0;
    for (int c = 0; c < kChannels; ++c) all_parameters += ready.a[c] + ready.b[c];
    const bool is_finite = __all_sync(kWholeWarp, isfinite(all_parameters));
    if (lane() >= this->all) return;
    const bool is_contrast = color::needs_mean(ready.kind);
    Turn& turn = short_turns[lane()];
    Form form = kGeneral;
    if (ready.kind == Kind::kAdd || ready.kind == Kind::kMultiply || is_contrast ||
        ready.kind == Kind::kNormalize) {
      form = ready.clip ? kClippedLine : kLine;
    } else if (ready.clip) {
      form = ready.kind == Kind::kSaturationBlend ? kSaturation
             : ready.kind == Kind::kHue           ? kHue
                                                  : form;
    } else {
      form = ready.kind == Kind::kGrayscale  ? kGrey
             : ready.kind == Kind::kSolarize ? kSolarize
                                             : form;
    }
    // With a large factor, a line's two terms would cancel, and leave their rounding.
    const bool is_steep = is_contrast && !(fabsf(ready.a[0]) <= 8);
    turn.form = is_finite && !is_steep ? form : kGeneral;
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      float a = ready.a[c], b = 0;
      if (ready.kind == Kind::kAdd) b = a, a = 1;
      if (ready.kind == Kind::kNormalize) b = -a * ready.b[c], a = ready.b[c];
      if (is_contrast) b = (1 - a) * ready.b[c];
      turn.a[c] = a, turn.b[c] = b;
    }
  }

  // The forms of the turns from `first` up to `last`, four bits each from the lowest. It stays in
  // registers, so that a branch waits for no load.
  struct Run {
    uint64_t forms;
    unsigned first_turn;  // its address in shared memory
  };

  // For a whole warp.
  __device__ Run run_of(int first, int last) const {
    static_assert(4 * kMaxTurns <= 64);
    const int turn = first + lane();
    const uint64_t own = turn < last ? uint64_t(short_turns[turn].form) << 4 * lane() : 0;
    const uint64_t low = __reduce_or_sync(kWholeWarp, unsigned(own));
    const uint64_t high = __reduce_or_sync(kWholeWarp, unsigned(own >> 32));
    return {high << 32 | low,
            __shfl_sync(kWholeWarp, unsigned(__cvta_generic_to_shared(short_turns + first)), 0)};
  }

  // A clip that costs no instruction would turn a NaN into 0, so floats are looked at first.
  __device__ __forceinline__ void apply(Run run, bool are_floats, Patch<float, kChannels>& tile,
                                        Pixels<float, kChannels>& pixels) const {
    bool are_finite = true;
    if (are_floats && run.forms != 0) {
      float sum = 0;
      each_value(pixels, [&](float x, int, int) { sum += x * x; });
      are_finite = __all_sync(kWholeWarp, isfinite(sum));
    }
#pragma unroll 1
    for (; run.forms != 0; run.forms >>= 4, run.first_turn += sizeof(Turn)) {
      const auto* own = static_cast<const Turn*>(__cvta_shared_to_generic(run.first_turn));
      const Turn turn = *own;
      const int form = are_finite ? run.forms & 15 : kGeneral;
      const auto each_rgb = [&](auto function) {
        if constexpr (kChannels == 3) {
#pragma unroll
          for (auto& pixel : pixels) function(pixel);
        }
      };
      if (form == kClippedLine) {
        each_value(pixels,
                   [&](float& x, int, int c) { x = __saturatef(fmaf(x, turn.a[c], turn.b[c])); });
      } else if (form == kLine) {
        each_value(pixels, [&](float& x, int, int c) { x = fmaf(x, turn.a[c], turn.b[c]); });
      } else if (form == kSaturation) {
        each_rgb([&](float (&rgb)[3]) {
          const float centre = color::grey(rgb);
          for (float& x : rgb) x = __saturatef(x + (turn.a[0] - 1) * (x - centre));
        });
      } else if (form == kHue) {
        each_rgb([&](float (&rgb)[3]) {
          color::rotate_hue<color::ByteFormat>(rgb, turn.a);
          for (float& x : rgb) x = __saturatef(x);
        });
      } else if (form == kGrey) {
        each_rgb([&](float (&rgb)[3]) { rgb[0] = rgb[1] = rgb[2] = color::grey(rgb); });
      } else if (__builtin_expect(form == kSolarize, true)) {
        each_value(pixels, [&](float& x, int, int c) { x = x >= turn.a[c] ? 1 - x : x; });
      } else {
        tile.put_column(pixels, false);
        adjust_tile(this->turns[own - short_turns], tile);
        tile.get_column(pixels);
      }
    }
  }

  Turn short_turns[kMaxTurns];
};

}  // namespace jaxops::augment
