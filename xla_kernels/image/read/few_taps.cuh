// Resizes bytes with a few taps, and clips. Each source row is filtered across just once. The last
// few stay in registers, and a result's row is their sum. A lane with fewer taps than the others
// reads more, with no weight.
#pragma once

#include "image/read/reader.cuh"

namespace jaxops::image {

template <Layout kLayout, bool kPlanar, Work kWork>
class FewTapsReader {
 public:
  using Lanes = image::Lanes<kLayout>;
  using T = float;
  static constexpr int kSlots = Lanes::kSlots;
  static constexpr int kResidentWarps = kSlots > 3 ? 24 : kWork == Work::kStream ? 28 : 32;
  static constexpr int kMostTaps = most_few_taps(kLayout, kWork);
  static constexpr bool kIsBesideStencil = runs_stencil(kWork);
  static constexpr bool kStreams = kWork == Work::kStream;
  static constexpr int kLeastPatches = 5;

  // How a patch is read. Any other way is a number of taps to roll with.
  enum Way { kBlank, kEnlarge, kSlow = kMostTaps + 1 };

  // Source rows are counted in the order that the result shows them, from the first in the image.
  struct alignas(16) Row {
    int last;                  // the last that it sees; on the slow way, its place
    float weights[kMostTaps];  // from that one backwards
    int way;                   // of its patch; for a stream, its number as RowSink takes it
  };

  // It all stays out of registers, which the other parts of the kernel need.
  struct OfWarp {
    struct alignas(16) Common {
      int to_next_row, final_row;
      int most_way;  // kBlank if the warp sees nothing of the image
    } common;
    const uint8_t* sources[kWarpSize];    // a lane's leftmost tap, in the first row
    float weights[kMostTaps][kWarpSize];  // across; on the slow way, first a lane's place
  };

  // The source rows that the patch before saw last, filtered across.
  struct OfThread {
    float rows[kMostTaps][kSlots];
  };

  template <class RowAt>
  __device__ __forceinline__ FewTapsReader(const Stage& stage, const Reading<FewTapsReader>& at,
                                           const Places<Lanes>& places, RowAt row_at)
      : stage_(stage), at_(at), kept_(at.of_thread) {
    const FilteredAxis<float>&rows = at.axes.rows, &columns = at.axes.columns;
    const Images& in = stage.in;
    const Geometry& geometry = stage.geometry;
    int taps = 2;
#pragma unroll 1
    while (taps <= at.most_taps && !at.axes.has_at_most(taps)) taps = next_taps(taps);
    const bool is_slow = taps > at.most_taps;
    const int forwards = rows.direction < 0 ? -1 : 1;
    const int first_row = forwards > 0 ? rows.low : rows.high - 1;
    OfWarp& of_warp = at.of_warp();

    // First its column, and then its rows: one copy of the code serves both.
#pragma unroll 1
    for (int i = int(threadIdx.x - blockDim.x); i - lane() < at.count; i += blockDim.x) {
      const FilteredAxis<float>& axis = i < 0 ? columns : rows;
      const int place = axis.place(i < 0 ? places.column(0) : row_at(i), geometry.edge);
      const Taps<float> own(axis, place, geometry);
      const unsigned seeing = __ballot_sync(kWholeWarp, own.any());
      float* weights = i < 0 ? &of_warp.weights[0][lane()] : at.rows[i].weights;
      int first_tap, to_next_tap;
      if (i < 0) {
        const int left = own.any() ? min(axis.source(own.from_left(0, axis)), in.width - taps) : 0;
        first_tap = (left - axis.origin) * axis.step, to_next_tap = axis.step;
        *weights = __int_as_float(place);
        const int64_t corner = rows.source(first_row) * in.row_stride + left * in.column_stride;
        of_warp.sources[lane()] = static_cast<const uint8_t*>(in.data) + in.start_of(at.image) +
                                  places.channel(0) * in.channel_stride + (is_slow ? 0 : corner);
        if (lane() == 0) {
          of_warp.common = {forwards * rows.step * int(in.row_stride), rows.high - rows.low - 1,
                            !seeing || rows.low >= rows.high ? kBlank
                            : is_slow                        ? kSlow
                                                             : taps};
        }
      } else {
        first_tap = forwards > 0 ? own.last - 1 : own.first, to_next_tap = -forwards;
        const int last = is_slow ? place : own.any() ? (first_tap - first_row) * forwards : 0;
        const unsigned step = last - __shfl_up_sync(kWholeWarp, last, 1, kRun);
        const unsigned leaping = __ballot_sync(kWholeWarp, step > 1),
                       patch = 0xffu << (lane() & -kRun);
        if (i >= at.count) break;
        at.rows[i].last = last;
        at.rows[i].way = kStreams ? row_at(i) ^ -(own.is_padding() && shows_fill(geometry))
                         : !(seeing & patch)               ? kBlank
                         : is_slow                         ? kSlow
                         : taps == 2 && !(leaping & patch) ? kEnlarge
                                                           : taps;
      }
#pragma unroll 1
      for (int k = 0; k < taps && !is_slow; ++k) {
        const int tap = first_tap + k * to_next_tap;
        const float factor = i < 0 ? kByteFactorAcross : kByteFactorDown;
        weights[i < 0 ? k * kWarpSize : k] =
            own.first <= tap && tap < own.last ? own.weight(tap, axis, geometry) * factor : 0;
      }
    }
  }

