"""The rows of pipelines, resized_crop and gaussian_blur."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import jaxops
from benchmarks.augment_peers import peers
from benchmarks.color import MEAN, STD
from benchmarks.row import Row, uniform
from jaxops import augment as A


def standard_view(
    side: int = 224, interpolation: str = "bilinear", contrast: float = 0.4, channel_axis: int = -1
) -> A.Compose:
    steps = [
        A.RandomResizedCrop(side, interpolation=interpolation),
        A.RandomHorizontalFlip(),
        A.RandomApply([A.ColorJitter(0.4, contrast, 0.2, 0.1)], p=0.8),
        A.RandomGrayscale(p=0.2),
        A.RandomApply([A.GaussianBlur(23, sigma=(0.1, 2.0))], p=0.5),
        A.RandomSolarize(0.5, p=0.2),
        A.Normalize(MEAN, STD),
    ]
    return A.Compose(steps, dtype=jnp.bfloat16, channel_axis=channel_axis)


def _keys_and_images(*shape: int) -> list[Array]:
    return [jax.random.split(jax.random.PRNGKey(0), shape[0]), uniform(shape, "uint8")]


def _unequal_photos(batch: int) -> list[Array]:
    """As in ImageNet, one side is 500 and the other from 333 up to that."""
    short, is_tall = uniform((2, batch))
    sizes = jnp.stack([333 + 167 * short, jnp.full(batch, 500)], 1).astype(jnp.int32)
    sizes = jnp.where(is_tall[:, None] < 0.25, sizes[:, ::-1], sizes)
    return [*_keys_and_images(batch, 500, 500, 3), sizes]


def _dino(keys: Array, images: Array) -> list[Array]:
    views = A.recipes.dino(dtype=jnp.bfloat16)
    own_keys = jax.vmap(partial(jax.random.split, num=len(views)), out_axes=1)(keys)
    return [view(own, images) for view, own in zip(views, own_keys, strict=True)]


def _pipeline_rows(shrink: int) -> Iterator[Row]:
    batch = 1024 // shrink

    def row(name: str, view: Callable[..., Any], *shape: int, **rest: Any) -> Row:
        return Row(name, partial(_keys_and_images, *(shape or (batch, 256, 256, 3))), view, **rest)

    train = A.recipes.imagenet_train(dtype=jnp.bfloat16)
    yield row("standard view", standard_view(), peers=peers(whole=True), target=5)
    yield row("crop, flip, normalize", train, peers=peers(whole=False), target=2.5)
    other = partial(row, with_jnp=False)
    yield other("standard view, no contrast", standard_view(contrast=0))
    yield other("standard view, bicubic", standard_view(interpolation="bicubic"))
    yield other("standard view, channels first", standard_view(channel_axis=1), batch, 3, 256, 256)
    yield other("standard view, batch 64", standard_view(), 64 // shrink, 256, 256, 3)
    yield other(
        "standard view, 1,000 of 255² to 223²", standard_view(223), 1000 // shrink, 255, 255, 3
    )
    photos = partial(_unequal_photos, batch)
    yield Row("standard view, padded to 500²", photos, standard_view(), with_jnp=False)
    yield Row("imagenet_eval, padded to 500²", photos, A.recipes.imagenet_eval(dtype=jnp.bfloat16))
    yield other("dino, ten crops", _dino)
    yield row(
        "cifar, 50,000 of 32²", A.recipes.cifar(dtype=jnp.bfloat16), 50_000 // shrink, 32, 32, 3
    )


def _geometry_rows(batch: int) -> Iterator[Row]:
    def boxes() -> Array:
        crop = A.Compose([A.RandomResizedCrop(224)])
        return crop.sample(jax.random.key(0), (batch, 256, 256, 3))["steps"][0]["box"]

    def crop_arguments(dtype: str) -> list[Array]:
        return [uniform((batch, 256, 256, 3), dtype), boxes()]

    def blur_arguments(dtype: str, most_sigma: float) -> list[Array]:
        return [uniform((batch, 224, 224, 3), dtype), uniform((batch,), "float32", 0.1, most_sigma)]

    for dtype in ("uint8", "float32"):
        crop = partial(jaxops.resized_crop, size=224)
        yield Row(f"resized_crop, 256² to 224², {dtype}", partial(crop_arguments, dtype), crop)
    for size, dtype in [(23, "uint8"), (23, "float32"), (45, "float32")]:
        yield Row(
            f"gaussian_blur, kernel {size}, {dtype}",
            partial(blur_arguments, dtype, size // 11),
            partial(jaxops.gaussian_blur, kernel_size=size),
        )


def rows(shrink: int) -> Iterator[Row]:
    yield from _pipeline_rows(shrink)
    yield from _geometry_rows(1024 // shrink)
