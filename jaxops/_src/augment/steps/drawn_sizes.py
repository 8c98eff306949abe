"""The steps that give each image its own size, which a later step must fix."""

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.augment.program.program import Crop, ImageSpec, Program, Resize
from jaxops._src.augment.steps import checks
from jaxops._src.augment.steps.boxes import misfit_of_boxes
from jaxops._src.augment.steps.draws import QUANTILES, Draws
from jaxops._src.augment.steps.step import Chance, Step
from jaxops._src.augment.steps.variables import Variable
from jaxops._src.geometry.filters import Filter
from jaxops._src.geometry.sizes import MAX_SIDE, as_size
from jaxops._src.geometry.window import pair

_FRACTION_BITS = 8


class DrawsSize(Step):
    """Its sides are from 1 to `MAX_SIDE`."""

    _draws_size = True
    _ends_zooming = True  # A window has its zoom before any resize.
    _moves_pixels = True

    def _after(self, spec: ImageSpec) -> ImageSpec:
        if spec.is_ragged and spec.largest_size is None:
            raise checks.size_not_fixed(self._name, spec)
        return spec._replace(
            size=np.ones(2, np.int32),
            largest_size=(MAX_SIDE, MAX_SIDE),
            drawn_by=self._name,
            may_zoom_out=spec.may_zoom_out and not self._ends_zooming,
            room=self._room(spec),
        )

    def _room(self, spec: ImageSpec) -> tuple[int, int] | None:
        """A height and a width that hold any size that it draws, if any do."""
        return spec.bound

    def _side(self, name: str, value: Any) -> int:
        return checks.whole_number(self._name, name, value, 1, MAX_SIDE)


def _grown(sides: Sequence[int], factor: float) -> tuple[int, int]:
    height, width = (min(max(math.ceil(side * factor), 1), MAX_SIDE) for side in sides)
    return height, width


def _room_with_shorter(shorter: int, longer: int | None, spec: ImageSpec) -> tuple[int, int] | None:
    """With unequal sizes, an image may be of any shape."""
    if spec.is_ragged:
        return (longer, longer) if longer else None
    return _grown(spec.size, min(shorter / min(spec.size), (longer or MAX_SIDE) / max(spec.size)))


class DrawsCrop(DrawsSize):
    """Its parameter is `box`: top, left, height and width."""

    _ends_zooming = False
    _crop = Crop()

    def _emit(self, program: Program, params: Any) -> None:
        size = pair(program.spec.size)
        corner = jnp.clip(params["box"][:2], 0, size - 1)
        lengths = jnp.clip(params["box"][2:], 1, size - corner)
        program.add(self, self._crop, corner, drawn_size=lengths)

    def _misfit(self, spec: ImageSpec, params: Any) -> str | None:
        return misfit_of_boxes(self._name, spec, params["box"])


class _DrawsResize(DrawsSize):
    """Its parameter is `size`."""

    interpolation: str
    antialias: bool

    _words = 1

    def _check_filter(self) -> None:
        self._set(**Filter.checked(self._name, self.interpolation, self.antialias)._asdict())

    @abc.abstractmethod
    def _draw_size(self, draws: Draws, sides: Array) -> Array:
        """In integers, since platforms' quotients of floats differ."""

    def _least_scale(self, sides: Sequence[int]) -> float:
        """The least factor by which it resizes an image within those sides, or 0 if not known."""
        return 0

    def _sample(self, draws: Draws, spec: ImageSpec) -> Any:
        return {"size": jnp.clip(self._draw_size(draws, pair(spec.size)), 1, MAX_SIDE)}

    def _emit(self, program: Program, params: Any) -> None:
        how, spec = Filter(self.interpolation, self.antialias), program.spec
        box = jnp.concatenate([pair([0, 0]), pair(spec.size)])
        size = jnp.clip(params["size"], 1, MAX_SIDE)
        scale = 0 if spec.drawn_by else self._least_scale(spec.largest_size or spec.size)
        # Taps depend only on the ratio of two lengths. Rounding may shrink a side a little more.
        resized = int(MAX_SIDE * scale * 15 / 16)
        taps = how.most_taps(MAX_SIDE, resized) if resized else 0
        resize = Resize(how, program.clips(self.interpolation), most_taps=taps)
        program.add(self, resize, box, size, drawn_size=size)


