// The arithmetic of every colour adjustment, on pixels in registers. kinds.py is its jnp twin.
#pragma once

#include "common/arithmetic.cuh"
#include "common/launch.cuh"
#include "kernels/color/pixel.cuh"

namespace jaxops::color {

// An adjustment with one image's parameters worked in.
template <class T>
struct alignas(16) Ready {
  Kind kind;
  bool clip;
  uint8_t index;  // in a stage's list
  T a[3], b[3];
};

// Exact on grey pixels, which a weighted sum is not.
template <class T>
__device__ T grey(const T (&rgb)[3]) {
  return rgb[1] + T(0.299) * (rgb[0] - rgb[1]) + T(0.114) * (rgb[2] - rgb[1]);
}

template <class T>
struct Extremes {
  __device__ explicit Extremes(const T (&rgb)[3])
      : high(maximum(maximum(rgb[0], rgb[1]), rgb[2])),
        low(minimum(minimum(rgb[0], rgb[1]), rgb[2])),
        chroma(high - low) {}
  T high, low, chroma;
};

// Each channel is a trapezoid wave of the hue. Kept in units of chroma, it needs no division.
// `phases` are in sixths of a turn from each channel's peak, from -3 to 3 like the hue, so that
// the sum stays within the two periods that the nested abs covers.
template <class Format, class T>
__device__ void rotate_hue(T (&rgb)[3], const T (&phases)[3]) {
  const Extremes<T> range(rgb);
  const T base = range.low - range.chroma;
  // The distance from red is (high - r) + (g - low) + (b - low).
  const T hue = copysign(rgb[1] - rgb[0] + rgb[2] - base, rgb[1] - rgb[2]);
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    if constexpr (Format::kSaturates) {
      // Bytes don't need the extremes to the last bit, and saturating is cheaper than a clamp.
      const T from_trough = fabs(fabs(hue * fast_reciprocal(range.chroma) + phases[c]) - 3);
      rgb[c] = range.low + __saturatef(from_trough - 1) * range.chroma;
    } else {
      const T from_trough = fabs(fabs(hue + phases[c] * range.chroma) - 3 * range.chroma);
      rgb[c] = clamp(base + from_trough, range.low, range.high);
    }
  }
}

// a / b, or 0 unless b is positive. One Newton step makes the fast quotient all but correctly
// rounded, so that x / x is 1.
__device__ inline float ratio(float a, float b) {
  if (b > 0x1p126f) return a / 4 * fast_reciprocal(b / 4);  // 1 / b would be subnormal
  const float reciprocal = fast_reciprocal(b), estimate = a * reciprocal;
  return b < FLT_MIN ? 0 : fmaf(fmaf(-estimate, b, a), reciprocal, estimate);
}

__device__ inline double ratio(double a, double b) { return b < DBL_MIN ? 0 : a / b; }

template <class Format, class T>
__device__ void scale_saturation(T (&rgb)[3], T factor) {
  const Extremes<T> range(rgb);
  const T limit = Format::kSaturates ? range.high * fast_reciprocal(range.chroma)
                                     : ratio(maximum(range.high, T{0}), range.chroma);
  factor = factor * range.chroma > range.high ? limit : factor;
#pragma unroll
  for (T& x : rgb) {
    x += (factor - 1) * (x - range.high);
    if (!Format::kSaturates) x = maximum(x, minimum(range.high, T{0}));
  }
}

template <class T>
__device__ void rgb_to_hsv(T (&pixel)[3]) {
  const Extremes<T> range(pixel);
  T sixths = (pixel[0] - pixel[1]) + 4 * range.chroma;  // times the chroma
  if (pixel[1] == range.high) sixths = (pixel[2] - pixel[0]) + 2 * range.chroma;
  if (pixel[0] == range.high) sixths = pixel[1] - pixel[2];
  const T hue = ratio(sixths, 6 * range.chroma);
  pixel[0] = hue < 0 ? hue + 1 : hue;
  pixel[1] = ratio(range.chroma, range.high);
  pixel[2] = range.high;
}

