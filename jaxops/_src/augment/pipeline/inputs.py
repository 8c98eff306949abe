"""Checks of the shapes, keys, sizes and parameters that a pipeline is given."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxops._src.arguments import (
    ArrayLike,
    HostOrDevice,
    as_array,
    as_int,
    as_int32,
    as_real_array,
    concrete,
    is_concrete,
)
from jaxops._src.augment.pipeline.keys import is_key, typed_key
from jaxops._src.augment.targets.shrink import fitted_sizes
from jaxops._src.augment.targets.strays import holds_wrappers
from jaxops._src.augment.targets.wrappers import HOW_TO_PASS_TARGETS
from jaxops._src.geometry.sizes import check_sides, sides_of
from jaxops._src.mistakes import IMAGES_SEEN

# In place of sizes, for images that are known to have no padding, however much they look padded.
UNPADDED: Any = object()


def check_order(key: Any, images: Any) -> None:
    if images is None:
        raise TypeError("Compose: write view(key, images), with None for key if no step draws")
    if not is_key(key) and (
        is_key(images) or isinstance(key, Mapping) or getattr(key, "ndim", 0) > 2
    ):
        raise TypeError("Compose: the key comes first: write view(key, images)")


def check_not_padded(op: str, batch: Any, images: Any, channels_first: bool) -> None:
    """For a call without sizes. It goes by the first few images that a loader would have padded."""
    source_sizes: Any = batch.get("source_size") if isinstance(batch, Mapping) else None
    if getattr(source_sizes, "shape", None) != (images.shape[0], 2) or images.ndim != 4:
        return
    if not (is_concrete(images) and is_concrete(source_sizes)):
        return
    sides = sides_of(images.shape, channels_first)
    sizes = fitted_sizes(np.maximum(np.asarray(source_sizes), 1), sides)
    # An image with a black edge gives nothing away, so one is not enough.
    rows = np.flatnonzero((sizes < sides).any(1))[:IMAGES_SEEN]
    for row, image in zip(rows, jax.device_get([images[row] for row in rows]), strict=True):
        is_lit = (image != 0).any(0 if channels_first else 2)
        ends = [np.flatnonzero(is_lit.any(axis))[-1:].tolist() for axis in (1, 0)]
        if ends == (sizes[row, :, None] - 1).tolist():
            raise ValueError(
                f"{op}: these images are padded, so pass their sizes too, as in (key, batch, "
                'sizes). To take the padding as part of them, leave "source_size" out of the dict.'
            )


def as_shape(shape: Sequence[int], channels_first: bool) -> tuple[int, ...]:
    if np.ndim(shape) != 1 or len(shape) not in (3, 4) or 0 in tuple(shape)[-3:]:
        axes = "C, H, W" if channels_first else "H, W, C"
        advice = ". Pass clips as Video(clips)." if np.shape(shape) == (5,) else ""
        raise ValueError(
            f"Compose: images must have shape [{axes}] or [N, {axes}], with at least one "
            f"value each, got {shape!r:.80}{advice}"
        )
    *batch, _, _, _ = shape
    shape = (*batch, *(as_int("Compose", "shape", size) for size in shape[-3:]))
    check_sides("Compose", sides_of(shape, channels_first))
    return shape


def as_keys(key: Any, shape: tuple[int, ...], drawing_step: str | None) -> Array:
    if key is None:
        if drawing_step:
            raise TypeError(
                f"Compose: key must be a JAX PRNG key, since {drawing_step} draws, got None"
            )
        return jax.random.key(0)
    if not is_key(key):
        raise TypeError(
            f"Compose: key must be a JAX PRNG key, as in view(key, images), got {key!r:.80}"
        )
    key = typed_key(key)
    if key.shape not in [(), shape[:-3]]:
        raise ValueError(
            f"Compose: key must be one key, or one for each image of {shape}, got shape {key.shape}"
        )
    return key


def as_sizes(
    sizes: ArrayLike | None, shape: tuple[int, ...], channels_first: bool
) -> HostOrDevice | None:
    if sizes is None or sizes is UNPADDED:
        return None
    given = None if holds_wrappers(sizes) else as_array("Compose", "sizes", sizes)
    if given is None or given.ndim > len(shape) - 2:
        got = type(sizes).__name__ if given is None else f"shape {given.shape}"
        raise ValueError(
            f"Compose: the third argument is sizes, of shape {(*shape[:-3], 2)}, got {got}. For "
            f"masks and other targets, write {HOW_TO_PASS_TARGETS}."
        )
    array, sides = as_int32("Compose", "sizes", given), sides_of(shape, channels_first)
    if array.shape != (*shape[:-3], 2):
        raise ValueError(
            f"Compose: sizes must have shape {(*shape[:-3], 2)}, a height and a width for each "
            f"image of {shape}, got shape {array.shape}"
        )
    known = concrete(array)
    if known is not None and (wrong := ((known < 1) | (known > sides)).any(-1)).any():
        raise ValueError(
            f"Compose: sizes must be from 1 to the padded size, {sides}, got {known[wrong][0]}"
        )
    return array


def _is_like(value: Any, like: jax.ShapeDtypeStruct) -> bool:
    return isinstance(value, Array) and value.shape == like.shape and value.dtype == like.dtype


def as_params(steps: Any, expected: Any, root: str = "params['steps']") -> Any:
    """The steps' parameters in the dtypes that they are drawn in."""

    def checked(path: Any, like: jax.ShapeDtypeStruct, value: Any) -> HostOrDevice:
        if _is_like(value, like):
            return value
        name = f"{root}{jax.tree_util.keystr(path)}"
        convert = {"i": as_int32, "f": as_real_array}.get(like.dtype.kind, as_array)
        array = convert("Compose", name, value)
        if array.shape != like.shape:
            raise ValueError(f"Compose: {name} must have shape {like.shape}, got {array.shape}")
        return array.astype(like.dtype)

    structure: Any
    (given, structure), (likes, its_structure) = map(jax.tree.flatten, (steps, expected))
    if structure == its_structure and all(map(_is_like, given, likes)):
        return steps
    try:
        jax.tree.map(lambda *_: None, expected, steps)
    except ValueError as error:
        raise ValueError(f"Compose: params must be this pipeline's, but: {error!s:.200}") from None
    return jax.tree.map_with_path(checked, expected, steps)
