"""Letterbox."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxops._src.augment.program.program import Crop, ImageSpec, Program, Resize
from jaxops._src.augment.steps import checks
from jaxops._src.augment.steps.step import Step
from jaxops._src.geometry.filters import Filter
from jaxops._src.geometry.sizes import as_size
from jaxops._src.geometry.window import pair

GREY = 114 / 255  # YOLO's


@dataclasses.dataclass(frozen=True)
class Letterbox(Step):
    """Resizes the image to fit `size` with its proportions, and pads the rest. It draws nothing.

    Attributes:
        size: The result's `(height, width)`, or an int for a square.
        fill: The value of the padding, on the 0..1 scale, or one for each channel.
        scale_up: Whether an image that fits already is enlarged.
        center: Whether the image lies in the middle, and not in the top left corner.
        interpolation: "bilinear", "bicubic" or "nearest-exact".
        antialias: Whether the filter widens when it shrinks the image. YOLO's and `Mosaic`'s don't.
    """

    size: Any
    fill: Any = GREY
    _: dataclasses.KW_ONLY
    scale_up: bool = True
    center: bool = True
    interpolation: str = "bilinear"
    antialias: bool = False

    _leaves_size_open = False
    _moves_pixels = True

    def __post_init__(self) -> None:
        self._set(
            size=as_size(self._name, self.size),
            fill=checks.fill(self._name, self.fill),
            scale_up=bool(self.scale_up),
            center=bool(self.center),
            **Filter.checked(self._name, self.interpolation, self.antialias)._asdict(),
        )

    def _after(self, spec: ImageSpec) -> ImageSpec:
        if spec.is_ragged and spec.largest_size is None:
            raise checks.size_not_fixed(self._name, spec)
        checks.per_channel(self._name, "fill", self.fill, spec._replace(size=self.size))
        return spec.resized(self.size)

    def _fitted(self, sides: Any, xp: Any) -> Any:
        """In integers, since platforms' quotients of floats differ. Halves go to even."""
        room = np.array(self.size, np.int32)
        is_tall = room[0] * sides[1] <= room[1] * sides[0]
        new, old = (xp.where(is_tall, x[0], x[1]) for x in (room, sides))
        size, rest = xp.divmod(sides * new, old)
        size = xp.maximum(size + (2 * rest + size % 2 > old).astype(np.int32), 1)
        return size if self.scale_up else xp.minimum(size, sides)

    def _most_taps(self, how: Filter, largest: tuple[int, int]) -> int:
        """Rounding the shorter side may shrink it a little more than the longer."""
        pairs = zip(largest, self.size, strict=True)
        return max(how.most_taps(old + old // 16 * (old > new), new) for old, new in pairs)

    def _emit(self, program: Program, params: Any) -> None:
        program.check_levels(self._name, "fill", self.fill)
        spec = program.spec
        if spec.is_ragged:
            size = self._fitted(pair(spec.size), jnp)
        else:
            size = tuple(self._fitted(np.array(spec.size), np).tolist())
        how = Filter(self.interpolation, self.antialias)
        taps = self._most_taps(how, spec.largest_size) if spec.largest_size else 0
        resize = Resize(how, program.clips(self.interpolation), most_taps=taps)
        whole = jnp.concatenate([pair([0, 0]), pair(spec.size)])
        program.add(self, resize, whole, size, after=spec.resized(size))
        corner = -((pair(self.size) - pair(size)) // 2) * int(self.center)
        program.add(self, Crop("constant", self.fill), corner, after=spec.resized(self.size))
