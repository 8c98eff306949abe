"""The public colour ops. docs/color.md has the rules on shapes and dtypes that they share."""

from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxops._src.arguments import (
    LAST_AXIS,
    ArrayLike,
    as_array,
    as_dtype,
    as_int32,
    check_float,
    concrete,
    one_of,
)
from jaxops._src.color.adjustments import Adjustment
from jaxops._src.color.color_image import ColorImage
from jaxops._src.mistakes import check_layout, check_unit_scale, levels_of, wrong_scale

Convention = Literal["tf", "torchvision"]

# The adjustments for brightness, contrast and saturation.
CONVENTIONS = {
    "tf": (Adjustment("add"), Adjustment("contrast_per_channel"), Adjustment("saturation_hsv")),
    "torchvision": (
        Adjustment("multiply", clip=True),
        Adjustment("contrast_about_grey", clip=True),
        Adjustment("saturation_blend", clip=True),
    ),
}


def _adjustments_of(op: str, convention: Convention) -> tuple[Adjustment, Adjustment, Adjustment]:
    return CONVENTIONS[one_of(op, "convention", convention, tuple(CONVENTIONS))]


def jitter_adjustments(op: str, convention: Any) -> list[Adjustment]:
    return [
        Adjustment(adjustment.kind, clip=True)
        for adjustment in (*_adjustments_of(op, convention), Adjustment("hue"))
    ]


def adjust_hue(image: ArrayLike, delta: ArrayLike, *, channel_axis: int = -1) -> Array:
    """Rotates the hue of RGB pixels, like `tf.image.adjust_hue`.

    Each pixel keeps its largest and smallest value, so floats on any scale work and grey is
    unchanged.

    Args:
        image: uint8 or float. The result has the same dtype.
        delta: The rotation in turns, any real number: a scalar, or one per image.
        channel_axis: The axis of R, G and B.
    """
    rgb = ColorImage("adjust_hue", image).with_channels(channel_axis)
    return rgb.run([Adjustment("hue")], rgb.per_image("delta", delta))


def adjust_saturation(
    image: ArrayLike, factor: ArrayLike, *, convention: Convention = "tf", channel_axis: int = -1
) -> Array:
    """Scales the saturation of RGB pixels: 0 gives grey, and 1 changes nothing.

    Args:
        image: uint8 or float. The result has the same dtype.
        factor: A scalar, or one per image.
        convention: "tf" scales HSV saturation and keeps it in 0..1, on floats of any scale.
            So a pixel with a negative channel changes even at a factor of 1.
            "torchvision" blends with the pixel's grey, and clips the result to 0..1.
        channel_axis: The axis of R, G and B.
    """
    rgb = ColorImage("adjust_saturation", image).with_channels(channel_axis)
    _, _, adjustment = _adjustments_of(rgb.op, convention)
    return rgb.run([adjustment], rgb.per_image("factor", factor))


def adjust_contrast(
    image: ArrayLike,
    factor: ArrayLike,
    *,
    convention: Convention = "tf",
    channel_axis: int = LAST_AXIS,
) -> Array:
    """Scales each image's values about their mean: 0 gives the mean, and 1 changes nothing.

    Args:
        image: uint8 or float, with a height and a width. The result has the same dtype.
        factor: A scalar, or one per image.
        convention: "tf" uses each channel's mean, for any number of channels, and doesn't clip
            floats. "torchvision" uses the mean grey of an RGB image, and clips to 0..1.
        channel_axis: The axis of the channels.
    """
    picture = ColorImage("adjust_contrast", image).with_height_and_width()
    _, adjustment, _ = _adjustments_of(picture.op, convention)
    picture.with_channels(channel_axis, (3,) if adjustment.kind == "contrast_about_grey" else None)
    check_layout(picture.op, picture.shape, channel_axis)
    return picture.run([adjustment], picture.per_image("factor", factor))


