// Bytes that shrink too much to roll. Filtering across first would load each byte by itself,
// several times over. So a warp filters down first, a word at a time and for four rows of the
// result at once, into shared memory, where it then filters across.
#include "kernels/augment/rolling.cuh"
#include "kernels/augment/walk.cuh"

namespace jaxops::augment {
namespace {

constexpr int kRowsAtOnce = 4, kTapsAtOnce = 4, kMostShrink = 9;
constexpr int kLeastTaps = 13;  // With fewer, the direct kernel is as fast.

// How a warp's shared memory is divided, in floats.
struct Room {
  __host__ __device__ explicit Room(const Geometry& geometry)
      : across(geometry.most_taps * kWarpSize),
        down(3 * geometry.most_taps * kRowsAtOnce),
        plane(((kWarpSize / filter_width(geometry) + 1) * geometry.most_taps + 7) & -4) {}

  __host__ __device__ int rows() const { return kRowsAtOnce * 3 * plane; }
  __host__ __device__ int all() const { return rows() + across + down; }

  int across, down;  // weights
  int plane;         // the pixels of a row
};

// Four bytes, or those of them that lie from `first` to `last`.
__device__ __noinline__ uint32_t load_within(const uint8_t* at, const uint8_t* first,
                                             const uint8_t* last) {
  uint32_t word = 0;
  for (int i = 0; i < 4; ++i) word |= first <= at + i && at + i <= last ? at[i] << 8 * i : 0;
  return word;
}

class ShrinkingReader : public WalkReader<3> {
 public:
  static constexpr int kMostWarps = 2, kMostPatches = 8, kResidentWarps = 16;
  static constexpr bool kDrawsCanvases = true;

  struct Shared {
    Taps<float> rows[(kMostPatches + 1) * kRun];
    int places[(kMostPatches + 1) * kRun];
  };

  static __host__ __device__ int bytes_for_warp(const Stage& stage) {
    return Room(stage.geometry).all() * sizeof(float);
  }

  static __device__ bool takes(const Stage& stage, const WalkAxes& axes) {
    return !stage.is_rolled || rolling_taps(stage, axes.rows, axes.columns) == 0;
  }

  // For the whole block, which must then synchronise.
  template <class RowAt>
  __device__ __forceinline__ ShrinkingReader(const Stage& stage, const WalkAxes& axes,
                                             Shared& shared, int64_t image, int column, int count,
                                             RowAt row_at)
      : stage_(stage), axes_(axes), shared_(shared) {
    const Geometry& geometry = stage.geometry;
    const FilteredAxis<float>&rows = axes.rows, &columns = axes.columns;
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += blockDim.x) {
      shared.places[i] = rows.place(row_at(i), geometry.edge);
      shared.rows[i] = Taps<float>(rows, shared.places[i], geometry);
    }
    image_ = static_cast<const uint8_t*>(stage.in.data) + stage.in.start_of(image);
    place_ = columns.place(column, geometry.edge);
    has_room_ = rows.reach <= geometry.most_taps * rows.resized &&
                columns.reach <= geometry.most_taps * columns.resized;
    if (!has_room_) return;
    const Taps<float> own(columns, place_, geometry);
    const int leftmost = columns.source(own.from_left(0, columns));
    taps_ = __reduce_max_sync(kWholeWarp, own.any() ? own.count() : 0);
    left_ = __reduce_min_sync(kWholeWarp, own.any() ? leftmost : kMaxSide);
    width_ = __reduce_max_sync(kWholeWarp, own.any() ? leftmost + own.count() : 0) - left_;
    // A lane with fewer taps reads more, with no weight.
    own_left_ = own.any() ? min(leftmost - left_, width_ - taps_) : 0;
    float* weights = room() + Room(geometry).rows() + lane();
#pragma unroll 1
    for (int i = 0; i < taps_; ++i) {
      const int tap = (left_ + own_left_ + i - columns.origin) * columns.step;
      const bool is_seen = own.first <= tap && tap < own.last;
      weights[i * kWarpSize] = is_seen ? own.weight(tap, columns, geometry) * kByteFactorDown : 0;
    }
  }