@dataclasses.dataclass(frozen=True)
class ScaleJitter(_DrawsResize):
    """Resizes the image to fit `target_size` times a random factor. Its parameter is `size`.

    Attributes:
        target_size: `(width, height)`, which is how torchvision reads it, or an int for a square.
        scale_range: The range of the factor.
        interpolation: "bilinear", "bicubic" or "nearest-exact".
        antialias: Whether the filter widens when it shrinks the image.
    """

    target_size: Any
    scale_range: Sequence[float] = (0.1, 2.0)
    interpolation: str = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        self._check_filter()
        size = as_size(self._name, self.target_size)
        scales = checks.interval(
            self._name, "scale_range", self.scale_range, 0, MAX_SIDE / max(size)
        )
        self._set(target_size=size, scale_range=scales)

    def _room(self, spec: ImageSpec) -> tuple[int, int] | None:
        return _grown(self.target_size[::-1], self.scale_range[1])

    def _draw_size(self, draws: Draws, sides: Array) -> Array:
        width, height = self.target_size
        is_tall = height * sides[1] <= width * sides[0]
        target = jnp.where(is_tall, np.float32(height), np.float32(width)) * 2**_FRACTION_BITS
        scaled = (draws.uniform(*self.scale_range) * target).astype(jnp.int32)
        whole, fraction = jnp.divmod(scaled, 2**_FRACTION_BITS)
        products = sides * whole + (sides * fraction >> _FRACTION_BITS)
        return products // jnp.where(is_tall, sides[0], sides[1])


@dataclasses.dataclass(frozen=True)
class RandomResize(_DrawsResize):
    """Resizes the shorter side to a random length. Its parameter is `size`.

    Attributes:
        min_size: The least length.
        max_size: One more than the greatest, as in torchvision, or else equal to `min_size`.
        interpolation: "bilinear", "bicubic" or "nearest-exact".
        antialias: Whether the filter widens when it shrinks the image.
    """

    min_size: int
    max_size: int
    interpolation: str = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        self._check_filter()
        least = self._side("min_size", self.min_size)
        most = checks.whole_number(self._name, "max_size", self.max_size, least, MAX_SIDE)
        self._set(min_size=least, max_size=most)

    def _room(self, spec: ImageSpec) -> tuple[int, int] | None:
        return _room_with_shorter(self.max_size, None, spec)

    def _least_scale(self, sides: Sequence[int]) -> float:
        return self.min_size / min(sides)

    def _draw_size(self, draws: Draws, sides: Array) -> Array:
        shorter = self.min_size + draws.below(np.array([max(self.max_size - self.min_size, 1)]))
        return shorter * sides // sides.min()