def adjust_brightness(image: ArrayLike, amount: ArrayLike, *, convention: Convention) -> Array:
    """Brightens or darkens an image.

    Args:
        image: uint8 or float. The result has the same dtype.
        amount: A scalar, or one per image.
        convention: "tf" adds `amount`, on the 0..1 scale, and doesn't clip floats. "torchvision"
            multiplies by it, and clips to 0..1. No default: a wrong guess would whiten the image.
    """
    picture = ColorImage("adjust_brightness", image)
    adjustment, _, _ = _adjustments_of(picture.op, convention)
    is_level = adjustment.kind == "add"
    return picture.run([adjustment], picture.per_image("amount", amount, is_level=is_level))


def adjust_gamma(image: ArrayLike, gamma: ArrayLike, gain: ArrayLike = 1.0) -> Array:
    """Computes `gain * image ** gamma`, like `tf.image.adjust_gamma`.

    Negative values count as 0, and float results are not clipped. The slope at 0 is 0 unless
    `gamma` is 1.

    Args:
        image: uint8 or float. The result has the same dtype.
        gamma: A scalar, or one per image; not negative.
        gain: A scalar, or one per image.
    """
    picture = ColorImage("adjust_gamma", image)
    exponent = picture.per_image("gamma", gamma)
    values = concrete(exponent)
    if values is not None and (values < 0).any():
        raise ValueError(f"adjust_gamma: gamma must not be negative, got {values.min()}")
    return picture.run([Adjustment("gamma")], exponent, picture.per_image("gain", gain))


def solarize(image: ArrayLike, threshold: ArrayLike) -> Array:
    """Turns every value `x >= threshold` into `1 - x`.

    Args:
        image: uint8 or float. The result has the same dtype.
        threshold: On the 0..1 scale, for uint8 too: a scalar, or one per image.
    """
    picture = ColorImage("solarize", image)
    return picture.run(
        [Adjustment("solarize")], picture.per_image("threshold", threshold, is_level=True)
    )


def invert(image: ArrayLike) -> Array:
    """Turns every value x into `1 - x`.

    Args:
        image: uint8 or float. The result has the same dtype.
    """
    return ColorImage("invert", image).run([Adjustment("solarize")], np.array(-np.inf))


def posterize(image: ArrayLike, bits: ArrayLike) -> Array:
    """Keeps the first bits of each value's level, of 256.

    A float image on 0..1 is rounded to those first, and its gradient passes straight through.

    Args:
        image: uint8 or float. The result has the same dtype.
        bits: How many to keep, from 0 to 8: an integer, or one per image.
    """
    picture, counts = ColorImage("posterize", image), as_int32("posterize", "bits", bits)
    if (known := concrete(counts)) is not None and ((known < 0) | (known > 8)).any():
        raise ValueError(f"posterize: bits must be from 0 to 8, got {known!s:.80}")
    check_unit_scale(picture.op, picture.array)
    return picture.run([Adjustment("posterize")], picture.per_image("bits", counts), np.array(0.0))


def rgb_to_grayscale(
    image: ArrayLike, *, keep_channels: bool = False, channel_axis: int = -1
) -> Array:
    """Computes `0.299 R + 0.587 G + 0.114 B`.

    Args:
        image: uint8 or float. The result has the same dtype.
        keep_channels: Whether the result has three equal channels, rather than one.
        channel_axis: The axis of R, G and B.
    """
    rgb = ColorImage("rgb_to_grayscale", image).with_channels(channel_axis)
    return rgb.run([Adjustment("grayscale")], first_channel_only=not keep_channels)


def rgb_to_hsv(image: ArrayLike, *, channel_axis: int = -1) -> Array:
    """Converts RGB to hue (in turns, 0..1), saturation and value. Grey has hue 0.

    Args:
        image: Floats. The result has the same dtype.
        channel_axis: The axis of R, G and B.
    """
    rgb = ColorImage("rgb_to_hsv", image).of_floats().with_channels(channel_axis)
    return rgb.run([Adjustment("rgb_to_hsv")])


