// A pass is up to three launches, and an image takes part only in those that its coins ask for:
// one sums it for contrast, one writes it if it is blurred, and one if it is not. Summing runs the
// steps before contrast a second time, and stores no pixel.
#include <algorithm>

#include "common/divisor.cuh"
#include "common/staging.cuh"
#include "common/sum.cuh"
#include "kernels/augment/colors.cuh"
#include "kernels/augment/gaussian.cuh"
#include "kernels/augment/outlet.cuh"
#include "kernels/augment/resample.cuh"

namespace jaxops::augment {
namespace {

constexpr int kWarpsPerBlock = 4, kMostBlurWarps = 8;
// Bands are cut shorter until there are this many pieces, enough to keep a large GPU evenly busy.
constexpr int kEnoughWarps = 8192, kEnoughBlocks = 2048;

// Images are cut into planes of kChannels, those into bands of rows, and those into strips. A warp
// or a block walks down one such piece.
struct Pieces {
  Pieces(const Pass& pass, int channels_at_once, int most_patches_across, int most_patches_down,
         int64_t enough) {
    const auto cut = [](int patches, int64_t most) {
      return ceil_div(patches, ceil_div(patches, most));
    };
    const int across = ceil_div(pass.out.width, kPatchColumns);
    const int down = ceil_div(pass.out.height, kPatchRows);
    strip_width = cut(across, most_patches_across) * kPatchColumns;
    strips = Divisor<int64_t>(ceil_div(pass.out.width, strip_width));
    planes = Divisor<int64_t>(pass.channels / channels_at_once);
    const int64_t all_strips = pass.images * planes.value() * strips.value();
    const int64_t patches = std::clamp<int64_t>(all_strips * down / enough, 1, most_patches_down);
    band_height = cut(down, patches) * kPatchRows;
    bands = Divisor<int64_t>(ceil_div(pass.out.height, band_height));
    count = all_strips * bands.value();
  }

  __host__ __device__ int64_t per_plane() const { return bands.value() * strips.value(); }

  int strip_width, band_height;
  Divisor<int64_t> strips, bands, planes;
  int64_t count;
};

template <int kChannels>
struct Piece {
  __device__ Piece(const Pass& pass, const Pieces& pieces, int64_t index) {
    const auto [band_in_all, strip] = pieces.strips.divide(index);
    const auto [plane_in_all, band] = pieces.bands.divide(band_in_all);
    const auto [its_image, plane] = pieces.planes.divide(plane_in_all);
    image = its_image, channel = plane * kChannels;
    in_plane = band * pieces.strips.value() + strip;
    left = strip * pieces.strip_width;
    top = band * pieces.band_height;
    bottom = min(top + pieces.band_height, pass.out.height);
    out_start = image * pass.out.image_stride + channel * pass.out.channel_stride;
  }

  // Of its first channel, among all the channels of all the images.
  __device__ int64_t index_of_mean(const Pass& pass) const {
    return image * pass.channels + channel;
  }

