"""Published recipes. Each passes its other keywords, such as `dtype`, to `Compose`."""

from collections.abc import Sequence
from typing import Any

from jaxops._src.arguments import as_int
from jaxops._src.augment.compose import Compose
from jaxops._src.augment.steps.blur import GaussianBlur
from jaxops._src.augment.steps.colors import ColorJitter, Normalize, RandomGrayscale, RandomSolarize
from jaxops._src.augment.steps.containers import RandomApply
from jaxops._src.augment.steps.crops import CenterCrop, RandomCrop
from jaxops._src.augment.steps.flips import RandomHorizontalFlip
from jaxops._src.augment.steps.resizes import RandomResizedCrop, Resize
from jaxops._src.augment.steps.step import Step

_IMAGENET = Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_CIFAR_10 = Normalize((125.3 / 255, 123.0 / 255, 113.9 / 255), (63.0 / 255, 62.1 / 255, 66.7 / 255))
_FLIP, _SOLARIZE = RandomHorizontalFlip(), RandomSolarize(0.5, p=0.2)
# For sources that use Pillow's blur, which has no kernel size: it reaches 5.5 times sigma 2.
_WHOLE_GAUSSIAN = 23


def _colors(
    factor: float, saturation: float, hue: float, convention: str = "torchvision"
) -> list[Step]:
    """`factor` is the spread of both brightness and contrast."""
    jitter = ColorJitter(factor, factor, saturation, hue, convention)
    return [RandomApply([jitter], 0.8), RandomGrayscale(0.2)]


def _blur(kernel_size: int, p: float) -> Step:
    return RandomApply([GaussianBlur(kernel_size)], p)


def _tenth(op: str, size: int) -> int:
    return as_int(op, "size", size) // 10 | 1


def imagenet_train(size: int = 224, **options: Any) -> Compose:
    """Random resized crop, flip and normalisation.

    From `ClassificationPresetTrain` in pytorch/vision, references/classification/presets.py.
    """
    return Compose([RandomResizedCrop(size), _FLIP, _IMAGENET], **options)


def imagenet_eval(size: int = 224, *, resize: int | None = None, **options: Any) -> Compose:
    """Resizes the shorter side to `resize`, by default 8/7 of `size`, and crops the middle.

    From `ClassificationPresetEval` in pytorch/vision, references/classification/presets.py.
    """
    shorter = round(as_int("imagenet_eval", "size", size) * 8 / 7) if resize is None else resize
    return Compose([Resize(shorter), CenterCrop(size), _IMAGENET], **options)


def cifar(size: int = 32, *, padding_mode: str = "reflect", **options: Any) -> Compose:
    """Pads by 4, crops, flips, and normalises with CIFAR-10's statistics.

    From szagoruyko/wide-residual-networks, pytorch/main.py. "constant" pads with zeros.
    """
    crop = RandomCrop(size, padding=4, padding_mode=padding_mode)
    return Compose([crop, _FLIP, _CIFAR_10], **options)


def simclr(size: int = 224, *, strength: float = 1.0, **options: Any) -> tuple[Compose, Compose]:
    """SimCLR's two views, which are alike, on the 0..1 scale. `strength` scales the jitter.

    From google-research/simclr, tf2/data_util.py, with its "simclrv1" brightness.
    """
    jitter = _colors(0.8 * strength, 0.8 * strength, 0.2 * strength, convention="tf")
    crop = RandomResizedCrop(size, interpolation="bicubic", antialias=False)
    view = Compose([crop, _FLIP, *jitter, _blur(_tenth("simclr", size), 0.5)], **options)
    return view, view


def byol(size: int = 224, **options: Any) -> tuple[Compose, Compose]:
    """BYOL's two views.

    From google-deepmind/deepmind-research, byol/utils/augmentations.py and dataset.py.
    """
    crop = RandomResizedCrop(size, interpolation="bicubic", antialias=False)
    shared = [crop, _FLIP, *_colors(0.4, 0.2, 0.1, convention="tf")]
    kernel_size = _tenth("byol", size)
    return (
        Compose([*shared, GaussianBlur(kernel_size), _IMAGENET], **options),
        Compose([*shared, _blur(kernel_size, 0.1), _SOLARIZE, _IMAGENET], **options),
    )


def moco_v3(size: int = 224, *, crop_min: float = 0.08, **options: Any) -> tuple[Compose, Compose]:
    """MoCo v3's two views. `crop_min` is the least share of the area that a crop has.

    From facebookresearch/moco-v3, main_moco.py.
    """
    shared = [RandomResizedCrop(size, (crop_min, 1)), *_colors(0.4, 0.2, 0.1)]
    return (
        Compose([*shared, GaussianBlur(_WHOLE_GAUSSIAN), _FLIP, _IMAGENET], **options),
        Compose([*shared, _blur(_WHOLE_GAUSSIAN, 0.1), _SOLARIZE, _FLIP, _IMAGENET], **options),
    )


def dino(
    size: int = 224,
    *,
    local_size: int = 96,
    local_crops: int = 8,
    global_scale: Sequence[float] = (0.4, 1.0),
    local_scale: Sequence[float] = (0.05, 0.4),
    **options: Any,
) -> tuple[Compose, ...]:
    """DINO's two global views, and then its local ones.

    From `DataAugmentationDINO` in facebookresearch/dino, main_dino.py.
    """
    if as_int("dino", "local_crops", local_crops) < 0:
        raise ValueError(f"dino: local_crops must not be negative, got {local_crops}")

    def view(size: int, scale: Sequence[float], *last: Step) -> Compose:
        crop = RandomResizedCrop(size, scale, interpolation="bicubic")
        return Compose([crop, _FLIP, *_colors(0.4, 0.2, 0.1), *last, _IMAGENET], **options)

    return (
        view(size, global_scale, GaussianBlur(_WHOLE_GAUSSIAN)),
        view(size, global_scale, _blur(_WHOLE_GAUSSIAN, 0.1), _SOLARIZE),
        *[view(local_size, local_scale, _blur(_WHOLE_GAUSSIAN, 0.5))] * local_crops,
    )
