"""Errors for images that are surely not what the call takes them for."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxops._src.arguments import HostOrDevice, Unstated, concrete

_MOST_COLOR_CHANNELS = 4
_LEAST_SQUARE_SIDE, _LEAST_SIDE = 8, 17  # Fewer are more likely a number of channels.
# Overshoot and noise stay within these, and photos on -1..1 or 0..255 don't.
_FAR_BELOW_ZERO, _FAR_ABOVE_ONE = -0.5, 2
_FAR_DEVIATIONS = 10
IMAGES_SEEN = 8
_NO_MESH = jax.sharding.AbstractMesh((), ())


def check_layout(op: str, shape: tuple[int, ...], channel_axis: int) -> None:
    """Unless the user has named the channel axis, refuses a last axis that looks like a width."""
    if not isinstance(channel_axis, Unstated) or len(shape) < 3:
        return
    if any(map(jax.export.is_symbolic_dim, shape[-3:])) or shape[-1] <= _MOST_COLOR_CHANNELS:
        return
    first, middle, last = shape[-3:]
    shorter, longer = sorted((middle, last))
    may_be_a_batch = len(shape) == 3
    starts_with_channels = 0 < first <= _MOST_COLOR_CHANNELS and first < middle
    starts_with_a_batch = may_be_a_batch and 0 < 4 * first <= shorter
    ends_with_a_square = _LEAST_SQUARE_SIDE <= middle == last and (first != last or may_be_a_batch)
    ends_with_sides = first != middle and shorter >= _LEAST_SIDE and longer <= 2 * shorter
    if starts_with_channels or starts_with_a_batch or ends_with_a_square or ends_with_sides:
        raise ValueError(
            f"{op}: shape {shape} would have {last} channels. If so, pass channel_axis=-1. If its "
            "channels come first, pass channel_axis=-3."
            + " If it is a batch of grey images or masks, pass images[..., None]."
            * may_be_a_batch
        )


class Levels(NamedTuple):
    """Of some images' finite values."""

    low: float
    high: float
    mean: float

    @property
    def are_far_from_unit(self) -> bool:
        return self.low < _FAR_BELOW_ZERO or self.high > _FAR_ABOVE_ONE

    def belie(self, mean: Any, std: Any) -> bool:
        """Whether those are the statistics of images on 0..1, and these images are on 0..255."""
        mean, std = np.asarray(mean, float), abs(np.asarray(std, float))
        are_of_unit = ((mean > 0) & (mean <= 1)).all() and (std <= 1).all()
        is_far = self.mean - mean.max() > _FAR_DEVIATIONS * std.max()
        return bool(are_of_unit and is_far and self.high > _FAR_ABOVE_ONE)


def _figures(xp: Any, images: Any, sizes: Any, channels_first: bool) -> Any:
    step = max(len(images) // IMAGES_SEEN, 1) if images.ndim > 3 else 1
    values = images[::step].astype(np.float32) if images.ndim else images.astype(np.float32)
    counts = xp.isfinite(values)
    if sizes is not None:
        sizes = sizes[::step] if sizes.ndim > 1 else sizes
        for side in range(2):
            axis = values.ndim - 3 + channels_first + side
            places = xp.arange(values.shape[axis], dtype=np.int32)
            places = xp.expand_dims(places, [i for i in range(values.ndim) if i != axis])
            counts &= places < xp.expand_dims(
                sizes[..., side], [*range(sizes.ndim - 1, values.ndim)]
            )
    total = values.sum(where=counts) / xp.maximum(counts.sum(dtype=np.float32), 1)
    return (
        values.min(where=counts, initial=np.inf),
        values.max(where=counts, initial=-np.inf),
        total,
    )


_figures_on_device = jax.jit(functools.partial(_figures, jnp), static_argnums=2)


def levels_of(
    images: HostOrDevice, sizes: HostOrDevice | None = None, channels_first: bool = False
) -> Levels | None:
    """Those of a few float images from all over a batch, if they can be known now."""
    if isinstance(images, jax.core.Tracer) or images.size == 0:
        return None
    if not jnp.issubdtype(images.dtype, jnp.floating):
        return None
    if sizes is not None and (sizes := concrete(sizes)) is None:
        return None
    if isinstance(images, np.ndarray):
        with np.errstate(over="ignore", invalid="ignore"):
            return Levels(*map(float, _figures(np, images, sizes, channels_first)))
    shard = images.addressable_shards[0]
    if sizes is not None:
        if shard.data.shape[-3:] != images.shape[-3:]:
            return None
        sizes = sizes[shard.index[0]] if sizes.ndim > 1 else sizes
    with jax.ensure_compile_time_eval(), jax.sharding.use_abstract_mesh(_NO_MESH):
        figures = _figures_on_device(shard.data, sizes, channels_first)
        return Levels(*map(float, jax.device_get(figures)))


def wrong_scale(op: str, levels: Levels) -> ValueError:
    """For an op or a step that takes floats to be on 0..1."""
    scale = "0, 255" if levels.high > _FAR_ABOVE_ONE else "-1, 1"
    return ValueError(
        f"{op}: it takes floats to be on 0..1, but these span {levels.low:.4g} to "
        f"{levels.high:.4g}. Bring them to 0..1, or give a Compose their value_range, such as "
        f"value_range=({scale})."
    )


def check_unit_scale(op: str, images: HostOrDevice) -> None:
    """For an op that clips to 0..1."""
    if (levels := levels_of(images)) is not None and levels.are_far_from_unit:
        raise wrong_scale(op, levels)