  __device__ bool gives_finite_values() const { return true; }

  __device__ __forceinline__ void prefetch(int done) const {
    if (const int way = way_at(done); way != kBlank && way != kSlow)
      Across<2>(*this).prefetch(done, 2);
  }

  __device__ __forceinline__ void read(int done, Scratch<float> scratch,
                                       Pixels<float, kSlots>& pixels) {
    const int way = way_at(done);
    if (__builtin_expect(way == kEnlarge, true)) return enlarge(done, pixels);
    if (way == kBlank) return each_value(pixels, [](float& x, int, int) { x = 0; });
    __syncwarp();
    float* target = scratch.row(0) + thread_now() % kWarpSize;
    roll_with<2>(way, done, kRun, [&](const float (&pixel)[kSlots], int) {
      for (int c = 0; c < kSlots; ++c) target[c * kWarpSize] = pixel[c];
      target += scratch.pitch;
    });
    scratch.get(pixels);
  }

  // In place of patches, it gives `put` the band's first `count` rows one by one.
  template <class Put>
  __device__ __forceinline__ void stream(int count, Put put) {
    roll_with<2>(__reduce_min_sync(kWholeWarp, at_.of_warp().common.most_way), 0, count, put);
  }

 private:
  static constexpr int next_taps(int taps) { return taps + (taps < 8 ? 1 : 2); }

  // The reduction tells the compiler that all lanes go one way.
  __device__ int way_at(int done) const {
    return __reduce_min_sync(kWholeWarp, min(at_.rows[done].way, at_.of_warp().common.most_way));
  }

  // A row that is not in the image stands for the final one, and has no weight.
  template <int kTaps>
  class Across {
   public:
    __device__ explicit Across(const FewTapsReader& reader)
        : reader_(reader), common_(reader.at_.of_warp().common) {
      const OfWarp& of_warp = reader.at_.of_warp();
      source_ = of_warp.sources[own];
      for (int k = 0; k < kTaps; ++k) weights_[k] = of_warp.weights[k][own];
    }

    __device__ __forceinline__ void filter(int row, float (&sums)[kSlots]) const {
      const uint8_t* start = start_of(row);
#pragma unroll
      for (int c = 0; c < kSlots; ++c) {
        const uint8_t* first = start + c * (kPlanar ? reader_.stage_.in.channel_stride : 1);
#pragma unroll
        for (int k = 0; k < kTaps; ++k) {
          const float value = __uint_as_float(__ldg(first + k * (kPlanar ? 1 : kSlots)));
          sums[c] = k ? fmaf(weights_[k], value, sums[c]) : weights_[0] * value;
        }
      }
    }

    // The last `count` source rows that each row of a patch sees.
    __device__ __forceinline__ void prefetch(int done, int count) const {
      const int last = reader_.at_.rows[done + own % kRun].last;
#pragma unroll
      for (int back = 0; back < count; ++back) {
        for (int c = 0; c < (kPlanar ? kSlots : 1); ++c)
          prefetch_to_l2(start_of(last - back) + c * reader_.stage_.in.channel_stride);
      }
    }

    __device__ void prefetch_row(int row) const { prefetch_to_l1(start_of(row)); }

    const unsigned own = thread_now() % kWarpSize;

   private:
    __device__ const uint8_t* start_of(unsigned row) const {
      return advance_fused(source_, min(row, unsigned(common_.final_row)), common_.to_next_row);
    }

    const FewTapsReader& reader_;
    const typename OfWarp::Common common_;
    const uint8_t* source_;
    float weights_[kTaps];
  };

