// A block takes a few square tiles of the result. For each, it brings the box of the canvas that
// the tile reads into shared memory, along the canvas's rows whatever the angle, and samples it
// there. With no cache for the format, or a box that is too large, a warp of threads reads global
// memory for a small patch of the tile at a time. projection.py is the jnp twin.

#include "kernels/augment/colors.cuh"
#include "kernels/augment/pieces.cuh"
#include "kernels/augment/warp_cache.cuh"
#include "kernels/augment/warp_tile.cuh"

namespace jaxops::augment {
namespace {

constexpr int kMostTiles = 8;  // for a block, with a lane to ready each

// What a block knows of its image and its tiles. It lives in shared memory, to spare registers.
template <class Cache>
struct Tiles {
  using T = typename Cache::T;

  struct Job {
    Extent<T> extent;
    Box box;
    Target target;
    int top, left;
    bool is_cached, needs_fill;
    typename Cache::Plan plan;
  };

  // For a whole warp.
  __device__ void prepare(const Stage& stage, const Pieces& pieces, const Piece& piece, int drawn) {
    const Images& out = stage.out;
    const int right = min(int(piece.left) + pieces.strip_width, out.width);
    const int across = (right - int(piece.left) + kTileSide - 1) / kTileSide;
    const Filter filter = stage.warp.interpolations[drawn].filter;
    const Canvas own_canvas(stage, piece.image, piece.channel);
    if (lane() == 0) {
      mapping.prepare(stage, piece.image, filter);
      canvas = own_canvas, interpolation = stage.warp.interpolations[drawn];
      first_channel = piece.channel;
      count = across * ((piece.bottom - piece.top + kTileSide - 1) / kTileSide);
    }
    const int64_t channel = min(piece.channel + lane() % Cache::kChannels, stage.channels - 1);
    const T own_fill = color::read_parameter<T>(stage.warp.fill, piece.image, channel);
    if (lane() < Cache::kChannels) fill[lane()] = own_fill;
    const bool fills = __any_sync(kWholeWarp, own_fill != 0);
    __syncwarp();
    if (lane() >= count) return;
    const int top = piece.top + lane() / across * kTileSide,
              left = piece.left + lane() % across * kTileSide;
    const int rows = min(piece.bottom - top, kTileSide), columns = min(right - left, kTileSide);
    const Extent<T> extent = mapping.extent_of(stage.warp, top, left, rows, columns);
    Box box(extent, filter);
    const typename Cache::Plan plan(stage, own_canvas, box);
    const int64_t start = out.start_of(piece.image) + piece.channel * out.channel_stride +
                          top * out.row_stride + left * out.column_stride;
    const int channels = out.channel_stride == 0
                             ? 1
                             : min(stage.channels - piece.channel, int64_t{Cache::kChannels});
    const Target target(out, start, rows, columns, channels, Cache::kChannels);
    jobs[lane()] = {
        extent, box, target, top, left, Cache::holds(box), fills && !box.is_within(stage.warp),
        plan};
  }

  // Points that lie past the result's edge must stay in the box too.
  template <int kCount = kRun>
  __device__ __forceinline__ Points<T, kCount> points(const Job& job, int first = 0) const {
    return job.extent.confine(mapping.template points<kCount>(job.top, job.left, first));
  }

  template <int kTaps>
  __device__ __forceinline__ void sample(const Cache& cache, const Job& job,
                                         Pixels<T, Cache::kChannels>& pixels) const {
    // A whole run of cubics would overflow the instruction cache, so half a run goes round twice.
    constexpr int kCount = kTaps == 4 ? kRun / 2 : kRun, kDone = kRun - kCount;
#pragma unroll 1
    for (int first = 0; first < kRun; first += kCount) {
      if (kDone > 0) memcpy(pixels[0], pixels[kCount % kRun], kDone * sizeof(pixels[0]));

      const Points<T, kCount> own = points<kCount>(job, first);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        cache.template sample<kTaps>(job.box, Floor<T>(own.x[i]), Floor<T>(own.y[i]),
                                     pixels[kDone + i]);
      }
    }
  }

