// The regularised incomplete gamma functions. Always in double: the logarithms in x^a e^-x / Γ(a)
// cancel, and would leave a float few digits.
#pragma once

#include <cfloat>
#include <cmath>

namespace jaxops::scalar_ops {

// Temme's uniform expansion, for an `a` at which the loops below would take thousands of turns.
// Beyond |mu| = 1/4 the result is 0 or 1 to the last bit.
__device__ inline double incomplete_gamma_of_large(double a, double x, bool upper) {
  const double mu = fmin(fmax((x - a) / a, -0.25), 0.25);
  double series = 0;  // 2 (mu - ln(1 + mu)) / mu^2
#pragma unroll 1
  for (int k = 26; k >= 2; --k) series = 2.0 / k - mu * series;
  const double eta = mu * sqrt(series);
  const double c0 =
      -1.0 / 3 + eta * (1.0 / 12 + eta * (-2.0 / 135 + eta * (1.0 / 864 + eta / 2835)));
  const double c1 = -1.0 / 540 + eta * (-1.0 / 288 + eta / 378);
  const double rest = exp(-a * eta * eta / 2) / sqrt(2 * M_PI * a) * (c0 + c1 / a);
  const double sign = upper ? 1 : -1;
  return erfc(sign * eta * sqrt(a / 2)) / 2 + sign * rest;
}

// P(a, x), or if `upper` Q(a, x) = 1 - P(a, x). The edges are SciPy's.
static __device__ __noinline__ double incomplete_gamma(double a, double x, bool upper) {
  constexpr double kLarge = 1e5;
  constexpr int kMostTurns = 4000;  // they need about 9 sqrt(a)
  if (!(a >= 0 && x >= 0) || (a == x && (a == 0 || isinf(a)))) return NAN;
  if (x == 0 || isinf(a)) return upper;
  if (a == 0 || isinf(x)) return !upper;
  if (a > kLarge) return incomplete_gamma_of_large(a, x, upper);

  const double scale = exp(a * log(x) - x - lgamma(a));
  if (x < a + 1) {
    double term = 1 / a, sum = term;
    for (int n = 1; n < kMostTurns && term > sum * DBL_EPSILON; ++n) sum += term *= x / (a + n);
    const double lower = fmin(scale * sum, 1.0);
    return upper ? 1 - lower : lower;
  }
  // Legendre's continued fraction, by Lentz's method.
  double denominator = x + 1 - a, fraction = denominator, c = denominator, d = 0;
  for (int n = 1; n < kMostTurns; ++n) {
    denominator += 2;
    d = 1 / (denominator + n * (a - n) * d);
    c = denominator + n * (a - n) / c;
    fraction *= c * d;
    if (fabs(c * d - 1) < 2 * DBL_EPSILON) break;
  }
  return upper ? scale / fraction : 1 - scale / fraction;
}

}  // namespace jaxops::scalar_ops
