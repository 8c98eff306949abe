"""The codecs' rows. What they do to training is in training.py."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.row import Row, uniform
from jaxops import compression as C

WORKERS = 8


def _values(size: int, dtype: str) -> Array:
    return uniform((size,), dtype, -1, 1)


def _messages(encode: Callable[[Array], C.Encoded], size: int, workers: int) -> Array:
    x = _values(size, "float32")
    stack = [encode(jnp.roll(x, 1001 * worker)).message for worker in range(workers)]
    return jnp.stack(stack) if workers > 1 else stack[0]


def _encode_row(name: str, encode: Any, size: int, dtype: str, target: float | None) -> Row:
    return Row(f"{name}, {size:,} {dtype}", lambda: [_values(size, dtype)], encode, target=target)


def _decode_row(
    name: str, codec: Any, size: int, dtype: str, workers: int, target: float | None
) -> Row:
    encode, decode = codec
    return Row(
        f"{name}, {size:,} {dtype}" + f", {workers} messages" * (workers > 1),
        lambda: [_messages(jax.jit(encode), size, workers), _values(size, dtype)],
        decode,
        target=target,
    )


def _sparse(size: int, hits: float) -> Callable[[Array], C.Encoded]:
    return partial(C.encode_threshold, threshold=1 - hits, capacity=size // 100)


def rows(shrink: int) -> Iterator[Row]:
    size, odd_size = 2**28 // shrink, 250_000_001 // shrink
    encode = partial(C.encode_bitmap, threshold=0.6)
    yield _encode_row("encode_bitmap", encode, size, "float32", 1.05)
    yield _encode_row("encode_bitmap", encode, size, "bfloat16", 1.15)
    yield _encode_row("encode_bitmap", encode, odd_size, "float32", None)
    bitmap = encode, C.decode_bitmap
    yield _decode_row("decode_bitmap", bitmap, size, "float32", 1, 1.05)
    yield _decode_row("decode_bitmap", bitmap, size, "bfloat16", 1, 1.1)
    yield _decode_row("decode_bitmap", bitmap, size, "float32", WORKERS, 1.2)

    for hits, length, dtype, target in [
        (0.001, size, "float32", 1.3),
        (0.001, odd_size, "float32", None),
        (0.001, size, "bfloat16", None),
        (0.01, size, "float32", None),
        (0.5, size, "float32", None),
    ]:
        name = f"encode_threshold, {hits * 100:g}% hits"
        yield _encode_row(name, _sparse(length, hits), length, dtype, target)
    sparse = _sparse(size, 0.001), C.decode_threshold
    for dtype, workers in [("float32", 1), ("float32", WORKERS), ("bfloat16", WORKERS)]:
        yield _decode_row("decode_threshold, 0.1% hits", sparse, size, dtype, workers, None)
