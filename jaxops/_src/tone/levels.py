"""Histograms of a channel's 256 levels, and tables made of them. level_table.cuh is their twin."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

LEVELS = np.arange(256, dtype=np.int32)


def histogram(levels: Array) -> Array:
    return jnp.zeros(len(LEVELS), jnp.uint32).at[levels.ravel()].add(1, mode="promise_in_bounds")


def extremes(counts: Array) -> tuple[Array, Array]:
    """The least and the greatest level that occur."""
    return jnp.where(counts > 0, LEVELS, 255).min(), jnp.where(counts > 0, LEVELS, 0).max()


def equalizing_table(counts: Array) -> Array:
    """Pillow's rule: the pixels below the brightest level are spread over 255 equal steps."""
    step = jnp.where(extremes(counts)[1] > LEVELS, counts, 0).sum(dtype=jnp.uint32) // 255
    darker = jnp.cumsum(counts, dtype=jnp.uint32) - counts
    spread = jnp.minimum((darker + step // 2) // jnp.maximum(step, 1), 255)
    return jnp.where(step == 0, LEVELS, spread.astype(jnp.int32))


def stretched(levels: Any, low: Array, high: Array) -> Array:
    """With `low` at 0 and `high` at 255, unless those are equal."""
    spread = jnp.maximum(high - low, 1)
    rounded = (510 * (jnp.clip(levels, low, high) - low) + spread) // (2 * spread)
    return jnp.where(low < high, rounded, levels)


def look_up(table: Array, levels: Array) -> Array:
    return table.astype(jnp.uint8).at[levels].get(mode="promise_in_bounds")
