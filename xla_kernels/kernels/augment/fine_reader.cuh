// Reads patches of a canvas of FinePixels. It has been resized already, so it needs no window.
#pragma once

#include "kernels/augment/resample.cuh"

namespace jaxops::augment {

using Fine = Rgb<Input::kFine>;

template <class Layout>
constexpr bool kIsFine = std::is_same_v<Layout, Fine>;

template <>
struct Source<Fine> {
  // For a whole warp.
  __device__ void prepare(const Stage& stage, int64_t image) {
    if (lane() == 0) {
      pixels = static_cast<const uint2*>(stage.in.data) + image * (stage.in.image_stride / 4);
    }
    __syncwarp();
  }

  const uint2* pixels;
};

// No row or column may be kOutside.
template <>
class Resampler<Fine> {
 public:
  __device__ __forceinline__ Resampler(const Stage& stage, Source<Fine>& source,
                                       const Places<Fine>& places)
      : in_(stage.in), column_(source.pixels + places.column(0)) {}

  template <bool = false, class RowAt>
  __device__ __forceinline__ void read(int done, RowAt row_at, Pixels<float, 3>& pixels, float*) {
    const int to_next_row = in_.width * sizeof(uint2);
    // The first lanes find this patch's rows, and the others the next one's.
    const int row = row_at(done + (lane() < kRun ? 0 : kRun) + lane() % kRun);
    uint2 bits[kRun];
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      bits[i] = __ldg(advance(column_, __shfl_sync(kWholeWarp, row, i), to_next_row));
    }
    prefetch_to_l2(advance(column_, row, to_next_row));
#pragma unroll
    for (int i = 0; i < kRun; ++i) FinePixel::unpack(bits[i], pixels[i]);
  }

 private:
  const Images& in_;
  const uint2* column_;
};

}  // namespace jaxops::augment
