"""What takes the place of Albumentations' transforms and of OpenCV's constants."""

from typing import Any, NoReturn

import numpy as np

from jaxops._src.augment.steps.options import public_class

# By OpenCV's number.
INTERPOLATIONS = {0: "nearest", 1: "bilinear", 2: "bicubic", 6: "nearest"}
BORDERS = {0: "constant", 1: "edge", 2: "symmetric", 4: "reflect"}

_NEAR_A_SAFE_CROP = "RandomIoUCrop() and Resize((height, width)), which may cut boxes"
# Where jaxops has another name, or other arguments under the same one.
_INSTEAD = {
    "Affine": "RandomApply([RandomAffine((-b, -a), translate, scale, shear, 'bilinear')], p) for "
    "rotate=(a, b)",
    "AutoContrast": "RandomAutocontrast(p)",
    "BBoxSafeRandomCrop": _NEAR_A_SAFE_CROP,
    "Blur": "RandomApply([Filter(lambda key: jnp.ones((5, 5)) / 25)], p)",
    "CenterCrop": "CenterCrop((height, width))",
    "ChannelShuffle": "RandomApply([RandomChannelPermutation()], p)",
    "ColorJitter": "RandomApply([ColorJitter(brightness, contrast, saturation, hue)], p)",
    "ElasticTransform": "RandomApply([ElasticTransform(0.75 * alpha, sigma)], p)",
    "Equalize": "RandomEqualize(p)",
    "Erasing": "RandomErasing(p, scale, ratio, fill / 255)",
    "GaussNoise": "RandomApply([GaussianNoise(sigma=...)], p)",
    "GaussianBlur": "RandomApply([GaussianBlur(kernel_size, sigma)], p)",
    "HorizontalFlip": "RandomHorizontalFlip(p)",
    "ImageCompression": "RandomApply([JPEG(quality_range)], p)",
    "InvertImg": "RandomInvert(p)",
    "LongestMaxSize": "Letterbox(size, fill=0), which pads too",
    "NoOp": "Identity()",
    "Normalize": "Normalize(mean, std)",
    "PadIfNeeded": "RandomCrop((height, width), pad_if_needed=True), or Letterbox(size, fill=0)",
    "Perspective": "RandomPerspective(distortion_scale, p)",
    "Posterize": "RandomPosterize(bits, p)",
    "RandomCrop": "RandomCrop((height, width))",
    "RandomResizedCrop": "RandomResizedCrop(size, scale, ratio, antialias=False)",
    "RandomSizedBBoxSafeCrop": _NEAR_A_SAFE_CROP,
    "Resize": "Resize((height, width), antialias=False)",
    "Rotate": "RandomApply([RandomRotation(limit, 'bilinear')], p)",
    "Sequential": "RandomApply(steps, p)",
    "Sharpen": "RandomAdjustSharpness(1 + 13 * alpha, p)",
    "ShiftScaleRotate": "RandomApply([RandomAffine((-b, -a), shifts, scale, None, 'bilinear')], p) "
    "for rotate_limit=(a, b)",
    "SmallestMaxSize": "Resize(size, antialias=False)",
    "Solarize": "RandomSolarize(threshold, p)",
    "SquareSymmetry": "D4()",
    "ToFloat": "Compose(steps, value_range=(0, max_value), dtype='float32')",
    "ToGray": "RandomGrayscale(p)",
    "ToTensorV2": "Compose(steps), which gives JAX arrays",
    "VerticalFlip": "RandomVerticalFlip(p)",
}


def instead_of(name: str) -> str:
    if name in _INSTEAD or public_class(name):
        return f"Write {_INSTEAD.get(name, name + '(...)')}, from jaxops.augment."
    return (
        "docs/albumentations.md has the nearest steps. Or write your own: Photometric(function) if "
        "it moves no pixel, and otherwise Warp or Displace."
    )


def refuse_name(name: str) -> NoReturn:
    """For one that jaxops.augment lacks."""
    advice = f". For Albumentations' {name}, write {_INSTEAD[name]}." if name in _INSTEAD else ""
    raise AttributeError(f"module 'jaxops.augment' has no attribute {name!r}{advice}")


def named(op: str, argument: str, value: Any, names: dict[int, str]) -> Any:
    """One of OpenCV's constants by its name here. Anything else stays as it is."""
    if not isinstance(value, int | np.integer):
        return value
    if value not in names:
        listed = ", ".join(f"{number} ({name})" for number, name in names.items())
        raise ValueError(f"{op}: of OpenCV's constants, {argument} takes {listed}, got {value}")
    return names[int(value)]
