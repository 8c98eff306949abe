// A lane goes down a few rows of one column of a result, and gathers each pixel from its tile's
// image. Neighbouring lanes share their taps' lines in the cache. mosaic_primitive.py is the twin.
#include "image/mosaic.h"

#include "common/arithmetic.cuh"
#include "common/divisor.cuh"
#include "common/launch.cuh"
#include "common/vector.cuh"
#include "image/tile/mapping.cuh"

namespace jaxops {
namespace {

constexpr int kWarps = 4, kRowsOfWarp = 8, kTiles = 4, kMatrixFloats = 6;
constexpr int kTileFloats = (kMosaicLayoutFloats - kMatrixFloats) / kTiles;

struct Blocks {
  explicit Blocks(const MosaicJob& job)
      : across(ceil_div(job.out.width, kWarpSize)),
        down(ceil_div(job.out.height, kWarps * kRowsOfWarp)),
        results(job.out.count),
        count(job.groups * results.value() * down.value() * across.value()) {}

  Divisor<int> across, down, results;
  int64_t count;
};

// Its last row and column are within the array, whatever the layout says.
template <class Stored>
struct alignas(16) Tile {
  Wide<Stored> width, height, per_x, per_y;
  const Stored* image;
  int last_column, last_row;
};

// The two taps along one axis.
template <class T>
struct Taps {
  __device__ Taps(T place, int last, int stride, T factor) {
    const image::Floor<T> before(place - T{0.5});
    weights = image::tap_weights<2>(before.fraction, factor);
    const int index = min(before.whole, last);
    first = max(index, 0) * stride, second = min(index + 1, last) * stride;
  }

  __device__ T blend(T a, T b) const { return weights.values[0] * a + weights.values[1] * b; }

  int first, second;
  image::Packed<T, 2> weights;
};

// With kIsRgb, a pixel's three values are side by side.
template <class Stored, bool kIsRgb>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    mosaic_kernel(const __grid_constant__ MosaicJob job, const Blocks blocks) {
  using T = Wide<Stored>;
  __shared__ Tile<Stored> tiles[kTiles];
  const auto [band_in_all, strip] = blocks.across.divide(blockIdx.x);
  const auto [result, band] = blocks.down.divide(band_in_all);
  const int group = blocks.results.quotient(result), place = result - group * job.out.count;
  const T* layout = static_cast<const T*>(job.layouts.data) +
                    int64_t{group} * job.layouts.image_stride + place * kMosaicLayoutFloats;
  const MosaicImages &in = job.in, &out = job.out;
  if (threadIdx.x < kTiles) {
    const T* own = layout + kMatrixFloats + threadIdx.x * kTileFloats;
    const int64_t image =
        job.sharing.source_of(group) * in.count + clamp(int(own[0]), 0, in.count - 1);
    tiles[threadIdx.x] = {own[1] > 0 ? own[1] : -1,
                          own[2],
                          own[3],
                          own[4],
                          static_cast<const Stored*>(in.data) + image * in.image_stride,
                          clamp(int(own[1]), 1, in.width) - 1,
                          clamp(int(own[2]), 1, in.height) - 1};
  }
  __syncthreads();
  const int column = strip * kWarpSize + lane();
  const int top = (band * kWarps + threadIdx.x / kWarpSize) * kRowsOfWarp;
  if (column >= out.width) return;

  const int channels = kIsRgb ? 3 : job.channels, step = kIsRgb ? 3 : in.column_stride;
  const T u = column + T{0.5}, x_per_row = layout[1], y_per_row = layout[4];
  const T x_at_top = layout[0] * u + layout[2], y_at_top = layout[3] * u + layout[5];
  Stored* target = static_cast<Stored*>(out.data) + result * out.image_stride +
                   (int64_t{top} * out.width + column) * step;
#pragma unroll 2
  for (int row = top; row < min(top + kRowsOfWarp, out.height); ++row) {
    T x = x_at_top + x_per_row * (row + T{0.5}), y = y_at_top + y_per_row * (row + T{0.5});
    const bool is_right = x >= 0, is_below = y >= 0;
    const Tile<Stored> tile = tiles[2 * is_below + is_right];
    x = x * tile.per_x + (is_right ? 0 : tile.width);
    y = y * tile.per_y + (is_below ? 0 : tile.height);
    const auto put = [&](auto value_of) {
#pragma unroll
      for (int c = 0; c < channels; ++c)
        color::from_unit<color::AnyFormat<T>>(value_of(c),
                                              target[kIsRgb ? c : c * out.channel_stride]);
    };
    if (x >= 0 && x <= tile.width && y >= 0 && y <= tile.height) {
      constexpr bool kIsBytes = std::is_same_v<Stored, uint8_t>;
      const Taps<T> across(x, tile.last_column, step, kIsBytes ? image::kByteFactorAcross : 1),
          down(y, tile.last_row, in.width * step, kIsBytes ? image::kByteFactorDown : 1);
      put([&](int c) {
        const auto tap = [&](int at) -> T {
          const Stored value = __ldg(advance(tile.image, at, int(sizeof(Stored))) +
                                     (kIsRgb ? c : c * in.channel_stride));
          if constexpr (kIsBytes) return __uint_as_float(value);
          return color::to_unit<T>(value);
        };
        const auto in_row = [&](int start) {
          return across.blend(tap(start + across.first), tap(start + across.second));
        };
        return down.blend(in_row(down.first), in_row(down.second));
      });
    } else {
      put([&](int c) { return color::read_parameter<T>(job.fill, group, c); });
    }
    target += int64_t{out.width} * step;
  }
}

}  // namespace

cudaError_t run_mosaic(cudaStream_t stream, const MosaicJob& job) {
  const Blocks blocks(job);
  const bool is_rgb = job.channels == 3 && job.in.column_stride == 3;
  return dispatch(color::ImageTypes(), job.dtype, [&](auto type) {
    using Stored = typename decltype(type)::type;
    return launch(is_rgb ? mosaic_kernel<Stored, true> : mosaic_kernel<Stored, false>,
                  {blocks.count, kWarps * kWarpSize}, stream, job, blocks);
  });
}

}  // namespace jaxops