def hsv_to_rgb(image: ArrayLike, *, channel_axis: int = -1) -> Array:
    """Converts hue (in turns, any real number), saturation and value to RGB.

    Args:
        image: Floats. The result has the same dtype.
        channel_axis: The axis of H, S and V.
    """
    hsv = ColorImage("hsv_to_rgb", image).of_floats().with_channels(channel_axis)
    return hsv.run([Adjustment("hsv_to_rgb")])


def color_jitter(
    image: ArrayLike,
    brightness: ArrayLike,
    contrast: ArrayLike,
    saturation: ArrayLike,
    hue: ArrayLike,
    *,
    convention: Convention,
    order: ArrayLike = (0, 1, 2, 3),
    channel_axis: int = -1,
) -> Array:
    """Adjusts brightness, contrast, saturation and hue, with no rounding between them.

    It clips to 0..1 after each step, and contrast uses the image's mean as it stands at that step.
    Nothing here is random: the four amounts are the values to apply, not ranges to draw from.

    Args:
        image: uint8 or float, RGB or with one channel. The result has the same dtype.
        brightness: As in `adjust_brightness`. Each of the four is a scalar, or one per image.
        contrast: As in `adjust_contrast`.
        saturation: As in `adjust_saturation`. On one channel it only clips.
        hue: As in `adjust_hue`. On one channel it only clips.
        convention: "tf" or "torchvision", for the first three.
        order: A permutation of 0 (brightness), 1 (contrast), 2 (saturation) and 3 (hue), or one
            per image. If it is traced, entries that repeat or are out of range are skipped.
        channel_axis: The axis of the channels.
    """
    picture = ColorImage("color_jitter", image).with_height_and_width()
    picture.with_channels(channel_axis, (1, 3))
    adjustments = jitter_adjustments(picture.op, convention)
    amounts = [
        picture.per_image("brightness", brightness, is_level=adjustments[0].kind == "add"),
        picture.per_image("contrast", contrast),
        picture.per_image("saturation", saturation),
        picture.per_image("hue", hue),
    ]

    turns = as_array(picture.op, "order", order)
    if not jnp.issubdtype(turns.dtype, jnp.integer):
        raise TypeError(f"color_jitter: order must have an integer dtype, got {turns.dtype}")
    picture.check_batch_prefix("order", turns.shape, len(adjustments))
    known = concrete(turns)
    if (
        known is not None
        and (wrong := (np.sort(known) != range(len(adjustments))).any(axis=-1)).any()
    ):
        raise ValueError(
            f"color_jitter: order must be a permutation of 0, 1, 2 and 3, got {known[wrong][0]}"
        )
    # A written-out order is part of the program, which spares jnp the work for other orders.
    if isinstance(order, tuple | list) and isinstance(turns, np.ndarray) and turns.ndim == 1:
        return picture.run([adjustments[i] for i in turns], *(amounts[i] for i in turns))
    return picture.run(adjustments, *amounts, order=turns)


def normalize(
    image: ArrayLike,
    mean: ArrayLike,
    std: ArrayLike,
    *,
    dtype: DTypeLike = jnp.float32,
    channel_axis: int = -1,
) -> Array:
    """Computes `(image - mean) / std`, where a uint8 image stands for 0..1.

    Args:
        image: uint8 or float, with any number of channels.
        mean: On the 0..1 scale, for uint8 too: a scalar, or one per channel.
        std: Like `mean`; not zero.
        dtype: The result's dtype, a float.
        channel_axis: The axis of the channels.
    """
    picture = ColorImage("normalize", image).with_channels(channel_axis, None)
    result_dtype = as_dtype(picture.op, "dtype", dtype)
    check_float(picture.op, "dtype", result_dtype)
    centre, spread = picture.per_channel("mean", mean), picture.per_channel("std", std)
    values = concrete(spread)
    if values is not None and (values == 0).any():
        raise ValueError(f"normalize: std must not be zero, got {values!s:.80}")
    if values is not None and (means := concrete(centre)) is not None:
        levels = levels_of(picture.array)
        if levels is not None and levels.belie(means, values):
            raise wrong_scale(picture.op, levels)
    return picture.run(
        [Adjustment("normalize")], centre, spread, per_channel=True, dtype=result_dtype
    )
