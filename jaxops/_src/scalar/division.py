"""Scalar ops that divide. Integer division by zero is as in jnp."""

import jax.numpy as jnp
from jax import Array, lax

from jaxops._src.scalar.operands import Takes, is_float
from jaxops._src.scalar.scalar_op import scalar_op


def hidden(divisor: Array, dividend: Array) -> Array:
    """The divisor, in a form that XLA takes to vary with the dividend.

    XLA would otherwise multiply by a shared divisor's reciprocal, which rounds twice.
    """
    return jnp.where(jnp.isnan(dividend), lax.optimization_barrier(divisor), divisor)


@scalar_op(Takes.FLOATS)
def divide(x: Array, s: Array) -> Array:
    """`x / s`, a true division."""
    return x / hidden(s, x)


@scalar_op(Takes.FLOATS)
def reverse_divide(x: Array, s: Array) -> Array:
    """`s / x`."""
    return s / x


@scalar_op(Takes.FLOATS)
def divide_no_nan(x: Array, s: Array) -> Array:
    """0 where `s` is 0, else `x / s`."""
    return jnp.where(s == 0, 0, x / hidden(jnp.where(s == 0, 1, s), x))


@scalar_op(Takes.NUMBERS)
def floor_divide(x: Array, s: Array) -> Array:
    """`x / s` rounded down."""
    return jnp.floor_divide(x, hidden(s, x))


@scalar_op(Takes.NUMBERS)
def truncate_divide(x: Array, s: Array) -> Array:
    """`x / s` rounded toward zero."""
    if not is_float(x.dtype):
        return lax.div(x, s)
    x, s = lax.stop_gradient((x, hidden(s, x)))
    # Truncating x / s would be one too large where that has been rounded up to an integer.
    whole = jnp.copysign(lax.round((x - lax.rem(x, s)) / s), x / s)
    return jnp.where(jnp.isfinite(x / s), whole, x / s)


@scalar_op(Takes.NUMBERS)
def mod(x: Array, s: Array) -> Array:
    """The remainder of `x / s` that has the sign of `s`."""
    return jnp.mod(x, s)


@scalar_op(Takes.NUMBERS)
def fmod(x: Array, s: Array) -> Array:
    """The remainder of `x / s` that has the sign of `x`."""
    return jnp.fmod(x, s)


@scalar_op(Takes.NUMBERS)
def reverse_fmod(x: Array, s: Array) -> Array:
    """The remainder of `s / x` that has the sign of `s`."""
    return jnp.fmod(s, x)


@scalar_op(Takes.FLOATS)
def ieee_remainder(x: Array, s: Array) -> Array:
    """`x - n * s`, where `n` is the integer nearest to `x / s`, and even at a tie."""
    sign, period = jnp.where(jnp.signbit(x), -1, 1), abs(s)
    rest = lax.rem(sign * x, 2 * period)  # n is even so far
    less = rest - period
    nearest = jnp.where(2 * rest > period, jnp.where(2 * less >= period, less - period, less), rest)
    return sign * nearest
