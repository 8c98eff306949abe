import jax
import numpy as np

from jaxops import augment as A
from tests.cases.case import Case
from tests.oracles import augment as oracle
from tests.support import random_image

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def standard_view(size=224, kernel_size=23, **options):
    return A.Compose(
        [
            A.RandomResizedCrop(size),
            A.RandomHorizontalFlip(),
            A.RandomApply([A.ColorJitter(0.4, 0.4, 0.2, 0.1)], p=0.8),
            A.RandomGrayscale(p=0.2),
            A.RandomApply([A.GaussianBlur(kernel_size, sigma=(0.1, 2.0))], p=0.5),
            A.RandomSolarize(0.5, p=0.2),
            A.Normalize(MEAN, STD),
        ],
        **options,
    )


_VIEW = A.Compose(
    [
        A.RandomResizedCrop((5, 6)),
        A.RandomApply([A.ColorJitter(contrast=0.4, hue=0.1)]),
        A.GaussianBlur(3),
        A.Normalize(MEAN, STD),
    ]
)


def _oracle(images, keys, sizes):
    if len(images) == 0:
        return np.zeros((0, 5, 6, 3))
    with jax.default_device(jax.devices("cpu")[0]):
        return oracle.apply(_VIEW, _VIEW.sample(keys, images.shape, sizes), images)


def _arguments(rng, batch):
    keys = rng.integers(2**32, size=(batch, 2), dtype=np.uint32)
    sizes = rng.integers(3, 10, (batch, 2), np.int32)
    return random_image(rng, (batch, 9, 11, 3), "uint8"), keys, sizes


CASES = [
    Case(
        "augment-pipeline",
        lambda images, keys, sizes: _VIEW(keys, images, sizes),
        _oracle,
        _arguments,
        "jaxops_augment_pass",
        batch_axes=(0, 0, 0),
        dtype="float32",
        tolerance=2e-5,
    )
]
REFUSALS = []
