"""Draws boxes by their share of the area and their aspect ratio."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.augment.program.program import ImageSpec
from jaxops._src.augment.short_axes import all_along_last
from jaxops._src.augment.steps.draws import QUANTILES, Draws
from jaxops._src.geometry.sizes import MAX_SIDE

_TRIES = 10
BOX_WORDS = 2 * _TRIES + 2  # with those of the corner


def by_side(function: Any, spec: ImageSpec) -> Array:
    """`function` of the height and the width, computed in float64 on the host."""
    if not spec.is_ragged:
        return jnp.asarray(function(np.array(spec.size, float)))
    return jnp.asarray(function(np.arange(max(spec.largest_size or [MAX_SIDE]) + 1.0)))[spec.size]


def first_that_fits(tries: Array, sides_fit: Array) -> tuple[Array, Array]:
    """The first try whose two sides fit, and whether there is one."""
    fits = all_along_last(sides_fit)
    first = jnp.full_like(tries[0], -1)
    for number in reversed(range(len(tries))):  # An argmax would be a kernel of its own.
        first = jnp.where(fits[number], tries[number], first)
    return first, first[0] >= 0


def misfit_of_boxes(step: str, spec: ImageSpec, boxes: Any) -> str | None:
    """For boxes of top, left, height and width that were drawn within the image."""
    boxes = np.asarray(boxes, np.int64)
    # A box that starts outside the image was put there on purpose.
    if (boxes[..., :2] < 0).any() or (boxes[..., :2] + boxes[..., 2:] <= spec.size).all():
        return None
    return f"{step}'s boxes reach past images of size {spec.size}"


def try_boxes(
    draws: Draws, spec: ImageSpec, scale: Sequence[float], ratio: Sequence[float], shrink: Any = 1
) -> Array:
    """Ten pairs of sides, times `shrink`. `ratio` is the range of the second over the first."""
    least, most = ratio
    shares = np.sqrt(np.interp(QUANTILES, (0, 1), scale))
    stretches = (least * (most / least) ** QUANTILES[:, None]) ** np.array([-0.5, 0.5])
    root_of_area = by_side(lambda side: np.float32(side**0.5), spec).prod() * shrink
    sides = draws.rows(shares.astype(np.float32), _TRIES)[:, None] * root_of_area
    return jnp.round(sides * draws.rows(stretches.astype(np.float32), _TRIES)).astype(jnp.int32)
