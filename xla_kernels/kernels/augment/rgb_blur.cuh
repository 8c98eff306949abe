// The blur of RGB images.
#pragma once

#include "common/staging.cuh"
#include "kernels/augment/direct.cuh"

namespace jaxops::augment {

using RgbPatch = Patch<float, 3>;

// A block walks down a strip, with a warp for each patch across it and one more for the margins.
// The last few rows of patches stay in a ring. A lane blurs its own column of them downwards, and
// the result takes the oldest row's place, where it is blurred across.
template <class Layout>
__global__ void __launch_bounds__(kMostBlurWarps* kWarpSize, 2)
    rgb_blur_kernel(const __grid_constant__ Stage stage, const __grid_constant__ Pieces pieces,
                    const float* means) {
  __shared__ Colors<float, 3> colors;
  __shared__ Source<Layout> sources[kMostBlurWarps];
  __shared__ BlurWeights<float> weights;
  let_next_kernel_start();
  const Piece piece(stage, pieces, blockIdx.x);
  const int margin = blur_reach<float>(stage.blur, piece.image), runs = runs_for(margin);
  if (runs == 0 || !is_on_route(stage, piece.image)) return;
  const int warp = warp_in_block(), warps = blockDim.x / kWarpSize;
  sources[warp].prepare(stage, piece.image);
  if (warp == 0) {
    colors.prepare(stage, piece.image, piece.own_means(stage, means));
  } else if (warp == 1) {
    weights.prepare(stage.blur, piece.image, margin);
  }
  __syncthreads();

  RgbPatch* ring = reinterpret_cast<RgbPatch*>(dynamic_shared());
  const auto next = [&](int slot) { return slot == runs ? 0 : slot + 1; };
  const int strip_left = piece.left, left = strip_left + warp * kPatchColumns;
  const bool writes = warp < warps - 1 && left < stage.out.width;
  // Columns that no result needs repeat the last one that does, which costs no more loads.
  const int last_column = min(strip_left + pieces.strip_width, stage.out.width) - 1 + margin;
  const Places<Layout> places = {
      {fold(min(left - margin + lane(), last_column), stage.out.width, stage.blur.edge)}};
  Resampler<Layout> resampler(stage, sources[warp], places);
  RgbOutlet outlet(stage.out, piece.image, piece.top, left);
  const auto row_at = [&](int done) {
    return fold(piece.top - margin + done, stage.out.height, stage.blur.edge);
  };
  const auto channel_of = [](int slot) { return slot; };
  // Across, a lane has a run of pixels in one row.
  const int row_of_run = lane() % kPatchRows, column_of_run = lane() / kPatchRows * kRun;

  int slot = 0;
#pragma unroll 1
  for (int top = piece.top - runs * kRun; top < piece.bottom; top += kPatchRows) {
    Pixels<float, 3> pixels;
    RgbPatch& newest = ring[slot * warps + warp];
    resampler.read(top - piece.top + runs * kRun, row_at, pixels, newest.rows[0]);
    colors.run<Layout::kBytes>(stage, 0, colors.before, pixels, channel_of, [&](int i, int) {
      return int2{row_at(top - piece.top + runs * kRun + i), places.column(0)};
    });
    newest.put_column(pixels, false);
    slot = next(slot);
    if (top < piece.top) continue;

    const auto load_down = [&](int run, Pixels<float, 3>& loaded) {
      const RgbPatch& patch =
          ring[(slot + run > runs ? slot + run - runs - 1 : slot + run) * warps + warp];
      each_value(loaded, [&](float& value, int i, int c) {
        value = patch.rows[i][c * kPatchColumns + lane()];
      });
    };
    convolve(margin, load_down, weights.loader(0), pixels);
    RgbPatch* oldest = ring + slot * warps + warp;
    oldest->put_column(pixels, false);
    __syncthreads();
    const auto load_across = [&](int run, Pixels<float, 3>& loaded) {
      const unsigned column = column_of_run + run * kRun;
      const float* row = oldest[column / kPatchColumns].rows[row_of_run];
      float planes[3][kRun];
#pragma unroll
      for (int c = 0; c < 3; ++c)
        load_run(row + c * kPatchColumns + column % kPatchColumns, planes[c]);
      each_value(loaded, [&](float& value, int i, int c) { value = planes[c][i]; });
    };
    if (writes) convolve(margin, load_across, weights.loader(1), pixels);
    __syncthreads();
    if (writes) {
      colors.run<Layout::kBytes>(
          stage, colors.before, colors.all, pixels, channel_of,
          [&](int i, int) { return int2{top + row_of_run, left + column_of_run + i}; });
      oldest->put_run(pixels, RgbPatch::interleaves(stage.out), row_of_run, column_of_run);
      outlet.write(*oldest, piece.bottom - top);
    }
  }
}

template <class Layout>
cudaError_t launch_rgb_blur(cudaStream_t stream, const Stage& stage, const float* means) {
  int most_bytes;
  JAXOPS_RETURN_IF_FAILED(allow_shared_memory(rgb_blur_kernel<Layout>, most_bytes));
  const int runs = runs_for(std::max(stage.blur.vertical_radius, stage.blur.horizontal_radius));
  const int bytes_per_warp = (runs + 1) * sizeof(RgbPatch);
  const int most_warps = std::min(most_bytes / bytes_per_warp, kMostBlurWarps);
  const int warps = even_part(ceil_div(stage.out.width, kPatchColumns), most_warps - 1) + 1;
  Pieces pieces(stage, 3, stage.out.width, (warps - 1) * kPatchColumns);
  pieces.cut_bands(stage, kMostBlurPatches, kEnoughBlurBlocks);
  // Bands this short are mostly margins, and pay only while the GPU is not yet full.
  constexpr int kFewPatches = 3;
  if (pieces.band_height < kFewPatches * kPatchRows) {
    pieces.cut_bands(stage, kFewPatches, kEnoughBlurBlocks / 4);
  }
  return launch(rgb_blur_kernel<Layout>, {pieces.count, warps * kWarpSize, warps * bytes_per_warp},
                stream, stage, pieces, means);
}

}  // namespace jaxops::augment
