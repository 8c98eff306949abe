// A message's header. message.py is the jnp twin.
#pragma once

#include <cfloat>
#include <climits>

#include "kernels/compression/compression.h"

namespace jaxops {

enum class Kind : int32_t { kThreshold = 0, kBitmap = 1 };

// The threshold, or 0, which sends nothing.
__device__ inline float usable(float threshold) {
  return threshold >= 0x1p-125f && threshold <= FLT_MAX ? threshold : 0;
}

// What elements are compared with. No element, not even an infinite one, reaches NaN.
__device__ inline float level_of(float usable_threshold) {
  return usable_threshold > 0 ? usable_threshold : NAN;
}

__device__ inline void write_header(int32_t* message, int first, int size, float threshold,
                                    Kind kind) {
  message[0] = first;
  message[1] = size;
  message[2] = __float_as_int(threshold);
  message[3] = static_cast<int32_t>(kind);
}

__device__ inline float threshold_of(const int32_t* message) {
  return usable(__int_as_float(__ldg(message + 2)));
}

__device__ inline bool header_fits(const int32_t* message, Kind kind, int size, int length) {
  const int first = message[0], elements = message[1], bits = message[2], its_kind = message[3];
  const bool first_fits =
      kind == Kind::kBitmap ? first == size : 0 <= first && first <= length - kHeaderWords;
  const bool threshold_fits = (0 <= bits && bits < 0x7f800000) || bits == INT_MIN;
  return first_fits & threshold_fits & (elements == size) & (its_kind == static_cast<int>(kind));
}

}  // namespace jaxops
