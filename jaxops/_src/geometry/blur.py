"""gaussian_blur."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.arguments import LAST_AXIS, ArrayLike, as_int, compute_dtype, concrete, one_of
from jaxops._src.geometry.gaussian import MAX_FUSED_RADIUS, blur
from jaxops._src.geometry.sizes import MAX_SIDE, check_sides, sides_of
from jaxops._src.geometry.transposes import has_narrow_floats, transpose_reflected_blur
from jaxops._src.geometry.window import EDGES
from jaxops._src.image import Image, from_unit, to_unit
from jaxops._src.linearization import Linearization
from jaxops._src.lowering import KernelCall
from jaxops._src.primitive import Op

MAX_BLURRED_SIDE = 2**29


class Blur(NamedTuple):
    """The static part of a blur. `radii` are vertical and horizontal, and `edge` is in `EDGES`."""

    radii: tuple[int, int]
    channels_first: bool
    edge: str = "reflect"


def gaussian_blur(
    image: ArrayLike,
    sigma: ArrayLike,
    *,
    kernel_size: int,
    padding: str = "reflect",
    channel_axis: int = LAST_AXIS,
) -> Array:
    """Blurs each image with a Gaussian that is cut to `kernel_size` and sums to 1.

    Args:
        image: uint8 or float, with any number of channels and sides of up to 2^29. The result has
            the same dtype.
        sigma: In pixels, not negative: a scalar, or one per image. 0 changes nothing, and nor does
            a traced one that is negative or NaN.
        kernel_size: An odd number. Up to 33, the GPU makes one pass.
        padding: "reflect", as in torchvision, but repeated if the image is smaller than the kernel;
            or "zeros", as in dm_pix.
        channel_axis: The last axis, or the one before the height.
    """
    op = "gaussian_blur"
    picture = Image(op, image).with_planes(channel_axis)
    check_sides(op, sides_of(picture.shape, picture.channels_first), most=MAX_BLURRED_SIDE)
    sigmas = picture.per_image("sigma", sigma)
    values = concrete(sigmas)
    if values is not None and not (values >= 0).all():
        raise ValueError(f"{op}: sigma must not be negative or NaN, got {values.min()}")
    radius = as_radius(op, kernel_size)
    zeros = one_of(op, "padding", padding, ("reflect", "zeros")) == "zeros"
    how = Blur((radius, radius), picture.channels_first, "constant" if zeros else "reflect")
    return blur_images(picture.array, sigmas, how)


def as_radius(op: str, kernel_size: Any) -> int:
    size = as_int(op, "kernel_size", kernel_size)
    if size % 2 == 0 or not 1 <= size < MAX_SIDE:
        raise ValueError(f"{op}: kernel_size must be odd, from 1 to {MAX_SIDE - 1}, got {size}")
    return size // 2


@functools.partial(jax.jit, static_argnums=2, inline=True)
def blur_images(image: Array, sigma: Array, how: Blur) -> Array:
    batch_rank = image.ndim - 3
    sigma = jnp.expand_dims(sigma.astype(compute_dtype(image.dtype)), range(sigma.ndim, batch_rank))
    return gaussian_blur_p(image, sigma, batch_rank=batch_rank, how=how)[0]


def _reference(image: Array, sigma: Array, *, how: Blur) -> list[Array]:
    axes = (1, 2) if how.channels_first else (0, 1)
    blurred = blur(to_unit(image, sigma.dtype), sigma, how.radii, axes, how.edge)
    return [from_unit(blurred, image.dtype)]


def _kernel_call(
    image: jax.ShapeDtypeStruct, sigma: jax.ShapeDtypeStruct, *, how: Blur, batch_rank: int
) -> KernelCall:
    is_wide = max(how.radii) > MAX_FUSED_RADIUS
    workspace = jax.ShapeDtypeStruct(image.shape, sigma.dtype) if is_wide else None
    attributes = {"radii": np.array(how.radii, np.int64), "edge": np.int64(EDGES[how.edge])}
    return KernelCall({"channels_first": how.channels_first, **attributes}, workspace, shares=True)


def _result_types(image: Any, _: Any, *, how: Blur) -> list[jax.ShapeDtypeStruct]:
    return [image]


def _push(tangents: Sequence[Array], _: Array, sigma: Array, *, how: Blur) -> list[Array]:
    return [blur_images(tangents[0], sigma, how)]


def _pull(cotangents: Sequence[Array], _: Array, sigma: Array, *, how: Blur) -> list[Array]:
    run = functools.partial(blur_images, sigma=sigma, how=how)
    if how.edge == "constant":
        return [run(cotangents[0])]
    return [transpose_reflected_blur(run, cotangents[0], how.channels_first)]


_linearization = Linearization(_reference, _push, _pull, has_narrow_floats)
gaussian_blur_p = Op(
    "gaussian_blur",
    reference=_reference,
    result_types=_result_types,
    kernel_call=_kernel_call,
    jvp=_linearization.jvp_rule("gaussian_blur", _result_types),
)
