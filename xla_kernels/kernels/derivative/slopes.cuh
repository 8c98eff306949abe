// The derivative of each colour adjustment at a pixel. At a kink it is the one that differentiating
// kinds.py gives.
#pragma once

#include "kernels/color/hue_piece.cuh"
#include "kernels/color/kinds.cuh"

namespace jaxops::derivative {

using color::Kind;

// How much of each channel's tangent an extreme gets. Two that tie share it, as in jnp.
struct Shares {
  // `sign` is 1 for the highest, and -1 for the lowest.
  __device__ Shares(const float (&rgb)[3], float sign) {
    const auto first_of = [](float a, float b) { return a > b ? 1 : a == b ? 0.5f : 0; };
    const float r = sign * rgb[0], g = sign * rgb[1], b = sign * rgb[2];
    const float red = first_of(r, g), either = first_of(fmaxf(r, g), b);
    of[0] = red * either, of[1] = (1 - red) * either, of[2] = 1 - either;
  }

  __device__ float operator()(const float (&d)[3]) const {
    return of[0] * d[0] + of[1] * d[1] + of[2] * d[2];
  }

  float of[3];
};

// The tangent of color::ratio, whose value is `quotient`.
__device__ inline float ratio_tangent(float quotient, float b, float da, float db) {
  return color::ratio(da - quotient * db, b);
}

// Calls `visit` with a function that takes a tangent through an adjustment in HSV.
template <class Visit>
__device__ __forceinline__ void with_hsv_derivative(Kind kind, float amount, const float (&x)[3],
                                                    Visit visit) {
  using Tangent = float[3];
  switch (kind) {
    case Kind::kSaturationHsv: {
      const color::Extremes<float> range(x);
      const Shares high(x, 1), low(x, -1);
      const bool saturates = amount * range.chroma > range.high;
      const float factor = saturates ? color::ratio(fmaxf(range.high, 0), range.chroma) : amount;
      return visit([&](Tangent& d) {
        const float d_high = high(d), d_top = range.high < 0 ? 0 : d_high;
        const float d_factor =
            saturates ? ratio_tangent(factor, range.chroma, d_top, d_high - low(d)) : 0;
        for (int c = 0; c < 3; ++c) {
          d[c] += (factor - 1) * (d[c] - d_high) + d_factor * (x[c] - range.high);
        }
      });
    }
    case Kind::kRgbToHsv: {
      const color::Extremes<float> range(x);
      const Shares high(x, 1), low(x, -1);
      const auto sixths = [&](const Tangent& v, float chroma) {
        return x[0] == range.high   ? v[1] - v[2]
               : x[1] == range.high ? v[2] - v[0] + 2 * chroma
                                    : v[0] - v[1] + 4 * chroma;
      };
      const float hue = color::ratio(sixths(x, range.chroma), 6 * range.chroma);
      const float saturation = color::ratio(range.chroma, range.high);
      return visit([&](Tangent& d) {
        const float d_high = high(d), d_chroma = d_high - low(d);
        d[0] = ratio_tangent(hue, 6 * range.chroma, sixths(d, d_chroma), 6 * d_chroma);
        d[1] = ratio_tangent(saturation, range.high, d_chroma, d_high);
        d[2] = d_high;
      });
    }
    case Kind::kHsvToRgb: {
      const float sixths = __fmul_rn(6, x[0] - floorf(x[0]));
      const float offsets[3] = {sixths - 3, sixths - 2, sixths - 4};
      return visit([&](Tangent& d) {
        const float d_hue = d[0], d_chroma = d[1] * x[2] + x[1] * d[2], d_value = d[2];
        for (int c = 0; c < 3; ++c) {
          const float dip = c == 0 ? 2 - fabsf(offsets[c]) : fabsf(offsets[c]) - 1;
          const float kept = clamp(dip, 0.f, 1.f), slope = (offsets[c] >= 0) != (c == 0) ? 6 : -6;
          d[c] = d_value - d_chroma * kept - (kept == dip ? x[1] * x[2] * slope * d_hue : 0);
        }
      });
    }
    default:
      return;
  }
}

// In reverse, it finds the Jacobian column by column.
template <bool kReverse>
__device__ __forceinline__ float3 through_hsv(Kind kind, float amount, float3 pixel,
                                              float3 vector) {
  float d[3] = {vector.x, vector.y, vector.z};
  with_hsv_derivative(kind, amount, {pixel.x, pixel.y, pixel.z}, [&](auto push) {
    if (!kReverse) push(d);
#pragma unroll
    for (int c = 0; kReverse && c < 3; ++c) {
      float unit[3] = {float(c == 0), float(c == 1), float(c == 2)};
      push(unit);
      d[c] = unit[0] * vector.x + unit[1] * vector.y + unit[2] * vector.z;
    }
  });
  return {d[0], d[1], d[2]};
}

constexpr float grey_weight(int channel) {
  return channel == 0 ? 0.299 : channel == 1 ? 0.587 : 0.114;
}

// Takes tangents through an adjustment at `pixels`, or cotangents back. It leaves out the clip and
// the kinds with tables, and holds a mean still. A hue's adjustment has its delta in b[0].
template <bool kReverse, int kPixels, int kChannels>
__device__ __forceinline__ void through(const color::Ready<float>& adjustment,
                                        const float (&pixels)[kPixels][kChannels],
                                        float (&vectors)[kPixels][kChannels]) {
  const auto scale = [&](auto slope) {
#pragma unroll
    for (int p = 0; p < kPixels; ++p) {
#pragma unroll
      for (int c = 0; c < kChannels; ++c) {
        vectors[p][c] *= slope(pixels[p][c], adjustment.a[c], adjustment.b[c]);
      }
    }
  };
  const auto mix = [&](auto change) {
    if constexpr (kChannels == 3) {
#pragma unroll
      for (int p = 0; p < kPixels; ++p) change(pixels[p], vectors[p]);
    }
  };
  using Rgb = float[3];
  switch (adjustment.kind) {
    case Kind::kMultiply:
    case Kind::kContrastPerChannel:
    case Kind::kContrastAboutGrey:
      return scale([](float, float factor, float) { return factor; });
    case Kind::kNormalize:
      return scale([](float, float, float inverse_std) { return inverse_std; });
    case Kind::kSolarize:
      return scale([](float x, float threshold, float) { return x >= threshold ? -1.f : 1.f; });
    case Kind::kPosterize:
      return scale([](float x, float, float) { return float(0 <= x && x <= 1); });
    case Kind::kGamma:
      return scale([](float x, float gamma, float gain) {
        return gain *
               (x < FLT_MIN ? float(gamma == 1 && x >= 0) : gamma * color::power(x, gamma - 1));
      });
    case Kind::kSaturationBlend:
    case Kind::kGrayscale: {
      const float factor = adjustment.kind == Kind::kGrayscale ? 0 : adjustment.a[0];
      return mix([&](const Rgb&, Rgb& d) {
        const float all = (1 - factor) * (kReverse ? d[0] + d[1] + d[2] : color::grey(d));
        for (int c = 0; c < 3; ++c) d[c] = factor * d[c] + (kReverse ? grey_weight(c) : 1) * all;
      });
    }
    case Kind::kHue:
      return mix([turn = color::Turn<float>(adjustment.b[0])](const Rgb& x, Rgb& d) {
        const color::LinearPiece<float> piece(x, turn);
        kReverse ? void(piece.pull(d)) : piece.push(d, 0);
      });
    case Kind::kSaturationHsv:
    case Kind::kRgbToHsv:
    case Kind::kHsvToRgb:
      return mix([&](const Rgb& x, Rgb& d) {
        const float3 own = through_hsv<kReverse>(adjustment.kind, adjustment.a[0],
                                                 {x[0], x[1], x[2]}, {d[0], d[1], d[2]});
        d[0] = own.x, d[1] = own.y, d[2] = own.z;
      });
    default:
      return;
  }
}

__device__ inline float slope_of_curve(float x, const float* knots, int segments) {
  if (!(0 <= x && x <= 1)) return 0;
  const float* below = knots + min(int(x * segments), segments - 1);
  return (__ldg(below + 1) - __ldg(below)) * segments;
}

}  // namespace jaxops::derivative
