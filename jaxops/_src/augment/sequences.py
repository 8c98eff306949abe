"""The steps that hold others: a sequence of steps, RandomApply, and a user's function."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from jaxops._src.augment.draws import Draws
from jaxops._src.augment.planner import Planner
from jaxops._src.augment.step import Frame, Step
from jaxops._src.geometry.window import check_sides, sides_of

Transform: TypeAlias = Step | Callable[[Array, Array], Array]

_KEY_TYPE, _KEY_WORDS = "threefry2x32", 2


@dataclasses.dataclass(frozen=True)
class Function(Step):
    """A user's `(key, image) -> image`. Its parameter is `key`, as data."""

    function: Callable[[Array, Array], Array]

    _words = _KEY_WORDS

    @property
    def _name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def _call(self, words: Array, image: Array) -> Array:
        result = self.function(jax.random.wrap_key_data(words, impl=_KEY_TYPE), image)
        if not isinstance(result, Array) or not jnp.issubdtype(result.dtype, jnp.floating):
            got = getattr(result, "dtype", type(result).__name__)
            raise TypeError(f"{self._name}: a step must return a JAX array of floats, got {got}")
        if result.ndim != 3 or result.size == 0:
            raise ValueError(
                f"{self._name}: a step must return one image, got shape {result.shape}"
            )
        return result.astype(jnp.float32)

    def _after(self, frame: Frame) -> Frame:
        words = jax.ShapeDtypeStruct((_KEY_WORDS,), jnp.uint32)
        shape = jax.eval_shape(
            self._call, words, jax.ShapeDtypeStruct(frame.shape, "float32")
        ).shape
        size = sides_of(shape, frame.channels_first)
        check_sides(self._name, size, "the result")
        return frame._replace(size=size, channels=shape[0 if frame.channels_first else 2])

    def _sample(self, draws: Draws, frame: Frame) -> Any:
        return {"key": draws.words(_KEY_WORDS)}

    def _plan(self, planner: Planner, frame: Frame, params: Any, on: Array) -> None:
        def run(image: Array) -> Array:
            result = self._call(params["key"], image)
            return jnp.where(on, result, image) if result.shape == image.shape else result

        planner.call(self._name, run)


class Steps(Step):
    """Runs `transforms` in turn. Its parameter is `steps`, a tuple of theirs."""

    transforms: Sequence[Transform]

    def __post_init__(self) -> None:
        if not isinstance(self.transforms, Sequence):
            raise TypeError(
                f"{self._name}: transforms must be a list of steps, got {self.transforms!r:.80}"
            )
        self._set(transforms=tuple(self.transforms))
        for i, step in enumerate(self.transforms):
            is_function = (
                callable(step) and isinstance(step, Hashable) and not isinstance(step, type)
            )
            if not (isinstance(step, Step) or is_function):
                raise TypeError(
                    f"{self._name}: transforms[{i}] must be an instance of a step, or a hashable "
                    f"function (key, image) -> image, got {step!r:.80}"
                )

    def _steps(self) -> list[Step]:
        return [step if isinstance(step, Step) else Function(step) for step in self.transforms]

    def _nested(self) -> Iterator[Step]:
        """Every step at any depth, each before those that it holds."""
        for step in self._steps():
            yield step
            if isinstance(step, Steps):
                yield from step._nested()

    def _with_frames(self, frame: Frame) -> Iterator[tuple[Step, Frame]]:
        for step in self._steps():
            after = step._after(frame)
            yield step, frame
            frame = after

    def _after(self, frame: Frame) -> Frame:
        for step in self._steps():
            frame = step._after(frame)
        return frame

    def _sample(self, draws: Draws, frame: Frame) -> Any:
        return {"steps": tuple(step._sample(draws, its) for step, its in self._with_frames(frame))}

    def _plan(self, planner: Planner, frame: Frame, params: Any, on: Array) -> None:
        for (step, its), own in zip(self._with_frames(frame), params["steps"], strict=True):
            step._plan(planner, its, own, on)


@dataclasses.dataclass(frozen=True)
class RandomApply(Steps):
    """Runs all of `transforms`, or none, with probability `p`. Each must keep the shape.

    Its parameters are the coin, `on`, and `steps`, a tuple of theirs.
    """

    transforms: Sequence[Transform]
    p: float = 0.5

    _words = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(p=self._number("p", self.p, 0, 1))

    def _after(self, frame: Frame) -> Frame:
        for step in self._nested():
            if not isinstance(step, Steps) and (shape := step._after(frame).shape) != frame.shape:
                raise ValueError(
                    f"RandomApply: its steps must keep the shape, but {step._name} turns "
                    f"{frame.shape} into {shape}"
                )
        return frame

    def _sample(self, draws: Draws, frame: Frame) -> Any:
        return {"on": draws.coin(self.p), **super()._sample(draws, frame)}

    def _plan(self, planner: Planner, frame: Frame, params: Any, on: Array) -> None:
        super()._plan(planner, frame, params, on & params["on"])
