// What a point op is made of. It changes each pixel by itself, and has its traits, its forward and
// its slope in one struct. ops.cuh lists them, and kinds.py has their jnp twins.
#pragma once

#include "common/arithmetic.cuh"
#include "image/color/pixel.cuh"
#include "image/pixels.cuh"

namespace jaxops::point {

using namespace color;
using image::each_value;

// An adjustment with one image's parameters worked in. Its first parameter is in `a`, for up to
// three channels, and its second or the means in `b`.
template <class T>
struct alignas(16) Ready {
  __device__ bool is(unsigned trait) const { return traits & trait; }

  template <class Op>
  __device__ void become() {
    constexpr Traits its = Op::kTraits;
    kind = its.kind, traits = its.flags;
  }

  int kind;
  bool clip;
  uint8_t index;  // in its list
  uint16_t traits;
  T a[3], b[3];
};

// An op with kReadsPlace changes nothing outside a box, whose top and left are in `a`, and whose
// bottom and right are in `b`. `first` and `last` are the row and the column of two corners.
__device__ inline bool meets_box(const Ready<float>& ready, int2 first, int2 last) {
  return ready.a[0] <= last.x && first.x < ready.b[0] && ready.a[1] <= last.y &&
         first.y < ready.b[1];
}

// For an op with kHasTable. One with kReadsPlace gets a pixel at a time, and its place.
struct Tables {
  __device__ const float* of(int which, int slot = 0) const {
    const Parameter& parameter = adjustment.parameters[which];
    return static_cast<const float*>(parameter.data) + image * parameter.image_stride +
           (parameter.per_channel ? first_channel + slot : 0) * parameter.length;
  }

  const Adjustment& adjustment;
  int64_t image, first_channel;
  int2 place;  // the row and the column
};

// An op has:
//   kTraits
//   prepare(ready, tables)                              once for an image
//   apply<Format>(ready, pixels, tables)                without the clip
//   through<kReverse>(ready, pixels, vectors, tables)   takes tangents on, or cotangents back
//   in_box(ready, pixel, tables)                        with kErases: `apply` inside its box
// At a kink the slope is the one that differentiating kinds.py gives. A mean is held still.
struct Op {
  template <int kChannels, class T>
  static __device__ void prepare(Ready<T>&, const Tables&) {}
};

// Writes the last two from `forward<Format>(x, a, b)` and `slope(x, a, b)`.
template <class Self>
struct OfValues : Op {
  template <class Format, class T, int kPixels, int kChannels>
  static __device__ __forceinline__ void apply(const Ready<T>& ready,
                                               T (&pixels)[kPixels][kChannels], const Tables&) {
    each_value(pixels, [&](T& x, int, int c) {
      x = Self::template forward<Format>(x, ready.a[c], ready.b[c]);
    });
  }

  template <bool kReverse, int kPixels, int kChannels>
  static __device__ __forceinline__ void through(const Ready<float>& ready,
                                                 const float (&pixels)[kPixels][kChannels],
                                                 float (&vectors)[kPixels][kChannels],
                                                 const Tables&) {
    each_value(vectors, [&](float& d, int p, int c) {
      d *= Self::slope(pixels[p][c], ready.a[c], ready.b[c]);
    });
  }
};

// The same from `forward<Format>(rgb, ready)` and `slope<kReverse>(rgb, d, ready)`.
template <class Self>
struct OfRgb : Op {
  template <class Format, class T, int kPixels, int kChannels>
  static __device__ __forceinline__ void apply(const Ready<T>& ready,
                                               T (&pixels)[kPixels][kChannels], const Tables&) {
    if constexpr (kChannels == 3) {
#pragma unroll
      for (auto& rgb : pixels) Self::template forward<Format>(rgb, ready);
    }
  }

  template <bool kReverse, int kPixels, int kChannels>
  static __device__ __forceinline__ void through(const Ready<float>& ready,
                                                 const float (&pixels)[kPixels][kChannels],
                                                 float (&vectors)[kPixels][kChannels],
                                                 const Tables&) {
    if constexpr (kChannels == 3) {
#pragma unroll
      for (int p = 0; p < kPixels; ++p)
        Self::template slope<kReverse>(pixels[p], vectors[p], ready);
    }
  }
};

// Exact on grey pixels, which a weighted sum is not.
template <class T>
__device__ T grey(const T (&rgb)[3]) {
  return rgb[1] + T(0.299) * (rgb[0] - rgb[1]) + T(0.114) * (rgb[2] - rgb[1]);
}

}  // namespace jaxops::point
