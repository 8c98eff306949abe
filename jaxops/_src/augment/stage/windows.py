"""Folds a stage's flips, crops and resizes into one window, and chooses an image's route."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.augment.program.program import Crop, Flip, Instruction, Resize, Traced, where
from jaxops._src.augment.stage.parameters import Chosen, Variants
from jaxops._src.augment.stage.parts.read import Route
from jaxops._src.augment.stage.spec import FLOAT32
from jaxops._src.geometry.filters import NEAREST
from jaxops._src.geometry.sizes import sides_of
from jaxops._src.geometry.window import Window, pair

_COPY = (NEAREST, False)


class Source(NamedTuple):
    """An array that a stage may read its image from.

    Attributes:
        is_written: Whether this image is in it. Of several sources, the last such one counts.
        true_size: The image's own height and width, in an array that is padded.
        done: The number of the last instruction that a prelude has run for this image, or -1.
    """

    image: Array
    is_written: Array | None = None
    value_range: tuple[float, float] | None = None
    true_size: Array | None = None
    done: Array | None = None


class WindowBuilder:
    """`placement` is the window on a warp's result."""

    def __init__(self, source: Source, size: tuple[int, int], stage_is_on: Array | None) -> None:
        self.placement = self._window = Window.whole(size)
        if source.true_size is not None:
            self._window = Window.whole(jnp.clip(source.true_size, 0, pair(size)))
        self._stage_is_on, self._has_box = stage_is_on, False
        self._filters, self._edges, self._fills = Variants(), Variants(), Chosen()

    def add(self, instruction: Instruction, traced: Traced, on: Any, is_unwarped: Any) -> None:
        """`is_unwarped` is None unless the instruction follows a warp."""
        values, size, new_size, _ = traced
        match instruction.operation:
            case Flip(side):
                self._move(lambda x: x.flipped(np.arange(2) == side, size), on, is_unwarped)
            case Crop(edge=None):
                self._move(lambda x: x.cropped(values[0]), on, is_unwarped)
            case Crop(_, fill, zooms_out=True):
                self._reframe(jnp.concatenate([values[0], new_size]), size, new_size, on, False)
                if any(fill):
                    self._fills.choose("surround", np.array(fill, FLOAT32), on)
                    self._fills.setdefault("fill", np.zeros(1, FLOAT32))
            case Crop(edge, fill):
                self._move(lambda x: x.padded(size).cropped(values[0]), on)
                self._edges.choose(edge, on)
                if edge == "constant" and any(fill):
                    self._fills.choose("fill", np.array(fill, FLOAT32), on)
            case Resize(how, clip):
                self._reframe(values[0], size, values[1], on, instruction.before is None)
                if not (on is None or on is self._stage_is_on or self._filters.variants):
                    self._filters.choose(_COPY, None)  # for the images that draw no resize
                self._filters.choose((how, clip), on)

    def built(self, sources: Sequence[Source]) -> tuple[tuple[Route, ...], dict[str, Any]]:
        filters = self._filters.variants or [_COPY]
        edges = self._edges.variants or ["constant"]
        ways = itertools.product(range(len(sources)), filters, edges)
        routes = tuple(Route(source, how, clip, edge) for source, (how, clip), edge in ways)
        source: Any = np.int32(0)
        for i, later in enumerate(sources[1:], 1):
            source = where(later.is_written, np.int32(i), source)
        route = (source * len(filters) + self._filters.index) * len(edges) + self._edges.index
        on = self._stage_is_on
        route = where(on, route, -1) if len(routes) > 1 or on is not None else None
        return routes, {"window": self._window, "route": route, **self._fills}

    def _move(self, change: Callable[[Window], Window], on: Any, is_unwarped: Any = None) -> None:
        """After a warp, a flip or a crop moves the warp's result, and not what the warp sees."""
        if is_unwarped is not None:
            self.placement = where(on, change(self.placement), self.placement)
            on = is_unwarped if on is None else on & is_unwarped
        self._window = where(on, change(self._window), self._window)

    def _reframe(self, box: Array, size: Any, new_size: Any, on: Any, is_size_open: bool) -> None:
        """Until the size is fixed, an image may get a box within an earlier one."""
        window = self._window.resized_crop(box, size, new_size)
        if is_size_open and self._has_box:
            window = window.within(self._window)
        self._window, self._has_box = where(on, window, self._window), True


def most_taps(
    instructions: Sequence[Instruction], shape: tuple[int, ...], channels_first: bool
) -> int:
    """Of any resize of a source with that shape, or 0 if one may have any number."""
    counts, growth = [0], 1.0
    for each in instructions:
        if isinstance(each.operation, Crop):
            growth = max(growth, each.operation.most_growth)
        elif isinstance(each.operation, Resize):
            if each.after is None:
                if not each.operation.most_taps:
                    return 0
                counts.append(each.operation.most_taps)
                continue
            sides = sides_of(each.before or shape, channels_first)
            longest = (math.ceil(side * (1 if each.before else growth)) for side in sides)
            new_sides = [
                each.operation.shorter_side or side for side in sides_of(each.after, channels_first)
            ]
            counts += map(each.operation.filter.most_taps, longest, new_sides)
    return max(counts)
