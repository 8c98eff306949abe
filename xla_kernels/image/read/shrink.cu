// RGB bytes that shrink a lot. The tensor cores filter them across just as they lie in
// memory, with each weight cut into three signed bytes. A block has 32 columns of the result, and
// each of its warps eight of their values. It filters the source rows that a few patches see into
// shared memory, filters down from there, and leaves each patch to a warp to finish.
#include "common/staging.cuh"
#include "common/vector.cuh"
#include "image/launchers.h"
#include "image/pieces.cuh"
#include "image/point/points.cuh"
#include "image/sink.cuh"
#include "image/stencil/stencils.cuh"

namespace jaxops::image {
namespace {

using Tile = Patch<RgbLanes>;

// One product takes kProductRows rows of the source to kProductValues values.
constexpr int kProductRows = 8, kProductValues = 8, kDigits = 3;
constexpr float kUnitWeight = 0x1p22f;
constexpr int kWarps = 3 * kPatchColumns / kProductValues, kThreads = kWarps * kWarpSize;
// A step is what four lanes load of a row at once.
constexpr int kStepBytes = 4 * kVectorBytes, kMostSteps = 4, kMostBytes = kMostSteps * kStepBytes;
constexpr int kMostSourceRows = 160, kMostTiles = 4, kMostTaps = 48, kMostPatches = 32;
constexpr int kLeastTaps = 13;

static_assert(kMostSourceRows % (4 * kProductRows) == 0);

union Room {
  struct {
    alignas(16) float across[kMostSourceRows][Tile::kPitch];  // with the channels apart
    Tile tiles[kMostTiles];
  };
  alignas(16) uint8_t digits[kWarps][kDigits][kProductValues][kMostBytes];  // during the set-up
};

// How many patches a block can take at once, or 0 if it has no room for so many taps. The places
// are at most `spacing` pixels apart.
constexpr int patches_at_once(int taps, int spacing, int steps) {
  const int bytes = 3 * (3 * spacing + taps + 1) + kVectorBytes - 1;
  if (taps > kMostTaps || bytes > steps * kStepBytes) return 0;
  return std::min((kMostSourceRows - taps - 1 + spacing) / (kRun * spacing), int{kMostTiles});
}

// `weights` has two words for each of two sets, in turns. `sums` has two rows for each set.
__device__ inline void multiply(const uint4& weights, uint32_t low, uint32_t high, int (&sums)[4]) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.u8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(weights.x), "r"(weights.y), "r"(weights.z), "r"(weights.w), "r"(low), "r"(high));
}

// A vector from any address. It reads the aligned ones that hold it.
__device__ __forceinline__ uint4 load_shifted(const uint8_t* at) {
  const int offset = misalignment(at);
  const uint4* vectors = reinterpret_cast<const uint4*>(at - offset);
  const uint4 low = __ldg(vectors), high = __ldg(vectors + 1);
  uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = offset & 8 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = offset & 4 ? words[i + 1] : words[i];
  const auto word = [&](int i) { return __funnelshift_r(words[i], words[i + 1], 8 * offset); };
  return {word(0), word(1), word(2), word(3)};
}

// The same, with zeros for what lies outside the array.
__device__ __noinline__ uint4 load_within(const uint8_t* at, const uint8_t* begin,
                                          const uint8_t* end) {
  uint4 bytes = {};
#pragma unroll 1
  for (const uint8_t* own = at + kVectorBytes - 1; own >= at; --own) {
    bytes = {bytes.x << 8 | (begin <= own && own < end ? *own : 0),
             __funnelshift_l(bytes.x, bytes.y, 8), __funnelshift_l(bytes.y, bytes.z, 8),
             __funnelshift_l(bytes.z, bytes.w, 8)};
  }
  return bytes;
}

