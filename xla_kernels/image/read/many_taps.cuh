// Resizes any source, with any number of taps. Each source row is filtered across once, and then
// added to all the patch's rows with their weights for it, most of them zero. Those wasted
// multiplications buy a loop that keeps no source pixel, whatever the scale. Where a lane has
// several values, rows that are enlarged have a shorter way.
#pragma once

#include "image/read/across.cuh"
#include "image/read/reader.cuh"

namespace jaxops::image {

template <Layout kLayout, bool kBytes>
class ManyTapsReader {
 public:
  using Lanes = image::Lanes<kLayout>;
  using T = typename Lanes::T;
  using Row = Taps<T>;
  using OfWarp = typename Across<Lanes, kBytes>::OfWarp;
  static constexpr int kSlots = Lanes::kSlots;
  static constexpr int kResidentWarps = kSlots > 3 || (Lanes::kIsRgb && !kBytes) ? 16 : 20;
  static constexpr int kLeastPatches = kBytes ? 1 : 3;
  struct OfThread {};

  template <class RowAt>
  __device__ __forceinline__ ManyTapsReader(const Stage& stage, const Reading<ManyTapsReader>& at,
                                            const Places<Lanes>& places, RowAt row_at)
      : in_(stage.in),
        geometry_(stage.geometry),
        axes_(at.axes),
        rows_(at.rows),
        image_(at.image),
        places_(places),
        across_(stage, at.axes, at.of_warp(), at.image, places) {
#pragma unroll 1
    for (int i = threadIdx.x; i < at.count; i += blockDim.x) {
      Taps<T> taps(axes_.rows, axes_.rows.place(row_at(i), geometry_.edge), geometry_);
      taps.per_total *= factor_down();
      at.rows[i] = taps;
    }
  }

  __device__ bool gives_finite_values() const { return kBytes; }
  __device__ void prefetch(int) const {}

  __device__ __forceinline__ void read(int done, Scratch<T> scratch, Pixels<T, kSlots>& pixels) {
    const Taps<T> down = rows_[done + lane() % kPatchRows];
    __syncwarp();
    if (kSlots > 1 && only_enlarges(down)) {
      enlarge(down, pixels, scratch.start);
    } else {
      filter(down, pixels, scratch.start);
    }
    if (geometry_.surround.data) surround(down, pixels);
    if (geometry_.clip)
      each_value(pixels, [](T& value, int, int) { value = clamp<T>(value, 0, 1); });
  }

 private:
  static constexpr int kRowsAtOnce = kWarpSize / kPatchRows;  // a lane for each weight

  __device__ T factor_down() const { return kBytes ? kByteFactorDown : in_.per_span; }

  // The weight that the taps in the image have together. Theirs were multiplied by `factor`.
  __device__ __forceinline__ T share_in_image(const Taps<T>& taps, const FilteredAxis<T>& axis,
                                              T factor) const {
    if (!taps.any()) return 0;
    if (axis.reach == 0 || (axis.low < taps.first && taps.last < axis.high)) return 1;
    T sum = 0;
#pragma unroll 1
    for (int tap = taps.first; tap < taps.last; ++tap) sum += taps.weight(tap, axis, geometry_);
    return __fdividef(sum, factor);
  }

