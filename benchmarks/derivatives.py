"""The rows of gradients in the image."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
from jax import Array

import jaxops
from benchmarks.augment import standard_view
from benchmarks.row import Row, uniform
from jaxops import augment as A


def _row(
    name: str,
    function: Callable[..., Array],
    shape: tuple[int, ...],
    parameters: Callable[[], Sequence[Array]],
    target: float | None = None,
    is_linear: bool = False,
    dtype: str = "float32",
) -> Row:
    """The gradient of an op that is linear doesn't need the image, so the floor leaves that out."""

    def arguments() -> list[Array]:
        image, others = uniform(shape, dtype), parameters()
        result = jax.eval_shape(function, image, *others)
        return [image, uniform(result.shape, result.dtype, -1), *others]

    def gradient(image: Array, cotangent: Array, *others: Array) -> Array:
        return jax.vjp(lambda x: function(x, *others), image)[1](cotangent)[0]

    return Row(
        f"VJP, {name}",
        arguments,
        gradient,
        target=target,
        with_jnp=target is not None,
        unread_bytes=lambda image, *_: image.nbytes * is_linear,
    )


def rows(shrink: int) -> Iterator[Row]:
    batch = 256 // shrink
    sources, images = (batch, 256, 256, 3), (batch, 224, 224, 3)

    def pipeline(
        name: str, steps: Sequence[Any], *rest: Any, shape: Any = sources, **more: Any
    ) -> Row:
        view = A.Compose(steps, channel_axis=shape.index(3))

        def keys() -> list[Array]:
            return [jax.random.split(jax.random.PRNGKey(0), shape[0])]

        return _row(name, lambda x, keys: view(keys, x), shape, keys, *rest, **more)

    view, crop = standard_view().transforms, [A.RandomResizedCrop(224), A.RandomHorizontalFlip()]
    yield pipeline("standard view", view, 6)
    yield pipeline("crop and flip", crop, 2, is_linear=True)
    yield pipeline("jitter", [A.ColorJitter(0.4, 0.4, 0.2, 0.1)], 3, shape=images)

    def sigmas() -> list[Array]:
        return [uniform((batch,), "float32", 0.1, 2)]

    blur = partial(jaxops.gaussian_blur, kernel_size=23)
    yield _row("blur", blur, images, sigmas, 2.5, is_linear=True)
    yield pipeline("standard view, channels first", view, shape=(batch, 3, 256, 256))
    yield pipeline("standard view, bfloat16", view, dtype="bfloat16")
    always = [A.RandomSolarize(0.5, p=1) if isinstance(x, A.RandomSolarize) else x for x in view]
    yield pipeline("standard view, every image solarized", always)
    yield pipeline("rotation", [A.RandomRotation(180, "bilinear")], shape=images, is_linear=True)
    yield pipeline("perspective of half", [A.RandomPerspective()], shape=images, is_linear=True)
    yield pipeline("RandAugment", [A.RandAugment()], shape=images)
    small = [A.ColorJitter(0.5, 0.5, 1), A.RandomCrop(32, padding=4), A.RandomErasing(1)]
    yield pipeline("colour, shift and erasing, 8,192 of 32²", small, shape=(32 * batch, 32, 32, 3))
    saturate = partial(jaxops.adjust_saturation, convention="tf")
    yield _row("saturation", saturate, images, sigmas)
