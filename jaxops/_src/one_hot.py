"""one_hot. Each index is an example of the primitive, whose result is that index's row."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxops._src.arguments import (
    KERNEL_DTYPES,
    ArrayLike,
    HostOrDevice,
    as_array,
    as_axis,
    as_dtype,
    as_int,
    concrete,
    dtype_of,
    in_whole_bytes,
)
from jaxops._src.lowering import KernelCall
from jaxops._src.neighbours import WHILE_TRACING
from jaxops._src.primitive import Op

MAX_DEPTH = 2**31 - 1


def one_hot(
    indices: ArrayLike,
    depth: int,
    *,
    axis: int = -1,
    on_value: ArrayLike = 1,
    off_value: ArrayLike = 0,
    dtype: DTypeLike = jnp.float32,
) -> Array:
    """Gives each index a row of `depth` values: `on_value` at the index, `off_value` elsewhere.

    Args:
        indices: Integers, bools or floats. Floats are truncated toward zero. An index that is then
            negative, too large or NaN gives a row of `off_value`.
        depth: The number of classes, up to 2^31 - 1, whatever the dtype of `indices`.
        axis: Where the rows lie in the result.
        on_value: A scalar, which may be traced and has a gradient.
        off_value: Like `on_value`.
        dtype: The result's dtype, of any kind.
    """
    array = as_indices("one_hot", indices)
    if not jax.export.is_symbolic_dim(depth):
        depth = as_int("one_hot", "depth", depth)
        if not 0 <= depth <= MAX_DEPTH:
            raise ValueError(f"one_hot: depth must be from 0 to {MAX_DEPTH}, got {depth}")
    axis = as_axis("one_hot", "axis", axis, array.ndim + 1, array.shape)
    dtype = as_dtype("one_hot", "dtype", dtype)
    on, off = _value("on_value", on_value, dtype), _value("off_value", off_value, dtype)
    return _one_hot(array, on, off, depth, axis, dtype)


def as_indices(op: str, indices: ArrayLike) -> HostOrDevice:
    array = as_array(op, "indices", indices)
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.integer, jnp.floating, bool)):
        raise TypeError(f"{op}: indices must be integers, bools or floats, got {array.dtype}")
    if dtype_of(array) != array.dtype:  # Narrowing to 32 bits must not wrap or round an index.
        array = np.where((array > -1) & (array < MAX_DEPTH), array, MAX_DEPTH).astype(np.int32)
    return array


def _value(name: str, value: ArrayLike, dtype: np.dtype) -> HostOrDevice:
    array = as_array("one_hot", name, value)
    if array.shape != ():
        raise ValueError(f"one_hot: {name} must be a scalar, got shape {array.shape}")
    if jnp.iscomplexobj(array) and not jnp.issubdtype(dtype, jnp.complexfloating):
        raise TypeError(f"one_hot: {name} must be real for dtype {dtype}, got {array.dtype}")
    if jnp.issubdtype(dtype, jnp.inexact):
        return array.astype(dtype if dtype.itemsize >= 4 else np.float32)
    if (known := concrete(array)) is not None:
        with np.errstate(invalid="ignore"):
            if known.astype(dtype).item() != known.item():
                raise ValueError(f"one_hot: {name} must be a value of dtype {dtype}, got {known}")
    return array.astype(dtype)


# Under jit, so that in an eager call too the transpose moves no data.
@functools.partial(jax.jit, static_argnums=(3, 4, 5), inline=WHILE_TRACING)
def _one_hot(
    indices: Array, on: Array, off: Array, depth: int, axis: int, dtype: np.dtype
) -> Array:
    if indices.dtype not in KERNEL_DTYPES:
        indices = indices.astype(jnp.float32)
    rank = indices.ndim
    values = [x.astype(dtype).astype(in_whole_bytes(dtype)).reshape((1,) * rank) for x in (on, off)]
    operands = jax.lax.stop_gradient([indices, *values])
    (rows,) = one_hot_p(*operands, batch_rank=rank, depth=depth, axes_after_depth=rank - axis)
    rows = rows.astype(dtype)
    if jnp.issubdtype(dtype, jnp.inexact):
        rows = _with_tangent(rows, indices, on, off)
    return jnp.moveaxis(rows, -1, axis)


@jax.custom_jvp
def _with_tangent(rows: Array, indices: Array, on: Array, off: Array) -> Array:
    return rows


@_with_tangent.defjvp
def _rows_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Rounds to the rows' dtype last, so that a gradient is summed in the values' own precision."""
    rows = _with_tangent(*primals)
    is_on = _is_on(primals[1], rows.shape[-1])
    return rows, jnp.where(is_on, tangents[2], tangents[3]).astype(rows.dtype)


def as_classes(indices: Array) -> Array:
    """As int32. What names no class stays out of every depth's range."""
    if jnp.issubdtype(indices.dtype, jnp.floating):
        indices = indices if indices.dtype.itemsize >= 4 else indices.astype(jnp.float32)
        indices = jnp.where((indices > -1) & (indices < 2.0**31), indices, -1)
    elif indices.dtype.itemsize == 8:
        indices = jnp.where((indices >= 0) & (indices < MAX_DEPTH), indices, MAX_DEPTH)
    return indices.astype(jnp.int32)


def _is_on(indices: Array, depth: int) -> Array:
    classes = jnp.expand_dims(jnp.arange(depth, dtype=jnp.int32), range(indices.ndim))
    return as_classes(indices)[..., None] == classes


def _reference(index: Array, on: Array, off: Array, *, depth: int, **static: Any) -> list[Array]:
    return [jnp.where(_is_on(index, depth), on, off)]


def _result_types(
    index: Any, on: jax.ShapeDtypeStruct, off: Any, *, depth: int, **static: Any
) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct((depth,), on.dtype)]


def _kernel_call(*_: Any, axes_after_depth: int, **static: Any) -> KernelCall:
    attributes = {"axes_after_depth": np.int64(axes_after_depth)}
    return KernelCall(
        attributes, axes_after_last=axes_after_depth, moved_results=[0], is_cheap=True
    )


one_hot_p = Op(
    "one_hot", reference=_reference, result_types=_result_types, kernel_call=_kernel_call
)