// A warp's filter across. Four lanes have the weights of each of its values.
template <int kSteps>
class AcrossByProducts {
 public:
  __device__ __forceinline__ AcrossByProducts(const Stage& stage, const Axes<float>& axes,
                                              const Piece& piece, Room& room) {
    const Images& in = stage.in;
    const FilteredAxis<float>& axis = axes.columns;
    const int warp = warp_in_block(), stride = in.column_stride, part = lane() % 4;
    const int value = warp * kProductValues + lane() / 4;
    const int own = stride == 1 ? value : value % 3 * kPatchColumns + value / 3,
              channel = own / kPatchColumns;
    const int column = min(int(piece.left) + own % kPatchColumns, stage.out.width - 1);
    const Taps<float> taps(axis, axis.place(column, stage.geometry.edge), stage.geometry);
    const auto byte_of = [&](int tap) {
      return axis.source(tap) * stride + (stride > 1) * channel;
    };
    const int ends[] = {byte_of(taps.first), byte_of(taps.last - 1)};
    int first = __reduce_min_sync(kWholeWarp, taps.any() ? min(ends[0], ends[1]) : INT_MAX);
    const int last = __reduce_max_sync(kWholeWarp, taps.any() ? max(ends[0], ends[1]) : -1);
    start_ = static_cast<const uint8_t*>(in.data) + in.start_of(piece.image) +
             axes.rows.origin * in.row_stride + (stride == 1) * channel * in.channel_stride;
    first = last < 0 ? 0 : first - misalignment(start_ + first);
    start_ += first + part * kVectorBytes;
    bytes_ = last + 1 - first - part * kVectorBytes;

    auto& digits = room.digits[warp];
#pragma unroll 1
    for (int i = lane(); i < sizeof(digits) / kVectorBytes; i += kWarpSize)
      reinterpret_cast<uint4*>(digits)[i] = {};
    __syncwarp();
#pragma unroll 1
    for (int tap = taps.first + part; tap < taps.last; tap += 4) {
      constexpr uint32_t kHalves = 0x808080;  // They make each byte a digit from -128 to 127.
      const uint32_t all =
          __float2int_rn(axis.weight(tap, taps.centre, stage.geometry) * kUnitWeight) + kHalves ^
          kHalves;
      for (int d = 0; d < kDigits; ++d) digits[d][lane() / 4][byte_of(tap) - first] = all >> 8 * d;
    }
    __syncwarp();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const auto digit = [&](int d) {
        return reinterpret_cast<const uint4*>(digits[d][lane() / 4])[4 * step + part];
      };
      const uint4 low = digit(0), middle = digit(1), high = digit(2);
      weights_[step] = {{low.x, middle.x, low.y, middle.y},
                        {low.z, middle.z, low.w, middle.w},
                        {high.x, high.z, high.y, high.w}};
    }
    place_ = own, factor_ = taps.per_total * (1 / (255 * kUnitWeight));
  }

  // Filters the box's rows from `taps.x` up to `taps.y`.
  __device__ __forceinline__ void run(const Stage& stage, const Axis& rows, int2 taps,
                                      Room& room) const {
    const Images& in = stage.in;
    const int to_next_row = rows.step * int(in.row_stride), count = taps.y - taps.x;
    const uint8_t *first = advance_fused(start_, taps.x, to_next_row),
                  *last = advance_fused(first, count - 1, to_next_row);
    const auto filter = [&](auto at_once, auto load) {
      uint4 pixels[at_once][kSteps] = {};
#pragma unroll 1
      for (int top = 0; top < count; top += at_once * kProductRows) {
        each_value(pixels, [&](uint4& vector, int i, int step) {
          const int row = min(top + i * kProductRows + lane() / 4, count - 1);
          if (step * kStepBytes < bytes_)
            vector = load(advance_fused(first, row, to_next_row) + step * kStepBytes);
        });
#pragma unroll
        for (int i = 0; i < at_once; ++i) {
          multiply_row(pixels[i], &room.across[top + i * kProductRows + lane() % 4 * 2][place_]);
        }
      }
    };
    constexpr std::integral_constant<int, 1> kOne;
    const uint8_t* begin = static_cast<const uint8_t*>(in.data);
    const uint8_t* end = begin + in.start_of(stage.images - 1) + in.image_stride;
    const bool is_near_an_end = std::min(first, last) - begin < kVectorBytes ||
                                end - std::max(first, last) < bytes_ + 2 * kVectorBytes;
    if (__any_sync(kWholeWarp, is_near_an_end)) {
      filter(kOne, [&](const uint8_t* at) { return load_within(at, begin, end); });
    } else if (in.row_stride % kVectorBytes == 0) {
      constexpr int kAtOnce = kSteps == kMostSteps ? 4 : 2;  // what the registers hold
      filter(std::integral_constant<int, kAtOnce>(),
             [](const uint8_t* at) { return __ldg(reinterpret_cast<const uint4*>(at)); });
    } else {
      filter(kOne, [](const uint8_t* at) { return load_shifted(at); });
    }
  }

 private:
  // This lane gets the sums of two rows, and puts them from `target` down.
  __device__ __forceinline__ void multiply_row(const uint4 (&pixels)[kSteps], float* target) const {
    int low[4] = {}, high_of_first[4] = {}, high_of_second[4] = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const uint4& own = pixels[step];
      multiply(weights_[step].first_half, own.x, own.y, low);
      multiply(weights_[step].high, own.x, own.y, high_of_first);
      multiply(weights_[step].second_half, own.z, own.w, low);
      multiply(weights_[step].high, own.z, own.w, high_of_second);
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float total =
          fmaf(high_of_first[i] + high_of_second[2 + i], 65536, low[2 + i] * 256 + low[i]);
      target[i * Tile::kPitch] = total * factor_;
    }
  }

  // For each half of a vector, the two low digits are a product's two sets. The high digits of the
  // two halves share their registers, and each product of those gives one set that counts.
  struct {
    uint4 first_half, second_half, high;
  } weights_[kSteps];
  const uint8_t* start_;  // of this lane's first vector, in the box's first row
  int bytes_;             // from there to the end of what the warp sees
  int place_;             // of this lane's value, in a tile's row
  float factor_;
};

