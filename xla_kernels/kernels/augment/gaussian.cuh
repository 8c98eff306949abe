// A Gaussian's taps, and a convolution of eight values at a time. gaussian.py is the jnp twin.
#pragma once

#include "common/sum.cuh"
#include "kernels/augment/layout.cuh"
#include "kernels/augment/record.cuh"

namespace jaxops::augment {

template <class T>
class Gaussian {
 public:
  __device__ Gaussian(const Blur& blur, int64_t image)
      : sigma_(blur.sigma.data ? color::read_parameter<T>(blur.sigma, image) : 0) {}

  // How far taps matter: past this many sigmas, a weight is below the centre's last bit.
  __device__ int reach(int radius) const {
    const T sigmas = sizeof(T) == 4 ? 5.8 : 8.6;
    return sigma_ > 0 ? int(fmin(sigmas * sigma_, T(radius))) : 0;
  }

  // Before it is divided by the sum of them all.
  __device__ T weight(int distance, int radius) const {
    if (abs(distance) > radius) return 0;
    const T sigmas = distance == 0 ? 0 : distance / sigma_;
    return exp(-sigmas * sigmas / 2);
  }

 private:
  T sigma_;
};

__device__ inline int own_radius(const Blur& blur, int64_t image, int axis) {
  const int most = axis ? blur.horizontal_radius : blur.vertical_radius;
  const int32_t* radii = values_of<int32_t>(blur.radii, image);
  return radii ? min(max(radii[axis], 0), most) : most;
}

// 0 for an image that is not blurred.
template <class T>
__device__ int blur_reach(const Blur& blur, int64_t image) {
  const int radius = max(own_radius(blur, image, 0), own_radius(blur, image, 1));
  return Gaussian<T>(blur, image).reach(radius);
}

template <class T>
__device__ __forceinline__ void load_run(const T* aligned, T (&values)[kRun]) {
  Packed<T, 4> halves[2] = {reinterpret_cast<const Packed<T, 4>*>(aligned)[0],
                            reinterpret_cast<const Packed<T, 4>*>(aligned)[1]};
  memcpy(values, halves, sizeof(values));
}

// One image's weights down and across, from -reach to reach. It lives in shared memory.
template <class T>
struct alignas(16) BlurWeights {
  // For a whole warp.
  __device__ void prepare(const Blur& blur, int64_t image, int reach) {
    for (int axis = 0; axis < 2; ++axis) {
      const int radius = min(own_radius(blur, image, axis), reach);
      const T weight = Gaussian<T>(blur, image).weight(lane(), radius);
      const T total = 2 * warp_sum(weight) - 1;
      if (lane() <= reach) {
        of_axes[axis][reach + lane()] = weight / total;
        if (lane() > 0) of_axes[axis][reach - lane()] = weight / total;
      }
    }
  }

  __device__ auto loader(int axis) const {
    return [this, axis](int run, T(&taps)[kRun]) { load_run(of_axes[axis] + run * kRun, taps); };
  }

  T of_axes[2][2 * kMaxRadius + kRun];
};

// How many runs of pixels a run of results needs, after its first.
constexpr int runs_for(int reach) { return (2 * reach + kRun - 1) / kRun; }

// Sets results[i] to the sum of weight t times pixel i + t, for t from 0 to twice `reach`. The two
// functions fill an array with the n-th run of pixels, or of weights.
template <class T, int kChannels, class LoadPixels, class LoadWeights>
__device__ __forceinline__ void convolve(int reach, LoadPixels load_pixels,
                                         LoadWeights load_weights, Pixels<T, kChannels>& results) {
  Pixels<T, kChannels> earlier, later;
  T weights[kRun];
  load_pixels(0, earlier);
  load_weights(0, weights);
  each_value(results, [&](T& sum, int i, int c) { sum = weights[0] * earlier[i][c]; });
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

}  // namespace jaxops::augment
