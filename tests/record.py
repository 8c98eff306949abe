"""Records what a release draws, computes and exports: `python -m tests.record FOLDER`.

Run it once, with the release's own code and kernels, on the oldest JAX that it supports.
test_stored_data.py holds every later release to the files.
"""

import pickle
import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import jaxops
from jaxops import augment as A
from jaxops import compression as C
from tests.cases.augment import MEAN, STD, standard_view
from tests.support import kernel_calls

KEY = np.uint32([0, 7])
IMAGES = np.uint8(np.arange(6 * 12 * 14 * 3).reshape(6, 12, 14, 3) ** 2 % 251)
SIZES = np.int32([(12, 14), (5, 14), (12, 3), (7, 7), (1, 2), (11, 13)])


def add_noise(key, image):
    """Pickles name this function, so it must stay here."""
    return image + 0.1 * jax.random.uniform(key, image.shape)


def _pipelines():
    """Each with its sizes, and whether threefry is partitionable. A step follows every drawing
    one, so a change in how many words that takes would show."""
    flip, crop = A.RandomHorizontalFlip(), A.RandomCrop(6, 2)
    plain = {
        "hue only": [A.ColorJitter(hue=0.3), flip, crop],
        "neutral jitter": [A.ColorJitter(), A.ColorJitter(0.3, 0, 0.3, convention="tf"), crop],
        "function": [flip, add_noise, A.RandomApply([add_noise]), crop],
        "fixed amounts": [A.GaussianBlur(3, 1), A.RandomGrayscale(1), A.RandomCrop((12, 14)), crop],
    }
    padded = {
        "sizes, resized crop": [standard_view(6, 3)],
        "sizes, resize and crop": [A.Resize(7, "bicubic"), crop, A.RandomVerticalFlip()],
    }
    for name, steps in plain.items():
        yield name, A.Compose(steps, dtype="float32"), None, True
    for name, steps in padded.items():
        yield name, A.Compose(steps, dtype="float32"), SIZES, True
    steps = [A.ColorJitter(hue=0.3), add_noise, standard_view(6, 3)]
    yield "threefry not partitionable", A.Compose(steps), None, False
    for name in A.recipes.__all__:
        views = getattr(A.recipes, name)(8, dtype="float32")
        for i, view in enumerate(views[:2] if isinstance(views, tuple) else [views]):
            yield f"{name} {i}", view, None, True


def record_pipelines():
    records = {}
    for name, view, sizes, partitionable in _pipelines():
        with jax.threefry_partitionable(partitionable):
            drawn = view.sample(KEY, IMAGES.shape, sizes), view(KEY, IMAGES, sizes)
        records[name] = (view, partitionable, *jax.device_get(drawn))
    return records


def _programs():
    rng = np.random.default_rng(0)
    floats, deltas = np.float32(IMAGES / 255), np.float32(rng.uniform(-0.5, 0.5, 6))
    planar, values = np.moveaxis(IMAGES, -1, 1), np.float32(rng.normal(size=100))
    bands = np.float16(rng.random((3, 9, 40, 5)))
    boxes = rng.integers([-2, -2, 3, 3], [6, 6, 14, 14], (6, 4), np.int32)

    def pipeline(steps, images, *sizes, **options):
        return A.Compose(steps, **options), KEY, images, *sizes

    yield "hue", jaxops.adjust_hue, IMAGES, deltas
    jitter = partial(jaxops.color_jitter, convention="tf", channel_axis=1)
    orders = np.int32(rng.random((6, 4)).argsort())
    yield "jitter", lambda x, d, o: jitter(x, d, 1 + d, 1 - d, d, order=o), planar, deltas, orders
    yield "hue jvp", lambda *xs: jax.jvp(jaxops.adjust_hue, xs, xs)[1], floats, deltas
    yield "hue vjp", lambda x, d: jax.vjp(jaxops.adjust_hue, x, d)[1](x), floats, deltas
    yield "one_hot", partial(jaxops.one_hot, depth=7, axis=1), boxes
    yield "scalar", partial(jaxops.scalar.multiply, axis=(1, 2, 3)), floats, deltas
    margins = [(1, 1), (0, 2)]
    yield "space_to_batch", lambda x: jaxops.space_to_batch(x, 2, margins), IMAGES
    yield "batch_to_space", lambda x: jaxops.batch_to_space(x, 2, margins), IMAGES[:4]
    encode_threshold = partial(C.encode_threshold, capacity=40)
    for name, encode, decode in [
        ("bitmap", C.encode_bitmap, C.decode_bitmap),
        ("threshold", encode_threshold, C.decode_threshold),
    ]:
        yield f"encode_{name}", lambda x, encode=encode: tuple(encode(x, 1.0)), values
        stack = np.stack([encode(values, level).message for level in (1.0, 1.5)])
        yield f"decode_{name}", decode, stack, values
    crop = partial(jaxops.resized_crop, size=(5, 9))
    yield "resized_crop", partial(crop, interpolation="bicubic"), floats, boxes
    yield "resized_crop, planar", partial(crop, channel_axis=1), planar, boxes
    yield "blur", partial(jaxops.gaussian_blur, kernel_size=5, padding="zeros"), IMAGES, 1 + deltas
    yield "wide blur", partial(jaxops.gaussian_blur, kernel_size=35), floats, 5 + deltas
    yield "standard view", *pipeline([standard_view((9, 35), 5)], IMAGES, SIZES)
    steps = [A.Resize(9, "bicubic"), A.RandomCrop(8, 2, fill=MEAN), A.ColorJitter(0.2, 0.5)]
    yield "fill and contrast", *pipeline(steps, planar, channel_axis=1)
    steps = [
        A.GaussianBlur((3, 5)),
        A.ColorJitter(0.2, 0.2, convention="tf"),
        A.Normalize(MEAN, STD),
    ]
    yield "two passes", *pipeline(steps, floats)
    steps = [A.RandomCrop((9, 37), 3, padding_mode="reflect"), A.Normalize(0.5, range(1, 6))]
    yield "five bands", *pipeline(steps, bands)
    steps = [A.RandomResizedCrop((40, 7)), A.ColorJitter(0.3, 0.3), A.GaussianBlur(3)]
    yield "grey", *pipeline(steps, IMAGES[..., :1], dtype=jnp.float16)


def record_exports():
    records = {}
    for name, function, *args in _programs():
        jitted = jax.jit(function)
        lowered = jitted.trace(*args).lower(lowering_platforms=("cuda",))
        targets = sorted(set(kernel_calls(lowered.as_text())))
        allowed = list(map(jax.export.DisabledSafetyCheck.custom_call, targets))
        export = partial(jax.export.export, jitted, disabled_checks=allowed)
        records[name] = {
            "targets": targets,
            "arguments": args,
            "results": jax.device_get(jax.tree.leaves(jitted(*args))),
            **{p: bytes(export(platforms=[p])(*args).serialize()) for p in ("cpu", "cuda")},
        }
    return records


if __name__ == "__main__":
    # A program's locations would name the folders of whoever recorded it.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    for name, records in [("pipelines", record_pipelines()), ("exports", record_exports())]:
        with Path(sys.argv[1], f"{name}.pickle").open("xb") as file:
            pickle.dump(records, file, protocol=4)
