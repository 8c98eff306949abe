"""Scalar ops with powers, logarithms and other special functions."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from jaxops._src.arguments import HostOrDevice, concrete
from jaxops._src.scalar.division import hidden
from jaxops._src.scalar.igamma import incomplete_gamma
from jaxops._src.scalar.operands import Operand, Takes, is_float, working_dtype
from jaxops._src.scalar.scalar_op import scalar_op


@jax.custom_jvp
def _float_power(x: Array, exponent: Array) -> Array:
    """x ** exponent, with the derivatives at 0 that a polynomial has. JAX's own are NaN there."""
    return x**exponent


def _power_slope(x: Array, exponent: Array) -> Array:
    return exponent * _float_power(jnp.where((x == 0) & (exponent == 0), 1, x), exponent - 1)


@functools.partial(_float_power.defjvp, symbolic_zeros=True)
def _float_power_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    (x, exponent), (dx, d_exponent) = primals, tangents
    result = _float_power(x, exponent)
    change = jnp.zeros_like(result)
    if not isinstance(dx, SymbolicZero):
        change += _power_slope(x, exponent) * dx
    if not isinstance(d_exponent, SymbolicZero):  # The logarithm of a negative x is NaN.
        change += result * jnp.log(jnp.where(x == 0, 1, x)) * d_exponent
    return result, change


def _power(x: Array, exponent: Array) -> Array:
    if is_float(x.dtype):
        return _float_power(x, exponent)
    # jnp.power looks at only six bits of an integer exponent.
    result, square = jnp.ones_like(x), x
    for bit in range(8 * x.dtype.itemsize):
        result = jnp.where((exponent >> bit) & 1 == 1, result * square, result)
        square *= square
    return jnp.where((exponent < 0) & (abs(x) != 1), 0, result)


def _exponents(s: Operand, promoted: np.dtype) -> HostOrDevice:
    """Rounding an integer to a 16-bit float could change its parity."""
    return s.astype(working_dtype(promoted) if is_float(promoted) else promoted)


def _checked_exponents(s: Operand, promoted: np.dtype) -> HostOrDevice:
    values = _exponents(s, promoted)
    known = None if is_float(promoted) else concrete(values)
    if known is not None and (known < 0).any():
        raise ValueError(
            f"{s.op}: s must not be negative when x and s are integers, got {known.min()}. "
            "Make one of them a float."
        )
    return values


@scalar_op(Takes.NUMBERS, converts=_checked_exponents)
def power(x: Array, s: Array) -> Array:
    """`x ** s`. Integers wrap, and their traced negative powers are rounded toward zero."""
    return _power(x, s)


@scalar_op(Takes.NUMBERS)
def reverse_power(x: Array, s: Array) -> Array:
    """`s ** x`. Integers wrap, and their negative powers are rounded toward zero."""
    return _power(s, x)


@scalar_op(Takes.NUMBERS, converts=_exponents)
def power_derivative(x: Array, s: Array) -> Array:
    """`s * x ** (s - 1)`, and 0 where `x` and `s` are both 0."""
    if is_float(x.dtype):
        return _power_slope(x, s)
    return jnp.where((s < 0) & (abs(x) != 1), 0, s * _power(x, s - 1))  # s - 1 may wrap


@scalar_op(Takes.FLOATS)
def reverse_arctan2(x: Array, s: Array) -> Array:
    """`arctan2(s, x)`."""
    return jnp.arctan2(s, x)


@scalar_op(Takes.FLOATS)
def log_base(x: Array, s: Array) -> Array:
    """`log(x) / log(s)`."""
    return jnp.log(x) / hidden(jnp.log(s), x)


@scalar_op(Takes.FLOATS)
def elu(x: Array, s: Array) -> Array:
    """`s * (exp(x) - 1)` where `x` is below 0, else `x`."""
    return jnp.where(x < 0, s * jnp.expm1(jnp.where(x < 0, x, 0)), x)


@scalar_op(Takes.FLOATS)
def elu_derivative(x: Array, s: Array) -> Array:
    """`s * exp(x)` where `x` is below 0, else 1."""
    return jnp.where(x < 0, s * jnp.exp(jnp.where(x < 0, x, 0)), 1)


@scalar_op(Takes.FLOATS)
def igamma(x: Array, s: Array) -> Array:
    """The regularised lower incomplete gamma function P(a=x, s), like SciPy's `gammainc`."""
    return incomplete_gamma(x, s, upper=False)


@scalar_op(Takes.FLOATS)
def igammac(x: Array, s: Array) -> Array:
    """The complement of `igamma`, like SciPy's `gammaincc`."""
    return incomplete_gamma(x, s, upper=True)
