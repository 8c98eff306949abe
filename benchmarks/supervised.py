"""The rows of policies, erasing, mixing and the tone ops."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import skimage.data
from jax import Array

import jaxops
from benchmarks import supervised_peers as peers
from benchmarks.color import MEAN, STD
from benchmarks.row import Row, uniform
from jaxops import augment as A

CLASSES = 1000
MIX = A.MixUpOrCutMix(CLASSES, label_smoothing=0.1)


def _photos(shape: tuple[int, ...]) -> Array:
    names = "astronaut", "chelsea", "coffee", "rocket"
    resize = A.Compose([A.Resize(shape[1:3])])
    four = jnp.stack([resize(None, getattr(skimage.data, name)()) for name in names])
    return four[np.arange(shape[0]) % len(names)]


# The time of a histogram could depend on the values.
_CONTENTS: dict[str, Callable[[tuple[int, ...]], Array]] = {
    "": partial(uniform, dtype="uint8"),
    ", photos": _photos,
    ", flat": partial(jnp.full, fill_value=77, dtype=jnp.uint8),
}


def _labels(count: int) -> Array:
    return jnp.arange(count, dtype=jnp.int32) % CLASSES


def deit_with_mixing(key: Array, images: Array, labels: Array) -> tuple[Array, Array]:
    for_view, for_mix = jax.random.split(key)
    return MIX(for_mix, A.recipes.deit(dtype=jnp.bfloat16)(for_view, images), labels)


def _view(*middle: Any, side: int = 224, **options: Any) -> A.Compose:
    first = [A.RandomResizedCrop(side), A.RandomHorizontalFlip()]
    last = [A.Normalize(MEAN, STD), A.RandomErasing(0.25)]
    return A.Compose([*first, *middle, *last], dtype=jnp.bfloat16, **options)


def _recipe_rows(shrink: int) -> Iterator[Row]:
    def row(
        name: str,
        function: Callable[..., Any],
        shape: tuple[int, ...] = (1024, 256, 256, 3),
        content: str = "",
        **rest: Any,
    ) -> Row:
        def arguments() -> list[Array]:
            images = _CONTENTS[content]((shape[0] // shrink, *shape[1:]))
            return [jax.random.PRNGKey(0), images] + [_labels(len(images))] * ("mixing" in name)

        return Row(name + content, arguments, function, **rest)

    trivial, rand = _view(A.TrivialAugmentWide()), _view(A.RandAugment(2, 9))
    yield row("TrivialAugmentWide recipe", trivial, target=2.75, peers=peers.of_recipe(True))
    yield row("RandAugment recipe", rand, target=3.5, peers=peers.of_recipe(False))
    yield row("deit with mixing", deit_with_mixing, target=5.5)
    other = partial(row, with_jnp=False)
    for content in (", photos", ", flat"):
        yield other("RandAugment recipe", rand, content=content)
    odd = _view(A.RandAugment(), side=223)
    yield other("RandAugment recipe, 1,000 of 255² to 223²", odd, (1000, 255, 255, 3))
    planar = _view(A.RandAugment(), channel_axis=1)
    yield other("RandAugment recipe, channels first", planar, (1024, 3, 256, 256))
    yield other("RandAugment recipe, bilinear", _view(A.RandAugment(interpolation="bilinear")))
    yield other("AutoAugment recipe", _view(A.AutoAugment()))
    yield other("deit with mixing, batch 256", deit_with_mixing, (256, 256, 256, 3))
    yield other("deit with mixing, batch 64", deit_with_mixing, (64, 256, 256, 3))
    yield other("deit3", A.recipes.deit3(dtype=jnp.bfloat16))
    yield other("resnet_v2, to 176²", A.recipes.resnet_v2(dtype=jnp.bfloat16))
    cifar = A.recipes.cifar_autoaugment(dtype=jnp.bfloat16)
    yield other("cifar_autoaugment, 50,000 of 32²", cifar, (50_000, 32, 32, 3))
    for step in (A.GaussianNoise(), A.RandomEqualize(), A.RandomAdjustSharpness(2)):
        yield other(f"recipe with {type(step).__name__}", _view(step))


def _tone_rows(shrink: int) -> Iterator[Row]:
    shape = 1024 // shrink, 224, 224, 3

    def only(make: Callable[..., Array], *args: Any) -> Callable[[], list[Array]]:
        return lambda: [make(*args)]

    sharpen = partial(jaxops.adjust_sharpness, factor=peers.SHARPNESS)
    ops: list[tuple[str, Callable[..., Array], float]] = [
        ("equalize", jaxops.equalize, 1.8),
        ("autocontrast", jaxops.autocontrast, 1.8),
        ("sharpness", sharpen, 1.5),
    ]
    for name, op, target in ops:
        bytes_of = partial(only, _CONTENTS[""])
        yield Row(f"{name}, uint8", bytes_of(shape), op, peers.of_tone_op(name), target)
        other = partial(Row, with_jnp=False)
        for content in (", photos", ", flat") if name == "equalize" else ():
            yield other(f"{name}, uint8{content}", only(_CONTENTS[content], shape), op)
        yield other(f"{name}, 1,000 of 223²", bytes_of((1000 // shrink, 223, 223, 3)), op)
        yield other(f"{name}, 50,000 of 32²", bytes_of((50_000 // shrink, 32, 32, 3)), op)
        planar = partial(op, channel_axis=1)
        yield other(f"{name}, channels first", bytes_of((shape[0], 3, 224, 224)), planar)
        for dtype in ("bfloat16", "float32"):
            yield other(f"{name}, {dtype}", only(uniform, shape, dtype), op)
    yield Row("posterize, uint8", bytes_of(shape), partial(jaxops.posterize, bits=4))
    yield Row("invert, uint8", bytes_of(shape), jaxops.invert)


def _mixing_rows(shrink: int) -> Iterator[Row]:
    def row(
        name: str,
        mix: Any,
        dtype: str = "bfloat16",
        batch: int = 1024,
        side: int = 224,
        **rest: Any,
    ) -> Row:
        def arguments() -> list[Array]:
            images = uniform((batch // shrink, side, side, 3), dtype)
            return [jax.random.PRNGKey(0), images, _labels(len(images))]

        return Row(f"{name}, {dtype}", arguments, mix, **rest)

    for kind in (A.MixUp, A.CutMix):
        name = kind.__name__
        yield row(name, kind(1, CLASSES), target=1.1, peers=peers.of_mixing(name, CLASSES))
    each = A.MixUpOrCutMix(CLASSES, per_image=True)
    for dtype in ("bfloat16", "uint8"):
        yield row("MixUpOrCutMix for each image", each, dtype, with_jnp=False)
    yield row("MixUpOrCutMix, 1,000 of 223²", each, batch=1000, side=223, with_jnp=False)


def rows(shrink: int) -> Iterator[Row]:
    for family in (_recipe_rows, _tone_rows, _mixing_rows):
        yield from family(shrink)
