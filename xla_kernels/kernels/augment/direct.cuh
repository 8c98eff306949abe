// The kernel that only resamples and recolours. It also draws canvases, and sums for contrast.
// Summing runs the adjustments before contrast a second time, and stores no pixel.
#pragma once

#include "common/sum.cuh"
#include "kernels/augment/colors.cuh"
#include "kernels/augment/fine_reader.cuh"
#include "kernels/augment/gaussian.cuh"
#include "kernels/augment/outlet.cuh"
#include "kernels/augment/pieces.cuh"
#include "kernels/augment/resample.cuh"
#include "kernels/augment/rolling.cuh"

namespace jaxops::augment {

constexpr int kDirectWarps = 4;

// The places of the values from `first` on, in a plane's row whose first column is `left`.
template <class Layout>
__device__ __forceinline__ Places<Layout> places_from(int64_t first, int left, const Pieces& pieces,
                                                      const Piece& piece) {
  if constexpr (Layout::kIsPixel) return {{left + int(first)}};
  Places<Layout> places;
  auto [column, channel] = pieces.group.divide(first);
#pragma unroll
  for (int p = 0; p < Layout::kPlaces; ++p) {
    places.columns[p] = left + column, places.channels[p] = piece.channel + channel;
    if (++channel == pieces.group.value()) channel = 0, ++column;
  }
  return places;
}

// Most stages are such. A kernel that can count on it has fewer instructions to run, and to fetch.
inline bool is_plain(const Stage& stage) {
  return !stage.route.drawn.data && stage.detour.kind == Detour::kNone && !stage.is_for_detour &&
         !stage.is_rolled && !stage.geometry.surround.data &&
         !has_any(stage.colors, color::has_table);
}

// Whether its launches may follow those of rolling.cu.
template <Phase kPhase, class Layout>
constexpr bool kWritesRgbBytes =
    kPhase == Phase::kWrite && Layout::kIsRgb && Layout::kBytes && !kIsFine<Layout>;

// A warp walks down a strip. `sums` are the partial sums to write, or the means to read.
template <Phase kPhase, class Layout, bool kIsPlain = false>
__global__ void __launch_bounds__(kDirectWarps* kWarpSize, Layout::kResidentBlocks)
    direct_kernel(const __grid_constant__ Stage stage, const __grid_constant__ Pieces pieces,
                  typename Layout::T* sums) {
  using T = typename Layout::T;
  constexpr bool kFollowsRolling = kWritesRgbBytes<kPhase, Layout> && !kIsPlain;
  constexpr int kSlots = Layout::kSlots, kMeans = Layout::kIsRgb ? 3 : 1;
  __shared__ struct {
    std::conditional_t<Layout::kIsRgb, Patch<T, 3>, Patch<T, 1, 1>> patch;
    Colors<T, kSlots> colors;
    Source<Layout> source;
    T* own_sums;   // Kept here, or the compiler would find the piece a second time.
    int64_t left;  // Only noise needs it again, so it gets no register.
  } of_warps[kDirectWarps];
  auto& [patch, colors, source, own_sums, its_left] = of_warps[warp_in_block()];
  int64_t& left = its_left;  // A lambda can't capture a binding.
  if (kFollowsRolling && stage.out.is_fine) let_next_kernel_start();
  const int64_t index = warp_in_grid();
  if (index >= pieces.count) return;
  if (kPhase == Phase::kWrite && index == pieces.count - 1) wait_for_previous_kernel();
  // The end of a canvas that has just been drawn is still in the cache.
  Piece piece(stage, pieces,
              kPhase == Phase::kSum && kIsFine<Layout> ? pieces.count - 1 - index : index);
  const bool is_ours = kIsPlain || is_on_route(stage, piece.image);
  if constexpr (kPhase == Phase::kWrite) {
    if (!is_ours) return;
    if (stage.blur.sigma.data && blur_reach<T>(stage.blur, piece.image) > 0) return;
    if (!kIsPlain && (detour_drawn(stage, piece.image) >= 0) != stage.is_for_detour) return;
  }
  if constexpr (kFollowsRolling) {
    if (stage.is_rolled) {
      source.prepare(stage, piece.image);
      if (rolling_taps(stage, source.rows, source.columns) > 0) return;
      __syncwarp();
      piece.top = pieces.strips.quotient(piece.in_plane) * kPatchRows;
      piece.bottom = stage.out.height;
    }
  }
  // An image that shrinks too much to roll may have all its work in a few patches, and the rest of
  // the GPU waits for them. So there the bands take patches in turns.
  const int stride = kFollowsRolling && stage.is_rolled ? pieces.bands.value() : 1;
  const int64_t per_plane = pieces.per_plane();
  if (kPhase == Phase::kSum && lane() == 0)
    own_sums = sums + piece.image * kMeans * per_plane + piece.in_plane;
  if (!Layout::kIsPixel && lane() == 0) left = piece.left;
  colors.prepare(stage, piece.image,
                 kPhase == Phase::kWrite ? piece.own_means(stage, sums) : nullptr);
  const int turns = kPhase == Phase::kSum ? colors.before_mean : colors.all;

  const auto places = places_from<Layout>(piece.left + lane() * Layout::kPlaces, 0, pieces, piece);
  T sum[kSlots] = {};
  if (is_ours && turns >= 0) {
    source.prepare(stage, piece.image);
    Places<Layout> read = places;
    for (int& column : read.columns) column = min(column, stage.out.width - 1);
    Resampler<Layout> resampler(stage, source, read);
    auto outlet = [&] {
      if constexpr (Layout::kIsRgb) {
        return RgbOutlet(stage.out, piece.image, piece.top, piece.left);
      } else {
        return FlatOutlet<Layout>(stage, piece.image, piece.top, places, stage.out.width);
      }
    }();
    const auto row_at = [&](int done) {
      return min(piece.top + done + (done & -kPatchRows) * (stride - 1), piece.bottom - 1);
    };
#pragma unroll 1
    for (int done = 0; piece.top + done * stride < piece.bottom; done += kPatchRows) {
      Pixels<T, kSlots> pixels;
      resampler.template read<!kIsPlain>(done, row_at, pixels, patch.rows[0]);
      const int top = piece.top + done * stride;
      const auto place = [&](int i, int slot) {
        if constexpr (Layout::kIsPixel) return int2{top + i, read.column(slot)};
        const int64_t own = left + thread_now() % kWarpSize * Layout::kPlaces;
        return int2{top + i, int(pieces.group.quotient(own + slot))};
      };
      colors.template run<Layout::kBytes, kHasNoise<Layout>, !kIsPlain>(
          stage, 0, turns, pixels, [&](int slot) { return read.channel(slot); }, place);
      if constexpr (kPhase == Phase::kSum) {
        each_value(pixels, [&](T value, int i, int slot) {
          if (i < piece.bottom - top) sum[slot] += value;
        });
      } else if constexpr (Layout::kIsRgb) {
        if (!kIsPlain && !kIsFine<Layout> && stage.out.column_stride == 4) {
          outlet.write_padded(pixels, piece.bottom - top);
        } else {
          patch.put_column(pixels, patch.interleaves(stage.out));
          outlet.write(patch, piece.bottom - top);
        }
        outlet.skip_patches(stride - 1);
      } else {
        outlet.write(pixels, piece.bottom - top);
      }
    }
  }
  if constexpr (kPhase == Phase::kSum) {
    T own[kMeans] = {};
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (places.column(slot) < stage.out.width) own[slot % kMeans] += sum[slot];
    }
#pragma unroll
    for (int c = 0; c < kMeans; ++c) {
      const T total = warp_sum(own[c]);
      if (lane() == 0) own_sums[c * per_plane] = total;
    }
  }
}

