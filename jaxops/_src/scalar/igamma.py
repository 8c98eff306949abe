"""The regularised incomplete gamma functions in jnp. igamma.cuh is the CUDA twin.

`lax.igamma` does most of the work. It loses digits and takes ever longer as `a` grows, and it has
no second derivative in `a`; this mends both.
"""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array, lax


def incomplete_gamma(a: Array, x: Array, *, upper: bool) -> Array:
    """P(a, x), or if `upper` Q(a, x) = 1 - P(a, x). The edges are SciPy's."""
    is_inside = (a > 0) & (x > 0) & jnp.isfinite(a) & jnp.isfinite(x)
    is_large = is_inside & (a > (1e5 if a.dtype == jnp.float64 else 100))
    is_small = is_inside & ~is_large
    small = _of_small(jnp.where(is_small, a, 1), jnp.where(is_small, x, 1), upper)
    large = _of_large(jnp.where(is_large, a, 1), jnp.where(is_large, x, 1), upper)
    at_edge = jnp.where((a >= 0) & (x >= 0) & (a != x), ((a > x) == upper).astype(a.dtype), jnp.nan)
    return jnp.where(is_small, small, jnp.where(is_large, large, at_edge))


def _of_large(a: Array, x: Array, upper: bool) -> Array:
    """Temme's uniform expansion. Outside this range of mu the result is 0 or 1."""
    mu = jnp.clip((x - a) / a, -0.95, 4)
    is_near = abs(mu) < 0.25
    near, far = jnp.where(is_near, mu, 0), jnp.where(is_near, 1, mu)
    series = _polynomial([2 / k for k in range(2, 27)], -near)
    eta = mu * jnp.sqrt(jnp.where(is_near, series, 2 * (far - jnp.log1p(far)) / far**2))
    c0 = _polynomial([-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600], eta)
    c1 = _polynomial([-1 / 540, -1 / 288, 1 / 378], eta)
    rest = jnp.exp(-a * eta**2 / 2) / jnp.sqrt(2 * jnp.pi * a) * (c0 + c1 / a)
    sign = 1 if upper else -1
    return lax.erfc(sign * eta * jnp.sqrt(a / 2)) / 2 + sign * rest


def _polynomial(rising: Sequence[float], x: Array) -> Array:
    return functools.reduce(lambda total, c: total * x + c, reversed(rising), jnp.zeros_like(x))


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _of_small(a: Array, x: Array, upper: bool) -> Array:
    return jnp.clip((lax.igammac if upper else lax.igamma)(a, x), 0, 1)


@_of_small.defjvp
def _of_small_jvp(
    upper: bool, primals: Sequence[Array], tangents: Sequence[Array]
) -> tuple[Array, Array]:
    (a, x), (da, dx) = primals, tangents
    change = _slope_in_a(a, x) * da + _density(a, x) * dx
    return _of_small(a, x, upper), -change if upper else change


def _density(a: Array, x: Array) -> Array:
    return jnp.exp((a - 1) * jnp.log(x) - x - lax.lgamma(a))


@jax.custom_jvp
def _slope_in_a(a: Array, x: Array) -> Array:
    return lax.igamma_grad_a(a, x)


@_slope_in_a.defjvp
def _slope_in_a_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    (a, x), (da, dx) = primals, tangents
    # The second derivative in `a` has no closed form, so it is a central difference.
    h = lax.stop_gradient(jnp.minimum(a, jnp.sqrt(a))) * (2 * jnp.finfo(a.dtype).eps ** (1 / 3))
    in_a = (_slope_in_a(a + h, x) - _slope_in_a(a - h, x)) / (2 * h)
    in_x = _density(a, x) * (jnp.log(x) - lax.digamma(a))
    return _slope_in_a(a, x), in_a * da + in_x * dx
