"""Compose: the checks of a pipeline's inputs, and the way from a batch to one image and back."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxops._src.arguments import (
    FLOAT_DTYPES,
    ArrayLike,
    HostOrDevice,
    as_array,
    as_dtype,
    as_int,
    as_int32,
    as_real_array,
    concrete,
)
from jaxops._src.augment import runner
from jaxops._src.augment.draws import Draws, is_key, typed_key
from jaxops._src.augment.program import Canvas, Program
from jaxops._src.augment.steps import checks
from jaxops._src.augment.steps.colors import record_adjustment
from jaxops._src.augment.steps.containers import Container, Transform
from jaxops._src.augment.steps.span import Span
from jaxops._src.augment.steps.step import Step
from jaxops._src.geometry.sizes import check_sides, sides_of
from jaxops._src.image import TOP_LEVELS, Image
from jaxops._src.mistakes import FAR_ABOVE_ONE, brightest, warn, warn_of_other_layout
from jaxops._src.primitive import map_examples

_INTEGERS = tuple(dtype.name for dtype in TOP_LEVELS)


@dataclasses.dataclass(frozen=True)
class _BackToRange(Step):
    value_range: tuple[float, float]

    @property
    def _name(self) -> str:
        return "value_range"

    def _record(self, program: Program, params: Any) -> None:
        low, high = self.value_range
        record_adjustment(self, program, "normalize", -low / (high - low), 1 / (high - low))


@dataclasses.dataclass(frozen=True, repr=False)
class Compose(Container):
    """A pipeline of steps, merged into the fewest passes over memory. It is a step itself.

    Every image draws its own parameters. Steps compute in float32 on the 0..1 scale, and nothing
    is rounded to 8 bits between them.

    Attributes:
        transforms: Steps, and functions `(key, image) -> image` of one float32 image.
        dtype: The result's. By default the input's, or float32 if there is a `Normalize`.
        channel_axis: -1, 2 or 3 for channels last, and -3, 0 or 1 for channels first, with or
            without a batch axis. Inside another pipeline, this and `dtype` are that one's.
        value_range: `(low, high)`, if float images span that and not 0..1. A float result spans it
            too, unless there is a `Normalize`. Steps' arguments stay on the 0..1 scale.
    """

    transforms: Sequence[Transform]
    dtype: DTypeLike | None = dataclasses.field(default=None, kw_only=True)
    channel_axis: int = dataclasses.field(default=-1, kw_only=True)
    value_range: tuple[float, float] | None = dataclasses.field(default=None, kw_only=True)

    _takes_unequal_sizes = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(channel_axis=checks.channel_axis("Compose", self.channel_axis))
        if self.value_range is not None:
            low, high = checks.interval("Compose", "value_range", self.value_range)
            if low == high:
                raise ValueError(f"Compose: value_range must not be empty, got {(low, high)}")
            self._set(value_range=(low, high))
        for inner in (step for step in self._nested() if isinstance(step, Compose)):
            if inner._channels_first and not self._channels_first:
                raise ValueError(
                    "Compose: a step has channels first, so set channel_axis=-3 here too"
                )
            if inner.value_range not in (None, self.value_range):
                raise ValueError(
                    f"Compose: a step has value_range={inner.value_range}, so set that here too"
                )
        if self.dtype is not None:
            if as_dtype("Compose", "dtype", self.dtype) not in (*TOP_LEVELS, *FLOAT_DTYPES):
                raise TypeError(
                    f"Compose: dtype must be uint8, uint16 or a float, got {self.dtype}"
                )
            self._set(dtype=jnp.dtype(self.dtype).type)  # np.dtype(float) would equal None
            if (dtype := jnp.dtype(self.dtype)) in TOP_LEVELS and self._normalizes():
                raise TypeError(f"Compose: dtype must be a float after Normalize, got {dtype}")

    def __call__(
        self, key: Array | None, images: ArrayLike | None = None, sizes: ArrayLike | None = None
    ) -> Array:
        """Augments one image, or a batch.

        Args:
            key: A PRNG key, or one for each image. Inside `shard_map`, each shard needs its own.
                It may be None if no step draws.
            images: uint8, uint16 or float, `[H, W, C]` or `[N, H, W, C]`, or with channels first.
            sizes: Each image's true height and width, if they are padded at the bottom and right.
        """
        if images is None:
            raise TypeError("Compose: write view(key, images), with None for key if no step draws")
        if is_key(images) and not is_key(key):
            raise TypeError("Compose: the key comes first: write view(key, images)")
        array = self._checked_images(images)
        shape = self._checked_shape(array.shape)
        run = self._compiled(_sample_and_apply)
        result = run(self, self._as_keys(key, shape), array, self._as_sizes(sizes, shape))
        self._warn_of_values(array)
        return result

    def sample(
        self, key: Array | None, shape: Sequence[int], sizes: ArrayLike | None = None
    ) -> Any:
        """Draws the parameters that a call on images of `shape` would use.

        Returns:
            `{"sizes": sizes, "steps": a tuple with a dict of arrays for each step}`. For a batch,
            every array has a first axis for the images.
        """
        shape = self._checked_shape(shape)
        return self._drawn(self._as_keys(key, shape), shape, self._as_sizes(sizes, shape))

    def apply(self, params: Any, images: ArrayLike) -> Array:
        """Augments images with parameters from `sample`, which may have been edited."""
        array = self._checked_images(images)
        shape = self._checked_shape(array.shape)
        if not isinstance(params, dict) or set(params) != {"sizes", "steps"}:
            raise TypeError(f"Compose: params must come from sample, got {params!r:.80}")
        sizes = self._as_sizes(params["sizes"], shape)
        expected = jax.eval_shape(lambda: self.sample(jax.random.key(0), shape, sizes))
        steps = _as_params(params["steps"], expected["steps"])
        result = self._compiled(_apply)(self, {"sizes": sizes, "steps": steps}, array)
        self._warn_of_values(array)
        if sizes is None:
            self._warn_of_misfit(steps, shape)
        return result

    def explain(
        self, shape: Sequence[int], dtype: DTypeLike = jnp.uint8, *, sizes: bool = False
    ) -> str:
        """The plan for such images, with a line for each pass. `sizes` says they are padded."""
        shape = self._checked_shape(shape)[-3:]
        if self.value_range is not None and dtype is jnp.uint8:
            dtype = jnp.float32  # The default can't be meant.
        lines: list[str] = []

        def plan(image: Array) -> None:
            self._checked_images(image)
            size = self._as_sizes(sides_of(shape, self._channels_first) if sizes else None, shape)
            program = self._program(self.sample(jax.random.key(0), shape, size), image)
            lines.append(runner.explain(program, self._result_dtype(image)))

        jax.eval_shape(plan, jax.ShapeDtypeStruct(shape, as_dtype("Compose", "dtype", dtype)))
        return lines[0]

    @property
    def _channels_first(self) -> bool:
        return self.channel_axis == -3

    def _compiled(self, run: Callable[..., Array]) -> Callable[..., Array]:
        """Makes an eager call one program, unless that would freeze the state of a function."""
        if any(step._runs_user_code or step._draws_with_user_code for step in self._nested()):
            return run
        return jax.jit(run, static_argnums=0, inline=True)

    def _normalizes(self) -> bool:
        return any(step._leaves_unit_scale for step in self._nested())

    def _word_count(self) -> int:
        return sum(step._words for step in self._nested())

    def _drawn(self, key: Array, shape: tuple[int, ...], sizes: HostOrDevice | None) -> Any:
        if any(step._draws_with_user_code for step in self._nested()):
            return _sample(self, key, shape, sizes)
        return jax.jit(_sample, static_argnums=(0, 2), inline=True)(self, key, shape, sizes)

    def _checked_images(self, images: ArrayLike) -> HostOrDevice:
        picture = Image("Compose", images, _INTEGERS)
        if self.value_range is not None and picture.dtype in TOP_LEVELS:
            raise TypeError(
                f"Compose: value_range is for float images, got {picture.dtype}, whose levels "
                "stand for 0..1. For a result on another scale, end with a Normalize."
            )
        if len(picture.shape) in (3, 4):
            warn_of_other_layout("Compose", picture.shape, self._channels_first)
        return picture.array

    def _warn_of_values(self, images: HostOrDevice) -> None:
        # uint16 often holds fewer bits, which a Normalize with a mean of 0 stretches to 0..1.
        warnings = self._span_after(Span(high=float(images.dtype != np.uint16))).warnings
        # Looking at the images waits for the device, so only if their scale could matter.
        if not warnings and self.value_range is None and self._span_after(Span(0, 255)).warnings:
            peak = brightest(images)
            if peak is not None and peak > FAR_ABOVE_ONE:
                warnings = self._span_after(Span(0, peak)).warnings
        for warning in warnings:
            warn(warning)

    def _warn_of_misfit(self, steps: Any, shape: tuple[int, ...]) -> None:
        known = jax.tree.map(concrete, steps)
        if len(jax.tree.leaves(known)) < len(jax.tree.leaves(steps)):
            return
        if misfit := self._misfit(self._canvas(shape, None), {"steps": known}):
            warn(f"Compose: {misfit}. Were the parameters sampled for another shape?")

    def _as_keys(self, key: Any, shape: tuple[int, ...]) -> Array:
        if key is None:
            if drawing := next((step for step in self._nested() if step._words), None):
                raise TypeError(
                    f"Compose: key must be a JAX PRNG key, since {drawing._name} draws, got None"
                )
            return jax.random.key(0)
        if not is_key(key):
            raise TypeError(
                f"Compose: key must be a JAX PRNG key, as in view(key, images), got {key!r:.80}"
            )
        key = typed_key(key)
        if key.shape not in [(), shape[:-3]]:
            raise ValueError(
                f"Compose: key must be one key, or one for each image of {shape}, "
                f"got shape {key.shape}"
            )
        return key

    def _checked_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        if np.ndim(shape) != 1 or len(shape) not in (3, 4) or 0 in tuple(shape)[-3:]:
            axes = "C, H, W" if self._channels_first else "H, W, C"
            raise ValueError(
                f"Compose: images must have shape [{axes}] or [N, {axes}], with at least one "
                f"value each, got {shape!r:.80}"
            )
        *batch, _, _, _ = shape
        shape = (*batch, *(as_int("Compose", "shape", size) for size in shape[-3:]))
        check_sides("Compose", sides_of(shape, self._channels_first))
        return shape

    def _as_sizes(self, sizes: ArrayLike | None, shape: tuple[int, ...]) -> HostOrDevice | None:
        if sizes is None:
            return None
        if (given := as_array("Compose", "sizes", sizes)).ndim > len(shape) - 2:
            raise ValueError(
                f"Compose: the third argument is sizes, of shape {(*shape[:-3], 2)}, got shape "
                f"{given.shape}. For masks, draw params = view.sample(key, images.shape), and "
                "apply them to the images and, with a pipeline of their own, to the masks."
            )
        array, sides = (
            as_int32("Compose", "sizes", given),
            sides_of(shape, self._channels_first),
        )
        if array.shape != (*shape[:-3], 2):
            raise ValueError(
                f"Compose: sizes must have shape {(*shape[:-3], 2)}, a height and a width for each "
                f"image of {shape}, got shape {array.shape}"
            )
        known = concrete(array)
        if known is not None and (wrong := ((known < 1) | (known > sides)).any(-1)).any():
            raise ValueError(
                f"Compose: sizes must be from 1 to the padded size, {sides}, got {known[wrong][0]}"
            )
        return array

    def _canvas(self, shape: tuple[int, ...], size: Array | None) -> Canvas:
        sides = sides_of(shape, self._channels_first)
        canvas = Canvas(sides, shape[self.channel_axis], self._channels_first)
        if size is None:
            return canvas
        return canvas._replace(size=jnp.clip(size, 1, np.array(sides, np.int32)), padded_size=sides)

    def _result_dtype(self, image: Array) -> np.dtype:
        default = jnp.float32 if self._normalizes() else image.dtype
        return jax.dtypes.canonicalize_dtype(default if self.dtype is None else self.dtype)

    def _program(self, params: Any, image: Array) -> Program:
        value_range = None if self.value_range == (0, 1) else self.value_range
        program = Program(self._canvas(image.shape, params["sizes"]), image.dtype, value_range)
        self._record(program, params)
        if value_range and not (self._normalizes() or self._result_dtype(image) in TOP_LEVELS):
            _BackToRange(value_range)._record(program, {})
        return program


def _as_params(steps: Any, expected: Any) -> Any:
    """The steps' parameters in the dtypes that they are drawn in."""

    def checked(path: Any, like: jax.ShapeDtypeStruct, value: Any) -> HostOrDevice:
        name = f"params['steps']{jax.tree_util.keystr(path)}"
        convert = {"i": as_int32, "f": as_real_array}.get(like.dtype.kind, as_array)
        array = convert("Compose", name, value)
        if array.shape != like.shape:
            raise ValueError(f"Compose: {name} must have shape {like.shape}, got {array.shape}")
        return array.astype(like.dtype)

    try:
        jax.tree.map(lambda *_: None, expected, steps)
    except ValueError as error:
        raise ValueError(f"Compose: params must be this pipeline's, but: {error!s:.200}") from None
    return jax.tree.map_with_path(checked, expected, steps)


def _sample(view: Compose, key: Array, shape: tuple[int, ...], sizes: Any) -> Any:
    def one_image(key: Array, size: Array | None) -> Any:
        canvas = view._canvas(shape, size)
        if size is not None and (last := view._after(canvas)).is_ragged:
            raise checks.size_not_fixed("no step", last)
        # One draw for all the steps: each more would add a hash to compile.
        words = jax.random.bits(key, (view._word_count(),), jnp.uint32)
        return {"sizes": size, **view._sample(Draws(words), canvas)}

    keys = key if key.shape == shape[:-3] else jax.random.split(key, shape[0])
    return map_examples(one_image, len(shape) - 3, keys, sizes)


def _apply(view: Compose, params: Any, images: Array) -> Array:
    def one_image(image: Array, own: Any) -> Array:
        image = jnp.asarray(image)
        program = view._program(own, image)
        return runner.run(program, image, own["sizes"], view._result_dtype(image))

    return map_examples(one_image, images.ndim - 3, images, params)


def _sample_and_apply(view: Compose, key: Array, images: Array, sizes: Array | None) -> Array:
    return _apply(view, view._drawn(key, images.shape, sizes), images)
