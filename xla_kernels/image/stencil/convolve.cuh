// What stencils share.
#pragma once

#include "image/lanes.cuh"

namespace jaxops::image {

// How far one image's stencil reads.
struct Reach {
  int down, across;
  bool is_on;
};

constexpr int kMostListed = 2 * kMaxRadius + 1;  // enough for a line

// What a stencil may work out for its image beforehand. It lives in shared memory.
template <class T>
struct alignas(16) Notes {
  struct alignas(2 * sizeof(T)) Listed {
    T weight;
    int16_t row, column;
  };

  union {
    T of_axes[2][2 * kMaxRadius + kRun];
    Listed listed[kMostListed];
  };
  int count;  // of those listed, or -1
};

// One slot's pixels in a ring, for a stencil that takes them one by one. Row 0 and column 0 are the
// first that the thread's results read.
template <class T>
struct Neighbours {
  __device__ __forceinline__ const T* row(int number) const {
    const int at = first_row + number;
    return values + (at < rows ? at : at - rows) * pitch;
  }

  __device__ __forceinline__ int column(int number) const {
    const unsigned place = min(first_place + number * to_next_column, last_place);
    return place + place / kWarpSize * gap;
  }

  const T* values;
  int pitch, rows, first_row;
  int first_place, last_place, to_next_column;
  int gap;  // after each warp's places
};

template <class T>
__device__ __forceinline__ void load_run(const T* aligned, T (&values)[kRun]) {
  const auto run = reinterpret_cast<const Packed<T, kRun>&>(*aligned);
  memcpy(values, &run, sizeof(values));
}

// How many runs of pixels a run of results needs, after its first.
constexpr int runs_for(int reach) { return (2 * reach + kRun - 1) / kRun; }

// Adds weight t times pixel i + t to results[i], for t from 0 to twice `reach`. The two functions
// fill an array with the n-th run of pixels, or of weights.
template <class T, int kSlots, class LoadPixels, class LoadWeights>
__device__ __forceinline__ void convolve(int reach, LoadPixels load_pixels,
                                         LoadWeights load_weights, Pixels<T, kSlots>& results) {
  Pixels<T, kSlots> earlier, later;
  T weights[kRun];
  load_pixels(0, earlier);
  load_weights(0, weights);
  each_value(results, [&](T& sum, int i, int c) { sum += weights[0] * earlier[i][c]; });
#pragma unroll 1
  for (int run = 1; run <= runs_for(reach); ++run) {
    load_pixels(run, later);
#pragma unroll
    for (int t = 1; t <= kRun; ++t) {
      if (t % 2 == 1 && t > 1 && (run - 1) * kRun + t > 2 * reach) return;
      if (t == kRun) load_weights(run, weights);
      each_value(results, [&](T& sum, int i, int c) {
        sum += weights[t % kRun] * (i + t < kRun ? earlier : later)[(i + t) % kRun][c];
      });
    }
    each_value(earlier, [&](T& value, int i, int c) { value = later[i][c]; });
  }
}

}  // namespace jaxops::image
