// Writes an image that is only resized and padded, and perhaps normalized. A warp walks down a
// strip and filters each source row across just once. The last few stay in registers, and a
// result's row is their sum.
#include "kernels/augment/rolling.cuh"

#include "kernels/augment/pieces.cuh"
#include "kernels/augment/rolling_sinks.cuh"

namespace jaxops::augment {
namespace {

constexpr int kMostWarps = 8, kMostPatches = 16, kMostRows = kMostPatches * kPatchRows;

// The rows of a block's band that show no padding. It lives in shared memory.
struct Band {
  // The last source row that a row sees, and its weights from that one upwards.
  struct alignas(16) Row {
    float weights[kMostRollingTaps];
    int last;
  };

  // For the whole block. The rows go in the source's order, so upwards if the image is upside down.
  __device__ void prepare(const Stage& stage, const FilteredAxis<float>& axis, int first, int count,
                          int taps) {
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      const Taps<float> own(axis, axis.first + axis.direction * first + i, stage.geometry);
      rows[i].last = own.last - 1;
#pragma unroll 1
      for (int up = 0; up < taps; ++up) {
        const int tap = own.last - 1 - up;
        rows[i].weights[up] =
            tap >= own.first ? own.weight(tap, axis, stage.geometry) * kByteFactorDown : 0;
      }
      if (i == 0) first_tap = own.first;
      if (i == count - 1) last_tap = own.last - 1, rows[count].last = INT_MAX;
    }
  }

  Row rows[kMostRows + 1];
  int first_tap, last_tap;
};

template <int kTaps, bool kPlanar, class Sink>
__device__ __forceinline__ void roll(const Images& in, const Band& band, const float* own_weights,
                                     const uint8_t* source, int to_next_source, Sink& sink) {
  constexpr int kAtOnce = kTaps <= 5 ? 4 : 2, kKept = kTaps - 1;
  float weights[kTaps], sums[kKept + kAtOnce][3] = {};
#pragma unroll
  for (int i = 0; i < kTaps; ++i) weights[i] = own_weights[i * kWarpSize];
  const Band::Row* next = band.rows;
  const int last_tap = band.last_tap;
#pragma unroll 1
  for (int top = band.first_tap; top <= last_tap; top += kAtOnce) {
    const int ahead = min(2 * kAtOnce + lane() % kAtOnce, last_tap - top);
    prefetch_to_l1(advance(source, ahead, to_next_source));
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
            pixel[c] = fmaf(weight, value, up ? pixel[c] : sink.start(c));
          }
        }
        sink.put(pixel);
      }
    }
#pragma unroll
    for (int r = 0; r < kKept; ++r) memcpy(sums[r], sums[r + kAtOnce], sizeof(sums[r]));
  }
}

// Calls `visit` with one of the numbers that rolling_taps gives, as a constant.
template <int kTaps = 2, class Visit>
__device__ __forceinline__ void with_rolling_taps(int taps, Visit visit) {
  if constexpr (kTaps < kMostRollingTaps) {
    if (taps != kTaps) return with_rolling_taps<next_rolling_taps(kTaps)>(taps, visit);
  }
  visit(std::integral_constant<int, kTaps>());
}

