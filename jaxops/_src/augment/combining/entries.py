"""Sorts a batch's dict into targets, arrays with a row for each object, and all else."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxops._src.arguments import HostOrDevice, as_array, as_real_array
from jaxops._src.augment.targets.bundle import Bundle, take_apart
from jaxops._src.augment.targets.columns import name_of
from jaxops._src.augment.targets.strays import holds_wrappers, shape_of
from jaxops._src.augment.targets.wrappers import Boxes, Keypoints, Mask, Video, Wrapper, is_wrapper
from jaxops._src.image import Image
from jaxops._src.mistakes import check_layout

_Path = tuple[Any, ...]


def has_instances(target: Wrapper, image_rank: int = 4) -> bool:
    """Whether it is a mask with a channel for each object."""
    return isinstance(target, Mask) and target.data.ndim == image_rank


class Entries:
    """`targets` begins with the images. `is_real` is the batch's "valid", if it has that."""

    def __init__(
        self, op: str, batch: Any, per_item: Sequence[str] | None, channel_axis: int
    ) -> None:
        self._op, self._batch, self._channels_first = op, batch, channel_axis == -3
        if not isinstance(batch, Mapping):
            raise TypeError(
                f'{op}: write (key, batch, sizes), with a dict such as {{"image": images, '
                f'"boxes": Boxes(boxes), "labels": labels}}, got {type(batch).__name__}'
            )

        def checked_images(images: Any, has_color: bool) -> HostOrDevice:
            if not has_color:
                return as_real_array(op, "an Image without color", images)
            array = Image(op, images).array
            check_layout(op, array.shape, channel_axis)
            return array

        with self.errors_named():
            bundle, self._put_together = take_apart(
                batch, checked_images, self._channels_first, True, None
            )
        self.targets: list[Wrapper] = [bundle.image, *bundle.targets]
        if len(bundle.shape) != 4 or any(isinstance(x, Video) for x in self.targets):
            raise ValueError(
                f"{op}: it takes a batch of images, got shape {bundle.image.data.shape}"
            )
        self._count = bundle.shape[0]
        self._bare = dict(_bare_entries((), batch))
        valid: Any = self._bare.get(("valid",))
        if isinstance(valid, list | tuple):
            valid = as_array(op, "valid", valid)
        has_valid = getattr(valid, "shape", None) == (self._count,)
        self.is_real = valid.astype(bool) if has_valid else None
        self._paths = self._per_item_paths(per_item)
        self.items = [self._checked_item(path) for path in self._paths]

    @contextlib.contextmanager
    def errors_named(self) -> Iterator[None]:
        """For the checks that pipelines make too."""
        try:
            yield
        except (TypeError, ValueError) as error:
            if not str(error).startswith("Compose:"):
                raise
            raise type(error)(str(error).replace("Compose", self._op, 1)) from None

    @property
    def object_counts(self) -> list[int]:
        """How many rows an image has in each target that lists objects."""
        lists = [
            x.data.shape[1]
            for x in self.targets
            if isinstance(x, Boxes) or (isinstance(x, Keypoints) and x.data.ndim > 3)
        ]
        masks = [
            x.data.shape[1 if self._channels_first else 3] for x in self.targets if has_instances(x)
        ]
        if lists and (wrong := [count for count in masks if count not in lists]):
            raise ValueError(
                f"{self._op}: a Mask with channels has one for each object, so it needs "
                f"{lists[0]}, got {wrong[0]}. Give other channels a Mask each."
            )
        return lists + masks

    @property
    def _joined_counts(self) -> list[int]:
        """Loose keypoints are joined too, though they list no objects."""
        return self.object_counts + [
            x.data.shape[1]
            for x in self.targets
            if isinstance(x, Keypoints) and x.data.ndim == 3 and not x.flip_pairs
        ]

    def _per_item_paths(self, names: Sequence[str] | None) -> list[_Path]:
        for name in names or ():
            if not any(name in path for path in self._bare) and not is_wrapper(
                self._batch.get(name)
            ):
                raise ValueError(
                    f"{self._op}: per_item has {name!r}, but the batch has no such entry"
                )
        paths = [x for x in self._bare if set(x) & set(("labels",) if names is None else names)]
        shapes = [(self._count, count) for count in self._joined_counts]
        for path, value in self._bare.items():
            if shapes and (names is None or path in paths) and _lists_names(value):
                raise ValueError(
                    f"{self._op}: {name_of(path)} lists strings for each image, which can't be "
                    "joined. If they name objects, turn them into ids. If not, pass a per_item "
                    "that leaves it out."
                )
            if path in (*paths, ("source_size",)) or shape_of(value)[:2] not in shapes:
                continue
            if names is None:
                raise ValueError(
                    f"{self._op}: {name_of(path)} seems to have a row for each object. Name all "
                    'such entries in per_item, "labels" too. If it has not, pass a per_item that '
                    "leaves it out."
                )
            if names and "labels" in path:
                raise ValueError(
                    f"{self._op}: {name_of(path)} has a row for each object, so add it to "
                    "per_item. If it is about whole images, give it another name."
                )
        return paths

    def _checked_item(self, path: _Path) -> HostOrDevice:
        array, counts = as_array(self._op, name_of(path), self._bare[path]), self._joined_counts
        if (
            array.shape[:1] != (self._count,)
            or array.ndim < 2
            or array.shape[1] not in (counts or array.shape[1:2])
        ):
            raise ValueError(
                f"{self._op}: {name_of(path)} must have a row for each object, in shape "
                f"({self._count}, {counts[0] if counts else 'B'}, ...), got {array.shape}. If it "
                "is about whole images, pass a per_item that leaves it out."
            )
        return array

    def rebuilt(
        self, targets: Sequence[Any], items: Sequence[Array], is_real: Array, stride: int
    ) -> dict[str, Any]:
        """An entry about whole images keeps every `stride`-th row."""
        new: dict[_Path, Any] = dict(zip(self._paths, items, strict=True))
        if stride > 1:
            for path, value in self._bare.items():
                rows = (len(value),) if type(value) in (list, tuple) else shape_of(value)[:1]
                if path not in new and rows == (self._count,):
                    new[path] = value[::stride]
            if self.is_real is not None:
                new["valid",] = is_real
        return _replaced((), self._put_together(Bundle(targets[0], tuple(targets[1:]))), new)


