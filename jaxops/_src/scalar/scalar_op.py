"""The primitive behind every scalar op, and the decorator that adds an op to it.

Each element of x is an example, so every axis stays sharded. The other operands have the same
axes, with size 1 where they are held: s, then for a condition its eps, then perhaps a replacement.
"""

from collections.abc import Callable
from typing import Any, Literal, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.arguments import ArrayLike, HostOrDevice, dtype_of
from jaxops._src.lowering import KernelCall
from jaxops._src.primitive import Op
from jaxops._src.scalar.operands import (
    Axis,
    Operand,
    Takes,
    Type,
    is_float,
    promote,
    working_dtype,
)

BOOL = Type(np.dtype(bool))

# Each op's jnp version, on one x and one s of the compute dtype. The kernel has the same names.
FORMULAS: dict[str, Callable[..., Array]] = {}

_SHARED_DOC = """

    Args:
        x: An array. Its dtype and that of `s` promote as in jnp.
        s: One scalar, or with `axis` an array of them, shaped like a reduction of `x` over `axis`.
        axis: The axes of `x` over which one scalar is held. None means all of them.
    """


class ScalarFunction(Protocol):
    __name__: str

    def __call__(self, x: ArrayLike, s: ArrayLike, *, axis: Axis = None) -> Array: ...


def scalar_op(
    takes: Takes,
    *,
    gives: Literal["promoted", "bool", "x"] = "promoted",
    compares: bool = False,
    converts: Callable[[Operand, np.dtype], HostOrDevice] = Operand.unrounded,
) -> Callable[[Callable[[Array, Array], Array]], ScalarFunction]:
    """Makes a public function, with its name and docstring, from the jnp formula of an op.

    Args:
        takes: The dtypes that it works on.
        gives: The result's dtype.
        compares: Whether a Python scalar is rounded to a 16-bit promoted dtype. Otherwise it is
            used in float32. An op that doesn't give the promoted dtype always compares.
        converts: From s and the promoted dtype to its values, for an op that doesn't compare.
    """

    def define(formula: Callable[[Array, Array], Array]) -> ScalarFunction:
        name = formula.__name__
        FORMULAS[name] = formula

        def function(x: ArrayLike, s: ArrayLike, *, axis: Axis = None) -> Array:
            array, scalars = Operand(f"scalar.{name}", "x", x), Operand(f"scalar.{name}", "s", s)
            promoted = promote(takes, array, scalars)
            elements = array.as_x(promoted.dtype)
            if takes is Takes.TRUTHS:
                values = scalars.truths(promoted.dtype)
            elif compares or gives != "promoted":
                values = scalars.astype(promoted.dtype)
            else:
                values = converts(scalars, promoted.dtype)
            like_x = Type(dtype_of(elements), array.type.weak)
            result = {"promoted": promoted, "bool": BOOL, "x": like_x}[gives]
            return run(name, promoted, result, elements, scalars.along(array, axis, values))

        function.__name__ = function.__qualname__ = name
        function.__module__ = "jaxops.scalar"
        function.__doc__ = (formula.__doc__ or "").rstrip() + _SHARED_DOC
        return function

    return define


def run(op: str, promoted: Type, result: Type, x: HostOrDevice, *scalars: HostOrDevice) -> Array:
    (y,) = scalar_p(x, *scalars, batch_rank=x.ndim, op=op, promoted=promoted.dtype, result=result)
    return y


def _widened(rounded: Array, dtype: np.dtype) -> Array:
    """Without a barrier, XLA on a GPU drops a rounding to 16 bits that is followed by this."""
    is_narrow_float = is_float(rounded.dtype) and rounded.dtype != dtype
    return (jax.lax.optimization_barrier(rounded) if is_narrow_float else rounded).astype(dtype)


def _reference(
    x: Array, s: Array, *more: Array, op: str, promoted: np.dtype, result: Type
) -> list[Array]:
    compute = working_dtype(promoted)
    x = x.astype(compute) if x.dtype == promoted else _widened(x.astype(promoted), compute)
    eps, replacement = more[:1], more[1:]
    y = FORMULAS[op](x, _widened(s, compute), *(eps if op in ("close", "not_close") else ()))
    if replacement:
        y = jnp.where(y, replacement[0].astype(compute), x)
    return [y.astype(result.dtype)]


def _result_types(*_: Any, result: Type, **static: Any) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct((), result.dtype, weak_type=result.weak)]


def _kernel_call(*_: Any, op: str, promoted: np.dtype, **static: Any) -> KernelCall:
    # XLA fuses nothing with the loops of those two.
    is_cheap = op not in ("igamma", "igammac")
    return KernelCall({"op": op, "promoted": promoted.name}, is_cheap=is_cheap)


scalar_p = Op(
    "scalar",
    reference=_reference,
    result_types=_result_types,
    kernel_call=_kernel_call,
    broadcasts=True,
)
