"""For collate: which entries have a row for each object, and how many rows they get."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxops._src.augment.targets.columns import Column, name_of
from jaxops._src.mistakes import warn

_WITHOUT_BOXES = ("labels", "masks")
# For other names, as many rows as boxes may be chance.
_USUAL_NAMES = (*_WITHOUT_BOXES, "label", "classes", "area", "iscrowd")


class Items:
    """`names` are the keys that the user gave, or None."""

    def __init__(self, columns: Iterable[Column], most: int | None, names: Any) -> None:
        columns = list(columns)
        self._most = most
        self._counts = [column.counts for column in columns if column.has_items]
        self._names = None if names is None else [names] if isinstance(names, str) else list(names)
        for name in self._names or ():
            if not any(name in column.path and column.counts is not None for column in columns):
                raise ValueError(f"collate: per_item has {name!r}, but no such entry has rows")

    def length_of(self, column: Column) -> int | None:
        if (counts := column.counts) is None or not self._is_per_item(column, counts):
            return None
        if self._most is None:
            if min(counts) != max(counts):
                warn("collate: without max_items, batches differ in shape, and each one compiles.")
            return max(counts)
        if max(counts) > self._most:
            raise ValueError(
                f"collate: {name_of(column.path)} of sample {np.argmax(counts)} has {max(counts)} "
                f"items, but max_items is {self._most}. Raise max_items, or choose which to keep."
            )
        return self._most

    def _is_per_item(self, column: Column, counts: list[int]) -> bool:
        name, matches = name_of(column.path), counts in self._counts
        if column.has_items:
            return True
        if self._names is not None:
            is_named = any(key in self._names for key in column.path)
            if is_named and self._counts and not matches:
                raise ValueError(
                    f"collate: {name} must have a row for each box, but the samples have {counts} "
                    f"rows and {self._counts[0]} boxes"
                )
            return is_named
        if not self._counts:
            return column.path[-1] in _WITHOUT_BOXES
        may_be_chance = len(set(counts)) == 1 and column.path[-1] not in _USUAL_NAMES
        if matches and may_be_chance and self._most not in (None, counts[0]):
            warn(
                f"collate: {name} is padded, since it has as many rows as there are boxes. That "
                "may be chance: name the entries that have a row for each box in per_item."
            )
        return matches
