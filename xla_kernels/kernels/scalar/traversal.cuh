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

// A multiple of 3, so that with three channels all of a thread's groups have the same scalars.
constexpr int kThreads = 96;

// Longer groups take more registers, so fewer threads fit, and each must keep more in flight.
template <class Family, int kCount>
constexpr int kGroupsPerThread = std::max(Family::kMinGroups, kCount == 16 ? 6 : kCount / 4 + 1);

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
  unsigned whole_blocks;   // the first that many have only whole, aligned groups
  DType promoted;
  bool narrows;  // whether x must be rounded to a 16-bit float
  int bits, op;
};

struct NoOperands {
  explicit NoOperands(const Call&) {}
};

struct ConditionOperands {
  explicit ConditionOperands(const Call& call) : eps(call.eps), replacement(call.replacement) {}
  Pattern eps, replacement;
};

// Left alone (0), the compiler takes more registers for bytes than they need.
template <class Family, int kCount>
constexpr int kMinResidentBlocks =
    kCount == 16 && std::is_same_v<typename Family::Operands, NoOperands> ? 8 : 0;

template <class T, int kCount>
struct FitsGroup {
  template <class Stored>
  static constexpr bool kKeeps =
      sizeof(Stored) * kCount <= kVectorBytes && (kIsFloat<T> || std::is_integral_v<Stored>);
};

// `left` counts the elements from `source` that exist.
template <int kCount, int kGroups>
__device__ __forceinline__ void load_groups(const char* source, int element_bytes, bool is_whole,
                                            int left, uint4 (&groups)[kGroups]) {
  const auto load = [&](auto one_group) {
#pragma unroll
    for (int group = 0; group < kGroups; ++group)
      groups[group] = one_group(group * kThreads * kCount);
  };
  if (!is_whole) {
    load([&](int at) {
      return load_bytes(source + at * element_bytes, min(left - at, kCount) * element_bytes);
    });
  } else if (kCount * element_bytes == kVectorBytes) {
    load([&](int at) { return load_aligned(source + at * kVectorBytes / kCount, kVectorBytes); });
  } else {
    load([&](int at) { return load_aligned(source + at * element_bytes, kCount * element_bytes); });
  }
}

template <class T, int kCount>
__device__ __forceinline__ void unpack_x(const Arrays& arrays, uint4 bytes, T (&x)[kCount]) {
  dispatch(filter<FitsGroup<T, kCount>>(AllTypes()), arrays.x.dtype,
           [&](auto type) { unpack_values<typename decltype(type)::type>(bytes, x); });
  if constexpr (std::is_same_v<T, float>) {
    if (!arrays.narrows) return;
    dispatch(TypeList<__half, __nv_bfloat16>(), arrays.promoted, [&](auto type) {
#pragma unroll
      for (T& value : x) value = static_cast<typename decltype(type)::type>(value);
    });
  }
}

template <class T, int kCount>
__device__ __forceinline__ uint4 pack_results(const Arrays& arrays, const T (&results)[kCount]) {
  return dispatch(filter<FitsGroup<T, kCount>>(AllTypes()), arrays.out.dtype,
                  [&](auto type) { return pack_values<typename decltype(type)::type>(results); });
}

// The bytes of one group's results. Its first element is `first`, and `valid` of them exist.
template <class Family, class T, int kCount>
__device__ __forceinline__ uint4 evaluate(const Arrays& arrays, const NoOperands&, T (&x)[kCount],
                                          const T (&s)[kCount], int64_t, int) {
  Family::template dispatch<T>(arrays.op, [&](auto functor) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) x[i] = functor(x[i], s[i], {arrays.bits});
  });
  return pack_results(arrays, x);
}

template <class Family, class T, int kCount>
__device__ __forceinline__ uint4 evaluate(const Arrays& arrays, const ConditionOperands& operands,
                                          T (&x)[kCount], const T (&s)[kCount], int64_t first,
                                          int valid) {
  unsigned holds[kCount];
  Family::template dispatch<T>(arrays.op, [&](auto functor) {
    Scalars<typename Context<T>::Real, kCount> eps = {};
    if (functor.kTraits & kWithEps) eps.fetch(operands.eps, first, valid);
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      holds[i] = functor(x[i], s[i], {arrays.bits, eps.values[i]}) != 0;
  });
  if (!operands.replacement.data) return pack_values<uint8_t>(holds);
  Scalars<T, kCount> replacement;
  replacement.fetch(operands.replacement, first, valid);
#pragma unroll
  for (int i = 0; i < kCount; ++i) x[i] = holds[i] ? replacement.values[i] : x[i];
  return pack_results(arrays, x);
}

