"""collate: from samples of any size to a batch of one shape. It uses only NumPy, on the host."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxops._src.arguments import LAST_AXIS, one_of
from jaxops._src.augment.steps import checks
from jaxops._src.augment.targets.columns import Column, Fit, Path, name_of
from jaxops._src.augment.targets.items import Items
from jaxops._src.augment.targets.shrink import fitted_sizes
from jaxops._src.augment.targets.strays import holds_wrappers
from jaxops._src.augment.targets.wrappers import (
    Boxes,
    Video,
    is_wrapper,
)
from jaxops._src.geometry.sizes import as_size, sides_of
from jaxops._src.mistakes import check_layout
from jaxops._src.pillow_images import colors_of


def collate(
    samples: Sequence[Any],
    size: Any,
    max_items: int | None = None,
    oversize: str = "shrink",
    *,
    per_item: Iterable[Any] | None = None,
    channel_axis: int = LAST_AXIS,
) -> tuple[Any, np.ndarray]:
    """Pads samples into one batch, whose shape doesn't depend on them. It starts no JAX backend.

    Args:
        samples: Images or `Video`s, or dicts with one under "image" and any wrappers and other
            values beside it. They have no batch axis. A grey image needs no channel axis.
        size: The batch's `(height, width)`, or an int for a square.
        max_items: How many rows boxes are padded to. More raise. By default, the batch's most.
        oversize: "shrink" scales a larger image and its targets down to fit, and "raise" raises.
        per_item: The keys whose arrays have a row for each box, such as labels, or whose masks have
            a channel for each. They are padded with zeros. By default, "labels" and "masks".
        channel_axis: -1 for channels last, or -3 for channels first.

    Returns:
        The batch, laid out as a sample is, and the `sizes` to give the pipeline with it. A dict
        gains "source_size", each image's height and width before any shrinking, unless it has one.
    """
    size = as_size("collate", size)
    one_of("collate", "oversize", oversize, ("shrink", "raise"))
    if max_items is not None:
        max_items = checks.whole_number("collate", "max_items", max_items, 0, 2**31 - 1)
    if isinstance(samples, Mapping) or len(samples) == 0:
        raise ValueError(f"collate: samples must be a list of at least one, got {samples!r:.80}")
    channels_first = checks.channel_axis("collate", channel_axis) == -3
    entries = _by_path([_as_dict(i, sample) for i, sample in enumerate(samples)])
    images = entries["image",]
    for i, image in enumerate(images):
        images[i] = _as_image(i, image, channels_first)
        check_layout("collate", _shape_of(images[i]), channel_axis)
    fits = [_fit(i, image, size, oversize, channels_first) for i, image in enumerate(images)]
    batch, sizes = _stacked(_as_dict(0, samples[0]), entries, fits, max_items, per_item)
    return batch if isinstance(samples[0], Mapping) else batch["image"], sizes


def collate_beside_images(
    samples: Sequence[Mapping[Any, Any]],
    source_sizes: np.ndarray,
    size: tuple[int, int],
    max_items: int | None,
    per_item: Iterable[Any] | None,
) -> tuple[Any, np.ndarray]:
    """`collate` without the entry "image", for images of those sizes that are elsewhere."""
    entries = _by_path(samples)
    del entries["image",]
    like = {key: x for key, x in samples[0].items() if key != "image"}
    pairs = zip(source_sizes.tolist(), fitted_sizes(source_sizes, size).tolist(), strict=True)
    fits = [Fit(tuple(old), tuple(new), size, None, False) for old, new in pairs]
    return _stacked(like, entries, fits, max_items, per_item)


def _by_path(values: Sequence[Any], path: Path = ()) -> dict[Path, list[Any]]:
    """Each entry of all the samples. Only unusual ones are taken apart one by one."""
    kinds = set(map(type, values))
    if not any(issubclass(kind, Mapping | list | tuple) for kind in kinds):
        return {path: list(values)}
    if kinds == {dict} and all(value.keys() == values[0].keys() for value in values):
        parts = (_by_path([value[key] for value in values], (*path, key)) for key in values[0])
        return {inner: own for part in parts for inner, own in part.items()}
    entries = [entries_of(value, path) for value in values]
    for i, own in enumerate(entries):
        if own.keys() != entries[0].keys():
            odd = next(p for p in {**own, **entries[0]} if p not in own or p not in entries[0])
            raise ValueError(f"collate: only one of samples 0 and {i} has {name_of(odd)}")
    return {inner: [own[inner] for own in entries] for inner in entries[0]}


def _stacked(
    like: Mapping[Any, Any],
    entries: dict[Path, list[Any]],
    fits: list[Fit],
    max_items: int | None,
    per_item: Iterable[Any] | None,
) -> tuple[dict[Any, Any], np.ndarray]:
    boxes = [own for own in entries.values() if isinstance(own[0], Boxes)]
    rows_may_have_frames = not boxes or (
        any(fit.frames for fit in fits)
        and any(np.ndim(getattr(x, "data", 0)) > 2 for own in boxes for x in own)
    )
    columns = {path: Column(path, own, fits, rows_may_have_frames) for path, own in entries.items()}
    items = Items(columns.values(), max_items, per_item)
    stacked = {path: column.stacked(items.length_of(column)) for path, column in columns.items()}
    batch = map_entries(lambda path, _: stacked[path], like)
    batch.setdefault("source_size", np.array([fit.old for fit in fits], np.int32))
    return batch, np.array([fit.new for fit in fits], np.int32)


def _shape_of(image: Any) -> tuple[int, ...]:
    return image.data.shape if is_wrapper(image) else image.shape


def _as_dict(index: int, sample: Any) -> Mapping[Any, Any]:
    if isinstance(sample, Mapping) and "image" in sample:
        return sample
    if isinstance(sample, Mapping | tuple):
        got = f"the keys {list(sample)!r:.80}" if isinstance(sample, Mapping) else "a tuple"
        raise ValueError(
            'collate: a sample must be an image, or a dict such as {"image": image, "label": '
            f"label}}, but sample {index} has {got}"
        )
    return {"image": sample}


def map_entries(function: Callable[[Path, Any], Any], value: Any, path: Path = ()) -> Any:
    """A list without wrappers is one entry, such as an array, and not a branch."""
    if isinstance(value, Mapping):
        return {key: map_entries(function, x, (*path, key)) for key, x in value.items()}
    if isinstance(value, list | tuple) and holds_wrappers(value):
        mapped = (map_entries(function, x, (*path, i)) for i, x in enumerate(value))
        return getattr(value, "_make", type(value))(mapped)
    return function(path, value)


def entries_of(value: Any, path: Path = ()) -> dict[Path, Any]:
    entries: dict[Path, Any] = {}
    map_entries(entries.__setitem__, value, path)
    return entries


def _as_image(index: int, given: Any, channels_first: bool) -> Any:
    data = colors_of(given.data if is_wrapper(given) else given)
    if data.ndim == 2:
        data = data[None] if channels_first else data[..., None]
    if data.ndim != 3 + isinstance(given, Video) or data.size == 0:
        axes = "C, H, W" if channels_first else "H, W, C"
        axes = f"T, {axes}" if isinstance(given, Video) else axes
        raise ValueError(
            f"collate: the image of sample {index} must have shape [{axes}], with no batch axis "
            f"and at least one value, got shape {data.shape}"
        )
    return dataclasses.replace(given, data=data) if is_wrapper(given) else data


def _fit(index: int, image: Any, size: tuple[int, int], oversize: str, channels_first: bool) -> Fit:
    shape = _shape_of(image)
    new = old = sides_of(shape, channels_first)
    if old[0] > size[0] or old[1] > size[1]:
        if oversize == "raise":
            raise ValueError(
                f"collate: sample {index} has size {old}, which doesn't fit {size}. Use a larger "
                'size, or oversize="shrink".'
            )
        new = tuple(fitted_sizes(np.array(old), size).tolist())
    return Fit(old, new, size, shape[0] if isinstance(image, Video) else None, channels_first)
