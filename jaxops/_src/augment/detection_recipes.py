"""The recipes of YOLO and RT-DETR."""

from typing import Any

from jaxops._src.arguments import LAST_AXIS
from jaxops._src.augment.combining.chain import Chain
from jaxops._src.augment.combining.mosaic import Mosaic
from jaxops._src.augment.combining.pairs import CopyPaste, DetectionMixUp
from jaxops._src.augment.pipeline.compose import Compose
from jaxops._src.augment.steps import checks
from jaxops._src.augment.steps.color_shifts import RandomPhotometricDistort
from jaxops._src.augment.steps.colors import ColorJitter
from jaxops._src.augment.steps.containers import RandomApply
from jaxops._src.augment.steps.detection import RandomIoUCrop, SanitizeBoundingBoxes
from jaxops._src.augment.steps.drawn_sizes import RandomZoomOut
from jaxops._src.augment.steps.flips import RandomHorizontalFlip, RandomVerticalFlip
from jaxops._src.augment.steps.resizes import Resize
from jaxops._src.augment.steps.step import Step
from jaxops._src.augment.steps.variables import Variable
from jaxops._src.geometry.sizes import MAX_SIDE


def yolo(
    size: int = 640,
    *,
    mosaic: float | Variable = 1.0,
    mixup: float | Variable = 0.0,
    copy_paste: float | Variable = 0.0,
    degrees: float = 0.0,
    translate: float = 0.1,
    scale: float = 0.5,
    shear: float = 0.0,
    hsv_h: float = 0.015,
    hsv_s: float = 0.7,
    hsv_v: float = 0.4,
    flipud: float | Variable = 0.0,
    fliplr: float | Variable = 0.5,
    per_item: Any = None,
    dtype: Any = "float32",
    channel_axis: int = LAST_AXIS,
) -> Chain:
    """A mosaic, any copy-paste and mixing, shifts of hue, saturation and value, and flips.

    Its arguments and defaults are those of Ultralytics' default.yaml, and its result is on 0..1.
    Boxes get four times their rows, and twice that again with each of `mixup` and `copy_paste`.
    """
    scale = checks.number("yolo", "scale", scale, 0, 0.999)
    shared: dict[str, Any] = {"per_item": per_item, "channel_axis": channel_axis}
    view: dict[str, Any] = {"degrees": degrees, "translate": translate, "shear": shear}
    parts: list[Any] = [
        Mosaic(size, p=mosaic, scale=(1 - scale, 1 + scale), min_visibility=0.1, **view, **shared)
    ]
    parts += [CopyPaste(copy_paste, **shared)] if copy_paste else []
    parts += [DetectionMixUp(32, mixup, **shared)] if mixup else []
    steps: list[Step] = [
        ColorJitter(saturation=hsv_s, hue=hsv_h, convention="tf"),
        ColorJitter(hsv_v),
    ]
    steps += [
        flip(p) for flip, p in [(RandomVerticalFlip, flipud), (RandomHorizontalFlip, fliplr)] if p
    ]
    steps.append(SanitizeBoundingBoxes(min_size=2))
    return Chain([*parts, Compose(steps, dtype=dtype, channel_axis=channel_axis)])


def rt_detr(
    size: int = 640,
    *,
    strong: float | Variable = 1.0,
    interpolation: str = "bilinear",
    dtype: Any = "float32",
    **options: Any,
) -> Compose:
    """Distorts colours, zooms out, crops around boxes, flips, and resizes to a square on 0..1.

    From lyuwenyu/RT-DETR's configs, which D-FINE's share. `strong` is the probability of the first
    three, which those turn off for the last epoch. `options` are keywords for `Compose`.
    """
    size = checks.whole_number("rt_detr", "size", size, 1, MAX_SIDE)
    first = [RandomPhotometricDistort(p=0.5), RandomZoomOut(), RandomApply([RandomIoUCrop()], 0.8)]
    steps: list[Step] = list(first) if strong == 1 else [RandomApply(first, strong)]
    steps += [SanitizeBoundingBoxes(), RandomHorizontalFlip(), Resize((size, size), interpolation)]
    return Compose([*steps, SanitizeBoundingBoxes()], dtype=dtype, **options)