template <class T>
__device__ void hsv_to_rgb(T (&pixel)[3]) {
  const T sixths = 6 * (pixel[0] - floor(pixel[0]));
  const T value = pixel[2], chroma = pixel[1] * value;
  pixel[0] = value - chroma * clamp<T>(2 - fabs(sixths - 3), 0, 1);
  pixel[1] = value - chroma * clamp<T>(fabs(sixths - 2) - 1, 0, 1);
  pixel[2] = value - chroma * clamp<T>(fabs(sixths - 4) - 1, 0, 1);
}

// x^gamma for x >= 0, to about gamma * 2e-7 on 0..1, in a tenth of powf's instructions.
__device__ inline float power(float x, float gamma) {
  float logarithm, result;
  asm("lg2.approx.ftz.f32 %0, %1;" : "=f"(logarithm) : "f"(x));
  // A finite logarithm makes 0^0 come out as 1.
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(gamma * maximum(logarithm, -FLT_MAX)));
  return result;
}

static __device__ __noinline__ double power(double x, double gamma) {
  return exp(gamma * maximum(log(x), -DBL_MAX));
}

// `matrix` is [3, 4].
template <int kPixels>
__device__ __forceinline__ void multiply_by_matrix(float (&pixels)[kPixels][3],
                                                   const float* matrix) {
  float rows[3][4];
#pragma unroll
  for (int i = 0; i < 12; ++i) rows[i / 4][i % 4] = __ldg(matrix + i);
#pragma unroll
  for (auto& pixel : pixels) {
    const float r = pixel[0], g = pixel[1], b = pixel[2];
#pragma unroll
    for (int c = 0; c < 3; ++c)
      pixel[c] = rows[c][3] + rows[c][0] * r + rows[c][1] * g + rows[c][2] * b;
  }
}

// There is a knot at each end of `segments` equal parts of 0..1.
__device__ inline float along_curve(float x, const float* knots, float segments) {
  const float place = clamp(x, 0.f, 1.f) * segments;
  // fminf drops a NaN, which `fraction` then brings back.
  const float biased = __fadd_rd(fminf(place, segments - 1), kIntegerBias);
  const float* below = knots + (__float_as_uint(biased) - __float_as_uint(kIntegerBias));
  const float fraction = place - (biased - kIntegerBias);
  return (1 - fraction) * __ldg(below) + fraction * __ldg(below + 1);
}

// Readies an adjustment for kChannels channels from `first_channel`. `means` points at their means,
// and may be null until those are known.
template <class T, int kChannels>
__device__ Ready<T> make_ready(const Adjustment& adjustment, int64_t image, int64_t first_channel,
                               const T* means) {
  Ready<T> ready = {adjustment.kind, adjustment.clip};
#pragma unroll
  for (int c = 0; c < kChannels; ++c) {
    const auto& [first, second] = adjustment.parameters;
    if (first.data) ready.a[c] = read_parameter<T>(first, image, first_channel + c);
    if (second.data) ready.b[c] = read_parameter<T>(second, image, first_channel + c);
    if (needs_mean(adjustment.kind) && means) ready.b[c] = means[c];
  }
  if (adjustment.kind == Kind::kNormalize) {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) ready.b[c] = 1 / ready.b[c];
  } else if (adjustment.kind == Kind::kPosterize) {
    ready.a[0] = 256 - (256 >> int(fmin(fmax(ready.a[0], T{0}), T{8})));  // the bits to keep
  } else if (adjustment.kind == Kind::kSaturationHsv) {
    ready.a[0] = maximum(ready.a[0], T{0});
  } else if (kChannels == 3 && adjustment.kind == Kind::kContrastAboutGrey) {
    ready.b[0] = ready.b[1] = ready.b[2] = grey(ready.b);
  } else if (kChannels == 3 && adjustment.kind == Kind::kHue) {
    const T sixths = 6 * (ready.a[0] - floor(ready.a[0]));
#pragma unroll
    for (int c = 0; c < 3; ++c)
      ready.a[c] = sixths - 2 * c - (sixths - 2 * c > 3 ? 6 : 0) + (sixths - 2 * c < -3 ? 6 : 0);
    // Saturating would turn a NaN phase into grey, where jnp gives NaN.
    if (isnan(sixths)) ready.kind = Kind::kMultiply;
  }
  return ready;
}

