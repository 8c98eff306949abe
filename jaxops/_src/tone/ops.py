"""equalize, autocontrast and adjust_sharpness: the ops that read more than a pixel for its tone."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.arguments import LAST_AXIS, ArrayLike, compute_dtype, concrete
from jaxops._src.geometry.sizes import check_sides, sides_of
from jaxops._src.image import Image, from_unit, to_unit
from jaxops._src.lowering import WORKSPACE_ALIGNMENT, KernelCall
from jaxops._src.mistakes import check_unit_scale
from jaxops._src.primitive import Op
from jaxops._src.tone.arithmetic import TALLY_BYTES, TONE_OPS
from jaxops._src.tone.levels import look_up, stretching_table

MAX_CHANNELS = 2**22  # Their histograms' cells are numbered in int32.


def equalize(image: ArrayLike, *, channel_axis: int = LAST_AXIS) -> Array:
    """Flattens the histogram of each channel of each image, as Pillow and torchvision do.

    A float image is rounded to 256 levels on 0..1 first, and its gradient passes straight through.

    Args:
        image: uint8 or float, with any number of channels and sides of up to 32,768. The result has
            the same dtype.
        channel_axis: The last axis, or the one before the height.
    """
    picture = _picture("equalize", image, channel_axis)
    check_unit_scale(picture.op, picture.array)
    return _run(picture.op, picture.channels_first, picture.array)


def autocontrast(image: ArrayLike, *, channel_axis: int = LAST_AXIS) -> Array:
    """Stretches each channel of each image to span 0..1. A flat one stays as it is.

    Args:
        image: uint8 or float, with any number of channels and sides of up to 32,768. The result has
            the same dtype.
        channel_axis: The last axis, or the one before the height.
    """
    picture = _picture("autocontrast", image, channel_axis)
    return _run(picture.op, picture.channels_first, picture.array)


def adjust_sharpness(
    image: ArrayLike, factor: ArrayLike, *, channel_axis: int = LAST_AXIS
) -> Array:
    """Scales each value about Pillow's 3 × 3 smoothing of it, and clips to 0..1.

    The outermost pixels are not filtered.

    Args:
        image: uint8 or float, with any number of channels and sides of up to 32,768. The result has
            the same dtype.
        factor: 0 smooths, 1 changes nothing, and more sharpens: a scalar, or one per image.
        channel_axis: The last axis, or the one before the height.
    """
    picture = _picture("adjust_sharpness", image, channel_axis)
    factors = picture.per_image("factor", factor)
    if (known := concrete(factors)) is not None and (known < 0).any():
        raise ValueError(f"adjust_sharpness: factor must not be negative, got {known.min()}")
    check_unit_scale(picture.op, picture.array)
    return _run(picture.op, picture.channels_first, picture.array, factors)


def _picture(op: str, image: ArrayLike, channel_axis: int) -> Image:
    picture = Image(op, image).with_planes(channel_axis)
    check_sides(op, sides_of(picture.shape, picture.channels_first))
    if not jax.export.is_symbolic_dim(picture.channels) and picture.channels > MAX_CHANNELS:
        raise ValueError(
            f"{op}: image must have at most {MAX_CHANNELS} channels, got {picture.channels}"
        )
    return picture


@functools.partial(jax.jit, static_argnums=(0, 1), inline=True)
def _run(name: str, channels_first: bool, image: Array, *amounts: Array) -> Array:
    batch_rank, dtype = image.ndim - 3, compute_dtype(image.dtype)
    own = [jnp.expand_dims(x.astype(dtype), range(x.ndim, batch_rank)) for x in amounts]
    return _PRIMITIVES[name](image, *own, batch_rank=batch_rank, channels_first=channels_first)[0]


def _reference(name: str, image: Array, *amounts: Array, channels_first: bool) -> list[Array]:
    if image.size == 0:
        return [image]
    axis = 0 if channels_first else 2
    x = jnp.moveaxis(image, axis, 2)
    # On 0..1, the difference of two close levels would lose most of its digits.
    if name == "autocontrast" and x.dtype == jnp.uint8:
        low, high = (end.astype(jnp.int32) for end in (x.min((0, 1)), x.max((0, 1))))
        result = look_up(jax.vmap(stretching_table)(low, high), x)
    else:
        values = TONE_OPS[name].function(to_unit(x, compute_dtype(x.dtype)), *amounts)
        result = from_unit(values, x.dtype)
    return [jnp.moveaxis(result, 2, axis)]


def _result_types(image: Any, *_: Any, **static: Any) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(image.shape, image.dtype)]


def _kernel_call(name: str, image: Any, *_: Any, channels_first: bool, **static: Any) -> KernelCall:
    workspace = None
    if name != "adjust_sharpness":
        size = TALLY_BYTES * image.shape[0 if channels_first else 2] + WORKSPACE_ALIGNMENT
        workspace = jax.ShapeDtypeStruct((size,), np.uint8)
    return KernelCall(
        {"channels_first": channels_first}, workspace, shares=name == "adjust_sharpness"
    )


_PRIMITIVES = {
    name: Op(
        name,
        reference=functools.partial(_reference, name),
        result_types=_result_types,
        kernel_call=functools.partial(_kernel_call, name),
    )
    for name in TONE_OPS
}