template <class Family, class T, int kCount>
__global__ void __launch_bounds__(kThreads, kMinResidentBlocks<Family, kCount>)
    scalar_kernel(const Arrays arrays, const __grid_constant__ Pattern pattern,
                  const __grid_constant__ typename Family::Operands operands) {
  constexpr int kGroups = kGroupsPerThread<Family, kCount>, kStride = kThreads * kCount;
  constexpr int kSpan = kGroups * kStride;
  int64_t first = int64_t{blockIdx.x} * kSpan + threadIdx.x * kCount;
  const bool is_whole = blockIdx.x < arrays.whole_blocks;
  int left = is_whole ? kSpan : min(arrays.x.size - first, int64_t{kSpan});
  uint4 pending[kGroups];
  load_groups<kCount>(static_cast<const char*>(arrays.x.data) + first * arrays.x_bytes,
                      arrays.x_bytes, is_whole, left, pending);
  if constexpr (kCount == kVectorBytes) {
    // Bytes take long to work through, and meanwhile no load of the block is under way.
    constexpr int kAhead = 6 << 20;
    const int64_t later = int64_t{blockIdx.x} * kSpan + kAhead + threadIdx.x * kLineBytes;
    if (threadIdx.x * kLineBytes < kSpan && later < arrays.x.size) {
      prefetch_to_l2(static_cast<const char*>(arrays.x.data) + later);
    }
  }

  char* target = static_cast<char*>(arrays.out.data) + first * arrays.out_bytes;
  Scalars<T, kCount> s;
  bool has_s = false;
#pragma unroll 1
  for (; left > 0; left -= kStride, first += kStride, target += kStride * arrays.out_bytes) {
    const int valid = min(left, kCount);
    if (!has_s) has_s = s.fetch(pattern, first, valid, left);
    T x[kCount];
    unpack_x(arrays, pending[0], x);
#pragma unroll
    for (int group = 0; group + 1 < kGroups; ++group) pending[group] = pending[group + 1];
    const uint4 bytes = evaluate<Family>(arrays, operands, x, s.values, first, valid);
    if (is_whole) {
      store_aligned(target, bytes, kCount * arrays.out_bytes);
    } else {
      store_bytes(target, bytes, valid * arrays.out_bytes);
    }
  }
}

template <class Family, class T, int kCount>
cudaError_t launch_scalar_kernel(cudaStream_t stream, const Call& call, int op) {
  constexpr int kSpan = kGroupsPerThread<Family, kCount> * kThreads * kCount;
  const bool is_aligned = misalignment(call.x.data) == 0 && misalignment(call.out.data) == 0;
  const bool narrows =
      is_float(call.promoted) && size_of(call.promoted) == 2 && call.x.dtype != call.promoted;
  const Arrays arrays = {call.x,
                         call.out,
                         size_of(call.x.dtype),
                         size_of(call.out.dtype),
                         static_cast<unsigned>(is_aligned ? call.x.size / kSpan : 0),
                         call.promoted,
                         narrows,
                         8 * size_of(call.promoted),
                         op};
  return launch(scalar_kernel<Family, T, kCount>, {ceil_div(call.x.size, kSpan), kThreads}, stream,
                arrays, Pattern(call.s, kThreads * kCount), typename Family::Operands(call));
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
        const int widest =
            std::max({size_of(call.x.dtype), size_of(call.out.dtype), size_of(call.promoted)});
        if constexpr (sizeof(T) == 4) {
          if constexpr (!kIsFloat<T>) {
            if (widest == 1) return launch_scalar_kernel<Family, T, 16>(stream, call, op);
          }
          if (widest == 2) return launch_scalar_kernel<Family, T, 8>(stream, call, op);
          if (widest == 4) return launch_scalar_kernel<Family, T, 4>(stream, call, op);
        }
        if constexpr (sizeof(T) == 8 || kIsFloat<T>)
          return launch_scalar_kernel<Family, T, 2>(stream, call, op);
        return std::nullopt;
      });
}

}  // namespace jaxops::scalar_ops
