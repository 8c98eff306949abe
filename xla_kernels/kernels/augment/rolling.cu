// Draws the canvas of an image that is only resized. A warp walks down a strip and filters each
// source row across just once. The last few stay in registers, and a result's row is their sum.
#include "kernels/augment/rolling.cuh"

#include "common/vector.cuh"
#include "kernels/augment/layout.cuh"
#include "kernels/augment/pieces.cuh"

namespace jaxops::augment {
namespace {

constexpr int kMostWarps = 8, kMostPatches = 16, kMostRows = kMostPatches * kPatchRows;

// The rows of a block's band. It lives in shared memory.
struct Band {
  // The last source row that a row sees, and its weights from that one upwards.
  struct alignas(16) Row {
    float weights[kMostRollingTaps];
    int last;
  };

  // For the whole block. The rows go in the source's order, so upwards if the image is upside down.
  __device__ void prepare(const Stage& stage, const FilteredAxis<float>& axis, const Piece& piece,
                          int taps) {
    const int count = piece.bottom - piece.top,
              first = axis.direction > 0 ? piece.top : piece.bottom - 1;
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      const Taps<float> own(axis, axis.first + axis.direction * first + i, stage.geometry);
      rows[i].last = own.last - 1;
#pragma unroll 1
      for (int up = 0; up < taps; ++up) {
        const int tap = own.last - 1 - up;
        rows[i].weights[up] =
            tap >= own.first ? own.weight(tap, axis, stage.geometry) * kByteFactorDown : 0;
      }
      if (i == 0) first_row = first, first_tap = own.first;
      if (i == count - 1) last_tap = own.last - 1, rows[count].last = INT_MAX;
    }
  }

