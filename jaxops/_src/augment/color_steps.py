"""The steps that change colours. Their arithmetic is that of the colour ops."""

import dataclasses
import itertools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.arguments import one_of
from jaxops._src.augment.draws import Draws
from jaxops._src.augment.planner import Planner
from jaxops._src.augment.step import Chance, Frame, Step
from jaxops._src.color.ops import CONVENTIONS, jitter_steps
from jaxops._src.color.step_list import Step as ColorStep
from jaxops._src.image import check_levels

_AMOUNTS = ("brightness", "contrast", "saturation", "hue")
_FILTER_ROUNDING = 1e-6
_ORDERS = np.array(list(itertools.permutations(range(len(_AMOUNTS)))), np.int32)


def _recolor(planner: Planner, name: str, kind: str, on: Array, *parameters: Any) -> None:
    planner.recolor(name, [ColorStep(kind)], parameters, jnp.zeros(1, jnp.int32), on)


def _rgb_or_grey(name: str, frame: Frame) -> Frame:
    if frame.channels not in (1, 3):
        raise ValueError(
            f"{name}: images must have 1 or 3 channels, got {frame.channels} in shape "
            f"{frame.shape}. Is channel_axis right?"
        )
    return frame


@dataclasses.dataclass(frozen=True)
class ColorJitter(Step):
    """Changes brightness, contrast, saturation and hue in a random order, as `color_jitter` does.

    Each amount is None, a range to draw from, or a number x for the range from 1 - x (but not below
    0) to 1 + x. Its parameters are the amounts that can change anything, by name, and `order`.

    Attributes:
        brightness: A factor. Under "tf" it is added, and x means from -x to x.
        contrast: A factor.
        saturation: A factor.
        hue: In turns, within ±0.5. x means from -x to x.
        convention: "torchvision" or "tf".
    """

    brightness: Any = None
    contrast: Any = None
    saturation: Any = None
    hue: Any = None
    convention: str = "torchvision"

    _words = len(_AMOUNTS) + 1

    def __post_init__(self) -> None:
        one_of(self._name, "convention", self.convention, tuple(CONVENTIONS))
        for name in _AMOUNTS:
            if (value := getattr(self, name)) is None:
                continue
            is_added = name == "hue" or (name == "brightness" and self.convention == "tf")
            most = 0.5 if name == "hue" else math.inf
            neutral, least = (0, -most) if is_added else (1, 0)
            if np.ndim(value) == 0:
                (spread,) = self._numbers(name, value, 0, most)
                value = max(neutral - spread, least), neutral + spread
            limits = self._range(name, value, least, most)
            self._set(**{name: None if limits == (neutral, neutral) else limits})

    def _ranges(self) -> dict[str, tuple[float, float]]:
        return {name: getattr(self, name) for name in _AMOUNTS if getattr(self, name)}

    def _after(self, frame: Frame) -> Frame:
        return _rgb_or_grey(self._name, frame)

    def _sample(self, draws: Draws, frame: Frame) -> Any:
        amounts = {name: draws.uniform(*limits) for name, limits in self._ranges().items()}
        return {**amounts, "order": draws.rows(_ORDERS, 1)[0]}

    def _plan(self, planner: Planner, frame: Frame, params: Any, on: Array) -> None:
        if self.convention == "tf" and self.brightness:
            self._check_levels("brightness", self.brightness, planner)
        if not (used := [_AMOUNTS.index(name) for name in self._ranges()]):
            return
        # The order of all four, cut down to those in use.
        turns = np.arange(len(_AMOUNTS), dtype=np.int32)[None]
        is_at = params["order"][None] == np.array(used, np.int32)[:, None]
        turn_of = jnp.where(is_at, turns, turns.size).min(1)
        ranks = (turn_of[None] < turn_of[:, None]).sum(1, dtype=jnp.int32)
        places = turns[:, : len(used)]
        order = jnp.where((ranks[None] == places.T) & is_at.any(1)[None], places, -1).max(1)
        steps = [jitter_steps(self._name, self.convention)[i] for i in used]
        planner.recolor(self._name, steps, [params[_AMOUNTS[i]] for i in used], order, on)


@dataclasses.dataclass(frozen=True)
class RandomGrayscale(Chance):
    """Sets every channel to the grey with probability `p`. Its parameter is `on`."""

    p: float = 0.1

    def _after(self, frame: Frame) -> Frame:
        return _rgb_or_grey(self._name, frame)

    def _plan_when(self, planner: Planner, frame: Frame, params: Any, on: Array) -> None:
        _recolor(planner, self._name, "grayscale", on)


@dataclasses.dataclass(frozen=True)
class RandomSolarize(Chance):
    """Turns values from `threshold` up into 1 - x, with probability `p`. Its parameter is `on`.

    Attributes:
        threshold: On the 0..1 scale, for uint8 images too.
    """

    threshold: float
    p: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(threshold=self._number("threshold", self.threshold, -math.inf))
        check_levels(self._name, "threshold", max(self.threshold, 0))

    def _plan_when(self, planner: Planner, frame: Frame, params: Any, on: Array) -> None:
        # A flat area of bytes may lie at the threshold, where a filter's rounding would speckle it.
        slack = _FILTER_ROUNDING * planner.is_bytes
        _recolor(planner, self._name, "solarize", on, self.threshold - slack)


@dataclasses.dataclass(frozen=True)
class Normalize(Step):
    """Computes `(image - mean) / std`.

    Attributes:
        mean: On the 0..1 scale, for uint8 images too: a number, or one for each channel.
        std: Like `mean`; not zero.
        inplace: Has no effect. torchvision takes it.
    """

    mean: Any
    std: Any
    inplace: bool = False

    def __post_init__(self) -> None:
        self._set(mean=self._numbers("mean", self.mean), std=self._numbers("std", self.std))
        if 0 in self.std:
            raise ValueError(f"Normalize: std must not be zero, got {self.std}")

    def _after(self, frame: Frame) -> Frame:
        self._check_per_channel("mean", self.mean, frame)
        self._check_per_channel("std", self.std, frame)
        return frame

    def _plan(self, planner: Planner, frame: Frame, params: Any, on: Array) -> None:
        self._check_levels("mean", self.mean, planner)
        self._check_levels("std", self.std, planner)
        _recolor(planner, self._name, "normalize", on, np.squeeze(self.mean), np.squeeze(self.std))
