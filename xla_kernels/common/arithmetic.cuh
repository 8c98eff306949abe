// Arithmetic for integers and floats alike, with jnp's treatment of NaN.
#pragma once

#include <cfloat>
#include <type_traits>

namespace jaxops {

template <class T>
__device__ bool is_negative(T x) {
  if constexpr (std::is_signed_v<T>) return x < 0;
  return false;
}

template <class Int>
__device__ Int maximum(Int a, Int b) {
  return a > b ? a : b;
}

template <class Int>
__device__ Int minimum(Int a, Int b) {
  return a < b ? a : b;
}

__device__ inline float maximum(float a, float b) {
  float result;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

__device__ inline float minimum(float a, float b) {
  float result;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
  return result;
}

__device__ inline double maximum(double a, double b) {
  return isnan(a) || isnan(b) ? a + b : fmax(a, b);
}
__device__ inline double minimum(double a, double b) {
  return isnan(a) || isnan(b) ? a + b : fmin(a, b);
}

// To 1 ulp, with subnormal numbers taken as zero.
__device__ inline float fast_reciprocal(float x) {
  float result;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
  return result;
}

template <class T>
__device__ T clamp(T x, T low, T high) {
  return minimum(maximum(x, low), high);
}

}  // namespace jaxops
