"""A window's view of one image in jnp."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._src.geometry.filters import NEAREST, Filter, nearest_taps, weights
from jaxops._src.geometry.sizes import with_sides
from jaxops._src.geometry.window import Window, fold
from jaxops._src.image import to_unit

_MOST_MATRIX_ENTRIES = 2**22  # A larger one is made and used a part at a time.


class Resampling(NamedTuple):
    """The static part of a window.

    Attributes:
        size: The result's height and width.
        edge: What padding shows: one of `EDGES`.
    """

    size: tuple[int, int]
    channels_first: bool
    filter: Filter = NEAREST
    edge: str = "constant"

    @property
    def channel_axis(self) -> int:
        return 0 if self.channels_first else 2

    def result_type(self, image: Any, dtype: np.dtype) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(with_sides(image.shape, self.size, self.channels_first), dtype)


def _along(values: Array, axis: int) -> Array:
    return jnp.expand_dims(values, [other for other in range(3) if other != axis])


def resample(
    image: Array, fields: Array, how: Resampling, dtype: np.dtype, surround: Array | None = None
) -> tuple[Array, Array]:
    """The result on the 0..1 scale, with zero for a constant edge, and where that edge is.

    Both are `[height, channels, width]`, in which neither side's product needs a transpose.
    `surround` is what the box has outside the image, if not zero.
    """
    is_padding = jnp.zeros((1, 1, 1), bool)
    image = jnp.moveaxis(image, how.channel_axis, 1)
    if image.size == 0:
        return jnp.zeros((how.size[0], image.shape[1], how.size[1]), dtype), is_padding
    sides, is_inside, filters = image.shape[::2], ~is_padding, []
    # First the side that shrinks most, so that what lies between is no larger than both ends.
    wide_first = isinstance(sides[0] * sides[1], int) and (
        how.size[1] * sides[0] < how.size[0] * sides[1]
    )
    for side in (1, 0) if wide_first else (0, 1):
        window, axis = Window(*fields[:, side]), 2 * side
        span = window.end - window.begin
        places = window.first - window.begin + window.direction * _count(how.size[side])
        is_shown = (span > 0) & (((places >= 0) & (places < span)) | (how.edge != "constant"))
        is_padding |= _along(~is_shown, axis)
        places = window.begin + fold(places, span, how.edge)

        if how.filter.interpolation == NEAREST.interpolation:
            taps = nearest_taps(places, window.length, window.resized)
            sources = window.origin + window.step * taps
            image = jnp.take(image, sources, axis, mode="clip")
        else:
            sources = _count(sides[side])
            taps = (sources - window.origin) * window.step
            in_box = jnp.clip(taps, 0, window.length - 1)
            filters.append(partial(_filter, how.filter, axis, places, in_box, window))
        is_in_box = (taps >= 0) & (taps < window.length)
        is_inside &= _along(is_in_box & (sources >= window.low) & (sources < window.high), axis)

    # A weight of zero would not hide a NaN in the padding of a batch.
    outside = 0 if surround is None else surround.reshape(1, -1, 1)
    values = jnp.where(is_inside, to_unit(image, dtype), outside)
    if filters and surround is not None:
        values = filters[1](filters[0](values - outside)) + outside
    else:
        for filter_side in filters:
            values = filter_side(values)
    return jnp.where(is_padding, 0, values), is_padding


def _filter(
    how: Filter, axis: int, places: Array, taps: Array, window: Window, values: Array
) -> Array:
    """A product with a dense matrix, since the number of taps is not static."""

    def product(places: Array) -> Array:
        matrix = weights(how, places, taps, window.length, window.resized, values.dtype)
        terms = ("yh,hcw->ycw", matrix, values) if axis == 0 else ("hcw,xw->hcx", values, matrix)
        return jnp.einsum(*terms, precision=lax.Precision.HIGHEST)

    entries = places.shape[0] * taps.shape[0]
    if not isinstance(entries, int) or entries <= _MOST_MATRIX_ENTRIES:
        return product(places)
    one_place = jax.checkpoint(lambda place: product(place[None]).squeeze(axis))
    lines = lax.map(one_place, places, batch_size=_MOST_MATRIX_ENTRIES // len(taps))
    return jnp.moveaxis(lines, 0, axis)


def _count(size: int) -> Array:
    return jnp.arange(size, dtype=jnp.int32)
