// A stage that walks is up to three launches, which overlap: one sums the images that need a mean,
// one writes those that are blurred, and one the others.
#pragma once

#include "common/staging.cuh"
#include "kernels/augment/outlet.cuh"
#include "kernels/augment/pieces.cuh"
#include "kernels/augment/walk_blur.cuh"
#include "kernels/augment/walk_colors.cuh"
#include "kernels/augment/walk_readers.cuh"

namespace jaxops::augment {

enum class WalkJob { kSum, kBlur, kWrite };

// Each block of the first launch leaves a sum for each channel.
struct WalkSums {
  float* data;
  int per_image;
  bool are_awaited;  // whether this launch comes straight after that one
};

// For a place that is less than the size past an edge.
__device__ inline int reflect(int at, int size) { return size - 1 - abs(size - 1 - abs(at)); }

// For a whole warp, once the first launch has ended.
template <int kChannels>
__device__ void work_in_means(const Stage& stage, const WalkSums& sums,
                              Colors<float, kChannels>& colors) {
  const float* own = sums.data + colors.image * sums.per_image * kChannels;
  double totals[kChannels] = {};
#pragma unroll 1
  for (int piece = lane(); piece < sums.per_image; piece += kWarpSize) {
    for (int c = 0; c < kChannels; ++c) totals[c] += __ldcg(own + piece * kChannels + c);
  }
  const float per_pixel = 1 / (float(stage.out.height) * stage.out.width);
  color::Ready<float>& turn = colors.turns[colors.before_mean];
  float means[3];
  for (int c = 0; c < kChannels; ++c) means[c] = warp_sum(float(totals[c])) * per_pixel;
  if (kChannels == 3 && turn.kind == color::Kind::kContrastAboutGrey) {
    means[0] = means[1] = means[2] = color::grey(means);
  }
  if (lane() > 0) return;
  for (int c = 0; c < kChannels; ++c) turn.b[c] = means[c];
}

// Writes a warp's patches, one below another.
template <int kChannels>
class WalkOutlet {
  using Grey = Flat<float, 1>;

 public:
  __device__ __forceinline__ WalkOutlet(const Stage& stage, int64_t image, int top, int left)
      : out_(stage.out), outlet_([&] {
          if constexpr (kChannels == 3) {
            return RgbOutlet(stage.out, image, top, left);
          } else {
            return FlatOutlet<Grey>(stage, image, top, {{left + lane()}, {0}}, stage.out.width);
          }
        }()) {}

  __device__ __forceinline__ void write(Pixels<float, kChannels>& pixels,
                                        Patch<float, kChannels>& tile, int rows_left) {
    if constexpr (kChannels == 3) {
      __syncwarp();
      tile.put_column(pixels, tile.interleaves(out_));
      outlet_.write(tile, rows_left);
    } else {
      outlet_.write(pixels, rows_left);
    }
  }

