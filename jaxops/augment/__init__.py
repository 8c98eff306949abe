"""Augmentation pipelines with torchvision's steps, merged into the fewest passes over memory."""

from jaxops._src.augment.color_steps import ColorJitter, Normalize, RandomGrayscale, RandomSolarize
from jaxops._src.augment.compose import Compose
from jaxops._src.augment.geometry_steps import (
    CenterCrop,
    GaussianBlur,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomVerticalFlip,
    Resize,
)
from jaxops._src.augment.sequences import RandomApply
from jaxops.augment import recipes

__all__ = [
    "CenterCrop",
    "ColorJitter",
    "Compose",
    "GaussianBlur",
    "Normalize",
    "RandomApply",
    "RandomCrop",
    "RandomGrayscale",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "RandomSolarize",
    "RandomVerticalFlip",
    "Resize",
    "recipes",
]

# Pickles then name this module, and don't depend on where the code is.
for _name in set(__all__) - {"recipes"}:
    globals()[_name].__module__ = __name__
