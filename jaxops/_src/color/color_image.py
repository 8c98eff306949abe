"""The way from a user's image and parameters into the colour primitive."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.arguments import HostOrDevice, compute_dtype
from jaxops._src.color.adjustments import Adjustment
from jaxops._src.color.color_steps import color_steps_p
from jaxops._src.image import Image
from jaxops._src.mistakes import check_unit_scale
from jaxops._src.neighbours import WHILE_TRACING


class ColorImage(Image):
    def run(
        self,
        adjustments: Sequence[Adjustment],
        *parameters: HostOrDevice,
        order: HostOrDevice | None = None,
        per_channel: bool = False,
        dtype: np.dtype | None = None,
        first_channel_only: bool = False,
    ) -> Array:
        """The parameters all come from `per_image`, or all from `per_channel`."""
        if any(adjustment.clip for adjustment in adjustments):
            check_unit_scale(self.op, self.array)
        return _color_steps(
            self.array,
            parameters,
            order,
            adjustments=tuple(adjustments),
            channel_axis=self.channel_axis,
            per_channel=per_channel,
            dtype=self.dtype if dtype is None else dtype,
            first_channel_only=first_channel_only,
        )


# Under jit, so that in an eager call too the reshapes and transposes move no data.
@functools.partial(
    jax.jit,
    static_argnames=("adjustments", "channel_axis", "per_channel", "dtype", "first_channel_only"),
    inline=WHILE_TRACING,
)
def _color_steps(
    image: Array,
    parameters: Sequence[Array],
    order: Array | None,
    *,
    adjustments: tuple[Adjustment, ...],
    channel_axis: int | None,
    per_channel: bool,
    dtype: np.dtype,
    first_channel_only: bool,
) -> Array:
    batch_rank = max(image.ndim - 3, 0)
    # To an op that doesn't know the channels, every value is a pixel of one channel.
    channels_last = (
        image[..., None] if channel_axis is None else jnp.moveaxis(image, channel_axis, -1)
    )

    def with_batch_axes(x: Array, core_rank: int) -> Array:
        return jnp.expand_dims(x, range(x.ndim - core_rank, batch_rank))

    compute = compute_dtype(image.dtype, dtype)
    operands = [
        with_batch_axes(x.astype(compute), x.ndim if per_channel else 0) for x in parameters
    ]
    if order is not None:
        operands.append(with_batch_axes(order.astype(jnp.int32), 1))
    (result,) = color_steps_p(
        channels_last,
        *operands,
        batch_rank=batch_rank,
        adjustments=adjustments,
        dtype=dtype,
        first_channel_only=first_channel_only,
        axes_after_channels=0 if channel_axis is None else image.ndim - 1 - channel_axis,
    )
    return result[..., 0] if channel_axis is None else jnp.moveaxis(result, -1, channel_axis)