  __device__ __forceinline__ void read(int done, Patch<float, 3>&, Pixels<float, 3>& pixels) const {
    // The rows go round, so that the filters are compiled once.
#pragma unroll 1
    for (int half = 0; half < kRun; half += kRowsAtOnce) {
      memcpy(pixels[0], pixels[kRowsAtOnce], kRowsAtOnce * sizeof(pixels[0]));
      read_rows(done + half, reinterpret_cast<float (&)[kRowsAtOnce][3]>(pixels[kRowsAtOnce]));
    }
    __syncwarp();
    if (stage_.geometry.clip) each_value(pixels, [](float& x, int, int) { x = __saturatef(x); });
  }

 private:
  // The filtered rows come first, and lend their place to the tile.
  __device__ float* room() const {
    return reinterpret_cast<float*>(dynamic_shared()) +
           warp_in_block() * Room(stage_.geometry).all();
  }

  // The taps of all the rows from `first` on that are read at once.
  __device__ int2 taps_of(int first) const {
    const Taps<float> own = shared_.rows[first + lane() % kRowsAtOnce];
    return {__reduce_min_sync(kWholeWarp, own.any() ? own.first : kMaxSide),
            __reduce_max_sync(kWholeWarp, own.any() ? own.last : 0)};
  }

  __device__ const uint8_t* start_of(int tap, int plane) const {
    const Images& in = stage_.in;
    return image_ + axes_.rows.source(tap) * in.row_stride + left_ * in.column_stride +
           plane * in.channel_stride;
  }

  __device__ __forceinline__ void read_rows(int first, float (&pixels)[kRowsAtOnce][3]) const {
    each_value(pixels, [](float& value, int, int) { value = 0; });
    if (!has_room_) {
#pragma unroll
      for (int r = 0; r < kRowsAtOnce; ++r) {
        const float3 pixel =
            filter_slowly(stage_, axes_, image_, shared_.places[first + r], place_);
        memcpy(pixels[r], &pixel, sizeof(pixels[r]));
      }
      return;
    }
    const int2 taps = taps_of(first), next = taps_of(first + kRowsAtOnce);
    if (taps_ == 0 || taps.x >= taps.y) return;
    const Room sizes(stage_.geometry);
    float *rows = room(), *across = rows + sizes.rows(), *down = across + sizes.across;
    const Taps<float> own = shared_.rows[first + lane() % kRowsAtOnce];
    __syncwarp();
#pragma unroll 1
    for (int i = lane(); i < ((taps.y - taps.x + kTapsAtOnce - 1) & -kTapsAtOnce) * kRowsAtOnce;
         i += kWarpSize) {
      const int tap = taps.x + i / kRowsAtOnce;
      const bool is_seen = own.first <= tap && tap < own.last;
      down[i] = is_seen ? own.weight(tap, axes_.rows, stage_.geometry) * kByteFactorAcross : 0;
    }
    __syncwarp();

    const int column_stride = stage_.in.column_stride, bytes = width_ * column_stride;
    const int to_next_row = 3 * sizes.plane;
    int starts[3];
#pragma unroll 1
    for (int plane = 0; plane < 3 / column_stride; ++plane) {
      const int2 unseen = next.x < taps.x ? int2{next.x, taps.x} : int2{taps.y, next.y};
#pragma unroll 1
      for (int tap = unseen.x + lane(); tap < unseen.y; tap += kWarpSize) {
        const uint8_t* start = start_of(tap, plane);
#pragma unroll 1
        for (int at = 0; at < bytes + kLineBytes; at += kLineBytes) {
          prefetch_to_l2(start + min(at, bytes - 1));
        }
      }
      const int skipped = filter_down(start_of(taps.x, plane), bytes, taps.y - taps.x, down,
                                      rows + plane * sizes.plane, to_next_row);
#pragma unroll
      for (int c = 0; c < 3; ++c) {
        if (column_stride > 1 || c == plane) {
          starts[c] =
              skipped + own_left_ * column_stride + (column_stride > 1 ? c : c * sizes.plane);
        }
      }
    }
    __syncwarp();
    const float* columns[kRowsAtOnce][3];
    each_value(columns,
               [&](const float*& own, int r, int c) { own = rows + r * to_next_row + starts[c]; });
    const auto filter_across = [&](auto step) {
#pragma unroll 4
      for (int i = 0; i < taps_; ++i) {
        const float weight = across[i * kWarpSize + lane()];
        each_value(pixels,
                   [&](float& sum, int r, int c) { sum += weight * columns[r][c][i * step]; });
      }
    };
    if (column_stride > 1) {
      filter_across(std::integral_constant<int, 3>());
    } else {
      filter_across(std::integral_constant<int, 1>());
    }
  }

