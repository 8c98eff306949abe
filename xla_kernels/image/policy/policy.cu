// A policy's rounds go from one intermediate of bytes to the other, and the last one to the result.
// Each is two launches: one for the histograms that it needs, and one that branches on an image's
// op.
#include "image/histogram/tally.cuh"
#include "image/launchers.h"
#include "image/pieces.cuh"
#include "image/policy/reader.cuh"
#include "image/policy/sink.cuh"

namespace jaxops::image {
namespace {

using tone::kLevels;

constexpr int kWarps = 4, kMostHistogramThreads = 512;

__device__ uint32_t* pixels_of(const Stage& stage, int64_t image, int round) {
  const GlobalOp& global_op = stage.global_op;
  return static_cast<uint32_t*>(round % 2 ? global_op.spare : global_op.intermediate.data) +
         image * (global_op.intermediate.image_stride / 4);
}

__device__ uint32_t* histograms_of(const Stage& stage, int64_t image) {
  return static_cast<uint32_t*>(stage.global_op.tallies) + image * 3 * kLevels;
}

// Each image's vectors of four pixels, in equal parts for its blocks.
struct Shares {
  explicit Shares(const Stage& stage) : in_row(stage.global_op.intermediate.row_stride / 16) {
    constexpr int64_t kLeast = 2048, kMost = 16384, kEnoughBlocks = 1024;
    const int vectors = in_row.value() * stage.out.height;
    const int64_t most = std::clamp(stage.images * vectors / kEnoughBlocks, kLeast, kMost);
    in_block = even_part(vectors, most);
    blocks = Divisor<int64_t>(ceil_div(vectors, in_block));
  }

  Divisor<int> in_row;
  int in_block;
  Divisor<int64_t> blocks;
};

__global__ void __launch_bounds__(kMostHistogramThreads)
    policy_histogram_kernel(const __grid_constant__ Stage stage, const Shares shares,
                            const tone::Copies copies, int launch) {
  let_next_kernel_start();
  const auto [image, part] = shares.blocks.divide(blockIdx.x);
  const Round round(stage, image, launch);
  if (round.number < 0 || !needs_histogram(round.leader)) return;
  const tone::Tally<uint32_t> tally(copies);
  uint32_t* counts = tally.own(0);
  const auto count = [&](uint32_t pixel) {
    const auto add = [&](int cell) { atomicAdd(counts + cell * tally.to_next_cell(), 1); };
    if (round.leader == PolicyOp::kContrast) return add(grey_level(pixel));
#pragma unroll
    for (int c = 0; c < 3; ++c) add(c * kLevels + level_in(pixel, c));
  };
  const uint4* vectors = reinterpret_cast<const uint4*>(pixels_of(stage, image, round.number));
  const auto [width, height] = extent_of(stage, stage.policy.extent, image);
  const int begin = part * shares.in_block,
            end = min(begin + shares.in_block, height * shares.in_row.value());
  // A row's last vector may hold padding, which was never written.
  const int whole = width / 4;
  constexpr int kAtOnce = 8;
#pragma unroll 1
  for (int first = begin + threadIdx.x; first < end; first += kAtOnce * blockDim.x) {
    uint4 loaded[kAtOnce];
    bool is_whole[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int at = first + i * blockDim.x;
      is_whole[i] = at < end && shares.in_row.divide(at).remainder < whole;
      if (is_whole[i]) loaded[i] = __ldg(vectors + at);
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      if (is_whole[i])
        count(loaded[i].x), count(loaded[i].y), count(loaded[i].z), count(loaded[i].w);
    }
  }
  for (int row = shares.in_row.quotient(begin) + threadIdx.x; row < shares.in_row.quotient(end);
       row += blockDim.x) {
    const auto* rest =
        reinterpret_cast<const uint32_t*>(vectors + row * shares.in_row.value() + whole);
    for (int i = 0; i < width % 4; ++i) count(rest[i]);
  }
  tally.add_to(histograms_of(stage, image), shares.blocks.value() == 1);
}

// A warp goes down a strip. Those of a block have the same image, and share its table.
template <bool kFilters>
__global__ void __launch_bounds__(kWarps* kWarpSize, kFilters ? 6 : 8)
    policy_kernel(const __grid_constant__ Stage stage, const __grid_constant__ Pieces pieces,
                  const Divisor<int64_t> blocks, int launch) {
  __shared__ union {
    Patch<RgbLanes> patch;
    uint32_t box[kFilters ? kBoxRows * kBoxPitch : kRun * kPatchColumns];
  } of_warps[kWarps];
  __shared__ alignas(8) uint8_t tables[3][kLevels];
  __shared__ Points<3> points;
  __shared__ LevelScale scale;
  const auto [image, block] = blocks.divide(blockIdx.x);
  const Round round(stage, image, launch);
  // Only those that need a histogram wait for it, and one more for the sake of what follows.
  const bool waits = round.number >= 0 && needs_histogram(round.leader);
  if (waits || blockIdx.x == gridDim.x - 1) wait_for_previous_kernel();
  if (round.number < 0) return;
  const int warp = warp_in_block(), own = block * kWarps + warp;
  const bool is_last = launch == stage.policy.slots - 1, has_table = round.has_table();
  const Piece piece(stage, pieces, min(own, pieces.per_plane() - 1));
  const PolicyReader reader(stage, pixels_of(stage, image, round.number), image, round, piece.left);
  reader.prefetch(piece.top);
  if (warp == 3) {
    if (is_last)
      points.prepare(stage, image), points.choose_forms(stage, points.before),
          scale.prepare(points);
  } else if (has_table) {
    const float* amounts = values_of<float>(stage.policy.amounts, image);
    table_of(round, amounts, histograms_of(stage, image), warp).store(tables[warp]);
  }
  __syncthreads();
  if (own >= pieces.per_plane()) return;

  auto& shared = of_warps[warp];
  const RgbSink sink(stage.out, image, piece.left);
  const uint32_t offsets = offsets_of_values(sink, stage.out);
  const int column = piece.left + lane(), pitch = stage.global_op.intermediate.row_stride;
  uint32_t* next = pixels_of(stage, image, round.number + 1) + column;
#pragma unroll 1
  for (int top = piece.top; top < piece.bottom; top += kRun) {
    if (top + kRun < piece.bottom) reader.prefetch(top + kRun);
    PolicyReader::Words words;
    reader.read<kFilters>(top, shared.box, words);
    if (has_table) {
#pragma unroll
      for (uint32_t& word : words) {
        const auto level = [&](int c) { return tables[c][level_in(word, c)]; };
        word = pixel_of(level(0), level(1), level(2));
      }
    }
    if (!is_last) {
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if (column < stage.out.width && i < piece.bottom - top)
          __stwb(advance_fused(next, top + i, pitch), words[i]);
      }
      continue;
    }
    if (scale.covers(top, piece.left)) {
      write_levels(sink, offsets, scale, words, shared.box, top, piece.bottom - top);
      continue;
    }
    Pixels<float, 3> pixels;
    each_value(pixels,
               [&](float& value, int i, int c) { value = color::byte_to_unit(words[i], c); });
    points.apply(stage, /*is_after_split=*/true, /*are_finite=*/true, pixels,
                 [&](int) { return Spot{{top, column}}; });
    sink.put(pixels, shared.patch.scratch(), top, piece.bottom - top);
  }
}

}  // namespace

