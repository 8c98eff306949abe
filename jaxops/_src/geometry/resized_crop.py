"""resized_crop."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.arguments import LAST_AXIS, ArrayLike, as_int32, compute_dtype
from jaxops._src.geometry.filters import INTERPOLATIONS, Filter
from jaxops._src.geometry.resample import Resampling, resample
from jaxops._src.geometry.sizes import as_size, check_sides, sides_of
from jaxops._src.geometry.transposes import has_narrow_floats, transpose_window
from jaxops._src.geometry.window import Window
from jaxops._src.image import Image, from_unit
from jaxops._src.linearization import Linearization
from jaxops._src.lowering import KernelCall
from jaxops._src.primitive import Op, map_examples


def resized_crop(
    image: ArrayLike,
    box: ArrayLike,
    size: int | Sequence[int],
    *,
    interpolation: str = "bilinear",
    antialias: bool = True,
    channel_axis: int = LAST_AXIS,
) -> Array:
    """Cuts a box out of each image and resizes it, as torchvision does with a float image.

    Pixel centres are at halves, and the filter sees only the box.

    Args:
        image: uint8 or float, with any number of channels and sides of up to 32,768. The result has
            the same dtype.
        box: Integers `(top, left, height, width)`, or one such for each image, clamped to ±32,768.
            What lies outside the image is zero, and a height or width under 1 gives zeros.
        size: The result's `(height, width)`, or an int for a square.
        interpolation: "bilinear", "bicubic" or "nearest-exact".
        antialias: Whether the filter widens when it shrinks the box.
        channel_axis: The last axis, or the one before the height.
    """
    op = "resized_crop"
    picture = Image(op, image).with_planes(channel_axis)
    check_sides(op, sides_of(picture.shape, picture.channels_first))
    boxes = as_int32(op, "box", box)
    picture.check_batch_prefix("box", boxes.shape, 4)
    how = Filter.checked(op, interpolation, antialias)
    resampling = Resampling(as_size(op, size), picture.channels_first, how)
    return _resized_crop(picture.array, boxes, resampling)


@functools.partial(jax.jit, static_argnums=2, inline=True)
def _resized_crop(image: Array, boxes: Array, how: Resampling) -> Array:
    sides, batch_rank = sides_of(image.shape, how.channels_first), image.ndim - 3

    def fields_of(box: Array) -> Array:
        return jnp.stack(Window.whole(sides).resized_crop(box, sides, how.size))

    fields = map_examples(fields_of, boxes.ndim - 1, boxes)
    fields = jnp.expand_dims(fields, range(boxes.ndim - 1, batch_rank))
    return resized_crop_p(image, fields, batch_rank=batch_rank, how=how)[0]


def _reference(
    image: Array, fields: Array, *, how: Resampling, for_derivatives: bool = False
) -> list[Array]:
    values, _ = resample(image, fields, how, compute_dtype(image.dtype), None, for_derivatives)
    return [jnp.moveaxis(from_unit(values, image.dtype), 1, how.channel_axis)]


def _kernel_call(*_: Any, how: Resampling, batch_rank: int) -> KernelCall:
    interpolation, antialias = how.filter
    attributes = {"filter": np.int64(INTERPOLATIONS[interpolation]), "antialias": antialias}
    return KernelCall({"channels_first": how.channels_first, **attributes}, shares=True)


def _result_types(image: Any, _: Any, *, how: Resampling) -> list[jax.ShapeDtypeStruct]:
    return [how.result_type(image, image.dtype)]


def _push(tangents: Sequence[Array], _: Array, fields: Array, *, how: Resampling) -> list[Array]:
    return resized_crop_p(tangents[0], fields, batch_rank=0, how=how)


def _pull(
    cotangents: Sequence[Array], image: Array, fields: Array, *, how: Resampling
) -> list[Array]:
    return [transpose_window(cotangents[0], fields, how, image)]


_linearization = Linearization(
    functools.partial(_reference, for_derivatives=True), _push, _pull, has_narrow_floats
)
resized_crop_p = Op(
    "resized_crop",
    reference=_reference,
    result_types=_result_types,
    kernel_call=_kernel_call,
    jvp=_linearization.jvp_rule("resized_crop", _result_types),
)
