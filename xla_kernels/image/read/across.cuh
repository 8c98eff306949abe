// Filters source rows across, for the places of one lane.
#pragma once

#include "common/vector.cuh"
#include "image/read/window.cuh"

namespace jaxops::image {

// If a column has more taps, their weights are found again for every few rows.
constexpr int kKeptTaps = 7;

// Rows are named by their place in the window's box. With kBytes, the source is interleaved bytes.
template <class Lanes, bool kBytes>
class Across {
  using T = typename Lanes::T;
  static constexpr int kSlots = Lanes::kSlots, kPlaces = Lanes::kPlaces;
  // In bytes, within a row or to the next.
  using Offset = std::conditional_t<kBytes || (kPlaces > 1), int, int64_t>;
  using Stored = std::conditional_t<kBytes, TypeList<uint8_t>, StoredTypes<T>>;

 public:
  struct OfWarp {
    Packed<T, kPlaces> weights[kKeptTaps][kWarpSize];
    int value_bytes;  // It gets no register.
  };

  // A place's column may be kOutside.
  __device__ __forceinline__ Across(const Stage& stage, const Axes<T>& axes, OfWarp& of_warp,
                                    int64_t image, const Places<Lanes>& places)
      : in_(stage.in), geometry_(stage.geometry), axes_(axes), of_warp_(of_warp) {
    if (lane() == 0) of_warp.value_bytes = size_of(in_.dtype);
    __syncwarp();
    int64_t starts[kPlaces];
#pragma unroll
    for (int p = 0; p < kPlaces; ++p) {
      const int place = axes.columns.place(places.columns[p], geometry_.edge);
      taps_[p] = Taps<T>(axes.columns, place, geometry_);
      const int tap = taps_[p].from_left(0, axes.columns);
      const int leftmost = taps_[p].any() ? axes.columns.source(tap) : 0;
      starts[p] = leftmost * in_.column_stride + places.channel(p) * in_.channel_stride;
      offsets_[p] = (starts[p] - starts[0]) * value_bytes();
    }
    column_ = static_cast<const char*>(in_.data) +
              value_bytes() * (in_.start_of(image) + axes.rows.origin * in_.row_stride + starts[0]);
    weigh(0);
  }

  __device__ const Taps<T>& taps(int slot) const { return taps_[Lanes::kIsPixel ? 0 : slot]; }

  __device__ const char* first_tap_in(int row) const {
    return advance_fused(column_, row, bytes_to_next_row());
  }

  // Adds to `sums`, which then lack a factor: kByteFactorDown for bytes, and otherwise per_span.
  template <int kRows>
  __device__ __forceinline__ void filter(const int (&rows)[kRows], T (&sums)[kRows][kSlots]) {
    const Offset to_next_row = bytes_to_next_row();
    const char* starts[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) starts[r] = advance_fused(column_, rows[r], to_next_row);
#pragma unroll 1
    for (int from = 0;;) {
      if constexpr (Lanes::kIsPixel) {
        add_pixels(from, starts, sums);
      } else {
        add_values(from, rows, to_next_row, sums);
      }
      if (!kBytes && in_.low != 0) subtract_low(from, sums);
      if (most_taps() <= kKeptTaps) return;
      from = from + kKeptTaps < most_taps() ? from + kKeptTaps : 0;
      weigh(from);
      if (from == 0) return;
#pragma unroll
      for (auto& start : starts) start += kKeptTaps * in_.column_stride * value_bytes();
    }
  }

 private:
  // A byte's bits are a subnormal float.
  template <class Value>
  static __device__ T to_weigh(Value value) {
    if constexpr (kBytes) return __uint_as_float(value);
    return color::to_unit<T>(value);
  }

  __device__ int value_bytes() const { return kBytes ? 1 : of_warp_.value_bytes; }

  __device__ Offset bytes_to_next_row() const {
    return axes_.rows.step * Offset(in_.row_stride) * value_bytes();
  }

