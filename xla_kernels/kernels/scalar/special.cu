// The scalar ops that cost tens of instructions or more. scalar/division.py and special.py hold
// their jnp twins. Helpers that are not inlined keep the kernels small.
#include "kernels/scalar/family.cuh"
#include "kernels/scalar/igamma.cuh"
#include "kernels/scalar/power.cuh"

namespace jaxops::scalar_ops {
namespace {

// Integers follow XLA: x / 0 has every bit set, and the smallest over -1 is itself.
template <class T>
__device__ __noinline__ T integer_quotient(T x, T s) {
  if (s == 0) return ~T{0};
  return std::is_signed_v<T> && s == T(-1) ? -wrapping(x) : x / s;
}

// With the sign of x.
template <class T>
__device__ __noinline__ T truncated_remainder(T x, T s) {
  if constexpr (kIsFloat<T>) {
    return fmod(x, s);
  } else {
    return s == 0 || (std::is_signed_v<T> && s == T(-1)) ? 0 : x % s;
  }
}

template <class T>
__device__ bool signs_differ(T remainder, T s) {
  return remainder != 0 && is_negative(remainder) != is_negative(s);
}

// Integers wrap, and their negative powers are rounded toward zero.
template <class T>
__device__ __noinline__ T any_power(T x, T exponent) {
  if constexpr (kIsFloat<T>) {
    return pow(x, exponent);
  } else {
    if (is_negative(exponent) && magnitude(x) != 1) return 0;
    auto result = wrapping(T{1}), square = wrapping(x);
    for (auto bits = wrapping(exponent); bits != 0; bits >>= 1, square *= square) {
      if (bits & 1) result *= square;
    }
    return result;
  }
}

template <class T>
__device__ __forceinline__ T power(T x, T exponent) {
  if constexpr (std::is_same_v<T, float>) {
    if (float result; try_power(x, exponent, result)) return result;
  }
  return any_power(x, exponent);
}

template <class T>
__device__ __noinline__ T ieee_remainder(T x, T s) {
  return remainder(x, s);
}

template <class T>
__device__ __noinline__ T arctan2(T y, T x) {
  return atan2(y, x);
}

SCALAR_OP(floor_divide, kAny) {
  if constexpr (kIsFloat<T>) {
    const T rest = s == 0 ? 0 : truncated_remainder(x, s);
    return round((x - rest) / s - signs_differ(rest, s));
  } else {
    const bool rounds_down =
        s == 0 ? std::is_signed_v<T> && x != 0 : signs_differ(truncated_remainder(x, s), s);
    return wrapping(integer_quotient(x, s)) - rounds_down;
  }
}

SCALAR_OP(truncate_divide, kAny) {
  if constexpr (kIsFloat<T>) {
    // Truncating x / s would be one too large where that has been rounded up to an integer.
    return isfinite(x / s) ? copysign(round((x - truncated_remainder(x, s)) / s), x / s) : x / s;
  } else {
    return integer_quotient(x, s);
  }
}

SCALAR_OP(mod, kAny) {
  const T rest = truncated_remainder(x, s);
  return signs_differ(rest, s) ? rest + s : rest;
}

SCALAR_OP(fmod, kAny) { return truncated_remainder(x, s); }
SCALAR_OP(reverse_fmod, kAny) { return truncated_remainder(s, x); }
SCALAR_OP(ieee_remainder, kFloats) { return ieee_remainder(x, s); }

SCALAR_OP(power, kAny) { return power(x, s); }

SCALAR_OP(reverse_power, kAny) { return power(s, x); }
SCALAR_OP(power_derivative, kAny) {
  if (kIsFloat<T> ? s == 0 && x == 0 : is_negative(s) && magnitude(x) != 1)
    return kIsFloat<T> ? s : 0;
  return wrapping(s) * wrapping(power<T>(x, wrapping(s) - 1));
}
SCALAR_OP(reverse_arctan2, kFloats) { return arctan2(s, x); }
SCALAR_OP(log_base, kFloats) { return log(x) / log(s); }
SCALAR_OP(elu, kFloats) { return x < 0 ? s * expm1(x) : x; }
SCALAR_OP(elu_derivative, kFloats) { return x < 0 ? s * exp(x) : 1; }
SCALAR_OP(igamma, kFloats) { return incomplete_gamma(x, s, /*upper=*/false); }
SCALAR_OP(igammac, kFloats) { return incomplete_gamma(x, s, /*upper=*/true); }

}  // namespace

std::optional<cudaError_t> run_special(cudaStream_t stream, const Call& call) {
  return traverse<SCALAR_FAMILY(NoOperands, 4)>(stream, call);
}

}  // namespace jaxops::scalar_ops
