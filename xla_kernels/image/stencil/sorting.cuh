// Sorted lists in registers, by Batcher's odd-even merge. The compiler drops the comparisons whose
// results are never read, and makes equal ones only once. A NaN spreads to all that it meets.
#pragma once

#include "common/arithmetic.cuh"

namespace jaxops::image {

template <class T, int kLength>
struct List {
  // So many values, from the first on and a step apart.
  template <int kFirst, int kCount, int kStep = 1>
  __device__ __forceinline__ List<T, kCount> part() const {
    List<T, kCount> result;
#pragma unroll
    for (int i = 0; i < kCount; ++i) result.values[i] = values[kFirst + i * kStep];
    return result;
  }

  template <int kMost>
  __device__ __forceinline__ auto middle() const {
    constexpr int kCount = kMost < kLength ? kMost : kLength;
    return part<(kLength - kCount) / 2, kCount>();
  }

  T values[kLength ? kLength : 1];
};

template <class T, int kA, int kB>
__device__ __forceinline__ List<T, kA + kB> merged(const List<T, kA>& a, const List<T, kB>& b) {
  if constexpr (kA == 0) {
    return b;
  } else if constexpr (kB == 0) {
    return a;
  } else if constexpr (kA + kB == 2) {
    return {minimum(a.values[0], b.values[0]), maximum(a.values[0], b.values[0])};
  } else {
    const auto even =
        merged(a.template part<0, (kA + 1) / 2, 2>(), b.template part<0, (kB + 1) / 2, 2>());
    const auto odd = merged(a.template part<1, kA / 2, 2>(), b.template part<1, kB / 2, 2>());
    constexpr int kPairs = (kA + kB - 1) / 2, kOdd = kA / 2 + kB / 2;
    List<T, kA + kB> result = {even.values[0]};
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      result.values[2 * i + 1] = minimum(odd.values[i], even.values[i + 1]);
      result.values[2 * i + 2] = maximum(odd.values[i], even.values[i + 1]);
    }
    if constexpr (kA % 2 == 0 && kB % 2 == 0) result.values[kA + kB - 1] = odd.values[kOdd - 1];
    if constexpr (kA % 2 == 1 && kB % 2 == 1) result.values[kA + kB - 1] = even.values[kOdd + 1];
    return result;
  }
}

template <class T, int kLength>
__device__ __forceinline__ List<T, kLength> sorted(const List<T, kLength>& list) {
  if constexpr (kLength == 1) {
    return list;
  } else {
    constexpr int kHalf = kLength / 2;
    return merged(sorted(list.template part<0, kHalf>()),
                  sorted(list.template part<kHalf, kLength - kHalf>()));
  }
}

}  // namespace jaxops::image