  // Each row of the patch sees the same two source rows as the one before, or the next. Some are
  // filtered twice. In return there is no branch, so all the loads are under way at once. It
  // rounds as `roll` does.
  __device__ __forceinline__ void enlarge(int done, Pixels<float, kSlots>& pixels) const {
    const Across<2> across(*this);
    across.prefetch(done + kRun, 1);
    float upper[kSlots], lower[kSlots];
    int newest = at_.rows[done].last - 1;
    across.filter(newest, lower);
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const auto row = reinterpret_cast<const Packed<float, 4>&>(at_.rows[done + i]);
      const int last = __float_as_int(row.values[0]);
      for (int c = 0; c < kSlots; ++c) upper[c] = i == 0 || last != newest ? lower[c] : upper[c];
      across.filter(newest = last, lower);
      for (int c = 0; c < kSlots; ++c)
        pixels[i][c] = __saturatef(fmaf(row.values[2], upper[c], row.values[1] * lower[c]));
    }
  }

  template <int kTaps, class Put>
  __device__ __forceinline__ void roll_with(int way, int done, int count, Put put) {
    if constexpr (kTaps <= kMostTaps) {
      way == kTaps ? roll<kTaps>(done, count, put)
                   : roll_with<next_taps(kTaps)>(way, done, count, put);
    } else {
      const OfWarp& of_warp = at_.of_warp();
      const unsigned own = thread_now() % kWarpSize;
#pragma unroll 1
      for (const Row* row = at_.rows + done; row < at_.rows + done + count; ++row) {
        float pixel[kSlots] = {};
#pragma unroll
        for (int c = 0; c < kSlots; ++c) {
          if (way == kBlank) break;
          pixel[c] = __saturatef(filter_slowly(stage_, at_.axes,
                                               of_warp.sources[own] + c * stage_.in.channel_stride,
                                               row->last, __float_as_int(of_warp.weights[0][own])));
        }
        put(pixel, row->way);
      }
    }
  }

  // Filters a few source rows at once, and then gives the rows that end in them.
  template <int kTaps, class Put>
  __device__ __forceinline__ void roll(int done, int rows_left, Put put) {
    constexpr int kAtOnce = kTaps <= (kIsBesideStencil ? 2 : 3)   ? 4
                            : kTaps <= (kIsBesideStencil ? 3 : 5) ? 3 + kStreams
                                                                  : 2;
    constexpr int kEarlier = kTaps - 1;
    constexpr bool kKeeps = !kIsBesideStencil && !kStreams && kTaps > 2;
    const Across<kTaps> across(*this);
    if (!kStreams) across.prefetch(done + kRun, std::max(2, (kTaps + 1) / 2));
    const Row* next = at_.rows + done;
    float sums[kEarlier + kAtOnce][kSlots] = {};
    int last = next->last, top = last - kEarlier;
    if (kKeeps && done > 0 && next[-1].way == kTaps && unsigned(last - next[-1].last) < kTaps) {
      const int is_past = last > next[-1].last;
      top = next[-1].last + is_past;
#pragma unroll
      for (int k = 0; k < kEarlier; ++k) {
        for (int c = 0; c < kSlots; ++c) sums[k][c] = kept_.rows[k + is_past][c];
      }
    }
#pragma unroll 1
    for (;;) {
      if (kStreams) across.prefetch_row(top + 2 * kAtOnce + across.own % kAtOnce);
#pragma unroll
      for (int r = 0; r < kAtOnce; ++r) across.filter(top + r, sums[kEarlier + r]);
#pragma unroll
      for (int r = 0; r < kAtOnce; ++r) {
#pragma unroll 1
        while (last == top + r) {
          const auto row = reinterpret_cast<const Packed<float, (kTaps + 4) / 4 * 4>&>(*next);
          const int way = next->way;
          last = (++next)->last;
          float pixel[kSlots];
#pragma unroll
          for (int c = 0; c < kSlots; ++c) {
            float value = row.values[1] * sums[kEarlier + r][c];
#pragma unroll
            for (int k = 1; k < kTaps; ++k)
              value = fmaf(row.values[1 + k], sums[kEarlier + r - k][c], value);
            pixel[c] = __saturatef(value);
          }
          put(pixel, way);
          if (--rows_left > 0) continue;
          last = INT_MIN;  // A return from here would spill registers.
#pragma unroll
          for (int k = 0; k < kKeeps * kTaps; ++k) {
            for (int c = 0; c < kSlots; ++c) kept_.rows[k][c] = sums[r + k][c];
          }
        }
      }
      if (rows_left == 0) return;
#pragma unroll
      for (int k = 0; k < kEarlier; ++k) memcpy(sums[k], sums[k + kAtOnce], sizeof(sums[k]));
      // It starts again where a mirror takes it back, and skips the rows that nothing sees.
      top = unsigned(last - top - kAtOnce) > kEarlier ? last - kEarlier : top + kAtOnce;
    }
  }

  const Stage& stage_;
  const Reading<FewTapsReader> at_;
  OfThread& kept_;
};

}  // namespace jaxops::image
