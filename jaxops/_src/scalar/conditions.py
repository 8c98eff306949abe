"""Scalar ops that test each element."""

from typing import Literal, get_args

import jax.numpy as jnp
from jax import Array

from jaxops._src.arguments import ArrayLike, HostOrDevice, one_of
from jaxops._src.scalar.arithmetic import magnitude
from jaxops._src.scalar.operands import Axis, Operand, Takes, Type, float_for, is_float, promote
from jaxops._src.scalar.scalar_op import BOOL, FORMULAS, run, scalar_op

Condition = Literal[
    "close",
    "not_close",
    "equal",
    "not_equal",
    "less",
    "less_equal",
    "greater",
    "greater_equal",
    "abs_less",
    "abs_less_equal",
    "abs_greater",
    "abs_greater_equal",
    "nan",
    "infinite",
    "finite",
    "not_finite",
]


@scalar_op(Takes.ANY, gives="bool")
def equal(x: Array, s: Array) -> Array:
    """`x == s`."""
    return x == s


@scalar_op(Takes.ANY, gives="bool")
def not_equal(x: Array, s: Array) -> Array:
    """`x != s`."""
    return x != s


@scalar_op(Takes.ANY, gives="bool")
def less(x: Array, s: Array) -> Array:
    """`x < s`."""
    return x < s


@scalar_op(Takes.ANY, gives="bool")
def less_equal(x: Array, s: Array) -> Array:
    """`x <= s`."""
    return x <= s


@scalar_op(Takes.ANY, gives="bool")
def greater(x: Array, s: Array) -> Array:
    """`x > s`."""
    return x > s


@scalar_op(Takes.ANY, gives="bool")
def greater_equal(x: Array, s: Array) -> Array:
    """`x >= s`."""
    return x >= s


def matches(
    x: ArrayLike, s: ArrayLike, condition: Condition, *, eps: ArrayLike = 1e-12, axis: Axis = None
) -> Array:
    """Whether each element of `x` meets a condition.

    Args:
        x: An array. Its dtype and that of `s` promote as in jnp.
        s: One scalar, or with `axis` an array of them, shaped like a reduction of `x` over `axis`.
        condition: "close" is `|x - s| <= eps`, and "not_close" its opposite. "equal", "not_equal",
            "less", "less_equal", "greater" and "greater_equal" compare `x` with `s`; the last four
            with "abs_" in front compare `|x|` with `s`. "nan", "infinite", "finite" and
            "not_finite" look at `x` alone.
        eps: A scalar.
        axis: The axes of `x` over which one scalar is held. None means all of them.
    """
    op = "scalar.matches"
    array, scalars = Operand(op, "x", x), Operand(op, "s", s)
    promoted = promote(Takes.ANY, array, scalars)
    operands = _condition_operands(array, scalars, condition, eps, axis, promoted)
    return run(condition, promoted, BOOL, *operands)


def replace_where(
    x: ArrayLike,
    s: ArrayLike,
    condition: Condition,
    value: ArrayLike,
    *,
    eps: ArrayLike = 1e-12,
    axis: Axis = None,
) -> Array:
    """`s` where `matches(x, value, condition)`, else `x`.

    Args:
        x: An array. Its dtype and that of `s` promote as in jnp.
        s: One scalar, or with `axis` an array of them, shaped like a reduction of `x` over `axis`.
        condition: As in `matches`.
        value: What `x` is compared with: one scalar, or an array of them as for `s`.
        eps: As in `matches`.
        axis: The axes of `x` over which one scalar is held. None means all of them.
    """
    op = "scalar.replace_where"
    array, scalars, values = Operand(op, "x", x), Operand(op, "s", s), Operand(op, "value", value)
    compared, result = (promote(Takes.ANY, array, other) for other in (values, scalars))
    # Either may be a single scalar while the other follows `axis`.
    s_axis = None if values.shape and not scalars.shape else axis
    value_axis = axis if values.shape else None
    replacement = scalars.along(array, s_axis, scalars.unrounded(result.dtype))
    operands = _condition_operands(array, values, condition, eps, value_axis, compared)
    if compared.dtype == result.dtype:
        return run(condition, compared, result, *operands, replacement)
    # A kernel computes in one dtype, and neither of these need hold the other's values.
    mask = run(condition, compared, BOOL, *operands)
    return jnp.where(mask, replacement.astype(result.dtype), array.astype(result.dtype))


def _condition_operands(
    x: Operand, s: Operand, condition: Condition, eps: ArrayLike, axis: Axis, promoted: Type
) -> list[HostOrDevice]:
    one_of(x.op, "condition", condition, get_args(Condition))
    tolerance = Operand(x.op, "eps", eps)
    if tolerance.shape != ():
        raise ValueError(f"{x.op}: eps must be a scalar, got shape {tolerance.shape}")
    return [
        x.as_x(promoted.dtype),
        s.along(x, axis, s.astype(promoted.dtype)),
        tolerance.along(x, None, tolerance.astype(float_for(promoted.dtype))),
    ]


def _is_close(x: Array, s: Array, eps: Array) -> Array:
    distance = jnp.where(x > s, x - s, s - x)
    if not is_float(x.dtype):
        distance = distance.astype(f"u{x.dtype.itemsize}")
    return distance.astype(eps.dtype) <= eps


FORMULAS.update(
    close=_is_close,
    not_close=lambda x, s, eps: ~_is_close(x, s, eps),
    abs_less=lambda x, s: (s >= 0) & (magnitude(x) < magnitude(s)),
    abs_less_equal=lambda x, s: (s >= 0) & (magnitude(x) <= magnitude(s)),
    abs_greater=lambda x, s: ((s < 0) & ~jnp.isnan(x)) | (magnitude(x) > magnitude(s)),
    abs_greater_equal=lambda x, s: ((s < 0) & ~jnp.isnan(x)) | (magnitude(x) >= magnitude(s)),
    nan=lambda x, s: jnp.isnan(x),
    infinite=lambda x, s: jnp.isinf(x),
    finite=lambda x, s: jnp.isfinite(x),
    not_finite=lambda x, s: ~jnp.isfinite(x),
)
