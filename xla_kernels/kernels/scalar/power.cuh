// x^s for ordinary floats, as accurate as powf in little over half its instructions: it leaves the
// edge cases to the caller, rather than test for each.
#pragma once

#include <initializer_list>

#include "common/arithmetic.cuh"

namespace jaxops::scalar_ops {

// Whether it could: x must be normal or zero, and the result well inside the range of floats.
__device__ __forceinline__ bool try_power(float x, float s, float& result) {
  // |x| = m 2^e, with m between sqrt(1/2) and sqrt(2).
  const int bits = __float_as_int(fabsf(x)), exponent = (bits - 0x3f3504f3) >> 23;
  const float m = __int_as_float(bits - exponent * (1 << 23)), e = exponent;

  // log2 m = k (q + q^3 / 3 + ...), where q = (m - 1) / (m + 1). s magnifies any error here, so q,
  // k and the logarithm each come as a float and the rest that it leaves.
  constexpr double k = 2.8853900817779268;  // 2 / ln 2
  constexpr float kHigh = k, kRest = k - kHigh;
  const float f = m - 1, reciprocal = fast_reciprocal(m + 1), q = f * reciprocal, z = q * q;
  const float q_rest = fmaf(-q, f, fmaf(-2, q, f)) * reciprocal;
  const float series =
      z * (float(k / 3) +
           z * (float(k / 5) + z * (float(k / 7) + z * (float(k / 9) + z * float(k / 11)))));
  const float logarithm = fmaf(kHigh, q, e);
  const float rest =
      fmaf(q, series + kRest, fmaf(q_rest, fmaf(3, series, kHigh), fmaf(kHigh, q, e - logarithm)));

  // 2^(n + r), with n an integer, which adding kRounder leaves in the low bits.
  constexpr float kRounder = 0x1.8p23f;
  const float rounded = fmaf(s, logarithm + rest, kRounder), n = rounded - kRounder;
  const float r = fmaf(s, rest, fmaf(s, logarithm, -n));
  float mantissa = 1.5252734e-5f;  // Taylor's (ln 2)^i / i!
#pragma unroll
  for (const float c : {1.5403530e-4f, 1.3333558e-3f, 9.6181291e-3f, 5.5504109e-2f, 2.4022651e-1f,
                        6.9314718e-1f, 1.f}) {
    mantissa = fmaf(mantissa, r, c);
  }
  result = __uint_as_float(__float_as_uint(mantissa) + (__float_as_uint(rounded) << 23));

  bool is_ordinary = fabsf(x) >= FLT_MIN && fabsf(x) <= FLT_MAX && fabsf(n) < 125;
  if (__float_as_int(x) <= 0) {
    if (x == 0) {
      result = 0;
      is_ordinary = s > 0;
    }
    if (signbit(x)) {
      is_ordinary &= s == truncf(s);
      if (s / 2 != truncf(s / 2)) result = -result;
    }
  }
  return is_ordinary;
}

}  // namespace jaxops::scalar_ops
