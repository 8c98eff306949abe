// Filters source rows across, for the places of one lane.
#pragma once

#include "common/vector.cuh"
#include "kernels/augment/layout.cuh"
#include "kernels/augment/window.cuh"

namespace jaxops::augment {

// If a column has more taps, their weights are found again for every few rows.
constexpr int kKeptTaps = 7;

// Where a warp reads. It lives in shared memory, to spare registers.
template <class Layout>
struct Source {
  using T = typename Layout::T;

  // For a whole warp.
  __device__ void prepare(const Stage& stage, int64_t its_image) {
    if (lane() < 2) {
      (lane() ? columns : rows) = FilteredAxis<T>(Axis(stage, its_image, lane()), stage.geometry);
    }
    if (lane() == 0) image = its_image, value_bytes = size_of(stage.in.dtype);
    __syncwarp();
  }

  FilteredAxis<T> rows, columns;
  int64_t image;
  int value_bytes;
  Packed<T, Layout::kPlaces> weights_across[kKeptTaps][kWarpSize];
  Taps<T> of_rows[kWarpSize];  // found together, for the next few patches
};

// Rows are named by their place in the window's box.
template <class Layout>
class Across {
  using T = typename Layout::T;
  using Offset = typename Layout::Offset;
  static constexpr bool kBytes = Layout::kBytes;
  static constexpr int kSlots = Layout::kSlots, kPlaces = Layout::kPlaces;
  using Stored = std::conditional_t<kBytes, TypeList<uint8_t>, StoredTypes<T>>;

 public:
  // A place's column may be kOutside.
  __device__ __forceinline__ Across(const Stage& stage, Source<Layout>& source,
                                    const Places<Layout>& places)
      : in_(stage.in), geometry_(stage.geometry), source_(source) {
    int64_t starts[kPlaces];
#pragma unroll
    for (int p = 0; p < kPlaces; ++p) {
      const int place = source.columns.place(places.columns[p], geometry_.edge);
      taps_[p] = Taps<T>(source.columns, place, geometry_);
      const int tap = taps_[p].from_left(0, source.columns);
      const int leftmost = taps_[p].any() ? source.columns.source(tap) : 0;
      starts[p] = leftmost * in_.column_stride + places.channel(p) * in_.channel_stride;
      offsets_[p] = (starts[p] - starts[0]) * value_bytes();
    }
    column_ = static_cast<const char*>(in_.data) +
              value_bytes() *
                  (in_.start_of(source.image) + source.rows.origin * in_.row_stride + starts[0]);
    weigh(0);
  }

  __device__ const Taps<T>& taps(int slot) const { return taps_[Layout::kIsPixel ? 0 : slot]; }

  __device__ const char* first_tap_in(int row) const {
    return advance(column_, row, bytes_to_next_row());
  }

  // The nearest pixels. `row_of` gives a row, or kOutside, for each of the run.
  template <class RowOf>
  __device__ __forceinline__ void copy(RowOf row_of, Pixels<T, kSlots>& pixels) const {
    const Offset to_next_row = bytes_to_next_row();
    with_format([&](auto type, auto, auto channel_stride) {
      using Value = typename decltype(type)::type;
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        const int row = row_of(i);
#pragma unroll
        for (int slot = 0; slot < kSlots; ++slot) {
          const char* start = Layout::kIsPixel ? column_ : column_ + offsets_[slot];
          const auto* value = reinterpret_cast<const Value*>(advance(start, row, to_next_row)) +
                              (Layout::kIsPixel ? slot * channel_stride : 0);
          const bool exists = row != kOutside && taps(slot).any();
          if constexpr (kBytes) {
            pixels[i][slot] = color::to_unit<T>(exists ? __ldg(value) : Value(0));
          } else {
            pixels[i][slot] = exists ? color::to_unit<T>(__ldg(value)) : in_.low;
          }
        }
      }
    });
    if (!kBytes && (in_.low != 0 || in_.per_span != 1)) {
      each_value(pixels, [&](T& value, int, int) { value = (value - in_.low) * in_.per_span; });
    }
  }