// What a block shares besides its Room.
struct Band {
  Axes<float> axes;
  Points<3> points;
  Taps<float> rows[kMostPatches * kRun];
  float weights[kMostTiles * kRun][kMostTaps + 1];
  int64_t image;
  int left, top, bottom;
};

// Runs the point ops and writes the patch from row `top` on. Out of line, it leaves the weights
// their registers.
__device__ __noinline__ void finish(const Stage& stage, const Band& band, int top, bool is_filtered,
                                    Tile& tile) {
  const Axes<float>& axes = band.axes;
  const Geometry& geometry = stage.geometry;
  const int column = min(band.left + lane(), stage.out.width - 1);
  const auto row_at = [&](int i) { return min(top + i, band.bottom - 1); };
  const uint8_t* source =
      static_cast<const uint8_t*>(stage.in.data) + stage.in.start_of(band.image);
#pragma unroll 1
  for (int i = 0; i < 3 * kRun && !is_filtered; ++i) {
    tile.rows[i / 3][i % 3 * kPatchColumns + lane()] = filter_slowly(
        stage, axes, source + i % 3 * stage.in.channel_stride,
        axes.rows.place(row_at(i / 3), geometry.edge), axes.columns.place(column, geometry.edge));
  }
  Pixels<float, 3> pixels;
  tile.scratch().get(pixels);
  if (geometry.clip) each_value(pixels, [](float& x, int, int) { x = __saturatef(x); });
  if (geometry.fill.data && geometry.edge == Edge::kConstant)
    show_fill(stage, axes, band.image, row_at(lane() % kRun), Places<RgbLanes>{{column}}, pixels);
  band.points.apply(stage, /*is_after_split=*/false, /*are_finite=*/true, pixels,
                    [&](int) { return Spot{{top, column}}; });
  RgbSink(stage.out, band.image, band.left).put(pixels, tile.scratch(), top, band.bottom - top);
}

// A thread has four values of a row.
__device__ __forceinline__ void filter_down(const Band& band, int first_row, int count,
                                            int first_tap, Room& room) {
  using Four = Packed<float, 4>;
  constexpr int kInRow = 3 * kPatchColumns / 4;
  const int part = threadIdx.x % kInRow;
#pragma unroll 1
  for (int row = threadIdx.x / kInRow; row < count; row += kThreads / kInRow) {
    const Taps<float>& taps = band.rows[first_row + row];
    Four sums = {};
#pragma unroll 4
    for (int i = 0; i < taps.count(); ++i) {
      const Four values =
          reinterpret_cast<const Four*>(room.across[taps.first - first_tap + i])[part];
#pragma unroll
      for (int j = 0; j < 4; ++j) sums.values[j] += band.weights[row][i] * values.values[j];
    }
    reinterpret_cast<Four*>(room.tiles[row / kRun].rows[row % kRun])[part] = sums;
  }
}