template <Phase kPhase, class Layout>
struct DirectLaunch {
  explicit DirectLaunch(const Stage& stage)
      : stage(stage),
        pieces(stage, in_pixel(stage), stage.out.width * (Layout::kIsPixel ? 1 : in_pixel(stage)),
               kWarpSize * Layout::kPlaces) {
    constexpr int kEnoughWarps = 8192;
    pieces.cut_bands(stage, Layout::kMostPatches, kEnoughWarps);
  }

  cudaError_t operator()(cudaStream_t stream, typename Layout::T* sums,
                         bool overlaps = false) const {
    const Grid grid = {ceil_div(pieces.count, kDirectWarps), kDirectWarps * kWarpSize, 0, overlaps};
    if constexpr (kWritesRgbBytes<kPhase, Layout>) {
      if (is_plain(stage)) {
        return launch(direct_kernel<kPhase, Layout, true>, grid, stream, stage, pieces, sums);
      }
    }
    return launch(direct_kernel<kPhase, Layout>, grid, stream, stage, pieces, sums);
  }

  static int64_t in_pixel(const Stage& stage) {
    return Layout::kIsPixel ? Layout::kSlots : stage.out.column_stride;
  }

  const Stage& stage;
  Pieces pieces;
};

inline Stage up_to_detour(Stage stage) {
  stage.is_for_detour = true;
  stage.out = stage.detour.canvas;
  if (stage.detour.kind == Detour::kResizeOnce) stage.colors.before = 0;
  stage.colors.all = stage.colors.before;
  stage.blur = {};
  return stage;
}