  __device__ int64_t channel_of(const Stage& stage, int slot) const {
    return Cache::kChannels == 3 ? slot : min(first_channel + slot, stage.channels - 1);
  }

  // The row and the column of one of this thread's pixels.
  __device__ int2 place_of(const Job& job, int i) const {
    const int own = thread_now() % kWarpSize, in_run = thread_now() / kWarpSize * kRun + i;
    return mapping.lanes_go_down ? int2{job.top + own, job.left + in_run}
                                 : int2{job.top + in_run, job.left + own};
  }

  Job jobs[kMostTiles];
  Mapping<T> mapping;
  Canvas canvas;
  int64_t first_channel;
  Interpolation interpolation;
  T fill[Cache::kChannels];
  int count;
};

// The pixels of a tile that is not cached. A warp reads for four rows of eight columns at a time.
template <class T, int kChannels>
struct Gathered {
  template <class Cache>
  __device__ __forceinline__ void load(const Stage& stage, const Tiles<Cache>& tiles,
                                       const typename Tiles<Cache>::Job& job) {
    constexpr int kColumns = kRun;
    const unsigned thread = thread_now(),
                   column = thread / kWarpSize * kColumns + thread % kColumns;
    dispatch(typename Cache::Stored(), stage.in.dtype, [&](auto type) {
      with_taps(tiles.interpolation.filter, [&](auto taps) {
        constexpr int kTaps = decltype(taps)::value, kAtOnce = kTaps == 1 ? 4 : 1;
#pragma unroll kAtOnce
        for (int top = 0; top < kTileSide; top += kWarpSize / kColumns) {
          const int row = top + thread % kWarpSize / kColumns;
          const auto point =
              job.extent.confine(tiles.mapping.point(job.top + row, job.left + column));
          T pixel[kChannels];
          tiles.canvas.template gather<kTaps, typename decltype(type)::type>(
              stage, point, job.target.channels, pixel);
#pragma unroll
          for (int c = 0; c < kChannels; ++c) values[c][row][column] = pixel[c];
        }
      });
    });
  }

  __device__ __forceinline__ void read(bool lanes_go_down, Pixels<T, kChannels>& pixels) const {
    const unsigned thread = thread_now(), own = thread % kWarpSize,
                   first = thread / kWarpSize * kRun;
    each_value(pixels, [&](T& value, int i, int c) {
      value = lanes_go_down ? values[c][own][first + i] : values[c][first + i][own];
    });
  }