@dataclasses.dataclass(frozen=True)
class RandomShortestSize(_DrawsResize):
    """Resizes the shorter side to one of some lengths. Its parameter is `size`.

    Attributes:
        min_size: The lengths, or just one.
        max_size: A limit on the longer side, which may shorten the other.
        interpolation: "bilinear", "bicubic" or "nearest-exact".
        antialias: Whether the filter widens when it shrinks the image.
    """

    min_size: Any
    max_size: int | None = None
    interpolation: str = "bilinear"
    antialias: bool = True

    def __post_init__(self) -> None:
        self._check_filter()
        if not (lengths := tuple(self._side("min_size", x) for x in np.ravel(self.min_size))):
            raise ValueError(f"{self._name}: min_size must have at least one length")
        self._set(min_size=lengths)
        if self.max_size is not None:
            self._set(max_size=self._side("max_size", self.max_size))

    def _room(self, spec: ImageSpec) -> tuple[int, int] | None:
        return _room_with_shorter(max(self.min_size), self.max_size, spec)

    def _least_scale(self, sides: Sequence[int]) -> float:
        return min(min(self.min_size) / min(sides), (self.max_size or MAX_SIDE) / max(sides))

    def _draw_size(self, draws: Draws, sides: Array) -> Array:
        shorter = draws.rows(np.array(self.min_size, np.int32), 1)
        longest = self.max_size or MAX_SIDE
        return jnp.minimum(shorter * sides // sides.min(), longest * sides // sides.max())


@dataclasses.dataclass(frozen=True)
class ResizeKeepRatio(_DrawsResize):
    """timm's: resizes the image to cover `size`, or to fit in it. Its parameter is `size`.

    With both probabilities at 0, it draws nothing and needs no key.

    Attributes:
        size: `(height, width)`, or an int for a square.
        longest: 0 to cover `size`, or 1 to fit in it.
        interpolation: "bilinear", "bicubic" or "nearest-exact".
        random_scale_prob: The probability that both sides are then scaled.
        random_scale_range: The range of that factor.
        random_scale_area: Whether the factor divides the area instead.
        random_aspect_prob: The probability that the width over the height is scaled.
        random_aspect_range: The range of that factor, drawn evenly in the logarithm.
        antialias: Whether the filter widens when it shrinks the image.
    """

    size: Any
    longest: int = 0
    interpolation: str = "bilinear"
    random_scale_prob: float = 0.0
    random_scale_range: Sequence[float] = (0.85, 1.05)
    random_scale_area: bool = False
    random_aspect_prob: float = 0.0
    random_aspect_range: Sequence[float] = (0.9, 1.11)
    antialias: bool = True

    def __post_init__(self) -> None:
        op = self._name
        self._check_filter()
        if self.longest not in (0, 1):
            raise ValueError(f"{op}: longest must be 0 or 1, got {self.longest!r:.80}")
        self._set(
            size=as_size(op, self.size),
            longest=int(self.longest),
            random_scale_area=bool(self.random_scale_area),
        )
        for chance, limits in [
            (f"random_{x}_prob", f"random_{x}_range") for x in ("scale", "aspect")
        ]:
            self._set(**{chance: checks.number(op, chance, getattr(self, chance), 0, 1)})
            self._set(**{limits: checks.interval(op, limits, getattr(self, limits), 0.01, 100)})

    @property
    def _words(self) -> int:  # type: ignore[override]
        return 4 if self.random_scale_prob or self.random_aspect_prob else 0

    def _room(self, spec: ImageSpec) -> tuple[int, int] | None:
        return self.size if self.longest and not self._words else None

    def _draw_size(self, draws: Draws, sides: Array) -> Array:
        height, width = self.size
        axis = ((height * sides[1] <= width * sides[0]) != bool(self.longest)).astype(jnp.int32)
        targets = jnp.full(2, jnp.asarray(self.size, jnp.float32)[axis])
        if self._words:
            least, most = self.random_aspect_range
            scales = np.interp(QUANTILES, (0, 1), self.random_scale_range)[:, None]
            stretches = (least * (most / least) ** QUANTILES[:, None]) ** np.array([-0.5, 0.5])
            for p, table in [
                (self.random_scale_prob, scales ** (-0.5 if self.random_scale_area else 1)),
                (self.random_aspect_prob, stretches),
            ]:
                targets *= jnp.where(draws.coin(p), draws.rows(table.astype(np.float32), 1)[0], 1)
        scaled = (jnp.minimum(targets, MAX_SIDE) * 2**_FRACTION_BITS).astype(jnp.int32)
        whole, fraction = jnp.divmod(scaled, 2**_FRACTION_BITS)
        size, rest = jnp.divmod(sides * whole + (sides * fraction >> _FRACTION_BITS), sides[axis])
        return size + (2 * rest + size % 2 > sides[axis]).astype(jnp.int32)  # Halves go to even.


@dataclasses.dataclass(frozen=True)
class RandomSizeCrop(DrawsCrop):
    """DETR's crop, whose height and width are drawn apart. Neither exceeds the image's.

    Its parameter is `box`: top, left, height and width.

    Attributes:
        min_size: The least side.
        max_size: The greatest.
    """

    min_size: int
    max_size: int

    _words = 4

    def __post_init__(self) -> None:
        least = self._side("min_size", self.min_size)
        most = checks.whole_number(self._name, "max_size", self.max_size, least, MAX_SIDE)
        self._set(min_size=least, max_size=most)

    def _sample(self, draws: Draws, spec: ImageSpec) -> Any:
        size = pair(spec.size)
        least, most = jnp.minimum(self.min_size, size), jnp.minimum(self.max_size, size)
        lengths = least + draws.below(most - least + 1)
        return {"box": jnp.concatenate([draws.below(size - lengths + 1), lengths])}


@dataclasses.dataclass(frozen=True)
class RandomZoomOut(Chance, DrawsSize):
    """Puts the image at a random place on a larger canvas, with probability `p`.

    Its parameters are `on` and `box`: the canvas's top and left, which are negative, its height
    and its width.

    Attributes:
        fill: The canvas's value, on the 0..1 scale, or one for each channel.
        side_range: The range of the factor by which both sides grow.
        p: The probability.
    """

    fill: Any = 0
    side_range: Sequence[float] = (1.0, 4.0)
    p: float | Variable = 0.5

    _words = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            fill=checks.fill(self._name, self.fill),
            side_range=checks.interval(self._name, "side_range", self.side_range, 1, MAX_SIDE),
        )

    def _after(self, spec: ImageSpec) -> ImageSpec:
        checks.per_channel(self._name, "fill", self.fill, spec)
        if not spec.may_zoom_out:
            raise ValueError(
                f"{self._name}: it can't follow a resize or a zoom whose size is drawn, until a "
                "step has fixed the size. Put it first."
            )
        return super()._after(spec)

    def _room(self, spec: ImageSpec) -> tuple[int, int] | None:
        return spec.bound and _grown(spec.bound, self.side_range[1])

    def _sample(self, draws: Draws, spec: ImageSpec) -> Any:
        chance, size = super()._sample(draws, spec), pair(spec.size)
        grown = size.astype(jnp.float32) * draws.uniform(*self.side_range)
        lengths = jnp.minimum(grown.astype(jnp.int32), MAX_SIDE)
        corner = -draws.below(jnp.maximum(lengths - size, 1))
        return {**chance, "box": jnp.concatenate([corner, lengths])}

    def _emit_when_on(self, program: Program, params: Any) -> None:
        program.check_levels(self._name, "fill", self.fill)
        size = pair(program.spec.size)
        lengths = jnp.clip(params["box"][2:], size, MAX_SIDE)
        corner = jnp.clip(params["box"][:2], size - lengths, 0)
        zoom = Crop("constant", self.fill, zooms_out=True, most_growth=self.side_range[1])
        program.add(self, zoom, corner, drawn_size=lengths)