// The weights of a fourth step leave registers for only one block.
template <int kSteps>
__global__ void __launch_bounds__(kThreads, kSteps < kMostSteps ? 2 : 1)
    shrink_kernel(const __grid_constant__ Stage stage, const __grid_constant__ Pieces pieces,
                  bool takes_all) {
  __shared__ Band band;
  Room& room = *reinterpret_cast<Room*>(dynamic_shared());
  // There is a block more, so that the launch doesn't end before the one that it overlaps.
  if (blockIdx.x == pieces.count) return wait_for_previous_kernel();
  const Piece piece(stage, pieces, blockIdx.x);
  if (!is_on_route(stage, piece.image) ||
      (global_op_drawn(stage, piece.image) >= 0) != stage.is_for_global_op ||
      reach_of<float>(stage.stencil, piece.image).is_on) {
    return;
  }
  band.axes.prepare(stage, piece.image);
  if (threadIdx.x == 0)
    band.image = piece.image, band.left = piece.left, band.top = piece.top,
    band.bottom = piece.bottom;
  __syncthreads();
  const FilteredAxis<float>&rows = band.axes.rows, &columns = band.axes.columns;
  if (!takes_all && band.axes.has_few_taps(stage.geometry)) return;
  const int warp = warp_in_block();
  if (warp == kWarps - 1)
    band.points.prepare(stage, piece.image), band.points.choose_forms(stage, band.points.all);
  const int height = (band.bottom - band.top + kRun - 1) & -kRun;
  static_assert(kMostPatches * kRun <= kThreads);
  if (threadIdx.x < height) {
    const int row = min(band.top + int(threadIdx.x), band.bottom - 1);
    band.rows[threadIdx.x] =
        Taps<float>(rows, rows.place(row, stage.geometry.edge), stage.geometry);
  }
  const auto patches_for = [](const FilteredAxis<float>& axis) {
    const auto in_pixels = [&](int length) {
      return max((length + axis.resized - 1) / axis.resized, 1);
    };
    return patches_at_once(in_pixels(axis.reach), in_pixels(axis.length), kSteps);
  };
  const int at_once = patches_for(columns) > 0 ? patches_for(rows) * kRun : 0;
  if (at_once == 0) {
    __syncthreads();
    for (int done = warp * kRun; warp < kMostTiles && done < height; done += kMostTiles * kRun) {
      finish(stage, band, band.top + done, false, room.tiles[warp]);
    }
    return;
  }
  const AcrossByProducts<kSteps> across(stage, band.axes, piece, room);
  __syncthreads();

#pragma unroll 1
  for (int done = 0; done < height; done += at_once) {
    const int count = min(at_once, height - done);
    const Taps<float>& own = band.rows[done + min(lane(), count - 1)];
    const int2 taps = {__reduce_min_sync(kWholeWarp, own.any() ? own.first : kMaxSide),
                       __reduce_max_sync(kWholeWarp, own.any() ? own.last : 0)};
    if (taps.x < taps.y) across.run(stage, rows, taps, room);
#pragma unroll 1
    for (int i = warp; i < own.count(); i += kWarps) {
      band.weights[lane()][i] = own.weight(own.first + i, rows, stage.geometry);
    }
    __syncthreads();
    filter_down(band, done, count, taps.x, room);
    __syncthreads();
    if (warp * kRun < count)
      finish(stage, band, band.top + done + warp * kRun, true, room.tiles[warp]);
  }
}

bool has_room(const Geometry& geometry, int steps) {
  return patches_at_once(geometry.most_taps, ceil_div(geometry.most_taps, filter_width(geometry)),
                         steps) > 0;
}

}  // namespace

bool is_worth_shrinking(const Geometry& geometry) {
  return kLeastTaps <= geometry.most_taps && has_room(geometry, kMostSteps);
}

cudaError_t launch_shrink(cudaStream_t stream, const Launch& its) {
  const Stage& stage = its.stage;
  Pieces pieces(stage, 3, stage.out.width, kPatchColumns);
  pieces.cut_bands(stage, kMostPatches, /*enough=*/1024);
  const auto kernel = has_room(stage.geometry, kMostSteps - 1) ? shrink_kernel<kMostSteps - 1>
                                                               : shrink_kernel<kMostSteps>;
  JAXOPS_RETURN_IF_FAILED((allow_dynamic_shared<sizeof(Room), Band>(kernel)));
  return launch(kernel, {pieces.count + 1, kThreads, sizeof(Room), its.overlaps}, stream, stage,
                pieces, its.share == Launch::kAll);
}

}  // namespace jaxops::image
