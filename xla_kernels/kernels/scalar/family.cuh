// How a source file declares a family of scalar ops:
//
//   SCALAR_OP(add, kAny) { return x + s; }
//   ...
//   traverse<SCALAR_FAMILY(NoOperands, 2)>(stream, call);
//
// The body sees `x` and `s` in the compute type T, and a `context`. A family shares its kernels, so
// its dearest op sets the registers that all of them take.
#pragma once

#include <utility>

#include "common/arithmetic.cuh"
#include "kernels/scalar/traversal.cuh"

namespace jaxops::scalar_ops {
namespace {

// Integer arithmetic on this wraps, where on a signed type it would be undefined.
template <class T>
__device__ auto wrapping(T x) {
  if constexpr (kIsFloat<T>) {
    return x;
  } else {
    return static_cast<std::make_unsigned_t<T>>(x);
  }
}

// Unsigned for an integer, so that the smallest has one too.
template <class T>
__device__ auto magnitude(T x) {
  if constexpr (kIsFloat<T>) {
    return fabs(x);
  } else {
    return x > 0 ? wrapping(x) : -wrapping(x);
  }
}

template <int kNumber>
struct Numbered;

constexpr int kFirstNumber = __COUNTER__ + 1;

#define SCALAR_OP(name, traits)                                  \
  struct name##_op {                                             \
    static constexpr std::string_view kName = #name;             \
    static constexpr int kTraits = traits;                       \
    template <class T>                                           \
    __device__ T operator()(T x, T s, Context<T> context) const; \
  };                                                             \
  template <>                                                    \
  struct Numbered<__COUNTER__ - kFirstNumber> : name##_op {};    \
  template <class T>                                             \
  __device__ __forceinline__ T name##_op::operator()(T x, T s, Context<T> context) const

// Few groups for a thread suit the memory best, and many spread its set-up over more elements.
#define SCALAR_FAMILY(Operands, min_groups) \
  Family<Operands, min_groups, std::make_integer_sequence<int, __COUNTER__ - kFirstNumber>>

template <class MoreOperands, int kGroups, class Numbers>
struct Family;

template <class MoreOperands, int kGroups, int... kNumbers>
struct Family<MoreOperands, kGroups, std::integer_sequence<int, kNumbers...>> {
  using Operands = MoreOperands;
  static constexpr int kMinGroups = kGroups;

  template <class T, int kNumber>
  static constexpr bool kTakes = Numbered<kNumber>::kTraits & (kIsFloat<T> ? kFloats : kIntegers);

  // The number of the op with that name, or -1.
  template <class T>
  static int find(std::string_view name) {
    return std::max(
        {(kTakes<T, kNumbers> && Numbered<kNumbers>::kName == name ? kNumbers : -1)...});
  }

  template <class T, int kBegin = 0, int kEnd = sizeof...(kNumbers), class Visit>
  static __device__ __forceinline__ void dispatch(int number, Visit visit) {
    if constexpr (constexpr int kMiddle = (kBegin + kEnd) / 2; kMiddle > kBegin) {
      number < kMiddle ? dispatch<T, kBegin, kMiddle>(number, visit)
                       : dispatch<T, kMiddle, kEnd>(number, visit);
    } else if constexpr (kTakes<T, kBegin>) {
      visit(Numbered<kBegin>());
    } else {
      __builtin_unreachable();
    }
  }
};

}  // namespace
}  // namespace jaxops::scalar_ops
