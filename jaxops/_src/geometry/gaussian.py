"""A Gaussian blur of one image in jnp. gaussian.cuh is its CUDA twin."""

import functools
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxops._src.geometry.window import fold

MAX_FUSED_RADIUS = 16
_SMALLEST_SIGMA = 0.02  # Below this, the weights beside the centre are 0 even in float64.


def _blur_along(
    values: Array, sigma: Array, radius: int, axis: int, edge: str, reach: Array | None
) -> Array:
    size = values.shape[axis]
    if edge == "constant" or (isinstance(size, int) and radius < size):
        widths = [(radius, radius) if i == axis else (0, 0) for i in range(3)]
        padded = jnp.pad(values, widths, edge)
    else:  # jnp.pad would trace an operation for each repeat of the image.
        places = jnp.arange(size + 2 * radius, dtype=jnp.int32) - radius
        padded = jnp.take(values, fold(places, size, edge), axis, mode="clip")
    distances = jnp.arange(-radius, radius + 1, dtype=sigma.dtype)
    weights = jnp.exp(-((distances / sigma) ** 2) / 2)
    if reach is not None:
        weights = jnp.where(abs(distances) <= reach.astype(sigma.dtype), weights, 0)
    weights /= weights.sum()

    def tap(at: Any) -> Array:
        return weights[at] * lax.dynamic_slice_in_dim(padded, at, size, axis)

    if radius <= MAX_FUSED_RADIUS:
        return functools.reduce(jnp.add, map(tap, range(2 * radius + 1)))
    later = jnp.arange(1, 2 * radius + 1, dtype=jnp.int32)
    return lax.scan(lambda sums, at: (sums + tap(at), None), tap(0), later, unroll=8)[0]


def blur(
    values: Array,
    sigma: Array,
    radii: tuple[int, int],
    axes: tuple[int, int],
    edge: str = "reflect",
    own_radii: Array | None = None,
) -> Array:
    """`axes` are the float image's height and width. `own_radii` cut its kernel shorter."""
    if values.size == 0:
        return values
    blurs, blurred = sigma > _SMALLEST_SIGMA, values
    for side, (axis, radius) in enumerate(zip(axes, radii, strict=True)):
        reach = None if own_radii is None else own_radii[side]
        blurred = _blur_along(blurred, jnp.where(blurs, sigma, 1), radius, axis, edge, reach)
    return jnp.where(blurs, blurred, values)
