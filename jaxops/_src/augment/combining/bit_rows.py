"""Bools with 32 rows to a word. XLA reduces those several times as fast as it does bytes."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_BITS = np.uint32(1) << np.arange(32, dtype=np.uint32)


def _along_second_axis(rank: int) -> np.ndarray:
    return _BITS.reshape(1, -1, *[1] * (rank - 1))


def union(words: Array, axis: int) -> Array:
    return lax.reduce(words, np.uint32(0), lax.bitwise_or, (axis,))


def packed(flags: Array) -> Array:
    """From `[H, ...]` to uint32 `[ceil(H / 32), ...]`."""
    count, rest = -(-len(flags) // len(_BITS)), flags.shape[1:]
    rows = jnp.pad(flags, [(0, count * len(_BITS) - len(flags))] + [(0, 0)] * len(rest))
    groups = rows.reshape(count, len(_BITS), *rest)
    return union(jnp.where(groups, _along_second_axis(flags.ndim), np.uint32(0)), 1)


def unpacked(words: Array, height: int) -> Array:
    groups = words[:, None] & _along_second_axis(words.ndim) != 0
    return lax.collapse(groups, 0, 2)[:height]
