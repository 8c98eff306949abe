// The adjustments that depend on a value's place: erasing and noise. noise.py is the jnp twin.
#pragma once

#include "common/arithmetic.cuh"
#include "kernels/augment/layout.cuh"

namespace jaxops::augment {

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

// `shared` is the top, left, bottom and right of a box, sigma, and a key. `of_slot(slot)` points at
// its channel's mean and key, and `place(i, slot)` is a value's row and column. Those of a slot lie
// along a line, which may be folded.
template <int kRows, int kSlots, class OfSlot, class Place>
__device__ __forceinline__ void add_noise(bool erases, bool clips, const float* shared,
                                          OfSlot of_slot, Place place,
                                          float (&pixels)[kRows][kSlots]) {
  const int top = __ldg(shared), left = __ldg(shared + 1);
  const int bottom = __ldg(shared + 2), right = __ldg(shared + 3);
  const auto is_within = [&](int2 at, int reach) {
    return top - reach <= at.x && at.x < bottom + reach && left - reach <= at.y &&
           at.y < right + reach;
  };
  bool is_near = false;
#pragma unroll
  for (int slot = 0; slot < kSlots; ++slot) is_near |= is_within(place(0, slot), kRows - 1);
  if (!is_near) return;
  const float sigma = __ldg(shared + 4);
  const uint32_t key = __ldg(shared + 5);
  // The pixels go round, so that the generator is compiled once and they stay in registers.
#pragma unroll 1
  for (int i = 0; i < kRows; ++i) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      float value = pixels[0][slot];
      if (const int2 at = place(i, slot); is_within(at, 0)) {
        const float* own = of_slot(slot);
        float added = __ldg(own);
        if (sigma != 0) {
          const uint32_t of_place = scramble(uint32_t(at.x * kMaxSide + at.y) ^ key << 8);
          added += sigma * to_normal(scramble(of_place + uint32_t(__ldg(own + 1))));
        }
        value = erases ? added : value + added;
        if (clips) value = clamp(value, 0.f, 1.f);
      }
#pragma unroll
      for (int row = 1; row < kRows; ++row) pixels[row - 1][slot] = pixels[row][slot];
      pixels[kRows - 1][slot] = value;
    }
  }
}

}  // namespace jaxops::augment
