"""A user's image and parameters: their checks, and their way into the colour primitive."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.arguments import (
    FLOAT_DTYPES,
    ArrayLike,
    HostOrDevice,
    as_array,
    as_axis,
    as_real_array,
    concrete,
    dtype_of,
)
from jaxops._src.color.color_steps import Step, color_steps_p
from jaxops._src.color.pixel import compute_dtype


class Image:
    """The image passed to `op`. Its channels and the last two of its other axes are one image."""

    def __init__(self, op: str, image: ArrayLike) -> None:
        self.op = op
        self.array = as_array(op, "image", image)
        self.dtype = dtype_of(self.array)
        self.shape = self.array.shape
        self.channel_axis: int | None = None
        if self.dtype != jnp.uint8 and self.dtype not in FLOAT_DTYPES:
            raise TypeError(
                f"{op}: image must be uint8, float16, bfloat16, float32 or float64, "
                f"got {self.array.dtype}"
            )

    def with_channels(self, channel_axis: int, counts: Sequence[int] | None = (3,)) -> "Image":
        """Names the channel axis, whose length must be among `counts` unless that is None."""
        self.channel_axis = as_axis(
            self.op, "channel_axis", channel_axis, len(self.shape), self.shape
        )
        if counts is not None and self.channels not in counts:
            others = [f"channel_axis={axis}" for axis, size in enumerate(self.shape) if size == 3]
            raise ValueError(
                f"{self.op}: image must have {' or '.join(map(str, counts))} channels on axis "
                f"{channel_axis}, got {self.channels} in shape {self.shape}"
                + (f". Did you mean {' or '.join(others)}?" if others else "")
            )
        return self

    def with_height_and_width(self) -> "Image":
        if len(self.shape) < 3:
            raise ValueError(
                f"{self.op}: image must have a height, a width and channels, got shape {self.shape}"
            )
        return self

    def of_floats(self) -> "Image":
        if self.dtype == jnp.uint8:
            raise TypeError(f"{self.op}: image must be float, got uint8. Divide it by 255.")
        return self

    @property
    def channels(self) -> int:
        assert self.channel_axis is not None
        return self.shape[self.channel_axis]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        others = [size for axis, size in enumerate(self.shape) if axis != self.channel_axis]
        return tuple(others[: max(len(self.shape) - 3, 0)])

    def per_image(self, name: str, value: ArrayLike, *, is_level: bool = False) -> HostOrDevice:
        """A number for all images, or one for each along the first batch axes."""
        array = self._numbers(name, value, is_level)
        self.check_batch_prefix(name, array.shape)
        return array

    def per_channel(self, name: str, value: ArrayLike) -> HostOrDevice:
        """A level for all channels, or one for each."""
        array = self._numbers(name, value, is_level=True)
        if array.shape not in [(), (self.channels,)]:
            raise ValueError(
                f"{self.op}: {name} must be a scalar or have shape ({self.channels},), the "
                f"channels on axis {self.channel_axis} of {self.shape}, got shape {array.shape}"
            )
        return array

    def check_batch_prefix(self, name: str, shape: tuple[int, ...], *each: int) -> None:
        batch = self.batch_shape
        allowed = [(*batch[:rank], *each) for rank in range(len(batch) + 1)]
        if shape not in allowed:
            raise ValueError(
                f"{self.op}: {name} must have shape {' or '.join(map(str, allowed))}, since an "
                f"image of shape {self.shape} has batch axes {batch}, got shape {shape}"
            )

    def _numbers(self, name: str, value: ArrayLike, is_level: bool) -> HostOrDevice:
        array = as_real_array(self.op, name, value)
        if is_level and self.dtype == jnp.uint8:
            values = concrete(array)
            if values is not None and (abs(values.astype(float)) > 2).any():
                raise ValueError(
                    f"{self.op}: {name} is on the 0..1 scale, for uint8 images too, "
                    f"got {values!s:.80}. Divide it by 255."
                )
        # One dtype for all host numbers: an int and a float then share a compiled program.
        return array.astype(float) if isinstance(array, np.ndarray) else array

    def run(
        self,
        steps: Sequence[Step],
        *parameters: HostOrDevice,
        order: HostOrDevice | None = None,
        per_channel: bool = False,
        dtype: np.dtype | None = None,
        first_channel_only: bool = False,
    ) -> Array:
        """Runs `steps`. The parameters all come from `per_image`, or all from `per_channel`."""
        return _color_steps(
            self.array,
            parameters,
            order,
            steps=tuple(steps),
            channel_axis=self.channel_axis,
            per_channel=per_channel,
            dtype=self.dtype if dtype is None else dtype,
            first_channel_only=first_channel_only,
        )


# Under jit, so that in an eager call too the reshapes and transposes move no data.
@functools.partial(
    jax.jit,
    static_argnames=("steps", "channel_axis", "per_channel", "dtype", "first_channel_only"),
    inline=True,
)
def _color_steps(
    image: Array,
    parameters: Sequence[Array],
    order: Array | None,
    *,
    steps: tuple[Step, ...],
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
        steps=steps,
        dtype=dtype,
        first_channel_only=first_channel_only,
        axes_after_channels=0 if channel_axis is None else image.ndim - 1 - channel_axis,
    )
    return result[..., 0] if channel_axis is None else jnp.moveaxis(result, -1, channel_axis)
