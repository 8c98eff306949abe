"""What users pass to a scalar op: its promotion, and how the scalars line up with x."""

import enum
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxops._src.arguments import (
    KERNEL_DTYPES,
    HostOrDevice,
    as_array,
    as_axis,
    dtype_of,
)

Axis: TypeAlias = int | Sequence[int] | None


class Takes(enum.Enum):
    """The dtypes that an op works on, and what becomes of the others."""

    ANY = enum.auto()
    NUMBERS = enum.auto()  # bool becomes int32
    NUMBERS_ONLY = enum.auto()  # bool is refused
    FLOATS = enum.auto()  # bool and integers become floats
    BITS = enum.auto()  # floats are refused
    INTEGERS = enum.auto()  # floats are refused, and bool becomes int32
    TRUTHS = enum.auto()  # nothing is promoted: all that matters is which values are zero


class Type(NamedTuple):
    dtype: np.dtype
    weak: bool = False


def is_float(dtype: np.dtype) -> bool:
    return jnp.issubdtype(dtype, jnp.floating)


def working_dtype(promoted: np.dtype) -> np.dtype:
    if promoted == np.bool_:
        return np.dtype(np.uint8)
    return np.dtype(np.float32) if is_float(promoted) and promoted.itemsize < 4 else promoted


def float_for(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float64 if dtype.itemsize == 8 else np.float32)


class Operand:
    """An argument of `op`. A Python number stays one until the promoted dtype is known."""

    def __init__(self, op: str, name: str, value: Any) -> None:
        self.op, self.name = op, name
        self.is_python = isinstance(value, int | float) and not isinstance(value, np.generic)
        self.value: Any
        if self.is_python:
            kind = next(kind for kind in (bool, int, float) if isinstance(value, kind))
            self.value, self.type = kind(value), Type(jnp.result_type(kind), kind is not bool)
        else:
            self.value = array = as_array(op, name, value)
            self.type = Type(dtype_of(array), getattr(array, "weak_type", False))
            if (
                isinstance(value, Sequence)
                and self.type.dtype.kind in "iu"
                and isinstance(array, np.ndarray)
            ):
                self._check_fits(
                    self.type.dtype, *map(int, (array.min(initial=0), array.max(initial=0)))
                )
        self.shape = np.shape(self.value)
        if self.type.dtype not in KERNEL_DTYPES:
            raise TypeError(
                f"{op}: {name} must be bool, an integer of 8 to 64 bits or a float of 16 to 64, "
                f"got {self.type.dtype}"
            )

    def _check_fits(self, dtype: np.dtype, *integers: int) -> None:
        limits = jnp.finfo(working_dtype(dtype)) if is_float(dtype) else jnp.iinfo(dtype)
        for integer in integers:
            if not int(limits.min) <= integer <= int(limits.max):
                raise ValueError(
                    f"{self.op}: {self.name} must be from {limits.min} to {limits.max} to fit "
                    f"{dtype}, got {integer}. Convert to a wider dtype first."
                )

    def unrounded(self, promoted: np.dtype) -> HostOrDevice:
        """For arithmetic, which uses a weak scalar in float32 rather than a 16-bit float."""
        return self.astype(
            working_dtype(promoted) if self.type.weak and is_float(promoted) else promoted
        )

    def truths(self, dtype: np.dtype) -> HostOrDevice:
        return (np.asarray(bool(self.value)) if self.is_python else self.value.astype(bool)).astype(
            dtype
        )

    def astype(self, dtype: np.dtype) -> HostOrDevice:
        if type(self.value) is int:
            self._check_fits(dtype, self.value)
        with np.errstate(over="ignore"):
            if not self.is_python:
                return self.value if self.value.dtype == dtype else self.value.astype(dtype)
            number = float(self.value) if is_float(dtype) else self.value
            return np.asarray(number, working_dtype(dtype)).astype(dtype)

    def as_x(self, promoted: np.dtype) -> HostOrDevice:
        """The kernel widens x itself. Only a weak x, which may have to narrow, is converted."""
        narrows = self.type.weak and is_float(self.type.dtype) == is_float(promoted)
        return self.astype(promoted if narrows else self.type.dtype)

    def along(self, x: "Operand", axis: Axis, values: HostOrDevice) -> HostOrDevice:
        """This operand's `values`, with a 1 for each axis of `x` that they are held over."""
        held = _held_axes(self.op, axis, x.shape)
        kept = tuple(1 if i in held else size for i, size in enumerate(x.shape))
        remaining = tuple(size for i, size in enumerate(x.shape) if i not in held)
        if self.shape == kept:
            return values
        if self.shape == remaining:
            return (np if isinstance(values, np.ndarray) else jnp).expand_dims(values, held)
        raise ValueError(
            f"{self.op}: {self.name} must have shape {remaining} or {kept}, for x of shape "
            f"{x.shape} and axis={axis}, got shape {self.shape}. axis names the axes over which "
            "one scalar is held, as a reduction does."
        )


def _held_axes(op: str, axis: Axis, shape: tuple[int, ...]) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(len(shape)))
    listed: Any = axis if isinstance(axis, Sequence) or np.ndim(axis) == 1 else [axis]
    held = sorted(as_axis(op, "axis", one, len(shape), shape) for one in listed)
    if len(set(held)) < len(held):
        raise ValueError(f"{op}: axis must not repeat an axis of shape {shape}, got {axis}")
    return tuple(held)


def promote(takes: Takes, x: Operand, s: Operand) -> Type:
    """The type that jnp would work in."""
    if takes is Takes.TRUTHS:
        return x.type
    dtype, weak = jax.dtypes.result_type(x.value, s.value, return_weak_type_flag=True)
    is_bool = dtype == np.bool_
    expected = None
    if takes in (Takes.BITS, Takes.INTEGERS) and is_float(dtype):
        expected = "integers"
    if takes is Takes.NUMBERS_ONLY and is_bool:
        expected = "numbers"
    if expected:
        raise TypeError(
            f"{x.op}: x and {s.name} must promote to {expected}, "
            f"got {x.type.dtype} and {s.type.dtype}"
        )
    if takes is Takes.FLOATS and not is_float(dtype):
        return Type(float_for(dtype), weak)
    if takes in (Takes.NUMBERS, Takes.INTEGERS) and is_bool:
        return Type(np.dtype(np.int32))
    return Type(dtype, weak)
