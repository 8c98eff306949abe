// The point ops that treat each value alike.
#pragma once

#include "common/vector.cuh"
#include "image/point/op.cuh"

namespace jaxops::point {

// An op with kIsLine gives `line(a, b)`: a factor and an offset. A stage runs that in its place.
template <class Self>
struct Line : OfValues<Self> {
  static __device__ float slope(float, float a, float b) { return Self::line(a, b).x; }
};

struct Add : Line<Add> {
  static constexpr Traits kTraits = {1, "add", 1, kIsLine | kIsLinear};

  template <class Format, class T>
  static __device__ T forward(T x, T amount, T) {
    return x + amount;
  }
  static __device__ float2 line(float amount, float) { return {1, amount}; }
};

struct Multiply : Line<Multiply> {
  static constexpr Traits kTraits = {2, "multiply", 1, kIsLine | kIsLinear};

  template <class Format, class T>
  static __device__ T forward(T x, T amount, T) {
    return x * amount;
  }
  static __device__ float2 line(float amount, float) { return {amount, 0}; }
};

struct ContrastPerChannel : Line<ContrastPerChannel> {
  static constexpr Traits kTraits = {3, "contrast_per_channel", 1, kIsLine | kNeedsMean};

  template <class Format, class T>
  static __device__ T forward(T x, T factor, T mean) {
    return x + (factor - 1) * (x - mean);
  }
  static __device__ float2 line(float factor, float mean) { return {factor, (1 - factor) * mean}; }
};

struct ContrastAboutGrey : ContrastPerChannel {
  static constexpr Traits kTraits = {4, "contrast_about_grey", 1, kIsLine | kNeedsMean};

  template <int kChannels, class T>
  static __device__ void prepare(Ready<T>& ready, const Tables&) {
    if (kChannels == 3) ready.b[0] = ready.b[1] = ready.b[2] = grey(ready.b);
  }
};

struct Normalize : Line<Normalize> {
  static constexpr Traits kTraits = {13, "normalize", 2, kIsLine | kIsLinear};

  template <int kChannels, class T>
  static __device__ void prepare(Ready<T>& ready, const Tables&) {
    for (int c = 0; c < kChannels; ++c) ready.b[c] = 1 / ready.b[c];
  }
  template <class Format, class T>
  static __device__ T forward(T x, T mean, T inverse_std) {
    return (x - mean) * inverse_std;
  }
  static __device__ float2 line(float mean, float inverse_std) {
    return {inverse_std, -mean * inverse_std};
  }
};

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

struct Gamma : OfValues<Gamma> {
  static constexpr Traits kTraits = {8, "gamma", 2, kIsCommon};

  template <class Format, class T>
  static __device__ T forward(T x, T gamma, T gain) {
    return gain * power(Format::kSaturates ? x : maximum(x, T{0}), gamma);
  }
  static __device__ float slope(float x, float gamma, float gain) {
    return gain * (x < FLT_MIN ? float(gamma == 1 && x >= 0) : gamma * power(x, gamma - 1));
  }
};

struct Solarize : OfValues<Solarize> {
  static constexpr Traits kTraits = {9, "solarize", 1, kIsCommon};

  template <class Format, class T>
  static __device__ T forward(T x, T threshold, T) {
    return x >= threshold ? 1 - x : x;
  }
  static __device__ float slope(float x, float threshold, float) { return x >= threshold ? -1 : 1; }
};

struct Posterize : OfValues<Posterize> {
  static constexpr Traits kTraits = {14, "posterize", 2, kIsCommon | kKeepsBits};

  template <int kChannels, class T>
  static __device__ void prepare(Ready<T>& ready, const Tables&) {
    const T kept_bits = 256 - (256 >> int(fmin(fmax(ready.a[0], T{0}), T{8})));
    for (T& a : ready.a) a = kept_bits;
  }
  template <class Format, class T>
  static __device__ T forward(T x, T kept_bits, T tie_break) {
    return to_unit<T>(uint8_t(nearest_level(x + tie_break) & uint32_t(kept_bits)));
  }
  static __device__ float slope(float x, float, float) { return 0 <= x && x <= 1; }
};

// There is a knot at each end of equal parts of 0..1.
struct ToneCurve : Op {
  static constexpr Traits kTraits = {16, "tone_curve", 1, kHasTable | kIsCommon, {2}};

  template <int kChannels>
  static __device__ void prepare(Ready<float>& ready, const Tables& tables) {
    ready.a[0] = tables.adjustment.parameters[0].length - 1;
  }

  template <class Format, int kPixels, int kChannels>
  static __device__ __forceinline__ void apply(const Ready<float>& ready,
                                               float (&pixels)[kPixels][kChannels],
                                               const Tables& tables) {
    const float parts = ready.a[0];
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      const float* knots = tables.of(0, c) - __float_as_uint(kIntegerBias);
#pragma unroll
      for (auto& pixel : pixels) {
        const float place = clamp(pixel[c], 0.f, 1.f) * parts;
        // fminf drops a NaN, which `fraction` then brings back.
        const float biased = __fadd_rd(fminf(place, parts - 1), kIntegerBias);
        const float* below = advance_fused(knots, __float_as_int(biased), int{sizeof(float)});
        const float low = __ldg(below), fraction = place - (biased - kIntegerBias);
        pixel[c] = fmaf(fraction, __ldg(below + 1), fmaf(-fraction, low, low));
      }
    }
  }

  template <bool kReverse, int kPixels, int kChannels>
  static __device__ void through(const Ready<float>& ready,
                                 const float (&pixels)[kPixels][kChannels],
                                 float (&vectors)[kPixels][kChannels], const Tables& tables) {
    each_value(vectors, [&, parts = int(ready.a[0])](float& d, int p, int c) {
      const float x = pixels[p][c];
      const float* below = tables.of(0, c) + clamp(int(x * parts), 0, parts - 1);
      d *= 0 <= x && x <= 1 ? (__ldg(below + 1) - __ldg(below)) * parts : 0;
    });
  }
};

}  // namespace jaxops::point
