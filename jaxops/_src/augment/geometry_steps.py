"""The steps that crop, resize, flip and blur."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.arguments import as_int, one_of
from jaxops._src.augment.draws import QUANTILES, Draws
from jaxops._src.augment.planner import Planner
from jaxops._src.augment.step import Chance, Frame, Step
from jaxops._src.geometry.blur import as_radius
from jaxops._src.geometry.filters import Filter
from jaxops._src.geometry.resized_crop import as_pair, as_size
from jaxops._src.geometry.window import EDGES, MAX_RESIZED, MAX_SIDE, check_sides, pair

_TRIES = 10


def _by_side(function: Any, frame: Frame) -> Array:
    """`function` of the height and the width, computed in float64 on the host."""
    if not frame.is_ragged:
        return jnp.asarray(function(np.array(frame.size, float)))
    assert frame.padded_size is not None
    return jnp.asarray(function(np.arange(max(frame.padded_size) + 1.0)))[frame.size]


@dataclasses.dataclass(frozen=True)
class RandomResizedCrop(Step):
    """Resizes a random box. After ten that don't fit, it takes the largest central one.

    Its parameter is `box`: top, left, height and width.

    Attributes:
        size: The result's `(height, width)`, or an int for a square.
        scale: The range of the box's share of the area.
        ratio: The range of its width over its height, drawn evenly in the logarithm.
        interpolation: "bilinear", "bicubic" or "nearest-exact".
        antialias: Whether the filter widens when it shrinks the box.
    """

    size: Any
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: str = "bilinear"
    antialias: bool = True

    _words = 2 * _TRIES + 2

    def __post_init__(self) -> None:
        self._set(
            size=as_size(self._name, self.size),
            scale=self._range("scale", self.scale, 0),
            ratio=self._range("ratio", self.ratio, 1 / MAX_SIDE, MAX_SIDE),
            antialias=Filter.checked(self._name, self.interpolation, self.antialias).antialias,
        )

    def _after(self, frame: Frame) -> Frame:
        if frame.is_ragged and frame.padded_size is None:
            raise ValueError(
                f"{self._name}: with sizes, it can't follow Resize(int), whose results have no "
                "common size. Leave the Resize out: this step resizes anyway."
            )
        return frame._replace(size=self.size, padded_size=None)

    def _sample(self, draws: Draws, frame: Frame) -> Any:
        size, (least, most) = pair(frame.size), self.ratio
        shares = np.sqrt(np.interp(QUANTILES, (0, 1), self.scale))
        stretches = (least * (most / least) ** QUANTILES[:, None]) ** np.array([-0.5, 0.5])
        root_of_area = _by_side(lambda side: np.float32(side**0.5), frame).prod()
        sides = draws.rows(shares.astype(np.float32), _TRIES)[:, None] * root_of_area
        tries = jnp.round(sides * draws.rows(stretches.astype(np.float32), _TRIES)).astype(
            jnp.int32
        )
        fits = ((tries > 0) & (tries <= size[None])).all(1)

        tallest = _by_side(lambda width: np.int32(np.round(width / least)), frame)[1]
        widest = _by_side(lambda height: np.int32(np.round(height * most)), frame)[0]
        central = jnp.clip(jnp.stack([tallest, widest]), 1, size)
        lengths = jnp.where(fits.any(), tries[fits.argmax()], central)
        corner = jnp.where(fits.any(), draws.below(size - lengths + 1), (size - lengths) // 2)
        return {"box": jnp.concatenate([corner, lengths])}

    def _plan(self, planner: Planner, frame: Frame, params: Any, on: Array) -> None:
        how = Filter(self.interpolation, self.antialias)
        planner.resize(self._name, params["box"], self.size, how, on)


@dataclasses.dataclass(frozen=True)
class Resize(Step):
    """Resizes the whole image.

    Attributes:
        size: The result's `(height, width)`, or an int for its shorter side. With None, its longer
            side is `max_size`.
        interpolation: "bilinear", "bicubic" or "nearest-exact".
        max_size: With an int size, a limit on the longer side, which may shorten the other.
        antialias: Whether the filter widens when it shrinks the image.
    """

    size: Any
    interpolation: str = "bilinear"
    max_size: int | None = None
    antialias: bool = True

    def __post_init__(self) -> None:
        self._set(
            antialias=Filter.checked(self._name, self.interpolation, self.antialias).antialias
        )
        if self.size is not None or self.max_size is None:
            size = as_size(self._name, self.size)
            self._set(size=size if np.size(self.size) == 2 else size[0])
        if self.max_size is not None:
            self._set(max_size=as_int(self._name, "max_size", self.max_size))
            if isinstance(self.size, tuple) or not (self.size or 0) < self.max_size <= MAX_SIDE:
                raise ValueError(
                    f"Resize: max_size must be above an int size and at most {MAX_SIDE}, "
                    f"got {self.max_size} with size {self.size}"
                )

    def _after(self, frame: Frame) -> Frame:
        if isinstance(self.size, tuple):
            return frame._replace(size=self.size, padded_size=None)
        xp: Any = jnp if frame.is_ragged else np
        sides = xp.asarray(frame.size)
        if self.size is None:
            size = self.max_size * sides // sides.max()
        else:
            size = self.size * sides // sides.min()
            if self.max_size is not None:
                shrunk = xp.minimum(size, self.max_size * self.size // size.max())
                capped = xp.where(sides == sides.max(), self.max_size, shrunk)
                size = xp.where(size.max() > self.max_size, capped, size)
        if frame.is_ragged:
            most = jnp.minimum(MAX_SIDE**2 // sides, MAX_RESIZED)
            return frame._replace(size=jnp.clip(size, 1, most), padded_size=None)
        check_sides(self._name, size.tolist(), "the result")
        return frame._replace(size=tuple(np.maximum(size, 1).tolist()))

    def _plan(self, planner: Planner, frame: Frame, params: Any, on: Array) -> None:
        box = jnp.concatenate([pair([0, 0]), pair(frame.size)])
        how = Filter(self.interpolation, self.antialias)
        planner.resize(self._name, box, self._after(frame).size, how, on)


@dataclasses.dataclass(frozen=True)
class CenterCrop(Step):
    """Cuts out the middle, and pads a smaller image with zeros.

    Attributes:
        size: The result's `(height, width)`, or an int for a square.
    """

    size: Any

    def __post_init__(self) -> None:
        self._set(size=as_size(self._name, self.size))

    def _after(self, frame: Frame) -> Frame:
        return frame._replace(size=self.size, padded_size=None)

    def _plan(self, planner: Planner, frame: Frame, params: Any, on: Array) -> None:
        spare = pair(frame.size) - pair(self.size)
        half_to_even = spare // 2 + (spare % 4 == 3).astype(jnp.int32)
        corner = jnp.where(spare < 0, -(-spare // 2), half_to_even)
        pads = frame.is_ragged or np.less(frame.size, self.size).any()
        planner.crop(self._name, corner, self.size, on, "constant" if pads else None)


@dataclasses.dataclass(frozen=True)
class RandomCrop(Step):
    """Pads the image, and cuts out a random part.

    Its parameter is `corner`: top and left, which are negative in the padding.

    Attributes:
        size: The result's `(height, width)`, or an int for a square.
        padding: An int, `(sides, top and bottom)`, or `(left, top, right, bottom)`.
        pad_if_needed: Whether to pad an image that is still too small, by what it lacks on each
            side. With `sizes` it always is.
        fill: The value of constant padding, on the 0..1 scale, or one for each channel.
        padding_mode: "constant", "edge", "reflect" or "symmetric".
    """

    size: Any
    padding: Any = None
    pad_if_needed: bool = False
    fill: Any = 0
    padding_mode: str = "constant"

    _words = 2

    def __post_init__(self) -> None:
        given = 0 if self.padding is None else self.padding
        padding = [as_int(self._name, "padding", x) for x in np.ravel(given)]
        if len(padding) not in (1, 2, 4) or not all(0 <= x <= MAX_SIDE for x in padding):
            raise ValueError(
                f"RandomCrop: padding must be 1, 2 or 4 ints from 0 to {MAX_SIDE}, got {given}"
            )
        one_of(self._name, "padding_mode", self.padding_mode, EDGES)
        self._set(
            size=as_size(self._name, self.size),
            padding=tuple(padding * (4 // len(padding))),
            pad_if_needed=bool(self.pad_if_needed),
            fill=self._numbers("fill", 0 if self.fill is None else self.fill),
        )

    def _corners(self, size: Any, xp: Any) -> tuple[Any, Any, Any]:
        """The least corner and the greatest, and by how much the padded image is too small."""
        left, top, right, bottom = self.padding
        least = -np.array([top, left], np.int32)
        most = xp.asarray(size, np.int32) + np.subtract([bottom, right], self.size, dtype=np.int32)
        lack = xp.maximum(least - most, 0)
        return least - lack, most + lack, lack

    def _after(self, frame: Frame) -> Frame:
        self._check_per_channel("fill", self.fill, frame._replace(size=self.size))
        if not (frame.is_ragged or self.pad_if_needed) and self._corners(frame.size, np)[2].any():
            raise ValueError(
                f"RandomCrop: size {self.size} must fit the image, of size {frame.size}, and its "
                f"padding, {self.padding}. Set pad_if_needed=True to pad it more."
            )
        return frame._replace(size=self.size, padded_size=None)

    def _sample(self, draws: Draws, frame: Frame) -> Any:
        least, most, _ = self._corners(frame.size, jnp)
        return {"corner": least + draws.below(most - least + 1)}

    def _plan(self, planner: Planner, frame: Frame, params: Any, on: Array) -> None:
        self._check_levels("fill", self.fill, planner)
        corner = jnp.clip(params["corner"], *self._corners(frame.size, jnp)[:2])
        pads = frame.is_ragged or any(self.padding) or np.less(frame.size, self.size).any()
        planner.crop(
            self._name, corner, self.size, on, self.padding_mode if pads else None, self.fill
        )


@dataclasses.dataclass(frozen=True)
class RandomHorizontalFlip(Chance):
    """Swaps left and right with probability `p`. Its parameter is `on`."""

    p: float = 0.5

    def _plan_when(self, planner: Planner, frame: Frame, params: Any, on: Array) -> None:
        planner.flip(self._name, 1, on)


@dataclasses.dataclass(frozen=True)
class RandomVerticalFlip(Chance):
    """Swaps top and bottom with probability `p`. Its parameter is `on`."""

    p: float = 0.5

    def _plan_when(self, planner: Planner, frame: Frame, params: Any, on: Array) -> None:
        planner.flip(self._name, 0, on)


@dataclasses.dataclass(frozen=True)
class GaussianBlur(Step):
    """Blurs, with reflected edges. Its parameter is `sigma`.

    Attributes:
        kernel_size: An odd int, or `(width, height)`. Up to 33, it joins its neighbours' pass.
        sigma: In pixels: a number, or a range to draw from.
    """

    kernel_size: Any
    sigma: Any = (0.1, 2.0)

    _words = 1

    def __post_init__(self) -> None:
        sigmas = self._numbers("sigma", self.sigma, 0)
        self._set(
            kernel_size=as_pair(self._name, "kernel_size", self.kernel_size),
            sigma=self._range("sigma", sigmas * 2 if len(sigmas) == 1 else sigmas, 0),
        )
        self._radii()

    def _radii(self) -> tuple[int, int]:
        across, down = (as_radius(self._name, size) for size in self.kernel_size)
        return down, across

    def _sample(self, draws: Draws, frame: Frame) -> Any:
        return {"sigma": draws.uniform(*self.sigma)}

    def _plan(self, planner: Planner, frame: Frame, params: Any, on: Array) -> None:
        planner.blur(self._name, self._radii(), params["sigma"], on)
