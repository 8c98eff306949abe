"""Published augmentation recipes. docs/pipelines.md lists where each departs from its source."""

from jaxops._src.augment.recipes import (
    byol,
    cifar,
    dino,
    imagenet_eval,
    imagenet_train,
    moco_v3,
    simclr,
)

__all__ = ["byol", "cifar", "dino", "imagenet_eval", "imagenet_train", "moco_v3", "simclr"]