  __device__ int most_taps() const {
    int most = taps_[0].count();
#pragma unroll
    for (int p = 1; p < kPlaces; ++p) most = max(most, taps_[p].count());
    return most;
  }

  // Keeps the weights of the taps from that one on.
  __device__ __forceinline__ void weigh(int from) const {
#pragma unroll 1
    for (int i = from; i < min(most_taps(), from + kKeptTaps); ++i) {
      Packed<T, kPlaces> weights;
#pragma unroll
      for (int p = 0; p < kPlaces; ++p) {
        const Taps<T>& own = taps_[p];
        const T weight = own.weight(own.from_left(i, axes_.columns), axes_.columns, geometry_);
        weights.values[p] =
            kPlaces > 1 && i >= own.count() ? 0 : weight * (kBytes ? kByteFactorAcross : 1);
      }
      of_warp_.weights[i - from][lane()] = weights;
    }
  }

  template <int kRows>
  __device__ __forceinline__ void add_pixels(int from, const char* (&starts)[kRows],
                                             T (&sums)[kRows][kSlots]) const {
    dispatch(Stored(), in_.dtype, [&](auto type) {
      using Value = typename decltype(type)::type;
      const auto add = [&](auto column_stride, auto channel_stride) {
#pragma unroll
        for (int i = 0; i < kKeptTaps; ++i) {
          if (from + i >= most_taps()) break;
          const T weight = of_warp_.weights[i][lane()].values[0];
          each_value(sums, [&](T& sum, int r, int c) {
            const auto* pixel = reinterpret_cast<const Value*>(starts[r]) + i * column_stride;
            sum += weight * to_weigh(__ldg(pixel + c * channel_stride));
          });
        }
      };
      !kBytes&& in_.column_stride == 1 ? add(1, in_.channel_stride) : add(kSlots, 1);
    });
  }

  // A slot with fewer taps than the others reads its last one again, with no weight.
  template <int kRows>
  __device__ __forceinline__ void add_values(int from, const int (&rows)[kRows], Offset to_next_row,
                                             T (&sums)[kRows][kSlots]) const {
    const Offset to_next_column = Offset(in_.column_stride) * value_bytes();
    dispatch(Stored(), in_.dtype, [&](auto type) {
      using Value = typename decltype(type)::type;
#pragma unroll 1
      for (int i = from; i < min(most_taps(), from + kKeptTaps); ++i) {
        const Packed<T, kPlaces> weights = of_warp_.weights[i - from][lane()];
        Value values[kRows][kSlots];
#pragma unroll
        for (int slot = 0; slot < kSlots; ++slot) {
          const int tap = max(min(i, taps_[slot].count() - 1), 0);
          const char* start = column_ + (offsets_[slot] + tap * to_next_column);

#pragma unroll
          for (int r = 0; r < kRows; ++r) {
            values[r][slot] =
                __ldg(reinterpret_cast<const Value*>(advance_fused(start, rows[r], to_next_row)));
          }
        }
        each_value(sums, [&](T& sum, int r, int slot) {
          const T weight = weights.values[slot];  // One of zero wouldn't hide a NaN.
          if (kBytes || weight != 0) sum += weight * to_weigh(values[r][slot]);
        });
      }
    });
  }

  template <int kRows>
  __device__ __forceinline__ void subtract_low(int from, T (&sums)[kRows][kSlots]) const {
#pragma unroll 1
    for (int i = from; i < min(most_taps(), from + kKeptTaps); ++i) {
      const Packed<T, kPlaces> weights = of_warp_.weights[i - from][lane()];
      each_value(sums, [&](T& sum, int, int slot) {
        sum -= in_.low * weights.values[Lanes::kIsPixel ? 0 : slot];
      });
    }
  }

  const Images& in_;
  const Geometry& geometry_;
  const Axes<T>& axes_;
  OfWarp& of_warp_;
  Taps<T> taps_[kPlaces];
  const char* column_;       // the first place's leftmost tap, in the box's first row
  Offset offsets_[kPlaces];  // from that to each place's
};

}  // namespace jaxops::image
