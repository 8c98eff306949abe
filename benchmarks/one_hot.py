"""The rows of one_hot and its cross-entropy."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

import jaxops
from benchmarks.row import Row, uniform


def labels(shape: tuple[int, ...], depth: int) -> Array:
    return (uniform(shape, "uint32") % depth).astype("int32")


def _row(
    shape: tuple[int, ...], depth: int, dtype: str, target: float | None, axis: int = -1
) -> Row:
    options: dict[str, Any] = {"axis": axis, "dtype": dtype}
    sizes = " × ".join(f"{size:,}" for size in (*shape, depth))
    return Row(
        f"one_hot {sizes}, {dtype}" + f", axis {axis}" * (axis != -1),
        lambda: [labels(shape, depth)],
        partial(jaxops.one_hot, depth=depth, **options),
        {"jax": lambda jax, x: jax.nn.one_hot(x, depth, **options)},
        target,
    )


def _loss_row(
    shape: tuple[int, ...], dtype: str, target: float | None = None, axis: int = -1
) -> Row:
    """The mean of the smoothed losses, and its gradient."""
    depth, rows = shape[axis], tuple(np.delete(shape, axis))

    def ours(logits: Array, indices: Array) -> Array:
        return jaxops.one_hot_cross_entropy(logits, indices, axis=axis, label_smoothing=0.1).mean()

    def with_optax(optax: Any, logits: Array, indices: Array) -> Array:
        targets = jax.nn.one_hot(indices, depth, axis=axis) * 0.9 + 0.1 / depth
        return optax.softmax_cross_entropy(logits.astype("float32"), targets, axis).mean()

    sizes = " × ".join(f"{size:,}" for size in shape)
    return Row(
        f"cross-entropy and gradient, {sizes}, {dtype}" + f", axis {axis}" * (axis != -1),
        lambda: [uniform(shape, dtype, -8, 8), labels(rows, depth)],
        jax.value_and_grad(ours),
        {"optax": jax.value_and_grad(with_optax, 1)},
        target,
    )


def rows(shrink: int) -> Iterator[Row]:
    count = 2**18 // shrink
    yield _row((count,), 1000, "float32", 1.0)
    yield _row((count,), 1001, "float32", None)
    yield _row((2**13 // shrink,), 50_257, "bfloat16", 1.0)
    yield _row((2**24 // shrink,), 21, "bfloat16", 1.1)
    yield _row((2**25 // shrink,), 19, "uint8", 1.2)
    yield _row((2**24 // shrink,), 21, "float32", 1.1, axis=0)
    yield _row((512 // shrink, 223, 223), 19, "uint8", None, axis=1)
    yield _loss_row((2**13 // shrink, 50_257), "bfloat16", 1.3)
    yield _loss_row((2**11 // shrink, 128_256), "float32")
    yield _loss_row((count, 1000), "float32")
    yield _loss_row((2**23 // shrink, 21), "bfloat16")
    yield _loss_row((32 // shrink, 19, 512, 512), "float32", axis=1)
