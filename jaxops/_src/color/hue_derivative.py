"""The derivative of a hue rotation, as a pair of ops that are each other's transpose.

The rotation is piecewise linear. The order of a pixel's channels puts it in one of the hue
circle's six sectors, and the rotation takes it to another. Its highest and lowest values only
change places; the middle one moves between them. At a kink one whole piece is chosen, by
comparisons that round alike on every backend, and at delta 0 that piece is the identity.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters import ad

from jaxops._src.color.kernel_layout import image_call, sums_workspace
from jaxops._src.color.pixel import Channels, join, split
from jaxops._src.lowering import KernelCall
from jaxops._src.primitive import Op, sum_to


def _is_highest(sector: Array, channel: int) -> Array:
    return (sector == 2 * channel) | (sector == (2 * channel - 1) % 6)


def _is_lowest(sector: Array, channel: int) -> Array:
    return (sector == (2 * channel + 2) % 6) | (sector == (2 * channel + 3) % 6)


def _rank(rgb: Channels, sector: Array) -> tuple[Array, Array, Array]:
    """The channels that are the highest, middle and lowest in `sector`."""
    highest = [_is_highest(sector, c) for c in (0, 1)]
    lowest = [_is_lowest(sector, c) for c in (0, 1)]
    middle = [~(high | low) for high, low in zip(highest, lowest, strict=True)]

    def pick(which: Sequence[Array]) -> Array:
        return jnp.where(which[0], rgb[0], jnp.where(which[1], rgb[1], rgb[2]))

    return pick(highest), pick(middle), pick(lowest)


def hue_tangent(rgb: Channels, delta: Array, tangent: Channels, delta_tangent: Array) -> Channels:
    r, g, b = rgb
    source = jnp.where(
        r >= g,
        jnp.where(g >= b, 0, jnp.where(r >= b, 5, 4)),
        jnp.where(r >= b, 1, jnp.where(g >= b, 2, 3)),
    ).astype(jnp.int32)
    sixths = 6 * (delta - jnp.floor(delta))
    sixths = jnp.where(sixths >= 6, sixths - 6, sixths)
    fraction = sixths - jnp.floor(sixths)

    high, middle, low = _rank(rgb, source)
    rising = source & 1 == 0
    crosses = fraction * (high - low) > jnp.where(rising, high - middle, middle - low)
    target = source + sixths.astype(jnp.int32) + crosses.astype(jnp.int32)
    target = jnp.where(target >= 6, target - 6, target)

    d_high, d_middle, d_low = _rank(tangent, source)
    d_turned = (
        jnp.where(crosses, fraction - 1, fraction) * (d_high - d_low)
        + 6 * (high - low) * delta_tangent
    )
    ends_rising = target & 1 == 0
    d_middle = jnp.where(rising == ends_rising, d_middle, d_high + d_low - d_middle)
    d_middle += jnp.where(ends_rising, d_turned, -d_turned)
    return [
        jnp.where(_is_highest(target, c), d_high, jnp.where(_is_lowest(target, c), d_low, d_middle))
        for c in range(3)
    ]


def _jvp_reference(
    image: Array, tangent: Array, delta: Array, delta_tangent: Array, *, axes_after_channels: int
) -> list[Array]:
    rgb, d_rgb = (split(x, axes_after_channels, delta.dtype) for x in (image, tangent))
    return [join(hue_tangent(rgb, delta, d_rgb, delta_tangent), axes_after_channels, image.dtype)]


def _vjp_reference(
    image: Array, cotangent: Array, delta: Array, *, axes_after_channels: int
) -> list[Array]:
    rgb, d_out = (split(x, axes_after_channels, delta.dtype) for x in (image, cotangent))
    d_rgb, d_delta = jax.linear_transpose(functools.partial(hue_tangent, rgb, delta), rgb, delta)(
        d_out
    )
    return [join(d_rgb, axes_after_channels, image.dtype), d_delta]


def _jvp_call(*_: jax.ShapeDtypeStruct, batch_rank: int, axes_after_channels: int) -> KernelCall:
    return image_call(axes_after_channels, [0, 1])


def _vjp_call(
    image: jax.ShapeDtypeStruct,
    cotangent: jax.ShapeDtypeStruct,
    delta: jax.ShapeDtypeStruct,
    *,
    batch_rank: int,
    axes_after_channels: int,
) -> KernelCall:
    workspace = sums_workspace(image, axes_after_channels, 1, delta.dtype)
    return image_call(axes_after_channels, [0, 1], workspace)


def _transpose_jvp(
    cotangents: Sequence[Any], image: Array, tangent: Any, delta: Array, d_delta: Any, **params: Any
) -> list[Array | None]:
    for_image, for_delta = hue_vjp_p(image, ad.instantiate_zeros(cotangents[0]), delta, **params)
    return [
        None,
        for_image if ad.is_undefined_primal(tangent) else None,
        None,
        sum_to(for_delta, d_delta.aval) if ad.is_undefined_primal(d_delta) else None,
    ]


def _transpose_vjp(
    cotangents: Sequence[Any], image: Array, cotangent: Any, delta: Array, **params: Any
) -> list[Array | None]:
    tangent, delta_tangent = map(ad.instantiate_zeros, cotangents)
    return [None, hue_jvp_p(image, tangent, delta, delta_tangent, **params)[0], None]


hue_jvp_p = Op(
    "hue_jvp",
    reference=_jvp_reference,
    result_types=lambda image, *_, **static: [image],
    kernel_call=_jvp_call,
    arrays=2,
    transpose=_transpose_jvp,
)

hue_vjp_p = Op(
    "hue_vjp",
    reference=_vjp_reference,
    result_types=lambda image, cotangent, delta, **static: [image, delta],
    kernel_call=_vjp_call,
    arrays=2,
    transpose=_transpose_vjp,
)