 private:
  const Images& out_;
  std::conditional_t<kChannels == 3, RgbOutlet, FlatOutlet<Grey>> outlet_;
};

// As Pieces, for one plane and in fewer instructions.
struct WalkPieces {
  int strip_width, band_height, count;
  Divisor<int> strips, per_image;
};

// The blur turns its rows in two buffers, so that one barrier serves for each patch.
constexpr int four_columns_for(int warps) { return (warps * kWarpSize + 2 * kWalkMargin) / 4; }

template <WalkJob kJob, int kChannels>
constexpr int walk_shared_bytes(int warps) {
  return warps * sizeof(Patch<float, kChannels>) +
         (kJob == WalkJob::kBlur) * 2 * four_columns_for(warps) * sizeof(FourColumns<kChannels>);
}

// No block is that large, but the bound sets the registers.
template <WalkJob kJob, int kChannels>
constexpr int kResidentWalkThreads =
    kWarpSize *
    (kChannels == 3 ? (kJob == WalkJob::kBlur ? 16 : 28) : (kJob == WalkJob::kBlur ? 28 : 32));

template <WalkJob kJob, class Reader>
__global__ void __launch_bounds__(kResidentWalkThreads<kJob, Reader::kChannels>, 1)
    walk_kernel(const __grid_constant__ Stage stage, const WalkPieces pieces, const WalkSums sums) {
  constexpr int kChannels = Reader::kChannels;
  constexpr bool kSums = kJob == WalkJob::kSum, kBlurs = kJob == WalkJob::kBlur;
  __shared__ WalkColors<kChannels> colors;
  __shared__ WalkAxes axes;
  __shared__ typename Reader::Shared of_reader;
  __shared__ WalkWeights weights;
  // The last launch relies on the blur's to have waited for the sums.
  const auto follow_previous_launch = [&] {
    if (sums.are_awaited) wait_for_previous_kernel();
    if (kJob != WalkJob::kWrite) let_next_kernel_start();
  };
  // It has a block more, so that it doesn't end before the blur.
  if (kJob == WalkJob::kWrite && blockIdx.x == pieces.count) return wait_for_previous_kernel();
  if (kSums) follow_previous_launch();
  // The next launch starts on the images that are then still in the cache.
  const int piece = kSums ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const int image = pieces.per_image.quotient(piece);
  const auto [band, strip] = pieces.strips.divide(piece - image * pieces.per_image.value());
  const int width = stage.out.width, height = stage.out.height;
  const int left = strip * pieces.strip_width, top = band * pieces.band_height;
  const int bottom = min(top + pieces.band_height, height);
  const int reach = !kSums && stage.blur.sigma.data ? blur_reach<float>(stage.blur, image) : 0;
  if (!is_on_route(stage, image) || (reach > 0) != kBlurs) return follow_previous_launch();

  const int warp = warp_in_block(), warps = blockDim.x / kWarpSize;
  if (threadIdx.x < 2) {
    (threadIdx.x ? axes.columns : axes.rows) =
        FilteredAxis<float>(Axis(stage, image, threadIdx.x), stage.geometry);
  }
  if (warp == warps - 1) colors.prepare(stage, image, nullptr);
  if (kBlurs && warp == warps / 2) weights.prepare(stage.blur, image, reach);
  __syncthreads();
  if (kSums && colors.before_mean < 0) return;

  // A block that has the whole width mirrors its own columns. Otherwise it reads margins too.
  const bool mirrors = pieces.strips.value() == 1;
  const int own_left = left + warp * kWarpSize;
  const int lead = kBlurs ? runs_for(reach) * kRun : 0;  // rows before the first that is finished
  const auto column = [&] {
    const int own = left + thread_now();
    if (!kBlurs || mirrors) return min(own, width - 1);
    return reflect(min(own - kWalkMargin, width - 1 + kMostWalkRadius), width);
  };
  const auto row_at = [&](int done) {
    if (!kBlurs) return min(top + done, bottom - 1);
    return reflect(clamp(top + reach - lead + done, top - reach, bottom - 1 + reach), height);
  };
  const int rows = lead + bottom - top;
  const Reader reader(stage, axes, of_reader, image, column(), (rows + 2 * kRun - 1) & -kRun,
                      row_at);
  if (!kSums) follow_previous_launch();
  if (warp == warps - 1) {
    if (!kSums && colors.before_mean >= 0) work_in_means(stage, sums, colors);
    colors.choose_forms();
  }
  __syncthreads();

  Pixels<float, kChannels> pixels;
  auto* tiles = reinterpret_cast<Patch<float, kChannels>*>(dynamic_shared());
  auto& tile = tiles[warp];
  const auto read = [&](int done) {
    reader.read(done, tile, pixels);
    if (__builtin_expect(stage.geometry.fill.data && stage.geometry.edge == Edge::kConstant,
                         false)) {
      show_fill(stage, axes, image, column(), [&](int i) { return row_at(done + i); }, pixels);
    }
  };
  const auto first_colors = colors.run_of(0, kSums    ? colors.before_mean
                                             : kBlurs ? colors.before
                                                      : colors.all);
  const auto recolor = [&](auto run) {
    const bool are_floats = Reader::kTakesFloats && stage.in.dtype != DType::kUint8;
    colors.apply(run, are_floats, tile, pixels);
  };

  if constexpr (kSums) {
    __shared__ float of_warps[kChannels][kMostWalkWarps];
    float own[kChannels] = {};
#pragma unroll 1
    for (int done = 0; done < rows; done += kRun) {
      read(done);
      recolor(first_colors);
      if (__builtin_expect(rows - done < kRun, false)) {
        each_value(pixels, [&](float& value, int i, int) { value = i < rows - done ? value : 0; });
      }
      each_value(pixels, [&](float value, int, int c) { own[c] += value; });
    }
    for (int c = 0; c < kChannels; ++c) {
      of_warps[c][warp] = warp_sum(own_left + lane() < width ? own[c] : 0);
    }
    __syncthreads();
    if (threadIdx.x >= kChannels) return;
    float total = 0;
#pragma unroll 1
    for (int i = 0; i < warps; ++i) total += of_warps[threadIdx.x][i];
    sums.data[int64_t{piece} * kChannels + threadIdx.x] = total;
  } else if constexpr (!kBlurs) {
    if (own_left >= width) return;
    WalkOutlet<kChannels> outlet(stage, image, top, own_left);
#pragma unroll 1
    for (int done = 0; done < rows; done += kRun) {
      read(done);
      recolor(first_colors);
      outlet.write(pixels, tile, rows - done);
    }
  } else {
    using Columns = FourColumns<kChannels>;
    WalkOutlet<kChannels> outlet(stage, image, top, own_left);
    const auto last_colors = colors.run_of(colors.before, colors.all);
    BlurDown<kChannels> down;
    // A patch goes round twice, so that the colours before and after the blur share their code.
    bool is_blurred = false;
#pragma unroll 1
    for (int done = 0; done < rows;) {
      if (!is_blurred) read(done);
      recolor(is_blurred ? last_colors : first_colors);
      if (is_blurred) {
        outlet.write(pixels, tile, rows - done);
        is_blurred = false, done += kRun;
        continue;
      }
      Columns* turned =
          reinterpret_cast<Columns*>(tiles + warps) + (done & kRun ? four_columns_for(warps) : 0);
      const int own = thread_now();
      if (!mirrors || own < width) {
        const bool is_left = own <= kMostWalkRadius;
        const int from_edge = is_left ? own : width - 1 - own;
        const bool is_mirrored = mirrors && 0 < from_edge && from_edge <= kMostWalkRadius;
        float* its_column = Columns::column(turned, own + mirrors * kWalkMargin);
        float* mirrored =
            Columns::column(turned, kWalkMargin + (is_left ? -own : width - 1 + from_edge));
        each_value(pixels, [&](float value, int i, int c) {
          its_column[i * Columns::kToNextRow + c * Columns::kToNextChannel] = value;
        });
        down.run(reach, weights, its_column, is_mirrored, mirrored);
      }
      if (done >= lead) __syncthreads();
      is_blurred = done >= lead && own_left < width && warp * kWarpSize < pieces.strip_width;
      if (is_blurred) {
        blur_across(reach, weights, turned + own / kRun * 2, own % kRun,
                    &tile.rows[own % kRun][own % kWarpSize / kRun * kRun]);
        __syncwarp();
      }
      tile.get_column(pixels);
      // Past the width lies stale memory, which must not sway the colours' test for NaNs.
      if (Reader::kTakesFloats && mirrors && own >= width)
        each_value(pixels, [](float& x, int, int) { x = 0; });
      done += is_blurred ? 0 : kRun;
    }
  }
}

template <WalkJob kJob>
Pieces walk_pieces(const Stage& stage) {
  const int across = ceil_div(stage.out.width, kWarpSize);
  const bool has_margins = kJob == WalkJob::kBlur && across > kMostWalkWarps;
  const int warps = even_part(across, kMostWalkWarps - has_margins);
  Pieces pieces(stage, stage.channels, stage.out.width, warps * kWarpSize);
  // Each band of a blur reads its margins again.
  const int enough_warps = kJob == WalkJob::kBlur ? 3500 : kJob == WalkJob::kSum ? 14000 : 28000;
  pieces.cut_bands(stage, kMostWalkPatches, enough_warps / warps);
  // Bands this short are mostly set-up and margins, and pay only while the GPU is not yet full.
  constexpr int kFewPatches = 5, kResidentWarps = 2000;
  if (pieces.band_height < kFewPatches * kPatchRows) {
    pieces.cut_bands(stage, kFewPatches, kResidentWarps / warps);
  }
  return pieces;
}

template <WalkJob kJob, class Reader>
cudaError_t launch_walk(cudaStream_t stream, const Stage& stage, WalkSums sums, bool overlaps) {
  const Pieces pieces = walk_pieces<kJob>(stage);
  const bool has_margins = kJob == WalkJob::kBlur && pieces.strips.value() > 1;
  const int warps = pieces.strip_width / kWarpSize + has_margins;
  const auto kernel = walk_kernel<kJob, Reader>;
  const int bytes = walk_shared_bytes<kJob, Reader::kChannels>(warps);
  if constexpr (kJob == WalkJob::kBlur) {
    constexpr int kMostBytes = walk_shared_bytes<kJob, Reader::kChannels>(kMostWalkWarps);
    JAXOPS_RETURN_IF_FAILED(
        (allow_dynamic_shared<kMostBytes, WalkColors<Reader::kChannels>, WalkAxes,
                              typename Reader::Shared, WalkWeights>(kernel)));
  }
  const int64_t blocks = pieces.count + (kJob == WalkJob::kWrite);
  const WalkPieces own = {pieces.strip_width, pieces.band_height, int(pieces.count),
                          Divisor<int>(pieces.strips.value()), Divisor<int>(pieces.per_plane())};
  return launch(kernel, {blocks, warps * kWarpSize, bytes, overlaps}, stream, stage, own, sums);
}

template <class Reader>
cudaError_t walk(cudaStream_t stream, const Stage& stage, DeviceArray workspace) {
  const bool has_sums = has_mean(stage.colors), has_blur = blurs(stage);
  WalkSums sums = {static_cast<float*>(workspace.data)};
  if (has_sums) {
    sums.per_image = walk_pieces<WalkJob::kSum>(stage).per_plane();
    if (workspace.size < stage.images * sums.per_image * stage.channels) {
      return cudaErrorInvalidValue;
    }
    JAXOPS_RETURN_IF_FAILED((launch_walk<WalkJob::kSum, Reader>(stream, stage, sums, false)));
    sums.are_awaited = true;
  }
  if (has_blur) {
    JAXOPS_RETURN_IF_FAILED((launch_walk<WalkJob::kBlur, Reader>(stream, stage, sums, has_sums)));
    sums.are_awaited = false;
  }
  return launch_walk<WalkJob::kWrite, Reader>(stream, stage, sums, has_sums || has_blur);
}

}  // namespace jaxops::augment
