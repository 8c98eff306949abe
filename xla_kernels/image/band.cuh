// The band kernel. A block sets up once, and goes down a band of one image a patch at a time:
// through a reader, point ops, a stencil, more point ops and a sink. With next to nothing between
// them, a reader may stream its rows straight to a sink.
#pragma once

#include "image/point/points.cuh"
#include "image/read/copy.cuh"
#include "image/read/few_taps.cuh"
#include "image/read/many_taps.cuh"
#include "image/row_sink.cuh"
#include "image/sink.cuh"
#include "image/stencil/ring.cuh"
#include "image/stencil/sliding.cuh"

namespace jaxops::image {

struct BandJob {
  Pieces pieces;
  Sums sums;
  int most_taps;            // for a reader of few
  int rows_at, stencil_at;  // in shared memory, after the reader's part for each warp
  Launch::Share share;
  bool awaits_sums;
  int wide_reach;  // Images whose stencil reaches less far wait for a second pass over the pieces.
  int64_t blocks;  // that have a piece, in both passes
};

// The places from `first` on, in a plane's row.
template <class Lanes>
__device__ __forceinline__ Places<Lanes> places_from(int64_t first, const Pieces& pieces,
                                                     const Piece& piece) {
  if constexpr (Lanes::kIsPixel) return {{int(first)}};
  Places<Lanes> places;
  auto [column, channel] = pieces.group.divide(first);
#pragma unroll
  for (int p = 0; p < Lanes::kPlaces; ++p) {
    places.columns[p] = column, places.channels[p] = piece.channel + channel;
    if (++channel == pieces.group.value()) channel = 0, ++column;
  }
  return places;
}

// For a whole warp, once the launch that sums has ended.
template <int kChannels>
__device__ void find_means(const Stage& stage, const Sums& sums, int64_t image,
                           float (&means)[kChannels]) {
  const float* own = sums.data + image * sums.blocks_per_image * kChannels;
  double totals[kChannels] = {};
#pragma unroll 1
  for (int block = lane(); block < sums.blocks_per_image; block += kWarpSize) {
    for (int c = 0; c < kChannels; ++c) totals[c] += __ldcg(own + block * kChannels + c);
  }
  const int2 extent = extent_of(stage, stage.points.extent, image);
  const float per_pixel = 1 / (float(extent.y) * extent.x);
  for (int c = 0; c < kChannels; ++c) means[c] = warp_sum(float(totals[c])) * per_pixel;
}

// No block is that large, but the bound sets the registers.
template <class Reader, class Rows, Work kWork>
__global__ void __launch_bounds__(kWarpSize* std::min(Reader::kResidentWarps,
                                                      Rows::kMostResidentWarps),
                                  1)
    band_kernel(const __grid_constant__ Stage stage, const __grid_constant__ BandJob job) {
  using Lanes = typename Reader::Lanes;
  using T = typename Lanes::T;
  constexpr int kSlots = Lanes::kSlots;
  constexpr bool kSums = kWork == Work::kSum, kStreams = kWork == Work::kStream;
  constexpr bool kOnlyWrites = kStreams || kWork == Work::kWrite,
                 kHasStencil = !kSums && !kOnlyWrites;
  constexpr bool kHasPoints = std::is_same_v<T, float>;
  __shared__ Axes<T> axes;
  __shared__ Points<kSlots> points;
  __shared__ JoinedLine lines[3];  // for a stream
  __shared__ typename Rows::Shared of_stencil;
  const Pieces& pieces = job.pieces;

  // A launch that overlaps has a block more, so that it doesn't end before the one before it. If
  // that is the launch that sums, the next one starts only when this block has ended.
  if (blockIdx.x < job.blocks || !job.awaits_sums) let_next_kernel_start();
  if (blockIdx.x == job.blocks) return wait_for_previous_kernel();
  const bool is_second_pass = kHasStencil && blockIdx.x >= pieces.count;
  // The next launch starts on the images that are then still in the cache.
  const int index =
      kSums ? pieces.count - 1 - blockIdx.x : blockIdx.x - is_second_pass * pieces.count;
  const Piece piece(stage, pieces, index);
  const int image = piece.image, height = stage.out.height, width = stage.out.width;
  const Reach drawn = kSums ? Reach{} : reach_of<T>(stage.stencil, image);
  if (!is_on_route(stage, image) || drawn.is_on != kHasStencil ||
      (kHasStencil && (drawn.down < job.wide_reach) != is_second_pass) ||
      (kOnlyWrites && (global_op_drawn(stage, image) >= 0) != stage.is_for_global_op)) {
    return;
  }
  const Reach reach = kHasStencil ? drawn : Reach{};
  const int warp = warp_in_block(), warps = blockDim.x / kWarpSize;
  axes.prepare(stage, image);
  if (kOnlyWrites && job.share != Launch::kAll) {
    __syncthreads();
    if (axes.has_few_taps(stage.geometry) != (job.share == Launch::kWithFewTaps)) return;
  }
  if (kHasPoints && warp == warps - 1) {
    points.prepare(stage, image);
    if constexpr (kStreams) {
      if (lane() < 3) lines[lane()] = JoinedLine(points, 0, lane());
    }
  }
  if (warp == warps / 2) of_stencil.prepare(stage, image, reach);
  __syncthreads();
  if (kSums && points.before_mean < 0) return;

  // An image that is mostly padding has all its work in a few patches, and the rest of the GPU
  // would wait for them. So there the bands take patches in turns.
  const bool in_turns = !kHasStencil && 2 * (axes.rows.end - axes.rows.begin) < height;
  const int to_next_patch = in_turns ? pieces.bands.value() : 1;
  const int top = in_turns ? piece.top / pieces.band_height * kRun : piece.top;
  const int bottom = in_turns ? height : piece.bottom;
  const int lead = runs_for(reach.down) * kRun;  // rows that are read before any result is due
  const int first_row = top - Rows::rows_above(reach);
  const auto row_at = [&](int done) {
    const int row =
        min(first_row + done + (done & -kRun) * (to_next_patch - 1), bottom - 1 + reach.down);
    return kHasStencil ? fold(max(row, top - reach.down), height, stage.stencil.edge) : row;
  };

  // Places that no result needs repeat the last one that does, which costs no more loads.
  const int64_t end = piece.left + pieces.strip_width;
  const int right =
      !kHasStencil ? width : min(int(Lanes::kIsPixel ? end : pieces.group.quotient(end)), width);
  const auto written = [&] {
    const unsigned thread = Lanes::kPlaces > 1 ? threadIdx.x : thread_now();
    return places_from<Lanes>(piece.left + thread * Lanes::kPlaces, pieces, piece);
  };
  const auto places = [&](bool are_read) {
    Places<Lanes> own = written();
#pragma unroll
    for (int p = 0; p < Lanes::kPlaces; ++p) {
      if (!Lanes::kIsPixel) own.channels[p] = min(own.channels[p], stage.channels - 1);
      if (!are_read) continue;
      int& column = own.columns[p];
      column = min(column - Rows::columns_before(pieces, reach), right - 1 + reach.across);
      if (kHasStencil) column = fold(column, width, stage.stencil.edge);
    }
    return own;
  };
  const bool writes = __any_sync(kWholeWarp, written().columns[0] < right);
  typename Reader::OfThread of_thread;
  const Reading<Reader> reading = {
      axes,
      of_thread,
      reinterpret_cast<typename Reader::Row*>(dynamic_shared() + job.rows_at),
      lead + pieces.band_height + kRun,
      image,
      job.most_taps};
  Reader reader(stage, reading, places(true), row_at);
  if (kHasPoints && !kStreams && warp == warps - 1) {
    float means[Lanes::kIsRgb ? 3 : 1] = {};
    if (!kSums && points.before_mean >= 0) {
      if (job.awaits_sums) wait_for_previous_kernel();
      find_means(stage, job.sums, image, means);
    }
    points.choose_forms(stage,
                        kSums         ? points.before_mean
                        : kHasStencil ? points.before
                                      : points.all,
                        means);
  }
  __syncthreads();
  if (kOnlyWrites && !writes) return;

  Rows rows(stage, pieces, image, reach, of_stencil, dynamic_shared() + job.stencil_at);
  if constexpr (kStreams) {
    const int patches = ceil_div(bottom - top, to_next_patch * kRun);
    const int count = in_turns ? patches * kRun : bottom - top;
    const RowSink sink(stage, axes, lines, image, piece.left + warp * kWarpSize);
    sink.take(rows.scratch().start, [&](auto put) { reader.stream(count, put); });
    return sink.erase(points, top, bottom, to_next_patch * kRun);
  }
  reader.prefetch(0);
  const int last_bottom =
      kSums ? min(bottom, extent_of(stage, stage.points.extent, image).y) : bottom;
  auto sink = [&] {
    if constexpr (kSums) {
      return SumSink<Lanes>(written(), extent_of(stage, stage.points.extent, image).x);
    } else if constexpr (Lanes::kIsRgb) {
      return RgbSink(stage.out, image, piece.left + warp * kWarpSize);
    } else {
      return FlatSink<Lanes>(stage, image, written(), right);
    }
  }();
  // A patch goes round twice, so that the point ops before and after the stencil share their code.
  Pixels<T, kSlots> pixels;
  bool is_through = false;
#pragma unroll 1
  for (int done = 0; top + (done - lead) * to_next_patch < last_bottom;) {
    const int row = top + (done - lead) * to_next_patch;
    const bool runs_across = is_through && rows.gives_runs_across();
    if (!is_through) {
      reader.read(done, rows.scratch(), pixels);
      if (__builtin_expect(shows_fill(stage.geometry), false))
        show_fill(stage, axes, image, row_at(done + lane() % kRun), places(true), pixels);
    }
    if constexpr (kHasPoints) {
      points.apply(
          stage, is_through, reader.gives_finite_values() && !is_through, pixels, [&](int slot) {
            const Places<Lanes> own = places(!is_through);
            if (runs_across)
              return Spot{{row + lane() % kRun, own.column(0) - lane() % kRun}, 0, true};
            return Spot{{kHasStencil && !is_through ? first_row + done : row, own.column(slot)},
                        own.channel(slot)};
          });
    }
    if (kHasStencil && !is_through) {
      rows.run(pixels, done >= lead, writes);
      if ((is_through = done >= lead && writes)) continue;
    } else {
      sink.put(pixels, rows.scratch(), row, last_bottom - row, rows.gives_runs_across());
    }
    is_through = false, done += kRun;
  }
  if constexpr (kSums) sink.finish(job.sums.data + int64_t{index} * (Lanes::kIsRgb ? 3 : 1));
}

template <class Reader, Work kWork>
cudaError_t launch_band(cudaStream_t stream, const Launch& its, Sums& sums) {
  using Lanes = typename Reader::Lanes;
  using Ring =
      RingStencil<Lanes,
                  std::conditional_t<kWork == Work::kMedian, TypeList<Median>, SharedStencils>>;
  using Rows = std::conditional_t<
      kWork == Work::kRingStencil || kWork == Work::kMedian, Ring,
      std::conditional_t<kWork == Work::kSlidingStencil, SlidingStencil<Lanes>, NoStencil<Lanes>>>;
  const auto kernel = band_kernel<Reader, Rows, kWork>;
  const Stage& stage = its.stage;
  const int lead =
      std::is_same_v<Rows, NoStencil<Lanes>> ? 0 : runs_for(stage.stencil.radii[0]) * kRun;
  const auto rows_bytes = [&](int height) {
    return (lead + height + kRun) * sizeof(typename Reader::Row);
  };
  constexpr int of_warp = sizeof(typename Reader::OfWarp);

  // It leaves room for two blocks on Hopper.
  int room;
  JAXOPS_RETURN_IF_FAILED(allow_most_shared(kernel, 113 * 1024, room));
  auto [pieces, warps, bytes, enough_warps] =
      Rows::template cut<Reader>(stage, kWork, room - rows_bytes(kMostBandPatches * kRun));
  // Shorter bands are mostly set-up and margins, and pay only while the GPU is not yet full.
  constexpr int kWarpsThatFill = kWork == Work::kSum ? 4000 : 2000;
  // The images with many taps may be few, and have much to do in each patch.
  const bool takes_rest = its.share == Launch::kTheRest;
  const int least = lead ? 5 : takes_rest ? 1 : Reader::kLeastPatches;
  pieces.cut_bands(stage, kMostBandPatches / (kWork == Work::kStream ? 2 : 1),
                   enough_warps * (1 + takes_rest) / warps);
  if (pieces.band_height < least * kRun) pieces.cut_bands(stage, least, kWarpsThatFill / warps);
  if (kWork == Work::kSum) sums.blocks_per_image = pieces.per_plane();
  // In just a few waves of blocks, a wide blur that started late would end long after the rest.
  const int64_t waves = pieces.count * warps / kWarpsThatFill;
  const bool has_two_passes = kWork == Work::kSlidingStencil && 3 <= waves && waves < 8;
  const int rows_at = round_up(warps * of_warp, kVectorBytes);
  const BandJob job = {pieces,
                       sums,
                       its.band.taps,
                       rows_at,
                       int(rows_at + rows_bytes(pieces.band_height)),
                       its.share,
                       its.awaits_sums,
                       has_two_passes ? stage.stencil.radii[0] / 2 + 1 : 0,
                       pieces.count * (1 + has_two_passes)};
  return launch(
      kernel, {job.blocks + its.overlaps, warps * kWarpSize, job.stencil_at + bytes, its.overlaps},
      stream, stage, job);
}

template <Reader kReader, Layout kLayout, Work kWork>
using ReaderOf = std::conditional_t<
    kReader <= Reader::kCopyFine, CopyReader<kLayout, kReader == Reader::kCopyFine>,
    std::conditional_t<kReader <= Reader::kFewTapsOfPlanes,
                       FewTapsReader<kLayout, kReader == Reader::kFewTapsOfPlanes, kWork>,
                       ManyTapsReader<kLayout, kReader == Reader::kManyTapsOfBytes>>>;

// Compiles a kernel for each of those works.
template <Reader kReader, Layout kLayout, Work... kWorks>
bool instances() {
  (band_launchers().emplace(BandKernel{kReader, kLayout, kWorks}.key(),
                            launch_band<ReaderOf<kReader, kLayout, kWorks>, kWorks>),
   ...);
  return true;
}

constexpr Work kWrite = Work::kWrite, kStream = Work::kStream, kSum = Work::kSum,
               kSliding = Work::kSlidingStencil, kRing = Work::kRingStencil;

}  // namespace jaxops::image
