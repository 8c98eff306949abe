"""Checks and conversions of what users pass. Errors name the op and the argument."""

import enum
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

ArrayLike: TypeAlias = jax.typing.ArrayLike | Sequence[Any]
HostOrDevice: TypeAlias = np.ndarray | Array

FLOAT_DTYPES = tuple(map(np.dtype, (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64)))


INTEGER_DTYPES = tuple(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))
# What kernels can compute with. Those that only move elements take any dtype of whole bytes.
KERNEL_DTYPES = (np.dtype(bool), *INTEGER_DTYPES, *FLOAT_DTYPES)


class Unstated(int):
    """A default that can be told from the same number, passed on purpose."""


LAST_AXIS = Unstated(-1)


def _is_numeric(dtype: np.dtype) -> bool:
    return jnp.issubdtype(dtype, jnp.number) or dtype == np.bool_


def as_array(op: str, name: str, value: Any) -> HostOrDevice:
    """`value` as a numeric array. Host values stay there: jit moves them faster than asarray."""
    if isinstance(value, Array):
        return value
    if jax.export.is_symbolic_dim(value):
        return jnp.asarray(value)
    try:
        on_device = any(isinstance(leaf, Array) for leaf in jax.tree.leaves(value))
        array = jnp.asarray(value) if on_device else np.asarray(value)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{op}: {name} must be an array, but {error}") from error
    if not _is_numeric(array.dtype):
        raise TypeError(f"{op}: {name} must be a number or an array of them, got {value!r:.80}")
    # jit would take big-endian bytes, as some file formats have, for native ones.
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def as_real_array(op: str, name: str, value: ArrayLike) -> HostOrDevice:
    array = as_array(op, name, value)
    if not (jnp.issubdtype(array.dtype, jnp.integer) or jnp.issubdtype(array.dtype, jnp.floating)):
        raise TypeError(f"{op}: {name} must have an integer or float dtype, got {array.dtype}")
    return array


def check_float(op: str, name: str, dtype: Any) -> None:
    if dtype not in FLOAT_DTYPES:
        raise TypeError(f"{op}: {name} must be float16, bfloat16, float32 or float64, got {dtype}")


def dtype_of(array: HostOrDevice) -> Any:
    """The dtype that JAX will give `array`, which depends on x64."""
    return jax.dtypes.canonicalize_dtype(array.dtype, allow_extended_dtype=True)


def in_whole_bytes(dtype: np.dtype) -> np.dtype:
    """`dtype`, or if XLA packs several of its elements into a byte, one that holds them all."""
    if dtype == np.bool_ or jax.dtypes.itemsize_bits(dtype) >= 8:
        return dtype
    return np.dtype(np.int8 if jnp.issubdtype(dtype, jnp.integer) else np.float16)


def is_concrete(array: HostOrDevice) -> bool:
    """Whether its values are neither traced nor held by other processes."""
    return not isinstance(array, jax.core.Tracer) and getattr(array, "is_fully_addressable", True)


def concrete(array: HostOrDevice) -> np.ndarray | None:
    return np.asarray(array) if is_concrete(array) else None


def as_int(op: str, name: str, value: Any) -> int:
    if isinstance(value, jax.core.Tracer):
        raise TypeError(f"{op}: {name} must be a static int, got a traced value")
    if not isinstance(value, bool):
        try:
            return operator.index(value)
        except TypeError:
            pass
    raise TypeError(f"{op}: {name} must be an int, got {value!r:.80}")


def as_axis(op: str, name: str, value: Any, rank: int, shape: Sequence[int]) -> int:
    """`value` as an axis from 0 to `rank` - 1. The message quotes `shape`."""
    axis = as_int(op, name, value)
    if not -rank <= axis < rank:
        expected = f"must be from {-rank} to {rank - 1}" if rank else "has no valid value"
        raise ValueError(f"{op}: {name} {expected} for shape {tuple(shape)}, got {axis}")
    return axis % rank


def as_dtype(op: str, name: str, value: Any) -> np.dtype:
    try:
        if value is not None and _is_numeric(jnp.dtype(value)):
            return jax.dtypes.canonicalize_dtype(jnp.dtype(value))
    except TypeError:
        pass
    raise TypeError(f"{op}: {name} must be a numeric dtype, got {value!r:.80}")


def enum_value(value: Any) -> Any:
    """Lets an enum, such as torchvision's `InterpolationMode.BICUBIC`, stand for its value."""
    return value.value if isinstance(value, enum.Enum) else value


def one_of(op: str, name: str, value: Any, choices: Sequence[str]) -> str:
    value = enum_value(value)
    if not isinstance(value, str) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{op}: {name} must be one of {listed}, got {value!r:.80}")
    return value


def compute_dtype(*stored: np.dtype) -> np.dtype:
    return np.dtype(np.float64 if np.dtype(np.float64) in stored else np.float32)


def as_int32(op: str, name: str, value: ArrayLike) -> HostOrDevice:
    """Integers of any dtype, clamped so that none wraps around."""
    array = as_array(op, name, value)
    if not jnp.issubdtype(array.dtype, jnp.integer):
        raise TypeError(f"{op}: {name} must have an integer dtype, got {array.dtype}")
    limits, narrow = jnp.iinfo(array.dtype), jnp.iinfo(np.int32)
    return array.clip(max(limits.min, narrow.min), min(limits.max, narrow.max)).astype(np.int32)
