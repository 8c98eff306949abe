"""Augmentation pipelines with torchvision's steps, merged into the fewest passes over memory."""

from jaxops._src.augment.compose import Compose
from jaxops._src.augment.steps.blur import GaussianBlur
from jaxops._src.augment.steps.colors import ColorJitter, Normalize, RandomGrayscale, RandomSolarize
from jaxops._src.augment.steps.containers import RandomApply, RandomChoice
from jaxops._src.augment.steps.crops import CenterCrop, Pad, RandomCrop
from jaxops._src.augment.steps.custom import ColorMatrix, ToneCurve, Warp
from jaxops._src.augment.steps.flips import RandomHorizontalFlip, RandomVerticalFlip
from jaxops._src.augment.steps.resizes import RandomResizedCrop, Resize
from jaxops._src.augment.steps.warps import RandomAffine, RandomPerspective, RandomRotation
from jaxops.augment import recipes

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "ColorMatrix",
    "Compose",
    "GaussianBlur",
    "Normalize",
    "Pad",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomPerspective",
    "RandomResizedCrop",
    "RandomRotation",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "ToneCurve",
    "Warp",
    "recipes",
]
