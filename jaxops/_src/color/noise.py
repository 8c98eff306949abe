"""The adjustments that depend on a value's place: erasing and noise. noise.cuh is their CUDA twin.

Each takes two parameters. All channels share the top, left, bottom and right of a box, sigma, and a
key. Each has its own mean and key. Keys have 24 bits, so that floats can hold them.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._src.color.pixel import Channels

KEY_BITS = 24
_ROW_SHIFT = 15  # Sides are at most 2^15.


def scramble(words: Array) -> Array:
    """Every bit of the result depends on every bit of the word, and no two words give the same one.

    The shifts and factors are those of Chris Wellons's lowbias32.
    """
    words = (words ^ words >> 16) * np.uint32(0x7FEB352D)
    words = (words ^ words >> 15) * np.uint32(0x846CA68B)
    return words ^ words >> 16


def _is_in_box(x: Array, shared: Array) -> Array:
    top, left, bottom, right = shared[:4].astype(jnp.int32)
    rows, columns = (lax.broadcasted_iota(jnp.int32, x.shape, axis) for axis in (0, 1))
    return (top <= rows) & (rows < bottom) & (left <= columns) & (columns < right)


def _drawn(x: Array, shared: Array, own: Array) -> Array:
    """A normal value for each pixel, from its place and the keys alone."""
    rows, columns = (lax.broadcasted_iota(jnp.uint32, x.shape, axis) for axis in (0, 1))
    of_place = scramble(
        (rows << _ROW_SHIFT) + columns ^ shared[5].astype(jnp.uint32) << 32 - KEY_BITS
    )
    words = scramble(of_place + own[1].astype(jnp.uint32))
    from_two_to_four = lax.bitcast_convert_type(words >> 9 | np.uint32(0x40000001), jnp.float32)
    return own[0] + shared[4] * (2**0.5 * lax.erf_inv(from_two_to_four - 3))


def erase(channels: Channels, shared: Array, own: Array) -> Channels:
    return [jnp.where(_is_in_box(x, shared), own[0], x) for x in channels]


def erase_with_noise(channels: Channels, shared: Array, own: Array) -> Channels:
    return [jnp.where(_is_in_box(x, shared), _drawn(x, shared, own), x) for x in channels]


def noise(channels: Channels, shared: Array, own: Array) -> Channels:
    return [jnp.where(_is_in_box(x, shared), x + _drawn(x, shared, own), x) for x in channels]
