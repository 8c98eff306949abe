"""Scalar ops that add, multiply, choose and clip."""

import jax.numpy as jnp
from jax import Array

from jaxops._src.scalar.operands import Takes, is_float
from jaxops._src.scalar.scalar_op import scalar_op


def magnitude(x: Array) -> Array:
    """Unsigned for an integer, so that the smallest has one too."""
    return abs(x) if is_float(x.dtype) else abs(x).astype(f"u{x.dtype.itemsize}")


def _clipped(x: Array, low: Array | int, high: Array | int) -> Array:
    """At its bounds it passes x the whole gradient, where jnp.clip passes half."""
    return jnp.where((x >= low) & (x <= high), x, jnp.clip(x, low, high))


@scalar_op(Takes.ANY)
def add(x: Array, s: Array) -> Array:
    """`x + s`."""
    return x + s


@scalar_op(Takes.NUMBERS_ONLY)
def subtract(x: Array, s: Array) -> Array:
    """`x - s`."""
    return x - s


@scalar_op(Takes.ANY)
def multiply(x: Array, s: Array) -> Array:
    """`x * s`."""
    return x * s


@scalar_op(Takes.NUMBERS_ONLY)
def reverse_subtract(x: Array, s: Array) -> Array:
    """`s - x`."""
    return s - x


@scalar_op(Takes.NUMBERS)
def squared_difference(x: Array, s: Array) -> Array:
    """`(x - s) ** 2`."""
    return jnp.square(x - s)


@scalar_op(Takes.FLOATS)
def smooth_labels(x: Array, s: Array) -> Array:
    """`x * (1 - s) + s / 2`: binary labels moved toward one half."""
    return x * (1 - s) + s / 2


@scalar_op(Takes.ANY)
def maximum(x: Array, s: Array) -> Array:
    """The larger of `x` and `s`, or NaN if either is."""
    return jnp.maximum(x, s)


@scalar_op(Takes.ANY)
def minimum(x: Array, s: Array) -> Array:
    """The smaller of `x` and `s`, or NaN if either is."""
    return jnp.minimum(x, s)


@scalar_op(Takes.ANY, compares=True)
def abs_maximum(x: Array, s: Array) -> Array:
    """`x` where its magnitude is larger than that of `s`, else `s`."""
    return jnp.where(magnitude(x) > magnitude(s), x, s)


@scalar_op(Takes.ANY, compares=True)
def abs_minimum(x: Array, s: Array) -> Array:
    """`x` where its magnitude is smaller than that of `s`, else `s`."""
    return jnp.where(magnitude(x) < magnitude(s), x, s)


@scalar_op(Takes.ANY)
def fill(x: Array, s: Array) -> Array:
    """`s`, in the shape of `x`."""
    return jnp.where(x == 0, s, s)  # so that it is sharded like x


@scalar_op(Takes.ANY)
def replace_nan(x: Array, s: Array) -> Array:
    """`s` where `x` is NaN, else `x`."""
    return jnp.where(jnp.isnan(x), s, x)


@scalar_op(Takes.NUMBERS)
def clip(x: Array, s: Array) -> Array:
    """`x` kept from `-s` to `s`, or from 0 to `s` if unsigned."""
    return _clipped(x, 0 if x.dtype.kind == "u" else -s, s)


@scalar_op(Takes.NUMBERS)
def relu6(x: Array, s: Array) -> Array:
    """`minimum(maximum(x, s), 6)`."""
    return _clipped(x, s, 6)


@scalar_op(Takes.ANY, gives="x")
def step(x: Array, s: Array) -> Array:
    """1 where `x > s`, else 0, in the dtype of `x`."""
    return x > s


@scalar_op(Takes.NUMBERS)
def leaky_relu(x: Array, s: Array) -> Array:
    """`s * x` where `x` is below 0, else `x`."""
    return jnp.where(x < 0, s * x, x)


@scalar_op(Takes.NUMBERS)
def leaky_relu_derivative(x: Array, s: Array) -> Array:
    """`s` where `x` is below 0, else 1."""
    return jnp.where(x < 0, s, 1)
