"""The rows of masks, boxes, keypoints and video."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from benchmarks import target_peers
from benchmarks.color import MEAN, STD
from benchmarks.row import Row, uniform
from jaxops import augment as A

BOXES, JOINTS = 100, 17


def _arguments(shape: tuple[int, ...], *makers: Callable[[tuple[int, ...]], Array]) -> list[Array]:
    keys = jax.random.split(jax.random.PRNGKey(0), shape[0])
    return [keys, uniform(shape, "uint8"), *(make(shape) for make in makers)]


def _masks(shape: tuple[int, ...], dtype: str = "uint8", more: tuple[int, ...] = ()) -> Array:
    return uniform((*shape[:3], *more), "uint8").astype(dtype)


def _boxes(shape: tuple[int, ...]) -> Array:
    corners = jnp.sort(uniform((shape[0], BOXES, 2, 2), high=min(shape[1:3])), 2)
    return corners.reshape(-1, BOXES, 4)


def _keypoints(shape: tuple[int, ...]) -> Array:
    return uniform((shape[0], BOXES, JOINTS, 2), high=min(shape[1:3]))


_MASK = partial(A.Mask, fill=255), _masks
_WITH_BOXES = A.Boxes, _boxes
_WITH_KEYPOINTS = (
    partial(A.Keypoints, flip_pairs=[(i, i + 1) for i in range(1, JOINTS, 2)]),
    _keypoints,
)


def _row(name: str, view: A.Compose, shape: tuple[int, ...], *targets: Any, **rest: Any) -> Row:
    """Each target is a wrapper, and a function that makes its array."""

    def inputs(images: Array, *arrays: Array) -> dict[str, Any]:
        wrapped = [wrap(x) for (wrap, _), x in zip(targets, arrays, strict=True)]
        return {"image": A.Video(images) if images.ndim == 5 else images, "targets": wrapped}

    def unread_bytes(keys: Array, *arrays: Array) -> float:
        """Of the pixels that lie outside the bounds of what each result shows."""
        given, (height, width) = inputs(*arrays), shape[-3:-1]
        matrices = np.float64(view.matrix(view.sample(keys, given), given))
        down, across = jax.tree.leaves(jax.eval_shape(view, keys, given)["image"])[0].shape[-3:-1]
        corners = np.linalg.inv(matrices) @ [[0, across, 0, across], [0, 0, down, down], [1] * 4]
        sides = np.ptp(corners[:, :2].clip(0, [[width], [height]]), axis=2)
        on_pixels = [x for x in arrays if x is arrays[0] or x.shape[1:3] == (height, width)]
        share = float(sides.prod(1).mean()) / (height * width)
        return (1 - share) * sum(x.nbytes for x in on_pixels)

    arguments = partial(_arguments, shape, *(make for _, make in targets))
    options = {"with_jnp": False, "unread_bytes": unread_bytes, **rest}
    return Row(name, arguments, lambda keys, *arrays: view(keys, inputs(*arrays)), **options)


def _segmentation_rows(batch: int) -> Iterator[Row]:
    def view(*middle: Any) -> A.Compose:
        first = [A.RandomResize(512, 2048), A.FixedSizeCrop(768), A.RandomHorizontalFlip()]
        return A.Compose([*first, *middle, A.Normalize(MEAN, STD)], dtype=jnp.bfloat16)

    shape, jitter = (batch, 1024, 2048, 3), A.ColorJitter(0.5, 0.5, 0.5)
    peers = target_peers.SEGMENTATION
    yield _row("segmentation", view(jitter), shape, _MASK, target=3.5, peers=peers)
    yield _row("segmentation, no mask", view(jitter), shape)
    wide = _MASK[0], partial(_masks, dtype="int32")
    yield _row("segmentation, a mask of int32", view(jitter), shape, wide)
    yield _row("segmentation, no jitter", view(), shape, _MASK)
    yield _row("segmentation, rotated too", view(A.RandomRotation(10, "bilinear")), shape, _MASK)


def _detection_rows(batch: int) -> Iterator[Row]:
    jitter, shape = A.recipes.large_scale_jitter(dtype=jnp.bfloat16), (batch, 640, 640, 3)
    peers = target_peers.LARGE_SCALE_JITTER
    yield _row("large-scale jitter", jitter, shape, _WITH_BOXES, target=2, peers=peers)
    yield _row("large-scale jitter, no boxes", jitter, shape)
    yield _row("large-scale jitter, keypoints too", jitter, shape, _WITH_BOXES, _WITH_KEYPOINTS)
    instances = A.Mask, partial(_masks, dtype="bool", more=(BOXES,))
    few = (max(batch // 8, 1), *shape[1:])
    yield _row("large-scale jitter, 8 with 100 masks each", jitter, few, _WITH_BOXES, instances)
    detr = A.recipes.detr(dtype=jnp.bfloat16)
    yield _row("detr, 16 to 1333²", detr, (max(batch // 4, 1), *shape[1:]), _WITH_BOXES)
    steps = [
        A.RandomZoomOut(MEAN),
        A.RandomIoUCrop(),
        A.RandomHorizontalFlip(),
        A.Resize((300, 300)),
    ]
    ssd = A.Compose([*steps, A.Normalize(MEAN, STD)], dtype=jnp.bfloat16)
    yield _row("SSD's zoom and crop, 64 to 300²", ssd, shape, _WITH_BOXES)


def rows(shrink: int) -> Iterator[Row]:
    yield from _segmentation_rows(max(16 // shrink, 1))
    yield from _detection_rows(64 // shrink)
    clips, video = 32 // shrink, A.recipes.video(dtype=jnp.bfloat16)
    yield _row("video, 32 clips of 16 frames", video, (clips, 16, 256, 340, 3))
    yield _row("video, its frames as images", video, (16 * clips, 256, 340, 3))
