"""For collate: which entries have a row for each object, and how many rows they get."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxops._src.augment.targets.columns import Column, name_of

_USUAL_NAMES = ("labels", "masks")


class Items:
    """`names` are the keys that the user gave, or None."""

    def __init__(self, columns: Iterable[Column], most: int | None, names: Any) -> None:
        columns = list(columns)
        self._most = most
        self._counts = [column.counts for column in columns if column.has_items]
        self._names = (
            _USUAL_NAMES if names is None else [names] if isinstance(names, str) else list(names)
        )
        for name in self._names if names is not None else ():
            if not any(name in column.path and column.counts is not None for column in columns):
                raise ValueError(f"collate: per_item has {name!r}, but no such entry has rows")

    def length_of(self, column: Column) -> int | None:
        if (counts := column.counts) is None or not self._is_per_item(column, counts):
            return None
        if self._most is None:
            if min(counts) != max(counts):
                warnings.warn(
                    "collate: without max_items, batches differ in shape, and each one compiles.",
                    stacklevel=1,
                )
            return max(counts)
        if max(counts) > self._most:
            raise ValueError(
                f"collate: {name_of(column.path)} of sample {np.argmax(counts)} has {max(counts)} "
                f"items, but max_items is {self._most}. Raise max_items, or choose which to keep."
            )
        return self._most

    def _is_per_item(self, column: Column, counts: list[int]) -> bool:
        if column.has_items:
            return True
        is_named = any(key in self._names for key in column.path)
        if is_named and self._counts and counts not in self._counts:
            raise ValueError(
                f"collate: {name_of(column.path)} must have a row for each box, but the samples "
                f"have {counts} rows and {self._counts[0]} boxes. If it is not about the boxes, "
                "pass a per_item that leaves it out."
            )
        return is_named