// For a whole warp: the adjustment that `image` runs at this lane's turn, which may be a skip. The
// lanes that share a list have its turns in order, from 0.
template <class T, int kChannels>
__device__ Ready<T> ready_at(const AdjustmentList& list, int turn, int64_t image,
                             int64_t first_channel, const T* means) {
  const bool is_ordered = list.order.data && turn < list.count;
  const int which = is_ordered ? read_parameter<int>(list.order, image, turn) : turn;
  bool exists = 0 <= which && which < list.count;
  if (__any_sync(kWholeWarp, is_ordered)) {
    const unsigned alike = __match_any_sync(kWholeWarp, exists ? lane() - turn + which : -1);
    exists &= __ffs(alike) - 1 == lane();
  }
  if (!exists) return {Kind::kSkip};
  return make_ready<T, kChannels>(list.adjustments[which], image, first_channel, means);
}

// The branch on the kind is taken once for all of a thread's pixels. Unless they have three values,
// those are all treated alike.
template <class Format, class T, int kPixels, int kChannels>
__device__ __forceinline__ void apply(const Ready<T>& adjustment, T (&pixels)[kPixels][kChannels]) {
  const auto finish = [](T x) -> T { return Format::kSaturates ? __saturatef(x) : x; };
  const auto each_value = [&](auto function) {
#pragma unroll
    for (auto& pixel : pixels) {
#pragma unroll
      for (int c = 0; c < kChannels; ++c)
        pixel[c] = finish(function(pixel[c], adjustment.a[kChannels == 3 ? c : 0],
                                   adjustment.b[kChannels == 3 ? c : 0]));
    }
  };
  const auto each_rgb = [&](auto function) {
    if constexpr (kChannels == 3) {
#pragma unroll
      for (auto& pixel : pixels) {
        function(pixel);
#pragma unroll
        for (T& x : pixel) x = finish(x);
      }
    }
  };
  switch (adjustment.kind) {
    case Kind::kSkip:
    case Kind::kColorMatrix:
    case Kind::kToneCurve:
    case Kind::kErase:
    case Kind::kEraseWithNoise:
    case Kind::kNoise:
      break;
    case Kind::kPosterize:
      each_value([kept = uint32_t(adjustment.a[0])](T x, T, T tie_break) {
        return to_unit<T>(uint8_t(nearest_level(x + tie_break) & kept));
      });
      break;
    case Kind::kAdd:
      each_value([](T x, T amount, T) { return x + amount; });
      break;
    case Kind::kMultiply:
      each_value([](T x, T amount, T) { return x * amount; });
      break;
    case Kind::kContrastPerChannel:
    case Kind::kContrastAboutGrey:
      each_value([](T x, T factor, T mean) { return x + (factor - 1) * (x - mean); });
      break;
    case Kind::kGamma:
      each_value([](T x, T gamma, T gain) {
        return gain * power(Format::kSaturates ? x : maximum(x, T{0}), gamma);
      });
      break;
    case Kind::kSolarize:
      each_value([](T x, T threshold, T) { return x >= threshold ? 1 - x : x; });
      break;
    case Kind::kNormalize:
      each_value([](T x, T mean, T inverse_std) { return (x - mean) * inverse_std; });
      break;
    case Kind::kSaturationHsv:
      each_rgb([&](T(&rgb)[3]) { scale_saturation<Format>(rgb, adjustment.a[0]); });
      break;
    case Kind::kSaturationBlend:
      each_rgb([&](T(&rgb)[3]) {
        const T centre = grey(rgb);
#pragma unroll
        for (T& x : rgb) x += (adjustment.a[0] - 1) * (x - centre);
      });
      break;
    case Kind::kHue:
      each_rgb([&](T(&rgb)[3]) { rotate_hue<Format>(rgb, adjustment.a); });
      break;
    case Kind::kGrayscale:
      each_rgb([](T(&rgb)[3]) { rgb[0] = rgb[1] = rgb[2] = grey(rgb); });
      break;
    case Kind::kRgbToHsv:
      if constexpr (!Format::kSaturates) each_rgb([](T(&pixel)[3]) { rgb_to_hsv(pixel); });
      break;
    case Kind::kHsvToRgb:
      if constexpr (!Format::kSaturates) each_rgb([](T(&pixel)[3]) { hsv_to_rgb(pixel); });
      break;
  }
  if (!Format::kSaturates && adjustment.clip)
    each_value([](T x, T, T) { return clamp<T>(x, 0, 1); });
}

}  // namespace jaxops::color
