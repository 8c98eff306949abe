"""Stored images, and the channels on the 0..1 scale that colour steps compute on."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.image import from_unit, to_unit

# R, G and B, or a single channel. Each is `[*pixels]`.
Channels = list[Array]


def stored_axis(image: Array, axes_after_channels: int) -> int:
    """Where the channels of a `[*pixels, channels]` image lie in memory.

    Working on them there lets XLA cancel the transposes around an op.
    """
    return max(image.ndim - 1 - axes_after_channels, 0)


def split(image: Array, axes_after_channels: int, dtype: np.dtype) -> Channels:
    axis = stored_axis(image, axes_after_channels)
    return [to_unit(x, dtype) for x in jnp.unstack(jnp.moveaxis(image, -1, axis), axis=axis)]


def join(
    channels: Channels, axes_after_channels: int, dtype: np.dtype, *, share_work: bool = True
) -> Array:
    """The inverse of `split`. `share_work` says that the channels have much arithmetic in common.

    XLA's CPU code then runs up to 80 times faster if they are selected rather than concatenated.
    """
    axis = max(channels[0].ndim - axes_after_channels, 0)
    planes = [jnp.expand_dims(from_unit(x, dtype), axis) for x in channels]
    if len(planes) == 1 or not (share_work or axes_after_channels == 0):
        return jnp.moveaxis(jnp.concatenate(planes, axis), axis, -1)
    channel = jnp.arange(3).reshape(3, *(1,) * (channels[0].ndim - axis))
    image = jnp.where(channel == 0, planes[0], jnp.where(channel == 1, planes[1], planes[2]))
    return jnp.moveaxis(image, axis, -1)
