"""What a pipeline asks of a step, and the checks of steps' arguments."""

import abc
import math
import numbers
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import Array
from jax.core import Tracer

from jaxops._src.augment.draws import Draws
from jaxops._src.augment.planner import Planner
from jaxops._src.image import check_levels


class Frame(NamedTuple):
    """The images that reach a step.

    Attributes:
        size: Their height and width. For images of unequal sizes, one's own, as an array.
        padded_size: For those, the height and width of their array.
    """

    size: Any
    channels: int
    channels_first: bool
    padded_size: tuple[int, int] | None = None

    @property
    def is_ragged(self) -> bool:
        return not isinstance(self.size, tuple)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.channels, *self.size) if self.channels_first else (*self.size, self.channels)


class Step(abc.ABC):
    """A frozen dataclass that draws parameters for one image, and tells the planner what to do."""

    _words = 0  # how many random words `_sample` takes

    def __call__(self, *args: Any, **kwargs: Any) -> Array:
        raise TypeError(f"{self._name}: a step runs in a pipeline: call Compose([step]) instead")

    def _after(self, frame: Frame) -> Frame:
        """The images that the step gives. Raises if it can't work on these."""
        return frame

    def _sample(self, draws: Draws, frame: Frame) -> Any:
        return {}

    @abc.abstractmethod
    def _plan(self, planner: Planner, frame: Frame, params: Any, on: Array) -> None:
        """Where `on` is false, the image must stay as it is."""

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _set(self, **fields: Any) -> None:
        """Stores the checked, hashable form of arguments."""
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    def _concrete(self, name: str, value: Any) -> np.ndarray:
        if isinstance(value, Tracer):
            raise TypeError(
                f"{self._name}: {name} must not be traced. To vary a step inside jit, edit the "
                "parameters that Compose.sample draws, and pass them to Compose.apply."
            )
        return np.asarray(value)

    def _number(self, name: str, value: Any, least: float, most: float = math.inf) -> float:
        if isinstance(value, np.ndarray | Array) and value.ndim == 0:
            value = self._concrete(name, value).item()
        if isinstance(value, bool) or not isinstance(value, numbers.Real):
            raise TypeError(f"{self._name}: {name} must be a number, got {value!r:.80}")
        if not (least <= float(value) <= most and math.isfinite(value)):
            limits = f" and from {least} to {most}" if most < math.inf else f" and at least {least}"
            raise ValueError(
                f"{self._name}: {name} must be finite{limits * (least > -math.inf)}, got {value}"
            )
        return float(value)

    def _numbers(
        self, name: str, value: Any, least: float = -math.inf, most: float = math.inf
    ) -> tuple[float, ...]:
        values = (
            value if isinstance(value, Sequence) else self._concrete(name, value).ravel().tolist()
        )
        return tuple(self._number(name, x, least, most) for x in values)

    def _range(
        self, name: str, value: Any, least: float, most: float = math.inf
    ) -> tuple[float, float]:
        values = self._numbers(name, value, least, most)
        if len(values) != 2 or values[0] > values[1]:
            raise ValueError(f"{self._name}: {name} must be a pair (low, high), got {value!r:.80}")
        return values[0], values[1]

    def _check_per_channel(self, name: str, values: Sequence[float], frame: Frame) -> None:
        if len(values) not in (1, frame.channels):
            raise ValueError(
                f"{self._name}: {name} must have one value or one for each channel, got "
                f"{len(values)} for images of shape {frame.shape}. Is channel_axis right?"
            )

    def _check_levels(self, name: str, values: Sequence[float], planner: Planner) -> None:
        if planner.is_bytes:
            check_levels(self._name, name, values)


class Chance(Step):
    """A step that happens with probability `p`. Among its parameters is the coin, `on`."""

    p: float
    _words = 1

    def __post_init__(self) -> None:
        self._set(p=self._number("p", self.p, 0, 1))

    def _sample(self, draws: Draws, frame: Frame) -> Any:
        return {"on": draws.coin(self.p)}

    def _plan(self, planner: Planner, frame: Frame, params: Any, on: Array) -> None:
        self._plan_when(planner, frame, params, on & params["on"])

    @abc.abstractmethod
    def _plan_when(self, planner: Planner, frame: Frame, params: Any, on: Array) -> None:
        """Like `_plan`, with the coin already in `on`."""
