"""A Gaussian blur of one image in jnp. gaussian.cuh is its CUDA twin."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from jaxops._src.geometry.window import fold

MAX_FUSED_RADIUS = 16
_SMALLEST_SIGMA = 0.02  # Below this, the weights beside the centre are 0 even in float64.
# Older CPU compilers fuse across barriers, and keep images for each unrolled tap of a derivative.
_SLOPES_LOOP = jax.__version_info__ < (0, 11, 2)


def _weights(sigma: Array, radius: int, reach: Array | None) -> Array:
    distances = jnp.arange(-radius, radius + 1, dtype=sigma.dtype)
    weights = jnp.exp(-((distances / sigma) ** 2) / 2)
    if reach is not None:
        weights = jnp.where(abs(distances) <= reach.astype(sigma.dtype), weights, 0)
    return weights / weights.sum()


def _convolve(values: Array, weights: Array, axis: int, edge: str, loops: bool = False) -> Array:
    size, radius = values.shape[axis], len(weights) // 2
    if edge == "constant" or (isinstance(size, int) and radius < size):
        widths = [(radius, radius) if i == axis else (0, 0) for i in range(3)]
        padded = jnp.pad(values, widths, edge)
    else:  # jnp.pad would trace an operation for each repeat of the image.
        places = jnp.arange(size + 2 * radius, dtype=jnp.int32) - radius
        padded = jnp.take(values, fold(places, size, edge), axis, mode="clip")
    # XLA would fuse what makes these into every tap, and take a minute over it on a GPU.
    padded, weights = lax.optimization_barrier(padded), lax.optimization_barrier(weights)

    if radius <= (2 if loops else MAX_FUSED_RADIUS):
        # Weighing before slicing gives a transpose that XLA makes one loop of.
        taps = (
            lax.slice_in_dim(w * padded, at, at + size, 1, axis) for at, w in enumerate(weights)
        )
        return lax.optimization_barrier(functools.reduce(jnp.add, taps))

    def tap(at: Any) -> Array:
        return weights[at] * lax.dynamic_slice_in_dim(padded, at, size, axis)

    later = jnp.arange(1, 2 * radius + 1, dtype=jnp.int32)
    unroll = 2 if loops else 8
    return lax.scan(lambda sums, at: (sums + tap(at), None), tap(0), later, unroll=unroll)[0]


@functools.partial(jax.custom_jvp, nondiff_argnums=(3, 4, 5))
def _blur_along(
    values: Array, sigma: Array, reach: Array | None, radius: int, axis: int, edge: str
) -> Array:
    return _convolve(values, _weights(sigma, radius, reach), axis, edge)


@functools.partial(_blur_along.defjvp, symbolic_zeros=True)
def _blur_along_jvp(
    radius: int, axis: int, edge: str, primals: Any, tangents: Any
) -> tuple[Array, Array]:
    """The slope in sigma is one more convolution. JAX would keep an image for every tap."""
    (values, sigma, reach), (d_values, d_sigma, _) = primals, tangents
    weights, slopes = jax.jvp(
        lambda x: _weights(x, radius, reach), (sigma,), (jnp.ones_like(sigma),)
    )
    parts = []
    if not isinstance(d_values, SymbolicZero):
        parts.append(_convolve(d_values, weights, axis, edge, _SLOPES_LOOP))
    if not isinstance(d_sigma, SymbolicZero):
        parts.append(_convolve(values, slopes, axis, edge, _SLOPES_LOOP) * d_sigma)
    return _blur_along(*primals, radius, axis, edge), functools.reduce(jnp.add, parts)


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
        blurred = _blur_along(blurred, jnp.where(blurs, sigma, 1), reach, radius, axis, edge)
    return jnp.where(blurs, blurred, values)
