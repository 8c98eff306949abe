"""Scalar ops on truth values and on the bits of integers."""

from jax import Array, lax

from jaxops._src.scalar.operands import Takes
from jaxops._src.scalar.scalar_op import scalar_op


def _rotated_left(x: Array, count: Array) -> Array:
    mask = 8 * x.dtype.itemsize - 1
    return lax.shift_left(x, count & mask) | lax.shift_right_logical(x, -count & mask)


@scalar_op(Takes.TRUTHS, gives="bool")
def logical_and(x: Array, s: Array) -> Array:
    """Whether `x` and `s` are both nonzero."""
    return (x != 0) & (s != 0)


@scalar_op(Takes.TRUTHS, gives="bool")
def logical_or(x: Array, s: Array) -> Array:
    """Whether `x` or `s` is nonzero."""
    return (x != 0) | (s != 0)


@scalar_op(Takes.TRUTHS, gives="bool")
def logical_xor(x: Array, s: Array) -> Array:
    """Whether just one of `x` and `s` is nonzero."""
    return (x != 0) ^ (s != 0)


@scalar_op(Takes.TRUTHS, gives="bool")
def logical_nand(x: Array, s: Array) -> Array:
    """Whether `x` or `s` is zero."""
    return (x == 0) | (s == 0)


@scalar_op(Takes.BITS)
def bitwise_and(x: Array, s: Array) -> Array:
    """`x & s`, for integers and bools."""
    return x & s


@scalar_op(Takes.BITS)
def bitwise_or(x: Array, s: Array) -> Array:
    """`x | s`, for integers and bools."""
    return x | s


@scalar_op(Takes.BITS)
def bitwise_xor(x: Array, s: Array) -> Array:
    """`x ^ s`, for integers and bools."""
    return x ^ s


@scalar_op(Takes.INTEGERS)
def left_shift(x: Array, s: Array) -> Array:
    """`x << s`, for integers. A negative or over-wide shift gives 0."""
    return x << s


@scalar_op(Takes.INTEGERS)
def right_shift(x: Array, s: Array) -> Array:
    """`x >> s`, arithmetic if signed. A negative or over-wide shift leaves only the sign."""
    return x >> s


@scalar_op(Takes.INTEGERS)
def rotate_left(x: Array, s: Array) -> Array:
    """The bits of the integer `x`, rotated left by `s` modulo their number."""
    return _rotated_left(x, s)


@scalar_op(Takes.INTEGERS)
def rotate_right(x: Array, s: Array) -> Array:
    """The bits of the integer `x`, rotated right by `s` modulo their number."""
    return _rotated_left(x, -s)