  // Adds to `sums`, which then lack a factor: kByteFactorDown for bytes, and otherwise per_span.
  template <int kRows>
  __device__ __forceinline__ void filter(const int (&rows)[kRows], T (&sums)[kRows][kSlots]) {
    const Offset to_next_row = bytes_to_next_row();
    const char* starts[kRows];
#pragma unroll
    for (int r = 0; r < kRows; ++r) starts[r] = advance(column_, rows[r], to_next_row);
#pragma unroll 1
    for (int from = 0;;) {
      if constexpr (Layout::kIsPixel) {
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
  // Calls `visit` with the stored type, and for pixels the strides of columns and channels, which
  // are constants where they can be.
  template <class Visit>
  __device__ __forceinline__ void with_format(Visit visit) const {
    dispatch(Stored(), in_.dtype, [&](auto type) {
      if constexpr (!Layout::kIsPixel) {
        visit(type, 0, 0);
      } else if (kBytes ? Layout::kInput == Input::kPlanarBytes : in_.column_stride == 1) {
        visit(type, 1, in_.channel_stride);
      } else {
        visit(type, kSlots, 1);
      }
    });
  }

  __device__ int value_bytes() const { return kBytes ? 1 : source_.value_bytes; }

  __device__ Offset bytes_to_next_row() const {
    return source_.rows.step * Offset(in_.row_stride) * value_bytes();
  }

  __device__ int most_taps() const {
    int most = taps_[0].count();
#pragma unroll
    for (int p = 1; p < kPlaces; ++p) most = max(most, taps_[p].count());
    return most;
  }

  // Keeps the weights of the taps from that one on.
  __device__ __forceinline__ void weigh(int from) const {
    if (geometry_.filter == Filter::kNearest) return;
#pragma unroll 1
    for (int i = from; i < min(most_taps(), from + kKeptTaps); ++i) {
      Packed<T, kPlaces> weights;
#pragma unroll
      for (int p = 0; p < kPlaces; ++p) {
        const Taps<T>& own = taps_[p];
        const T weight = own.weight(own.from_left(i, source_.columns), source_.columns, geometry_);
        weights.values[p] =
            kPlaces > 1 && i >= own.count() ? 0 : weight * (kBytes ? kByteFactorAcross : 1);
      }
      source_.weights_across[i - from][lane()] = weights;
    }
  }

  template <int kRows>
  __device__ __forceinline__ void add_pixels(int from, const char* (&starts)[kRows],
                                             T (&sums)[kRows][kSlots]) const {
    with_format([&](auto type, auto column_stride, auto channel_stride) {
      using Value = typename decltype(type)::type;
#pragma unroll
      for (int i = 0; i < kKeptTaps; ++i) {
        if (from + i >= most_taps()) break;
        const T weight = source_.weights_across[i][lane()].values[0];
        each_value(sums, [&](T& sum, int r, int c) {
          const auto* pixel = reinterpret_cast<const Value*>(starts[r]) + i * column_stride;
          sum += weight * to_weigh<kBytes, T>(__ldg(pixel + c * channel_stride));
        });
      }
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
        const Packed<T, kPlaces> weights = source_.weights_across[i - from][lane()];
        Value values[kRows][kSlots];
#pragma unroll
        for (int slot = 0; slot < kSlots; ++slot) {
          const int tap = max(min(i, taps_[slot].count() - 1), 0);
          const char* start = column_ + (offsets_[slot] + tap * to_next_column);

#pragma unroll
          for (int r = 0; r < kRows; ++r) {
            values[r][slot] =
                __ldg(reinterpret_cast<const Value*>(advance(start, rows[r], to_next_row)));
          }
        }
        each_value(sums, [&](T& sum, int r, int slot) {
          const T weight = weights.values[slot];  // One of zero wouldn't hide a NaN.
          if (kBytes || weight != 0) sum += weight * to_weigh<kBytes, T>(values[r][slot]);
        });
      }
    });
  }

  template <int kRows>
  __device__ __forceinline__ void subtract_low(int from, T (&sums)[kRows][kSlots]) const {
#pragma unroll 1
    for (int i = from; i < min(most_taps(), from + kKeptTaps); ++i) {
      const Packed<T, kPlaces> weights = source_.weights_across[i - from][lane()];
      each_value(sums, [&](T& sum, int, int slot) {
        sum -= in_.low * weights.values[Layout::kIsPixel ? 0 : slot];
      });
    }
  }

  const Images& in_;
  const Geometry& geometry_;
  Source<Layout>& source_;
  Taps<T> taps_[kPlaces];
  const char* column_;       // the first place's leftmost tap, in the box's first row
  Offset offsets_[kPlaces];  // from that to each place's
};

}  // namespace jaxops::augment