  int64_t image, channel, in_plane, out_start;
  int left, top, bottom;
};

template <class T>
__device__ int blur_reach(const Blur& blur, int64_t image) {
  return Gaussian<T>(blur, image).reach(max(blur.vertical_radius, blur.horizontal_radius));
}

// `sums` are the partial sums to write, or the means to read.
template <Phase kPhase, class T, int kChannels, Input kInput>
__global__ void __launch_bounds__(kWarpsPerBlock* kWarpSize, 5)
    sharp_kernel(const __grid_constant__ Pass pass, const __grid_constant__ Pieces pieces,
                 T* sums) {
  __shared__ struct {
    Patch<T, kChannels> patch;
    Colors<T, kChannels, kInput> colors;
    Source<T> source;
    T* own_sums;  // Kept here, or the compiler would find the piece a second time.
  } of_warps[kWarpsPerBlock];
  auto& [patch, colors, source, own_sums] = of_warps[warp_in_block()];
  const int64_t index = warp_in_grid();
  if (index >= pieces.count) return;
  if (kPhase == Phase::kWrite && index == pieces.count - 1) wait_for_previous_kernel();
  const Piece<kChannels> piece(pass, pieces, index);
  if (kPhase == Phase::kWrite && blur_reach<T>(pass.blur, piece.image) > 0) return;
  const int64_t per_plane = pieces.per_plane();
  if (kPhase == Phase::kSum && lane() == 0)
    own_sums = sums + piece.index_of_mean(pass) * per_plane + piece.in_plane;
  const T* means = kPhase == Phase::kWrite && sums ? sums + piece.index_of_mean(pass) : nullptr;
  colors.prepare(pass, piece.image, piece.channel, means);
  const int steps = kPhase == Phase::kSum ? colors.before_mean : colors.all;

  const int column = piece.left + lane();
  T sum[kChannels] = {};
  if (steps >= 0) {
    source.prepare(pass, piece.image, piece.channel);
    Resampler<T, kChannels, kInput> resampler(pass, source, min(column, pass.out.width - 1));
    Outlet<T, kChannels> outlet(pass.out, piece.out_start, piece.top, piece.left);
    const auto row_at = [&](int done) { return min(piece.top + done, piece.bottom - 1); };
#pragma unroll 1
    for (int top = piece.top; top < piece.bottom; top += kPatchRows) {
      Pixels<T, kChannels> pixels;
      resampler.read(top - piece.top, row_at, pixels, patch);
      colors.run(0, steps, pixels);
      if constexpr (kPhase == Phase::kWrite) {
        patch.put_column(pixels, patch.interleaves(pass.out));
        outlet.write(patch, piece.bottom - top);
      } else {
        each_value(pixels, [&](T value, int i, int c) {
          if (i < piece.bottom - top) sum[c] += value;
        });
      }
    }
  }
  if constexpr (kPhase == Phase::kSum) {
#pragma unroll
    for (int c = 0; c < kChannels; ++c) {
      const T total = warp_sum(column < pass.out.width ? sum[c] : 0);
      if (lane() == 0) own_sums[c * per_plane] = total;
    }
  }
}

template <class T>
__device__ __forceinline__ void load_run(const T* aligned, T (&values)[kRun]) {
  Four<T> halves[2] = {reinterpret_cast<const Four<T>*>(aligned)[0],
                       reinterpret_cast<const Four<T>*>(aligned)[1]};
  memcpy(values, halves, sizeof(values));
}

// A block walks down a strip, with a warp for each patch across it and one more for the margins.
// The last few rows of patches stay in a ring. A lane blurs its own column of them downwards, and
// the result takes the oldest row's place, where it is blurred across.
template <class T, int kChannels, Input kInput>
__global__ void __launch_bounds__(kMostBlurWarps* kWarpSize, 2)
    blur_kernel(const __grid_constant__ Pass pass, const __grid_constant__ Pieces pieces,
                const T* means) {
  using Patch = Patch<T, kChannels>;
  __shared__ Colors<T, kChannels, kInput> colors;
  __shared__ Source<T> sources[kMostBlurWarps];
  __shared__ __align__(16) T weights[2][2 * kMaxRadius + kRun];  // down, and across
  let_next_kernel_start();
  const Piece<kChannels> piece(pass, pieces, blockIdx.x);
  const int margin = blur_reach<T>(pass.blur, piece.image), runs = runs_for(margin);
  if (runs == 0) return;
  const int warp = warp_in_block(), warps = blockDim.x / kWarpSize;
  sources[warp].prepare(pass, piece.image, piece.channel);
  if (warp == 0) {
    colors.prepare(pass, piece.image, piece.channel,
                   means ? means + piece.index_of_mean(pass) : nullptr);
  } else if (warp == 1) {
    for (int axis = 0; axis < 2; ++axis) {
      const int radius = axis ? pass.blur.horizontal_radius : pass.blur.vertical_radius;
      const T weight = Gaussian<T>(pass.blur, piece.image).weight(lane(), min(radius, margin));
      const T total = 2 * warp_sum(weight) - 1;
      if (lane() <= margin) {
        weights[axis][margin + lane()] = weight / total;
        if (lane() > 0) weights[axis][margin - lane()] = weight / total;
      }
    }
  }
  __syncthreads();

  Patch* ring = reinterpret_cast<Patch*>(dynamic_shared());
  const auto next = [&](int slot) { return slot == runs ? 0 : slot + 1; };
  const int left = piece.left + warp * kPatchColumns;
  const bool writes = warp < warps - 1 && left < pass.out.width;
  // Columns that no result needs repeat the last one that does, which costs no more loads.
  const int last_column = min(piece.left + pieces.strip_width, pass.out.width) - 1 + margin;
  Resampler<T, kChannels, kInput> resampler(
      pass, sources[warp],
      fold(min(left - margin + lane(), last_column), pass.out.width, pass.blur.edge));

  const auto row_at = [&](int done) {
    return fold(piece.top - margin + done, pass.out.height, pass.blur.edge);
  };

  Outlet<T, kChannels> outlet(pass.out, piece.out_start, piece.top, left);

  int slot = 0;
#pragma unroll 1
  for (int top = piece.top - runs * kRun; top < piece.bottom; top += kPatchRows) {
    Pixels<T, kChannels> pixels;
    Patch& newest = ring[slot * warps + warp];
    resampler.read(top - piece.top + runs * kRun, row_at, pixels, newest);
    colors.run(0, colors.before_blur, pixels);
    newest.put_column(pixels, false);
    slot = next(slot);
    if (top < piece.top) continue;

    const auto blur = [&](int axis, auto load_pixels) {
      const auto load_weights = [&](int run, T(&taps)[kRun]) {
        load_run(weights[axis] + run * kRun, taps);
      };
      convolve(margin, load_pixels, load_weights, pixels);
    };
    blur(0, [&](int run, Pixels<T, kChannels>& loaded) {
      const Patch& patch =
          ring[(slot + run > runs ? slot + run - runs - 1 : slot + run) * warps + warp];
      each_value(loaded, [&](T& value, int i, int c) {
        value = patch.rows[i][c * kPatchColumns + lane()];
      });
    });
    Patch* oldest = ring + slot * warps + warp;
    oldest->put_column(pixels, false);
    __syncthreads();
    if (writes) {
      blur(1, [&](int run, Pixels<T, kChannels>& loaded) {
        const unsigned column = Patch::column_of_run() + run * kRun;
        const T* row = oldest[column / kPatchColumns].rows[Patch::row_of_run()];
        T planes[kChannels][kRun];
#pragma unroll
        for (int c = 0; c < kChannels; ++c)
          load_run(row + c * kPatchColumns + column % kPatchColumns, planes[c]);
        each_value(loaded, [&](T& value, int i, int c) { value = planes[c][i]; });
      });
    }
    __syncthreads();
    if (writes) {
      colors.run(colors.before_blur, colors.all, pixels);
      oldest->put_run(pixels, Patch::interleaves(pass.out));
      outlet.write(*oldest, piece.bottom - top);
    }
  }
}

template <class T, int kChannels, Input kInput>
cudaError_t launch_blur(cudaStream_t stream, const Pass& pass, const T* means) {
  cudaFuncAttributes kernel;
  JAXOPS_RETURN_IF_FAILED(cudaFuncGetAttributes(&kernel, blur_kernel<T, kChannels, kInput>));
  int device, most_bytes;
  JAXOPS_RETURN_IF_FAILED(cudaGetDevice(&device));
  JAXOPS_RETURN_IF_FAILED(
      cudaDeviceGetAttribute(&most_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, device));
  most_bytes =
      std::min(most_bytes, 113 * 1024) - kernel.sharedSizeBytes;  // Hopper then holds two blocks.
  JAXOPS_RETURN_IF_FAILED(cudaFuncSetAttribute(
      blur_kernel<T, kChannels, kInput>, cudaFuncAttributeMaxDynamicSharedMemorySize, most_bytes));

  const int runs = runs_for(std::max(pass.blur.vertical_radius, pass.blur.horizontal_radius));
  const int bytes_per_warp = (runs + 1) * sizeof(Patch<T, kChannels>);
  const int most_warps = std::min(most_bytes / bytes_per_warp, kMostBlurWarps);
  // Each band reads its margins again, so they are only as short as filling the GPU takes.
  const Pieces pieces(pass, kChannels, most_warps - 1, 64, kEnoughBlocks);
  const int warps = pieces.strip_width / kPatchColumns + 1;
  return launch(blur_kernel<T, kChannels, kInput>,
                {pieces.count, warps * kWarpSize, warps * bytes_per_warp}, stream, pass, pieces,
                means);
}

template <class T, int kChannels, Input kInput = Input::kAny>
cudaError_t run_pass_in(cudaStream_t stream, const Pass& pass, DeviceArray workspace) {
  const Pieces pieces(pass, kChannels, 1, 8, kEnoughWarps);
  Grid grid = {ceil_div(pieces.count, kWarpsPerBlock), kWarpsPerBlock * kWarpSize};
  T* means = nullptr;
  if (color::has_mean(pass.before_blur)) {
    const int64_t count = pass.images * pass.channels;
    const T per_pixel = 1.0 / pass.out.height / pass.out.width;
    means = static_cast<T*>(workspace.data);
    const auto sum_pieces = [&] {
      return launch(sharp_kernel<Phase::kSum, T, kChannels, kInput>, grid, stream, pass, pieces,
                    means + count);
    };
    JAXOPS_RETURN_IF_FAILED(
        find_means(stream, workspace, count, pieces.per_plane(), per_pixel, sum_pieces));
  }
  if (pass.blur.sigma.data) {
    JAXOPS_RETURN_IF_FAILED((launch_blur<T, kChannels, kInput>(stream, pass, means)));
    // The blur's last blocks leave much of the GPU idle, and no image is in both launches.
    grid.overlaps_previous = true;
  }
  return launch(sharp_kernel<Phase::kWrite, T, kChannels, kInput>, grid, stream, pass, pieces,
                means);
}

}  // namespace

cudaError_t run_pass(cudaStream_t stream, const Pass& pass, DeviceArray workspace) {
  if (pass.images == 0 || pass.out.image_stride == 0) return cudaSuccess;
  const bool wide = color::compute_dtype(pass.in.dtype, pass.out.dtype) == DType::kFloat64;
  if (wide) return run_pass_in<double, 1>(stream, pass, workspace);
  if (pass.channels != 3) return run_pass_in<float, 1>(stream, pass, workspace);
  if (pass.in.dtype != DType::kUint8) return run_pass_in<float, 3>(stream, pass, workspace);
  return pass.in.column_stride == 1
             ? run_pass_in<float, 3, Input::kPlanarBytes>(stream, pass, workspace)
             : run_pass_in<float, 3, Input::kInterleavedBytes>(stream, pass, workspace);
}

}  // namespace jaxops::augment
