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
    array = as_array("one_hot", "indices", indices)
    if not any(jnp.issubdtype(array.dtype, kind) for kind in (jnp.integer, jnp.floating, bool)):
        raise TypeError(f"one_hot: indices must be integers, bools or floats, got {array.dtype}")
    depth = as_int("one_hot", "depth", depth)
    if not 0 <= depth <= MAX_DEPTH:
        raise ValueError(f"one_hot: depth must be from 0 to {MAX_DEPTH}, got {depth}")
    axis = as_axis("one_hot", "axis", axis, array.ndim + 1, array.shape)
    dtype = as_dtype("one_hot", "dtype", dtype)
    if dtype_of(array) != array.dtype:  # Narrowing to 32 bits must not wrap or round an index.
        array = np.where((array > -1) & (array < depth), array, np.nan)
        array = np.nan_to_num(array, nan=-1).astype(np.int32)
    on, off = _value("on_value", on_value, dtype), _value("off_value", off_value, dtype)
    return _one_hot(array, on, off, depth=depth, axis=axis)


def _value(name: str, value: ArrayLike, dtype: np.dtype) -> HostOrDevice:
    array = as_array("one_hot", name, value)
    if array.shape != ():
        raise ValueError(f"one_hot: {name} must be a scalar, got shape {array.shape}")
    if not jnp.issubdtype(dtype, jnp.inexact) and (known := concrete(array)) is not None:
        with np.errstate(invalid="ignore"):
            if known.astype(dtype).item() != known.item():
                raise ValueError(f"one_hot: {name} must be a value of dtype {dtype}, got {known}")
    return array.astype(dtype)


# Under jit, so that in an eager call too the transpose moves no data.
@functools.partial(jax.jit, static_argnames=("depth", "axis"), inline=True)
def _one_hot(indices: Array, on: Array, off: Array, *, depth: int, axis: int) -> Array:
    rank = indices.ndim
    if indices.dtype not in KERNEL_DTYPES:
        indices = indices.astype(jnp.float32)
    values = [x.astype(in_whole_bytes(on.dtype)).reshape((1,) * rank) for x in (on, off)]
    (rows,) = one_hot_p(
        indices, *values, batch_rank=rank, depth=depth, axes_after_depth=rank - axis
    )
    return jnp.moveaxis(rows, -1, axis).astype(on.dtype)


def _reference(index: Array, on: Array, off: Array, *, depth: int, **static: Any) -> list[Array]:
    if jnp.issubdtype(index.dtype, jnp.floating):
        index = index.astype(jnp.promote_types(index.dtype, jnp.float32))
        index = jnp.where((index > -1) & (index < 2.0**31), index, -1)
    elif index.dtype.itemsize == 8:
        index = jnp.where((index >= 0) & (index < depth), index, depth)
    return [jnp.where(index.astype(jnp.int32) == jnp.arange(depth, dtype=jnp.int32), on, off)]


def _result_types(
    index: Any, on: jax.ShapeDtypeStruct, off: Any, *, depth: int, **static: Any
) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct((depth,), on.dtype)]


def _kernel_call(*_: Any, axes_after_depth: int, **static: Any) -> KernelCall:
    attributes = {"axes_after_depth": np.int64(axes_after_depth)}
    return KernelCall(attributes, axes_after_last=axes_after_depth, moved_results=[0])


one_hot_p = Op(
    "one_hot", reference=_reference, result_types=_result_types, kernel_call=_kernel_call
)