  T values[kChannels][kTileSide][kTileSide + 1];
};

// With ByteFormat the result is uint8 and is not recoloured, which spares instructions.
template <class Cache, class Format>
__global__ void __launch_bounds__(kTileThreads, Cache::kResidentBlocks)
    warp_kernel(const __grid_constant__ Stage stage, const __grid_constant__ Pieces pieces,
                const typename Cache::T* means) {
  using T = typename Cache::T;
  constexpr int kChannels = Cache::kChannels;
  __shared__ union {
    Cache cache;
    Gathered<T, kChannels> gathered;
  } input;
  __shared__ Tiles<Cache> tiles;
  __shared__ Colors<T, kChannels> colors;
  const Piece piece(stage, pieces, blockIdx.x);
  const int drawn = min(detour_drawn(stage, piece.image), kMaxInterpolations - 1);
  if (drawn < 0 || !is_on_route(stage, piece.image)) return;
  if (const int warp = warp_in_block(); warp == 0) {
    tiles.prepare(stage, pieces, piece, drawn);
  } else if (warp == 1 && !Format::kSaturates) {
    colors.prepare(stage, piece.image, piece.own_means(stage, means));
  }
  __syncthreads();

#pragma unroll 1
  for (int number = 0; number < tiles.count; ++number) {
    const auto& job = tiles.jobs[number];
    Pixels<T, kChannels> pixels;
    if (!Cache::kExists || !job.is_cached) {
      input.gathered.load(stage, tiles, job);
      __syncthreads();
      input.gathered.read(tiles.mapping.lanes_go_down, pixels);
    } else if constexpr (Cache::kExists) {
      input.cache.load(stage, job.box, job.plan);
      __syncthreads();
      with_taps(tiles.interpolation.filter, [&](auto taps) {
        tiles.template sample<decltype(taps)::value>(input.cache, job, pixels);
      });
    }
    if (job.needs_fill) {
      const auto points = tiles.points(job);
      with_taps(tiles.interpolation.filter, [&](auto taps) {
        add_fill<decltype(taps)::value>(stage.warp, points, tiles.fill, pixels);
      });
    }
    if constexpr (Format::kSaturates) {
      if (job.needs_fill || tiles.interpolation.filter == Filter::kCubic) {
        each_value(pixels, [](T& value, int, int) { value = __saturatef(value); });
      }
    } else {
      if (tiles.interpolation.clip) {
        each_value(pixels, [](T& value, int, int) { value = clamp<T>(value, 0, 1); });
      }
      colors.template run<false>(
          stage, colors.before, colors.all, pixels,
          [&](int slot) { return tiles.channel_of(stage, slot); },
          [&](int i, int) { return tiles.place_of(job, i); });
    }
    write_through_tile<Format>(stage.out, job.target, pixels, tiles.mapping.lanes_go_down);
  }
}

template <class Cache, class Format = color::AnyFormat<typename Cache::T>>
cudaError_t launch_warp(cudaStream_t stream, const Stage& stage, const void* means) {
  // A block readies its image once, so it takes several tiles unless the GPU would idle.
  constexpr int kEnoughBlocks = 2048;
  const int64_t across = ceil_div(stage.out.width, kTileSide);
  const int64_t down = ceil_div(stage.out.height, kTileSide);
  const int64_t tiles = stage.images * ceil_div(stage.channels, Cache::kChannels) * down * across;
  const int in_block = std::clamp<int64_t>(tiles / kEnoughBlocks, 1, kMostTiles);
  const int in_strip = even_part(across, in_block);
  Pieces pieces(stage, Cache::kChannels, stage.out.width, in_strip * kTileSide);
  pieces.cut_bands(stage, even_part(down, in_block / in_strip) * kTileSide);
  const Grid grid = {pieces.count, kTileThreads, tile_bytes(stage.out.dtype, Cache::kChannels)};
  return launch(warp_kernel<Cache, Format>, grid, stream, stage, pieces,
                static_cast<const typename Cache::T*>(means));
}

auto launcher_for(const Stage& stage) {
  const bool is_bytes = stage.in.dtype == DType::kUint8;
  const bool is_shorts = stage.detour.canvas.data && stage.in.dtype == DType::kUint16;
  if (stage.in.dtype == DType::kFloat64) return launch_warp<NoCache<double, 1>>;
  if (stage.channels == 1)
    return is_bytes ? launch_warp<ByteCache<1>> : launch_warp<NoCache<float, 1>>;
  if (stage.channels == 3) {
    if (is_bytes && stage.out.dtype == DType::kUint8 && stage.colors.all == 0) {
      return launch_warp<ByteCache<3>, color::ByteFormat>;
    }
    return is_bytes    ? launch_warp<ByteCache<3>>
           : is_shorts ? launch_warp<ShortCache>
                       : launch_warp<NoCache<float, 3>>;
  }
  return stage.channels == 4 && is_bytes ? launch_warp<ByteCache<4>>
                                         : launch_warp<NoCache<float, 4>>;
}

}  // namespace

cudaError_t run_warp(cudaStream_t stream, Stage stage, const void* means) {
  if (stage.detour.canvas.data) stage.in = stage.detour.canvas, stage.geometry = {};
  return launcher_for(stage)(stream, stage, means);
}

}  // namespace jaxops::augment
