"""Published augmentation recipes. docs/pipelines.md lists where each departs from its source."""

from jaxops._src.augment.recipes import (
    byol,
    cifar,
    cifar_autoaugment,
    deit,
    deit3,
    dino,
    imagenet_eval,
    imagenet_train,
    moco_v3,
    resnet_v2,
    simclr,
)

__all__ = [
    "byol",
    "cifar",
    "cifar_autoaugment",
    "deit",
    "deit3",
    "dino",
    "imagenet_eval",
    "imagenet_train",
    "moco_v3",
    "resnet_v2",
    "simclr",
]