// Writes the images that are not blurred, and either those that take the detour or the others.
template <class Layout>
cudaError_t write_unblurred(cudaStream_t stream, Stage stage, typename Layout::T* means,
                            bool overlaps) {
  stage.is_rolled = may_roll(stage);
  if (stage.is_rolled) JAXOPS_RETURN_IF_FAILED(run_rolling(stream, stage));
  if (!means && may_shrink(stage)) return run_shrinking(stream, stage, overlaps || stage.is_rolled);
  return DirectLaunch<Phase::kWrite, Layout>(stage)(stream, means, overlaps || stage.is_rolled);
}

// Runs all of a stage but what reads its canvas. `launch_blur` takes the means.
template <class Layout, class LaunchBlur>
cudaError_t run_up_to_detour(cudaStream_t stream, const Stage& stage, DeviceArray workspace,
                             LaunchBlur launch_blur) {
  using T = typename Layout::T;
  const bool resizes_once = stage.detour.kind == Detour::kResizeOnce;
  T* means = nullptr;
  if constexpr (std::is_same_v<T, float> && !std::is_same_v<Layout, FourBytes>) {
    if (has_mean(stage.colors) && !resizes_once) {
      const int64_t count = stage.images * stage.channels;
      const T per_pixel = 1.0 / stage.out.height / stage.out.width;
      const DirectLaunch<Phase::kSum, Layout> sum(stage);
      means = static_cast<T*>(workspace.data);
      JAXOPS_RETURN_IF_FAILED(find_means(stream, workspace, count, sum.pieces.per_plane(),
                                         per_pixel, [&] { return sum(stream, means + count); }));
    }
  }
  if (stage.detour.canvas.data) {
    JAXOPS_RETURN_IF_FAILED(
        write_unblurred<Layout>(stream, up_to_detour(stage), means, /*overlaps=*/false));
  }
  const bool all_take_detour = stage.detour.kind != Detour::kNone && !stage.detour.drawn.data;
  if (all_take_detour && !stage.is_for_detour) return cudaSuccess;
  const bool blurs_here = !resizes_once && blurs(stage);
  if (blurs_here) {
    JAXOPS_RETURN_IF_FAILED(launch_blur(stream, stage, means));
  }
  // The blur's last blocks leave much of the GPU idle, and no image is in both launches.
  return write_unblurred<Layout>(stream, stage, means, /*overlaps=*/blurs_here || resizes_once);
}

// Lets a blur kernel have as much dynamic shared memory as leaves room for two blocks on Hopper.
template <class Kernel>
cudaError_t allow_shared_memory(Kernel kernel, int& most_bytes) {
  cudaFuncAttributes attributes;
  JAXOPS_RETURN_IF_FAILED(cudaFuncGetAttributes(&attributes, kernel));
  int device;
  JAXOPS_RETURN_IF_FAILED(cudaGetDevice(&device));
  JAXOPS_RETURN_IF_FAILED(
      cudaDeviceGetAttribute(&most_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  most_bytes = std::min(most_bytes, 113 * 1024) - attributes.sharedSizeBytes;
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most_bytes);
}

// Each band of a blur reads its margins again, so they are only as short as filling the GPU takes.
constexpr int kMostBlurPatches = 64, kEnoughBlurBlocks = 2048, kMostBlurWarps = 8;

}  // namespace jaxops::augment
