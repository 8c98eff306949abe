"""The scalar rows."""

import dataclasses
from collections.abc import Iterator
from functools import partial

import jax.numpy as jnp

from benchmarks.row import Row, uniform
from jaxops import scalar

HELD_AXES = {
    "per image": (1, 2, 3),
    "per channel": (0, 1, 2),
    "per image and channel": (1, 2),
    "one scalar": (0, 1, 2, 3),
}


def _row(op: str, dtype: str, how: str, shape: tuple[int, ...], target: float | None = None) -> Row:
    axis = HELD_AXES[how]
    remaining = [size for i, size in enumerate(shape) if i not in axis]
    return Row(
        f"scalar.{op} {list(shape)}, {dtype}, {how}",
        lambda: [uniform(shape, dtype), uniform(remaining, dtype, 0.5, 2.5)],
        partial(getattr(scalar, op), axis=axis),
        {"jax": lambda jax, x, s: getattr(jnp, op)(x, jnp.expand_dims(s, axis))},
        target,
    )


def rows(shrink: int) -> Iterator[Row]:
    images, odd = (1024 // shrink, 224, 224, 3), (1000 // shrink, 223, 223, 3)
    yield _row("multiply", "float32", "per image", images, 1.05)
    yield _row("multiply", "uint8", "per channel", images, 1.15)
    yield _row("power", "float32", "per image", images, 1.6)
    yield _row("multiply", "float32", "per image", odd)
    yield _row("multiply", "uint8", "per channel", odd)
    yield _row("multiply", "uint8", "per image and channel", images)
    yield _row("multiply", "bfloat16", "per image", images)
    yield _row("add", "bfloat16", "per channel", (64 // shrink, 129, 129, 256))
    yield _row("greater", "float32", "one scalar", images)
    small = _row("multiply", "float32", "one scalar", (1, 32, 32, 1))
    yield dataclasses.replace(small, name="small call: scalar.multiply of 1,024 elements")