  Row rows[kMostRows + 1];
  int first_row, first_tap, last_tap;
};

template <int kTaps, bool kPlanar, class Pixel>
__device__ __forceinline__ void roll(const Images& in, const Band& band, const float* own_weights,
                                     const uint8_t* source, int to_next_source, Pixel* target,
                                     int to_next_target) {
  constexpr int kAtOnce = kTaps <= 5 ? 4 : 2, kKept = kTaps - 1;
  float weights[kTaps], sums[kKept + kAtOnce][3] = {};
#pragma unroll
  for (int i = 0; i < kTaps; ++i) weights[i] = own_weights[i * kWarpSize];
  const Band::Row* next = band.rows;
  const int last_tap = band.last_tap;
#pragma unroll 1
  for (int top = band.first_tap; top <= last_tap; top += kAtOnce) {
    const int ahead = min(2 * kAtOnce + lane() % kAtOnce, last_tap - top);
    asm volatile("prefetch.global.L1 [%0];" ::"l"(advance(source, ahead, to_next_source)));
#pragma unroll
    for (int r = 0; r < kAtOnce; ++r) {
#pragma unroll
      for (int c = 0; c < 3; ++c) {
        const uint8_t* first = source + c * (kPlanar ? in.channel_stride : 1);
        float& sum = sums[kKept + r][c];
#pragma unroll
        for (int i = 0; i < kTaps; ++i) {
          const float value = to_weigh<true, float>(__ldg(first + i * (kPlanar ? 1 : 3)));
          sum = i ? fmaf(weights[i], value, sum) : weights[i] * value;
        }
      }
      if (top + r < last_tap) source += to_next_source;
    }
#pragma unroll
    for (int r = 0; r < kAtOnce; ++r) {
#pragma unroll 1
      for (; next->last <= top + r; ++next) {
        float pixel[3];
#pragma unroll
        for (int up = 0; up < kTaps; ++up) {
#pragma unroll
          for (int c = 0; c < 3; ++c) {
            const float weight = next->weights[up], value = sums[kKept + r - up][c];
            pixel[c] = up ? fmaf(weight, value, pixel[c]) : weight * value;
          }
        }
        __stwb(target, to_padded<Pixel>(pixel));
        target = advance(target, 1, int64_t{to_next_target});
      }
    }
#pragma unroll
    for (int r = 0; r < kKept; ++r) memcpy(sums[r], sums[r + kAtOnce], sizeof(sums[r]));
  }
}

template <bool kPlanar, class Pixel>
__global__ void __launch_bounds__(kMostWarps* kWarpSize, 4)
    rolling_kernel(const __grid_constant__ Stage stage, const __grid_constant__ Pieces pieces) {
  __shared__ FilteredAxis<float> axes[2];
  __shared__ Band band;
  __shared__ float weights[kMostWarps][kMostRollingTaps][kWarpSize];
  let_next_kernel_start();
  const Piece piece(stage, pieces, blockIdx.x);
  if (!is_on_route(stage, piece.image) || detour_drawn(stage, piece.image) < 0) return;
  if (threadIdx.x < 2) {
    axes[threadIdx.x] = FilteredAxis<float>(Axis(stage, piece.image, threadIdx.x), stage.geometry);
  }
  __syncthreads();
  const FilteredAxis<float>&rows = axes[0], &columns = axes[1];
  const int taps = rolling_taps(stage, rows, columns);
  if (taps == 0) return;
  band.prepare(stage, rows, piece, taps);

  // A lane past the edge repeats the last column. One with fewer taps reads more, with no weight.
  const Images &in = stage.in, &out = stage.out;
  const int column = min(int(piece.left + threadIdx.x), out.width - 1);
  const Taps<float> across(columns, columns.first + columns.direction * column, stage.geometry);
  const int leftmost = min(columns.source(across.from_left(0, columns)), in.width - taps);
  float* own_weights = &weights[threadIdx.x / kWarpSize][0][lane()];
#pragma unroll 1
  for (int i = 0; i < taps; ++i) {
    const int tap = (leftmost + i - columns.origin) * columns.step;
    const bool is_seen = across.first <= tap && tap < across.last;
    own_weights[i * kWarpSize] =
        is_seen ? across.weight(tap, columns, stage.geometry) * kByteFactorAcross : 0;
  }
  __syncthreads();

  const uint8_t* source = static_cast<const uint8_t*>(in.data) + piece.image * in.image_stride +
                          rows.source(band.first_tap) * in.row_stride + leftmost * in.column_stride;
  Pixel* target = static_cast<Pixel*>(out.data) +
                  (piece.image * out.image_stride + band.first_row * out.row_stride) / 4 + column;
  const auto with = [&](auto count) {
    roll<decltype(count)::value, kPlanar>(in, band, own_weights, source,
                                          rows.step * int(in.row_stride), target,
                                          rows.direction * int(out.row_stride / 4 * sizeof(Pixel)));
  };
  switch (taps) {
    case 2:
      return with(std::integral_constant<int, 2>());
    case 3:
      return with(std::integral_constant<int, 3>());
    case 4:
      return with(std::integral_constant<int, 4>());
    case 5:
      return with(std::integral_constant<int, 5>());
    case 7:
      return with(std::integral_constant<int, 7>());
    default:
      return with(std::integral_constant<int, kMostRollingTaps>());
  }
}

template <bool kPlanar>
auto kernel_for(DType dtype) {
  return dtype == DType::kUint8 ? rolling_kernel<kPlanar, uint32_t>
                                : rolling_kernel<kPlanar, uint2>;
}

}  // namespace

cudaError_t run_rolling(cudaStream_t stream, const Stage& stage) {
  constexpr int kEnoughBlocks = 2048;
  const int warps = even_part(ceil_div(stage.out.width, kWarpSize), kMostWarps);
  Pieces pieces(stage, 3, stage.out.width, warps * kWarpSize);
  pieces.cut_bands(stage, kMostPatches, kEnoughBlocks);
  const auto kernel =
      (stage.in.column_stride == 1 ? kernel_for<true> : kernel_for<false>)(stage.out.dtype);
  return launch(kernel, {pieces.count, warps * kWarpSize}, stream, stage, pieces);
}

}  // namespace jaxops::augment
