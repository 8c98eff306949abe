"""One image's parameters for a stage, chosen by its branches and packed into two vectors."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.augment.program.program import where
from jaxops._src.geometry.sizes import MAX_SIDE


class Field(NamedTuple):
    """Where a parameter lies, in the vector of its kind."""

    name: str
    is_float: bool
    offset: int
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Variants:
    """The static variants that a stage's images need, and the index of one image's."""

    def __init__(self, default: int = 0) -> None:
        self.variants: list[Any] = []
        self.index: Any = np.int32(default)

    @property
    def is_fixed(self) -> bool:
        """Whether all images have the same."""
        return isinstance(self.index, np.integer)

    def choose(self, variant: Any, on: Array | None) -> None:
        if variant not in self.variants:
            self.variants.append(variant)
        self.index = where(on, np.int32(self.variants.index(variant)), self.index)


class Chosen(dict[str, Any]):
    """Parameters by name. Each is zero for an image whose branches don't set it."""

    def choose(self, name: str, value: Any, on: Array | None) -> None:
        self[name] = where(on, value, self.get(name, np.zeros((), value.dtype)))


def chosen_extent(extent: Array, on: Array | None, earlier: Any) -> Any:
    """An image whose branches set none counts as a whole. `earlier` is None for the first."""
    return where(on, extent, np.int32(MAX_SIDE) if earlier is None else earlier)


def pack(parameters: Mapping[str, Any]) -> tuple[tuple[Field, ...], Array, Array]:
    """The layout, the integers and the floats. Parameters that are None are left out.

    A tuple of arrays is stacked here, since XLA makes slower code of a stack within a stack.
    """
    layout, offsets = [], [0, 0]
    parts: tuple[list[Array], list[Array]] = [], []
    for name, value in parameters.items():
        if value is not None:
            is_stack = isinstance(value, tuple)
            rows = [jnp.asarray(row) for row in (value if is_stack else [value])]
            is_float = bool(jnp.issubdtype(rows[0].dtype, jnp.floating))
            shape = (len(rows), *rows[0].shape) if is_stack else rows[0].shape
            layout.append(Field(name, is_float, offsets[is_float], shape))
            offsets[is_float] += math.prod(shape)
            dtype = np.float32 if is_float else np.int32
            parts[is_float].extend(row.astype(dtype).ravel() for row in rows)
    integers, floats = parts
    return (
        tuple(layout),
        jnp.concatenate(integers),
        jnp.concatenate(floats or [jnp.zeros(1, np.float32)]),
    )


def unpack(layout: tuple[Field, ...], integers: Array, floats: Array) -> dict[str, Array]:
    return {
        field.name: (floats if field.is_float else integers)[
            field.offset : field.offset + field.size
        ].reshape(field.shape)
        for field in layout
    }
