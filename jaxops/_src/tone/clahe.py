"""OpenCV's CLAHE in jnp, on one image's levels. clahe.cu is its CUDA twin."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._src.geometry.window import fold
from jaxops._src.tone.lab import lab_to_rgb, rgb_to_lab, rounded_shift
from jaxops._src.tone.levels import LEVELS

MAX_TILES = 256  # along a side
_WEIGHT_BITS = 11


def equalize_tiles(
    levels: Array, clip_limit: Array, grid: tuple[int, int], extent: Array | None = None
) -> Array:
    """From `[H, W, C]` int32 to the same. `grid` is how many tiles there are, down and across."""
    size = np.array(levels.shape[:2], np.int32) if extent is None else extent
    if levels.shape[2] != 3:
        return jax.vmap(lambda plane: _equalized(plane, clip_limit, grid, size), 2, 2)(levels)
    lightness, a, b = rgb_to_lab(jnp.unstack(levels, axis=2))
    return jnp.stack(lab_to_rgb([_equalized(lightness, clip_limit, grid, size), a, b]), 2)


def _levels_per_pixel(area: Any) -> Any:
    """255 / area, correctly rounded. XLA's quotient on a GPU is not, and ties would fall apart."""
    if not isinstance(area, Array):
        return 255 / area
    fraction, exponent = jnp.frexp(255 / area)
    digits, whole = (fraction * 2**24).astype(jnp.int32), area.astype(jnp.int32)
    rest = (jnp.int32(255) << 24 - exponent) - digits * whole  # Both terms wrap, and it doesn't.
    digits += (rest + whole // 2) // whole
    return digits.astype(jnp.float32) * lax.bitcast_convert_type(exponent + 103 << 23, jnp.float32)


def _tables(counts: Array, clip_limit: Array, area: Any) -> Array:
    """For `[tiles, 256]`. What is clipped off is dealt out evenly, with the rest at even steps."""
    most, clip_limit = 1.5 * 2**30, clip_limit.astype(jnp.float32)
    limit = jnp.where(clip_limit > 0, jnp.clip(clip_limit * (area / 256), 1, most), most)
    kept = jnp.minimum(counts, limit.astype(jnp.int32))
    each, remainder = jnp.divmod((counts - kept).sum(1, jnp.int32, keepdims=True), 256)
    levels, step = LEVELS[None], 256 // jnp.maximum(remainder, 1)
    dealt = each * (levels + 1) + jnp.minimum(levels // step + 1, remainder)
    sums = (jnp.cumsum(kept, 1, jnp.int32) + dealt).astype(jnp.float32)
    return jnp.minimum(jnp.round(sums * _levels_per_pixel(area)), 255).astype(jnp.int32)


def _between(side: int, tile: Any, count: int) -> tuple[Array, ...]:
    """For each pixel, the tiles whose centres lie on either side of it, and the second's weight."""
    later, past = divmod(2 * np.arange(side, dtype=np.int32) + tile, 2 * tile)
    weights = ((past << _WEIGHT_BITS) + tile) // (2 * tile)
    return (later - 1).clip(0, count - 1), later.clip(0, count - 1), weights


def _counts(plane: Array, grid: tuple[int, int], size: Any, tile: Any) -> Array:
    """`[tiles, 256]`. The tiles reach past the image, which is reflected there."""
    places = [
        np.arange(side + count, dtype=np.int32)
        for side, count in zip(plane.shape, grid, strict=True)
    ]
    for axis, at in enumerate(places):
        plane = jnp.take(plane, fold(jnp.asarray(at), size[axis], "reflect"), axis, mode="clip")
    row, column = places[0][:, None] // tile[0], places[1][None] // tile[1]
    tiles = jnp.where((row < grid[0]) & (column < grid[1]), row * grid[1] + column, math.prod(grid))
    counts = jnp.zeros(math.prod(grid) * 256, jnp.int32)
    cells = (256 * tiles + plane).ravel()
    return counts.at[cells].add(1, mode="drop", wrap_negative_indices=False).reshape(-1, 256)


def _equalized(plane: Array, clip_limit: Array, grid: tuple[int, int], size: Any) -> Array:
    (height, width), (down, across), counts = plane.shape, grid, np.array(grid, np.int32)
    # If either side needs it, OpenCV pads both.
    tall, wide = tile = size // counts + (size % counts > 0).any().astype(np.int32)
    area = (tall * wide).astype(np.float32)
    tables = _tables(_counts(plane, grid, size, tile), clip_limit, area)
    # Without the barrier, XLA would work the tables out again for every pixel.
    cells = lax.optimization_barrier(tables.ravel())

    def blend(first: Array, second: Array, weights: Array) -> Array:
        return (first << _WEIGHT_BITS) + weights * (second - first)

    *rows, of_lower = (x[:, None] for x in _between(height, tall, down))
    *columns, of_right = (x[None] for x in _between(width, wide, across))

    def in_row(row: Array) -> Array:
        places = (plane + 256 * across * row + 256 * column for column in columns)
        left, right = (jnp.take(cells, at, mode="clip") for at in places)
        return blend(left, right, of_right)

    return rounded_shift(blend(in_row(rows[0]), in_row(rows[1]), of_lower), 2 * _WEIGHT_BITS)
