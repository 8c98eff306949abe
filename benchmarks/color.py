"""The colour rows."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

import jaxops
from benchmarks.row import Row, uniform

TORCHVISION = "torchvision.transforms.v2.functional"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
ONE_PASS_TARGETS = {"float32": 1.15, "bfloat16": 1.15, "uint8": 1.4}


@dataclasses.dataclass(frozen=True)
class Job:
    """An op and its peers. `dm_pix` sees one float image; `torchvision` a batch, channels first."""

    function: Callable[..., Array]
    amounts: Sequence[tuple[float, float]] = ()
    dm_pix: Callable[..., Array] | None = None
    torchvision: Callable[..., Any] | None = None
    dtypes: Sequence[str] = ("float32", "bfloat16", "uint8")
    one_pass: bool = True


def _any_layout(function: Callable[..., Array], **options: Any) -> Callable[..., Array]:
    return lambda *args, channel_axis: function(*args, **options)


def _pix_jitter(pix: Any, x: Array, b: Array, c: Array, s: Array, h: Array, **axis: int) -> Array:
    x = pix.adjust_brightness(x, b - 1).clip(0, 1)
    x = pix.adjust_contrast(x, c, **axis).clip(0, 1)
    x = pix.adjust_saturation(x, s, **axis).clip(0, 1)
    return pix.adjust_hue(x, h, **axis).clip(0, 1)


def _torchvision_jitter(tv: Any, x: Any) -> Any:
    x = tv.adjust_contrast(tv.adjust_brightness(x, 1.2), 0.8)
    return tv.adjust_hue(tv.adjust_saturation(x, 1.1), 0.05)


FACTOR, TURNS = (0.6, 1.4), (-0.5, 0.5)
FLOATS = ("float32", "bfloat16")
JOBS = {
    "hue": Job(
        jaxops.adjust_hue,
        [TURNS],
        lambda pix, *args, **axis: pix.adjust_hue(*args, **axis),
        lambda tv, x: tv.adjust_hue(x, 0.2),
    ),
    "saturation tf": Job(
        jaxops.adjust_saturation,
        [FACTOR],
        lambda pix, *args, **axis: pix.adjust_saturation(*args, **axis),
    ),
    "saturation torchvision": Job(
        partial(jaxops.adjust_saturation, convention="torchvision"),
        [FACTOR],
        torchvision=lambda tv, x: tv.adjust_saturation(x, 1.2),
    ),
    "brightness": Job(
        _any_layout(jaxops.adjust_brightness, convention="tf"),
        [(-0.2, 0.2)],
        lambda pix, *args, **axis: pix.adjust_brightness(*args),
        lambda tv, x: tv.adjust_brightness(x, 1.2),
    ),
    "gamma": Job(
        _any_layout(jaxops.adjust_gamma),
        [FACTOR],
        lambda pix, *args, **axis: pix.adjust_gamma(*args),
        lambda tv, x: tv.adjust_gamma(x, 1.2),
    ),
    "solarize": Job(
        _any_layout(jaxops.solarize),
        [(0, 1)],
        lambda pix, *args, **axis: pix.solarize(*args),
        lambda tv, x: tv.solarize(x, 0.5),
    ),
    "grayscale": Job(
        jaxops.rgb_to_grayscale,
        [],
        lambda pix, x, **axis: pix.rgb_to_grayscale(x, **axis),
        lambda tv, x: tv.rgb_to_grayscale(x),
    ),
    "rgb_to_hsv": Job(
        jaxops.rgb_to_hsv, [], lambda pix, x, **axis: pix.rgb_to_hsv(x, **axis), dtypes=FLOATS
    ),
    "hsv_to_rgb": Job(
        jaxops.hsv_to_rgb, [], lambda pix, x, **axis: pix.hsv_to_rgb(x, **axis), dtypes=FLOATS
    ),
    "normalize to float32": Job(
        partial(jaxops.normalize, mean=MEAN, std=STD),
        torchvision=lambda tv, x: tv.normalize(tv.to_dtype(x, scale=True), MEAN, STD),
        dtypes=("float32", "uint8"),
    ),
    "normalize to bfloat16": Job(
        partial(jaxops.normalize, mean=MEAN, std=STD, dtype=jnp.bfloat16), dtypes=("uint8",)
    ),
    "contrast": Job(
        jaxops.adjust_contrast,
        [FACTOR],
        lambda pix, *args, **axis: pix.adjust_contrast(*args, **axis),
        lambda tv, x: tv.adjust_contrast(x, 1.2),
        one_pass=False,
    ),
}


def _through_floats(function: Callable[..., Array], image: Array, *amounts: Array) -> Array:
    if image.dtype != jnp.uint8:
        return function(image, *amounts).astype(image.dtype)
    return jnp.round(function(image / 255, *amounts).clip(0, 1) * 255).astype(jnp.uint8)


def _row(name: str, job: Job, dtype: str, batch: int, side: int = 224, first: bool = False) -> Row:
    shape = (batch, 3, side, side) if first else (batch, side, side, 3)
    axis = -3 if first else -1
    peers: dict[str, Callable[..., Any]] = {}
    if pix_job := job.dm_pix:
        peers["dm_pix"] = lambda pix, image, *amounts: _through_floats(
            jax.vmap(partial(pix_job, pix, channel_axis=axis)), image, *amounts[: len(job.amounts)]
        )
    if tv_job := job.torchvision:
        peers[TORCHVISION] = lambda tv, x, *_: tv_job(tv, x if first else x.movedim(-1, 1))
    return Row(
        f"{name}, {dtype}" + ", channels first" * first + f", {side}²" * (side != 224),
        lambda: [uniform(shape, dtype), *(uniform((batch,), "float32", *r) for r in job.amounts)],
        partial(job.function, channel_axis=axis),
        peers,
        ONE_PASS_TARGETS[dtype] if job.one_pass else None,
    )


def _hue_vjp(batch: int, first: bool) -> Row:
    row = _row("hue VJP", JOBS["hue"], "float32", batch, first=first)

    def backward(hue: Callable[..., Array], image: Array, delta: Array, cotangent: Array) -> Any:
        return jax.vjp(hue, image, delta)[1](cotangent)

    def arguments() -> list[Array]:
        image, delta = row.arguments()
        return [image, delta, image[::-1] - 0.5]

    peers = {"dm_pix": lambda pix, *args: backward(partial(row.peers["dm_pix"], pix), *args)}
    return Row(row.name, arguments, partial(backward, row.function), peers, 1.3)


def _jitter(convention: Any, batch: int, *, per_image: bool = True, first: bool = False) -> Row:
    def jitter(
        x: Array, b: Array, c: Array, s: Array, h: Array, *order: Array, **axis: int
    ) -> Array:
        amount = b - 1 if convention == "tf" else b
        turns = order[0] if order else (0, 1, 2, 3)
        return jaxops.color_jitter(x, amount, c, s, h, convention=convention, order=turns, **axis)

    job = Job(jitter, [FACTOR, FACTOR, FACTOR, TURNS], _pix_jitter, _torchvision_jitter)
    name = f"jitter {convention}, {'order per image' if per_image else 'one order'}"
    row = _row(name, job, "uint8", batch, first=first)
    orders = [jnp.argsort(uniform((batch, 4)))] * per_image
    return dataclasses.replace(row, arguments=lambda: [*row.arguments(), *orders], target=4.5)


def rows(shrink: int) -> Iterator[Row]:
    batch = 1024 // shrink
    for name, job in JOBS.items():
        for dtype in job.dtypes:
            yield _row(name, job, dtype, batch)
            if name not in ("brightness", "gamma", "solarize"):  # they don't see the layout
                yield _row(name, job, dtype, batch, first=True)
    for first in (False, True):
        yield _hue_vjp(batch, first)
        yield _jitter("torchvision", batch, first=first)
    yield _jitter("tf", batch)
    yield _jitter("tf", batch, per_image=False)

    hue = JOBS["hue"]
    for dtype in ("float32", "uint8"):
        yield _row("hue", hue, dtype, batch, side=223)
        yield _row("hue", hue, dtype, batch, side=223, first=True)
    yield _row("hue, batch 1,000", hue, "uint8", 1000 // shrink)
    yield _row("hue", hue, "uint8", 49 * batch, side=32)