  // So far, the part of the box outside the image has counted as zero.
  __device__ __forceinline__ void surround(const Taps<T>& down, Pixels<T, kSlots>& pixels) const {
    const T of_rows = share_in_image(down, axes_.rows, factor_down());
    T of_columns;
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      if (slot < Lanes::kPlaces) {
        of_columns = share_in_image(across_.taps(slot), axes_.columns, 1);
      }
      const T value = color::read_parameter<T>(geometry_.surround, image_, places_.channel(slot));
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        pixels[i][slot] += value * (1 - __shfl_sync(kWholeWarp, of_rows, i) * of_columns);
      }
    }
  }

  // Whether each row of the patch lies between two source rows, at most one below the last one's.
  __device__ bool only_enlarges(const Taps<T>& down) const {
    if (geometry_.filter != Filter::kLinear) return false;
    const unsigned step = down.last - __shfl_up_sync(kWholeWarp, down.last, 1, kPatchRows);
    return __all_sync(kWholeWarp, down.any() & (down.count() <= 2) & (step <= 1));
  }

  // Filters each row's lower source row across. Its upper one is then among those of the last row.
  __device__ __forceinline__ void enlarge(const Taps<T>& down, Pixels<T, kSlots>& pixels,
                                          T* scratch) {
    struct alignas(16) Between {
      T upper_weight, lower_weight;
      int lower;
    };
    const auto weight = [&](int tap) {
      return axes_.rows.linear(tap, down.centre) * down.per_total;
    };
    const int lower = down.last - 1;
    Between* between = reinterpret_cast<Between*>(scratch);
    if (lane() < kPatchRows) {
      between[lane()] = {down.first < lower ? weight(down.first) : 0, weight(lower), lower};
    }
    __syncwarp();
    int rows[kRun + 1] = {max(between[0].lower - 1, axes_.rows.low)};
#pragma unroll
    for (int i = 0; i < kRun; ++i) rows[i + 1] = between[i].lower;
    prefetch_from(between[kRun - 1].lower + 1);
    T sums[kRun + 1][kSlots] = {};
    across_.filter(rows, sums);
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const bool stays = i > 0 && between[i].lower == between[i - 1].lower;
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        if (stays) sums[i][slot] = sums[i - 1][slot];
        const T upper = kBytes || between[i].upper_weight != 0 ? sums[i][slot] : 0;
        pixels[i][slot] =
            fma(between[i].lower_weight, sums[i + 1][slot], between[i].upper_weight * upper);
      }
    }
    __syncwarp();
  }

  // The rows of the next patch, unless the image is upside down. A row is asked for by every fourth
  // lane, which reaches all of its sectors even for floats.
  __device__ void prefetch_from(int first) const {
#pragma unroll
    for (int shift = 0; shift < kPatchRows; shift += 4) {
      if (const int row = first + (lane() + shift) % kPatchRows; row < axes_.rows.high)
        prefetch_to_l2(across_.first_tap_in(row));
    }
  }

  __device__ __forceinline__ void filter(const Taps<T>& down, Pixels<T, kSlots>& pixels,
                                         T* weights) {
    const int first = __reduce_min_sync(kWholeWarp, down.any() ? down.first : kMaxSide);
    const int last = __reduce_max_sync(kWholeWarp, down.any() ? down.last : 0);
    each_value(pixels, [](T& value, int, int) { value = 0; });
    if (first < last) prefetch_from(last);
#pragma unroll 1
    for (int top = first; top < last; top += kRowsAtOnce) {
      const int tap = top + lane() / kPatchRows;
      const bool is_seen = down.first <= tap && tap < down.last;
      if (!__any_sync(kWholeWarp, is_seen)) continue;
      const T weight = down.weight(tap, axes_.rows, geometry_);
      weights[lane()] = is_seen ? weight : 0;

      int rows[kRowsAtOnce];
#pragma unroll
      for (int r = 0; r < kRowsAtOnce; ++r) rows[r] = min(top + r, last - 1);
      T sums[kRowsAtOnce][kSlots] = {};
      across_.filter(rows, sums);
      __syncwarp();
      if constexpr (!kBytes) add_and_clear_non_finite(weights, sums, pixels);
#pragma unroll
      for (int r = 0; r < kRowsAtOnce; ++r) {
#pragma unroll
        for (int half = 0; half < kRun; half += 4) {
          const auto four = reinterpret_cast<const Packed<T, 4>&>(weights[r * kRun + half]);
#pragma unroll
          for (int i = 0; i < 4; ++i) {
#pragma unroll
            for (int slot = 0; slot < kSlots; ++slot) {
              pixels[half + i][slot] += four.values[i] * sums[r][slot];
            }
          }
        }
      }
      __syncwarp();
    }
  }

  // A weight of zero would not keep those from the patch's other rows.
  __device__ __forceinline__ void add_and_clear_non_finite(const T* weights,
                                                           T (&sums)[kRowsAtOnce][kSlots],
                                                           Pixels<T, kSlots>& pixels) const {
    T total = 0;
    each_value(sums, [&](T sum, int, int) { total += sum; });
    if (__builtin_expect(isfinite(total), true)) return;
    each_value(sums, [&](T& sum, int r, int slot) {
      const T special = isfinite(sum) ? 0 : sum;
#pragma unroll
      for (int i = 0; i < kRun; ++i) {
        if (const T weight = weights[r * kRun + i]; weight != 0)
          pixels[i][slot] += weight * special;
      }
      sum = isfinite(sum) ? sum : 0;
    });
  }

  const Images& in_;
  const Geometry& geometry_;
  const Axes<T>& axes_;
  const Row* rows_;
  int image_;
  Places<Lanes> places_;
  Across<Lanes, kBytes> across_;
};

}  // namespace jaxops::image