cudaError_t launch_policy(cudaStream_t stream, const Stage& stage) {
  const Shares shares(stage);
  const tone::Copies copies(3 * kLevels, sizeof(uint32_t), 3 * 4 * int64_t{shares.in_block});
  const int threads = shares.in_block < 2048 ? 128 : kMostHistogramThreads;
  JAXOPS_RETURN_IF_FAILED(copies.allow(policy_histogram_kernel));
  constexpr int kMostPatches = 8, kEnoughWarps = 16384;
  Pieces pieces(stage, 3, stage.out.width, kPatchColumns);
  pieces.cut_bands(stage, kMostPatches, kEnoughWarps);
  const Divisor<int64_t> blocks(ceil_div(pieces.per_plane(), kWarps));
  for (int number = 0; number < stage.policy.slots; ++number) {
    if (shares.blocks.value() > 1) {
      const size_t bytes = stage.images * 3 * kLevels * sizeof(uint32_t);
      JAXOPS_RETURN_IF_FAILED(cudaMemsetAsync(stage.global_op.tallies, 0, bytes, stream));
    }
    JAXOPS_RETURN_IF_FAILED(launch(policy_histogram_kernel,
                                   {stage.images * shares.blocks.value(), threads, copies.bytes},
                                   stream, stage, shares, copies, number));
    JAXOPS_RETURN_IF_FAILED(
        launch(stage.policy.filters ? policy_kernel<true> : policy_kernel<false>,
               {stage.images * blocks.value(), kWarps * kWarpSize, 0, /*overlaps_previous=*/true},
               stream, stage, pieces, blocks, number));
  }
  return cudaSuccess;
}

}  // namespace jaxops::image
