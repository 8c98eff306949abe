"""The one_hot rows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
from jax import Array

import jaxops
from benchmarks.row import Row, uniform


def _labels(shape: tuple[int, ...], depth: int) -> Array:
    return (uniform(shape, "uint32") % depth).astype("int32")


def _row(
    shape: tuple[int, ...], depth: int, dtype: str, target: float | None, axis: int = -1
) -> Row:
    options: dict[str, Any] = {"axis": axis, "dtype": dtype}
    sizes = " × ".join(f"{size:,}" for size in (*shape, depth))
    return Row(
        f"one_hot {sizes}, {dtype}" + f", axis {axis}" * (axis != -1),
        lambda: [_labels(shape, depth)],
        partial(jaxops.one_hot, depth=depth, **options),
        {"jax": lambda jax, labels: jax.nn.one_hot(labels, depth, **options)},
        target,
    )


def _cross_entropy(one_hot: Callable[..., Array], logits: Array, labels: Array) -> Array:
    return -(one_hot(labels, logits.shape[-1]) * jax.nn.log_softmax(logits)).sum(-1).mean()


def rows(shrink: int) -> Iterator[Row]:
    count = 2**18 // shrink
    yield _row((count,), 1000, "float32", 1.0)
    yield _row((count,), 1001, "float32", None)
    yield _row((2**13 // shrink,), 50_257, "bfloat16", 1.0)
    yield _row((2**24 // shrink,), 21, "bfloat16", 1.1)
    yield _row((2**25 // shrink,), 19, "uint8", 1.2)
    yield _row((2**24 // shrink,), 21, "float32", 1.1, axis=0)
    yield _row((512 // shrink, 223, 223), 19, "uint8", None, axis=1)
    yield Row(
        "in context: one_hot into a cross-entropy",
        lambda: [uniform((count, 1000)), _labels((count,), 1000)],
        partial(_cross_entropy, jaxops.one_hot),
        {"jax": lambda jax, *args: _cross_entropy(jax.nn.one_hot, *args)},
    )
