// Finds the scalars that go with a thread's neighbouring elements of x.
#pragma once

#include "common/dispatch.cuh"
#include "common/divisor.cuh"
#include "common/vector.cuh"
#include "kernels/scalar/scalar.h"

namespace jaxops::scalar_ops {

// An operand with its neighbouring axes merged where they can be, so that they are by turns held
// and not. Each then has at least 2 entries, and no card has room for an x with more axes than
// this.
struct Pattern {
  static constexpr int kMaxAxes = 38;

  // `step` is the distance from one of a thread's groups of elements to the next.
  explicit Pattern(const Operand& operand, int step = 1)
      : data(operand.data), dtype(operand.dtype) {
    std::vector<Operand::Axis> merged;
    for (const Operand::Axis& axis : operand.axes) {
      if (axis.size == 1) continue;
      if (!merged.empty() && axis.stride == merged.back().size * merged.back().stride) {
        merged.back().size *= axis.size;
      } else {
        merged.push_back(axis);
      }
    }
    while (merged.size() < 2) merged.push_back({1, 0});
    rank = merged.size();
    slowest_stride = merged.back().stride;
    starts_held = merged[0].stride == 0;
    cycles = rank == 2 && !starts_held && slowest_stride == 0;
    repeats = !starts_held && merged[1].stride == 0 && step % merged[0].size == 0;
    for (int a = 0; a < rank && a < kMaxAxes; ++a)
      axes[a] = {Divisor<int64_t>(merged[a].size), merged[a].stride};
  }

  // The offset of the scalar at `index`, counted in steps of axis `first`.
  __device__ int64_t offset(int64_t index, int first) const {
    int64_t offset = 0;
#pragma unroll 1
    for (int a = first; a < rank - 1; ++a) {
      const auto [slower, position] = axes[a].size.divide(index);
      offset += position * axes[a].stride;
      index = slower;
    }
    return offset + index * slowest_stride;
  }

  // Whether only the two fastest axes move, for `count` elements from `position` in that run.
  __device__ bool stays_in_plane(int64_t run_index, int64_t position, int count) const {
    const Divisor<int64_t>& runs = axes[1].size;
    return cycles ||
           (runs.value() - runs.divide(run_index).remainder) * axes[0].size.value() - position >=
               count;
  }

  const void* data;
  DType dtype;
  int rank;
  int64_t slowest_stride;
  bool starts_held;  // along the fastest axis
  bool cycles;       // through the same scalars all along x, as for channels last
  bool repeats;      // at every step within a plane
  struct {
    Divisor<int64_t> size;
    int64_t stride;
  } axes[kMaxAxes];
};

template <class T>
struct ComputedIn {
  template <class Stored>
  static constexpr bool kKeeps = compute_dtype(dtype_of<Stored>()) == dtype_of<T>();
};

template <class T, int kCount>
class Scalars {
 public:
  // Reads the scalars of `valid` elements from `first`; the rest of `values` is arbitrary. Returns
  // whether they also serve the groups that follow at the pattern's `step`, for `span` elements.
  __device__ __forceinline__ bool fetch(const Pattern& pattern, int64_t first, int valid,
                                        int span = kCount) {
    const Divisor<int64_t>& run = pattern.axes[0].size;
    const int64_t stride = pattern.axes[0].stride;
    const int64_t run_index = run.quotient(first), position = first - run_index * run.value();
    const int64_t run_offset = pattern.offset(run_index, 1), left_in_run = run.value() - position;
    const bool lasts = pattern.repeats && pattern.stays_in_plane(run_index, position, span);
    return dispatch(filter<ComputedIn<T>>(AllTypes()), pattern.dtype, [&](auto type) {
      using Stored = typename decltype(type)::type;
      const Stored* scalars = static_cast<const Stored*>(pattern.data);
      if (pattern.starts_held && left_in_run >= valid) {
        const T scalar = static_cast<T>(scalars[run_offset]);
#pragma unroll
        for (T& value : values) value = scalar;
        return left_in_run >= span;
      }
      const int64_t offset = run_offset + position * stride;
      if constexpr (constexpr int kBytes = sizeof(Stored) * kCount; kBytes <= kVectorBytes) {
        if (left_in_run >= kCount && stride == 1 && misalignment(scalars + offset) % kBytes == 0) {
          unpack_values<Stored>(load_aligned(scalars + offset, kBytes), values);
          return lasts;
        }
      }
      walk(pattern, scalars, run_index, position, offset, valid);
      return lasts;
    });
  }

  T values[kCount];

 private:
  template <class Stored>
  __device__ __forceinline__ void walk(const Pattern& pattern, const Stored* scalars,
                                       int64_t run_index, int64_t position, int64_t offset,
                                       int valid) {
    const auto& [run, stride] = pattern.axes[0];
    if (pattern.stays_in_plane(run_index, position, kCount)) {
      // Each step is then one of two.
      const Stored* next = scalars + offset;
      const int64_t to_next_run = pattern.axes[1].stride - (run.value() - 1) * stride;
      const int length = min(run.value(), int64_t{kCount});
      int left = min(run.value() - position, int64_t{kCount});
#pragma unroll
      for (T& value : values) {
        value = static_cast<T>(*next);
        next += --left == 0 ? to_next_run : stride;
        if (left == 0) left = length;
      }
      return;
    }
    const int64_t first = run_index * run.value() + position;
#pragma unroll 1
    for (int i = 0; i < kCount; ++i) {
      // Shifting them along keeps the values in registers, which indexing by i would not.
#pragma unroll
      for (int j = 0; j + 1 < kCount; ++j) values[j] = values[j + 1];
      if (i < valid) values[kCount - 1] = static_cast<T>(scalars[pattern.offset(first + i, 0)]);
    }
  }
};

}  // namespace jaxops::scalar_ops
