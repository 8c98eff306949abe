"""Warnings for images that are surely not what the call takes them for."""

import inspect
import os
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from jaxops._src.arguments import HostOrDevice

_LIBRARIES = tuple(f"{path}{os.sep}" for path in (Path(__file__).parents[1], jax.__path__[0]))
_MOST_COLOR_CHANNELS = 4
FAR_ABOVE_ONE = 2  # Overshoot and noise stay below it, and any photo on 0..255 is above.


def warn(message: str) -> None:
    """Points at the caller's line, however deep in jaxops and JAX this is."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)


def warn_of_other_layout(op: str, shape: tuple[int, ...], channels_first: bool) -> None:
    """Many channels are fine, unless the side at the other end is as short as channels are."""
    if any(map(jax.export.is_symbolic_dim, shape[-3:])):
        return
    far_side, near_side, channels = shape[-3:][::-1] if channels_first else shape[-3:]
    is_like_channels = 0 < far_side <= _MOST_COLOR_CHANNELS and far_side < near_side
    is_like_a_batch = len(shape) == 3 and 0 < 4 * far_side <= min(near_side, channels)
    if channels > _MOST_COLOR_CHANNELS and (is_like_channels or is_like_a_batch):
        place, axis = ("last", -1) if channels_first else ("first", -3)
        warn(
            f"{op}: shape {shape} is taken to have {channels} channels. If its channels come "
            f"{place}, pass channel_axis={axis}."
            + (" If it is a batch of masks, give it a channel axis." if len(shape) == 3 else "")
        )


@jax.jit
def _first_images_peak(images: HostOrDevice) -> jax.Array:
    return images[(0,) * (images.ndim - 3)].max()


def brightest(images: HostOrDevice) -> float | None:
    """The largest value in the first of some float images, if it can be known now."""
    if isinstance(images, jax.core.Tracer) or images.size == 0:
        return None
    if not jnp.issubdtype(images.dtype, jnp.floating):
        return None
    if isinstance(images, np.ndarray):
        return float(images[(0,) * (images.ndim - 3)].max())
    with jax.ensure_compile_time_eval(), jax.sharding.use_abstract_mesh(_NO_MESH):
        return float(jax.device_get(_first_images_peak(images.addressable_data(0))))


_NO_MESH = jax.sharding.AbstractMesh((), ())


def warn_unless_on_unit_scale(op: str, images: HostOrDevice) -> None:
    """For an op that clips to 0..1."""
    if (peak := brightest(images)) is not None and peak > FAR_ABOVE_ONE:
        warn(
            f"{op}: it clips to 0..1, but these floats reach {peak:.4g}, and will come out white. "
            "If they are on 0..255, divide them by 255, or pass uint8."
        )