def _lists_names(value: Any) -> bool:
    """Whether it has a list of strings for each image, as `collate` leaves them."""

    def is_names(row: Any) -> bool:
        if isinstance(row, np.ndarray):
            return row.ndim > 0 and row.dtype.kind in "US"
        return type(row) in (list, tuple) and {type(name) for name in row} == {str}

    return isinstance(value, list | tuple) and any(map(is_names, value))


def _children(entry: Any) -> tuple[dict[Any, Any], Callable[[Any], Any]] | None:
    """By name, with what makes such an entry of others. None for a target or for data."""
    if isinstance(entry, Mapping):
        return dict(entry), lambda children: dict(zip(entry, children, strict=True))
    if is_wrapper(entry) or not (hasattr(entry, "_fields") or holds_wrappers(entry)):
        return None
    structure: Any
    pairs, structure = jax.tree.flatten_with_path(entry, lambda x: x is not entry)
    named = {getattr(key, "name", i): child for i, ((key,), child) in enumerate(pairs)}
    return named, structure.unflatten


def _bare_entries(path: _Path, entry: Any) -> Iterator[tuple[_Path, Any]]:
    if node := _children(entry):
        for key, child in node[0].items():
            yield from _bare_entries((*path, key), child)
    elif path != ("image",) and not is_wrapper(entry):
        yield path, entry


def _replaced(path: _Path, entry: Any, new: Mapping[_Path, Any]) -> Any:
    if any(x[: len(path)] == path for x in new) and (node := _children(entry)):
        children, rebuild = node
        return rebuild([_replaced((*path, key), child, new) for key, child in children.items()])
    return new.get(path, entry)