  // Filters `bytes` values from `start` on. Returns how many more it has put before them.
  __device__ __forceinline__ int filter_down(const uint8_t* start, int bytes, int taps,
                                             const float* weights, float* rows,
                                             int to_next_row) const {
    const Images& in = stage_.in;
    const int to_next_tap = axes_.rows.step * int(in.row_stride);
    const int skipped = misalignment(start) % 4;
    // Few warps fit, so each keeps three batches of loads under way, from one word into the next.
    const auto run = [&](auto load) {
      const int last_word = (skipped + bytes - 1) & -4;
      int loaded_at = 4 * lane(), loaded_tap = 0;
      const auto load_batch = [&](uint32_t (&words)[kTapsAtOnce]) {
        const uint8_t* column = start - skipped + min(loaded_at, last_word);
#pragma unroll
        for (int i = 0; i < kTapsAtOnce; ++i) {
          words[i] = load(advance(column, min(loaded_tap + i, taps - 1), to_next_tap));
        }
        loaded_tap += kTapsAtOnce;
        if (loaded_tap >= taps) loaded_tap = 0, loaded_at += 4 * kWarpSize;
      };
      uint32_t batches[3][kTapsAtOnce];
      for (auto& batch : batches) load_batch(batch);
      Packed<float, 4> sums[kRowsAtOnce] = {};
#pragma unroll 1
      for (int done = 0, tap = 0;;) {
#pragma unroll
        for (auto& batch : batches) {
#pragma unroll
          for (int k = 0; k < kTapsAtOnce; ++k) {
            const auto own = reinterpret_cast<const Packed<float, kRowsAtOnce>*>(weights)[tap + k];
#pragma unroll
            for (int i = 0; i < 4; ++i) {
              const float value = to_weigh<true, float>(__byte_perm(batch[k], 0, 0x4440 + i));
#pragma unroll
              for (int r = 0; r < kRowsAtOnce; ++r) sums[r].values[i] += own.values[r] * value;
            }
          }
          load_batch(batch);
          if ((tap += kTapsAtOnce) < taps) continue;
          const int at = done + 4 * lane();
#pragma unroll
          for (int r = 0; r < kRowsAtOnce; ++r) {
            if (at <= last_word)
              reinterpret_cast<Packed<float, 4>&>(rows[r * to_next_row + at]) = sums[r];
            sums[r] = {};
          }
          tap = 0, done += 4 * kWarpSize;
          if (done > last_word) return;
        }
      }
    };
    const uint8_t *first = static_cast<const uint8_t*>(in.data),
                  *last = first + in.start_of(stage_.images - 1) + in.image_stride - 1;
    const uint8_t* end = advance(start, taps - 1, to_next_tap);
    constexpr int kOverhang = 8;
    if (std::min(start, end) - first < kOverhang ||
        last - std::max(start, end) < bytes + kOverhang) {
      run([&](const uint8_t* at) { return load_within(at, first, last); });
    } else if (in.row_stride % 4 == 0) {
      run([](const uint8_t* at) { return __ldg(reinterpret_cast<const uint32_t*>(at)); });
    } else {
      run([](const uint8_t* at) {
        const auto address = reinterpret_cast<uintptr_t>(at);
        const auto* words = reinterpret_cast<const uint32_t*>(address - address % 4);
        return __funnelshift_r(__ldg(words), __ldg(words + 1), 8 * unsigned(address));
      });
    }
    return skipped;
  }

  const Stage& stage_;
  const WalkAxes& axes_;
  const Shared& shared_;
  const uint8_t* image_;
  int place_;  // of this lane's column
  bool has_room_;
  int taps_ = 0, left_, width_;  // across: the most of any lane, and the source's columns in all
  int own_left_;                 // counted from `left_`
};

}  // namespace

bool may_shrink(const Stage& stage) {
  const Geometry& geometry = stage.geometry;
  return stage.channels == 3 && stage.in.dtype == DType::kUint8 && stage.in.channel_stride != 0 &&
         geometry.filter != Filter::kNearest && geometry.antialias &&
         kLeastTaps <= geometry.most_taps &&
         geometry.most_taps <= kMostShrink * filter_width(geometry) && !geometry.surround.data &&
         !has_any(stage.colors, color::has_table);
}

cudaError_t walk_shrinking(cudaStream_t stream, const Stage& stage, bool overlaps) {
  return launch_walk<WalkJob::kWrite, ShrinkingReader>(stream, stage, {}, overlaps);
}

}  // namespace jaxops::augment
