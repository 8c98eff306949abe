"""The tone ops on one channel in jnp, on the 0..1 scale. kernels/tone/ has their CUDA twins."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxops._src.color.kinds import clip_to_unit
from jaxops._src.image import to_levels, to_unit, with_tangent_of
from jaxops._src.tone.levels import equalizing_table, histogram, look_up


def equalize(x: Array, _: Any = None) -> Array:
    levels = to_levels(x)
    equalized = look_up(equalizing_table(histogram(levels)), levels)
    return with_tangent_of(to_unit(equalized, x.dtype), clip_to_unit(x))


def autocontrast(x: Array, slack: Any = 0) -> Array:
    """A channel whose values are at most `slack` apart stays as it is."""
    low, high = x.min(), x.max()
    is_flat = (high - low <= slack) | (high == low)
    return (x - jnp.where(is_flat, 0, low)) / jnp.where(is_flat, 1, high - low)


def sums_of_nine(x: Array) -> tuple[Array, Array]:
    """Over the square around each pixel of `[H, W, ...]`, and whether that is all in the image."""
    rest = [(0, 0)] * (x.ndim - 2)
    padded = jnp.pad(x, [(1, 1), (1, 1), *rest])
    across = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    rows, columns = ((jnp.arange(n) > 0) & (jnp.arange(n) < n - 1) for n in x.shape[:2])
    is_inner = jnp.expand_dims(rows[:, None] & columns[None], range(2, x.ndim))
    return across[:-2] + across[1:-1] + across[2:], is_inner


def adjust_sharpness(x: Array, factor: Array) -> Array:
    sums, is_inner = sums_of_nine(x)
    return clip_to_unit(jnp.where(is_inner, x + (factor - 1) / 13 * (9 * x - sums), x))


class ToneOp(NamedTuple):
    """An op, named after its function.

    Attributes:
        code: Its `Op` in tone.h. Exported programs hold it, so it never changes.
        words: How much scratch its kernels need for each channel, in 32-bit words.
    """

    code: int
    function: Callable[..., Array]
    words: int


TONE_OPS = {
    op.function.__name__: op
    for op in (ToneOp(0, equalize, 320), ToneOp(1, autocontrast, 4), ToneOp(2, adjust_sharpness, 0))
}
