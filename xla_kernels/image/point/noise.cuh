// The point ops that depend on a value's place: erasing and noise. noise.py is the jnp twin.
#pragma once

#include "image/point/op.cuh"

namespace jaxops::point {

// Every bit of the result depends on every bit of the word, and no two words give the same one.
__device__ inline uint32_t scramble(uint32_t word) {
  word = (word ^ word >> 16) * 0x7feb352d;
  word = (word ^ word >> 15) * 0x846ca68b;
  return word ^ word >> 16;
}

__device__ inline float to_normal(uint32_t word) {
  const float from_two_to_four = __uint_as_float(0x40000001 | word >> 9);
  return 1.41421356f * erfinvf(from_two_to_four - 3);
}

// The first table has the top, left, bottom and right of a box, sigma, and a key. The second has a
// channel's mean and key.
template <class Self, bool kOverwrites>
struct InBox : Op {
  static constexpr unsigned kFlags =
      kHasTable | kReadsPlace | kIsLinear | (kOverwrites ? kErases : 0);

  template <int kChannels>
  static __device__ void prepare(Ready<float>& ready, const Tables& tables) {
    const float* shared = tables.of(0);
    for (int i = 0; i < 2; ++i) ready.a[i] = int(shared[i]), ready.b[i] = int(shared[2 + i]);
    ready.a[2] = shared[4], ready.b[2] = shared[5];
  }

  template <class Format, int kChannels>
  static __device__ void apply(const Ready<float>& ready, float (&pixels)[1][kChannels],
                               const Tables& tables) {
    if (meets_box(ready, tables.place, tables.place)) Self::in_box(ready, pixels[0], tables);
  }

  template <int kChannels>
  static __device__ void in_box(const Ready<float>& ready, float (&pixel)[kChannels],
                                const Tables& tables) {
    const int2 at = tables.place;
    const float sigma = ready.a[2];
    const uint32_t key = ready.b[2],
                   of_place = scramble(uint32_t(at.x * image::kMaxSide + at.y) ^ key << 8);
    for (int c = 0; c < kChannels; ++c) {
      const float* own = tables.of(1, c);
      float added = __ldg(own);
      if (sigma != 0) added += sigma * to_normal(scramble(of_place + uint32_t(__ldg(own + 1))));
      pixel[c] = kOverwrites ? added : pixel[c] + added;
    }
  }

  template <bool kReverse, int kChannels>
  static __device__ void through(const Ready<float>& ready, const float (&)[1][kChannels],
                                 float (&vectors)[1][kChannels], const Tables& tables) {
    if (kOverwrites && meets_box(ready, tables.place, tables.place))
      memset(vectors, 0, sizeof(vectors));
  }
};

struct EraseWithNoise : InBox<EraseWithNoise, true> {
  static constexpr Traits kTraits = {18, "erase_with_noise", 2, kFlags, {6, 2}};
};

struct Noise : InBox<Noise, false> {
  static constexpr Traits kTraits = {19, "noise", 2, kFlags, {6, 2}};
};

struct Erase : InBox<Erase, true> {
  static constexpr Traits kTraits = {17, "erase", 2, kFlags, {6, 2}};

  template <int kChannels>
  static __device__ void in_box(const Ready<float>&, float (&pixel)[kChannels],
                                const Tables& tables) {
    for (int c = 0; c < kChannels; ++c) pixel[c] = __ldg(tables.of(1, c));
  }
};

}  // namespace jaxops::point