template <bool kPlanar, class Sink>
__global__ void __launch_bounds__(kMostWarps* kWarpSize, Sink::kResidentBlocks)
    rolling_kernel(const __grid_constant__ Stage stage, const __grid_constant__ Pieces pieces) {
  __shared__ FilteredAxis<float> axes[2];
  __shared__ Band band;
  __shared__ float weights[kMostWarps][kMostRollingTaps][kWarpSize];
  __shared__ typename Sink::Shared of_sinks[kMostWarps];
  let_next_kernel_start();
  const Piece piece(stage, pieces, blockIdx.x);
  if (!is_on_route(stage, piece.image) ||
      (detour_drawn(stage, piece.image) >= 0) != stage.is_for_detour) {
    return;
  }
  if (threadIdx.x < 2) {
    axes[threadIdx.x] = FilteredAxis<float>(Axis(stage, piece.image, threadIdx.x), stage.geometry);
  }
  __syncthreads();
  const FilteredAxis<float>&rows = axes[0], &columns = axes[1];
  const int taps = rolling_taps(stage, rows, columns);
  if (taps == 0) return;
  // Rows that show the image may be few and costly, so each band takes an equal share of them, and
  // of the padding above and below.
  const int2 shown_rows = shown_outputs(rows), shown_columns = shown_outputs(columns);
  const int first_shown = clamp(shown_rows.x, 0, stage.out.height);
  const int first_below = clamp(shown_rows.y, first_shown, stage.out.height);
  const int its_band = pieces.strips.quotient(piece.in_plane);
  const auto share_of = [&](int begin, int end) {
    const int each = pieces.bands.quotient(end - begin + pieces.bands.value() - 1);
    return int2{min(begin + its_band * each, end), min(begin + (its_band + 1) * each, end)};
  };
  const int2 share = share_of(first_shown, first_below);
  const int top = share.x, bottom = share.y;
  const int first_row = rows.direction > 0 ? top : bottom - 1;
  band.prepare(stage, rows, first_row, bottom - top, taps);

  // A lane with fewer taps reads more, with no weight, and one in the padding the nearest column's.
  const Images& in = stage.in;
  const int warp = warp_in_block(), left = piece.left + warp * kWarpSize;
  const int column = min(left + lane(), stage.out.width - 1);
  const bool is_shown = shown_columns.x <= column && column < shown_columns.y;
  const int place = clamp(columns.first + columns.direction * column, 0, columns.resized - 1);
  const Taps<float> across(columns, place, stage.geometry);
  const int leftmost = min(columns.source(across.from_left(0, columns)), in.width - taps);
  float* own_weights = &weights[warp][0][lane()];
#pragma unroll 1
  for (int i = 0; i < taps; ++i) {
    const int tap = (leftmost + i - columns.origin) * columns.step;
    const bool is_seen = is_shown && across.first <= tap && tap < across.last;
    own_weights[i * kWarpSize] =
        is_seen ? across.weight(tap, columns, stage.geometry) * kByteFactorAcross : 0;
  }
  __syncthreads();
  if (left >= stage.out.width) return;

  const bool rolls = top < bottom && __any_sync(kWholeWarp, is_shown);
  if (!rolls || first_below - first_shown < stage.out.height) {
#pragma unroll 1
    for (int part = rolls; part < 3; ++part) {
      const int2 padded = part == 0   ? share
                          : part == 1 ? share_of(0, first_shown)
                                      : share_of(first_below, stage.out.height);
      Sink padding(stage, piece.image, left, column, padded.x, 1, of_sinks[warp]);
      padding.show_fill(stage, piece.image);
#pragma unroll 1
      for (int row = padded.x; row < padded.y; ++row) {
        padding.put({padding.start(0), padding.start(1), padding.start(2)});
      }
    }
  }
  if (!rolls) return;
  Sink sink(stage, piece.image, left, column, first_row, rows.direction, of_sinks[warp]);
  if (!is_shown) sink.show_fill(stage, piece.image);
  const uint8_t* source = static_cast<const uint8_t*>(in.data) + in.start_of(piece.image) +
                          rows.source(band.first_tap) * in.row_stride + leftmost * in.column_stride;
  with_rolling_taps(taps, [&](auto count) {
    roll<decltype(count)::value, kPlanar>(in, band, own_weights, source,
                                          rows.step * int(in.row_stride), sink);
  });
}

template <bool kPlanar>
auto kernel_for(const Images& out) {
  if (out.column_stride == 4) {
    return with_pixel_type(out, [](auto type) {
      return rolling_kernel<kPlanar, CanvasSink<typename decltype(type)::type>>;
    });
  }
  return dispatch(TypeList<__nv_bfloat16, float, uint8_t, __half>(), out.dtype, [](auto type) {
    return rolling_kernel<kPlanar, ResultSink<typename decltype(type)::type, kPlanar>>;
  });
}

}  // namespace

cudaError_t run_rolling(cudaStream_t stream, const Stage& stage) {
  constexpr int kEnoughBlocks = 800;
  const int warps = even_part(ceil_div(stage.out.width, kWarpSize), kMostWarps);
  Pieces pieces(stage, 3, stage.out.width, warps * kWarpSize);
  pieces.cut_bands(stage, kMostPatches, kEnoughBlocks);
  const auto kernel =
      (stage.in.column_stride == 1 ? kernel_for<true> : kernel_for<false>)(stage.out);
  return launch(kernel, {pieces.count, warps * kWarpSize}, stream, stage, pieces);
}

}  // namespace jaxops::augment
