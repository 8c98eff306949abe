// The one traversal that serves every scalar op.
//
// A thread takes a few groups of neighbouring elements, each one vector of the widest stored type.
// The op and the stored types are run-time values, which it branches on once a group. So a family
// of ops needs only a kernel for each compute type and group length.
#pragma once

#include <algorithm>

#include "common/launch.cuh"
#include "kernels/scalar/scalars.cuh"

namespace jaxops::scalar_ops {

#ifndef SC_THREADS
#define SC_THREADS 96
#endif
#ifndef SC_G4
#define SC_G4 2
#endif
#ifndef SC_G8
#define SC_G8 2
#endif
#ifndef SC_G16
#define SC_G16 4
#endif
// A multiple of 3, so that with three channels all of a thread's groups have the same scalars.
constexpr int kThreads = SC_THREADS;

// Longer groups take more registers, so fewer threads fit, and each must keep more in flight.
template <int kCount>
constexpr int kGroupsPerThread = kCount == 16  ? SC_G16
                                 : kCount == 8 ? SC_G8
                                               : SC_G4;

template <class T>
constexpr bool kIsFloat = std::is_floating_point_v<T>;

enum Traits { kIntegers = 1, kFloats = 2, kAny = kIntegers | kFloats, kWithEps = 4 };

// What a functor may need besides x and s.
template <class T>
struct Context {
  using Real = std::conditional_t<sizeof(T) == 8, double, float>;
  int bits;  // of the promoted dtype, which T may be wider than
  Real eps;
};

struct Arrays {
  DeviceArray x, out;
  int x_bytes, out_bytes;  // of an element
  DType promoted;
  int bits, op;
};

struct NoOperands {
  explicit NoOperands(const Call&) {}
};

struct ConditionOperands {
  explicit ConditionOperands(const Call& call) : eps(call.eps), replacement(call.replacement) {}
  Pattern eps, replacement;
};

template <class T, int kCount>
struct FitsGroup {
  template <class Stored>
  static constexpr bool kKeeps =
      sizeof(Stored) * kCount <= kVectorBytes && (kIsFloat<T> || std::is_integral_v<Stored>);
};

template <class Family, class T, int kCount>
__global__ void __launch_bounds__(kThreads)
    scalar_kernel(const Arrays arrays, const __grid_constant__ Pattern pattern,
                  const __grid_constant__ typename Family::Operands operands) {
  constexpr int kGroups = kGroupsPerThread<kCount>, kStride = kThreads * kCount;
  constexpr auto kStoredTypes = filter<FitsGroup<T, kCount>>(AllTypes());
  constexpr bool kIsCondition = std::is_same_v<typename Family::Operands, ConditionOperands>;
  int64_t first = int64_t{blockIdx.x} * kGroups * kStride + threadIdx.x * kCount;
  int left = min(arrays.x.size - first, int64_t{kGroups * kStride});

  uint4 pending[kGroups];
#pragma unroll
  for (int group = 0; group < kGroups; ++group) {
    const char* source = static_cast<const char*>(arrays.x.data) + first * arrays.x_bytes;
    pending[group] = load_bytes(source + group * kStride * arrays.x_bytes, kCount * arrays.x_bytes,
                                min(left - group * kStride, kCount) * arrays.x_bytes);
  }

  Scalars<T, kCount> s;
#pragma unroll 1
  for (; left > 0; left -= kStride, first += kStride) {
    const int valid = min(left, kCount);
    s.fetch(pattern, first, valid);
    T x[kCount], y[kCount];
    dispatch(kStoredTypes, arrays.x.dtype,
             [&](auto type) { unpack_values<typename decltype(type)::type>(pending[0], x); });
#pragma unroll
    for (int group = 0; group + 1 < kGroups; ++group) pending[group] = pending[group + 1];
    if constexpr (std::is_same_v<T, float>) {
      if (arrays.bits == 16 && arrays.x.dtype != arrays.promoted) {
        dispatch(TypeList<__half, __nv_bfloat16>(), arrays.promoted, [&](auto type) {
#pragma unroll
          for (T& value : x) value = static_cast<typename decltype(type)::type>(value);
        });
      }
    }

    Family::template dispatch<T>(arrays.op, [&](auto functor) {
      Scalars<typename Context<T>::Real, kCount> eps = {};
      if constexpr (kIsCondition) {
        if (functor.kTraits & kWithEps) eps.fetch(operands.eps, first, valid);
      }
#pragma unroll
      for (int i = 0; i < kCount; ++i)
        y[i] = functor(x[i], s.values[i], {arrays.bits, eps.values[i]});
    });
    if constexpr (kIsCondition) {
      if (operands.replacement.data) {
        Scalars<T, kCount> replacement;
        replacement.fetch(operands.replacement, first, valid);
#pragma unroll
        for (int i = 0; i < kCount; ++i) y[i] = y[i] != 0 ? replacement.values[i] : x[i];
      }
    }

    const uint4 bytes = dispatch(kStoredTypes, arrays.out.dtype, [&](auto type) {
      return pack_values<typename decltype(type)::type>(y);
    });
    store_bytes(static_cast<char*>(arrays.out.data) + first * arrays.out_bytes, bytes,
                kCount * arrays.out_bytes, valid * arrays.out_bytes);
  }
}

template <class Family>
std::optional<cudaError_t> traverse(cudaStream_t stream, const Call& call) {
  using ComputeTypes = TypeList<float, double, int32_t, uint32_t, int64_t, uint64_t>;
  return dispatch(
      ComputeTypes(), compute_dtype(call.promoted), [&](auto type) -> std::optional<cudaError_t> {
        using T = typename decltype(type)::type;
        const int op = Family::template find<T>(call.op);
        if (op < 0) return std::nullopt;
        if (call.x.size == 0) return cudaSuccess;
        const Arrays arrays = {call.x,
                               call.out,
                               size_of(call.x.dtype),
                               size_of(call.out.dtype),
                               call.promoted,
                               8 * size_of(call.promoted),
                               op};
        const auto run = [&](auto count) {
          const Grid grid = {ceil_div(call.x.size, kThreads * kGroupsPerThread<count> * count),
                             kThreads};
          return launch(scalar_kernel<Family, T, count>, grid, stream, arrays, Pattern(call.s),
                        typename Family::Operands(call));
        };
        const int widest = std::max({arrays.x_bytes, arrays.out_bytes, size_of(call.promoted)});
        if constexpr (sizeof(T) == 4) {
          if constexpr (!kIsFloat<T>) {
            if (widest == 1) return run(std::integral_constant<int, 16>());
          }
          if (widest == 2) return run(std::integral_constant<int, 8>());
          if (widest == 4) return run(std::integral_constant<int, 4>());
        }
        if constexpr (sizeof(T) == 8 || kIsFloat<T>) return run(std::integral_constant<int, 2>());
        return std::nullopt;
      });
}

}  // namespace jaxops::scalar_ops
