"""Compose, and the way from a batch to one image and back."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxops._src.arguments import (
    FLOAT_DTYPES,
    LAST_AXIS,
    ArrayLike,
    HostOrDevice,
    as_dtype,
    is_concrete,
)
from jaxops._src.augment import application, inputs, runner
from jaxops._src.augment.draws import Draws
from jaxops._src.augment.folding import fold_resizes
from jaxops._src.augment.form import FLOAT32
from jaxops._src.augment.keys import key_of_shard, random_words
from jaxops._src.augment.program import Canvas, Program
from jaxops._src.augment.steps import checks
from jaxops._src.augment.steps.colors import record_adjustment
from jaxops._src.augment.steps.containers import Container, Transform
from jaxops._src.augment.steps.span import Span
from jaxops._src.augment.steps.step import Step
from jaxops._src.augment.targets.bundle import Bundle, take_apart
from jaxops._src.augment.targets.geometry import geometry_of
from jaxops._src.augment.targets.points import all_bounds, matrix_of
from jaxops._src.augment.targets.wrappers import HOW_TO_PASS_TARGETS, Boxes, Mask, Video, is_wrapper
from jaxops._src.geometry.sizes import sides_of
from jaxops._src.image import TOP_LEVELS, Image
from jaxops._src.mistakes import Levels, check_layout, levels_of
from jaxops._src.primitive import map_examples

_INTEGERS = tuple(dtype.name for dtype in TOP_LEVELS)
_FAR_FROM_UNIT = Levels(-255, 255, 128)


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
        mask_fill: The fill of a `Mask` that was given none, unless it holds bools. By default,
            that of a pipeline among the steps, or else 0.
    """

    transforms: Sequence[Transform]
    dtype: DTypeLike | None = dataclasses.field(default=None, kw_only=True)
    channel_axis: int = dataclasses.field(default=LAST_AXIS, kw_only=True)
    value_range: tuple[float, float] | None = dataclasses.field(default=None, kw_only=True)
    mask_fill: float | None = dataclasses.field(default=None, kw_only=True)

    _takes_unequal_sizes = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(channel_axis=checks.channel_axis("Compose", self.channel_axis))
        if self.mask_fill is not None:
            self._set(mask_fill=Mask(None, self.mask_fill).fill)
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
        self, key: Array | None, images: Any = None, sizes: ArrayLike | None = None
    ) -> Any:
        """Augments one image or a batch, with any targets. The result is of the same kind.

        Args:
            key: A PRNG key, or one for each image. It may be None if no step draws.
            images: uint8, uint16 or float, `[H, W, C]` or `[N, H, W, C]`, or with channels first.
                Or a `Video`. Or a dict with either under "image": each `Mask`, `Boxes`,
                `Keypoints`, `Image` and `Video` in it follows along, and all else passes through.
            sizes: Each image's true height and width, if they are padded at the bottom and right.
        """
        inputs.check_order(key, images)
        bundle, put_together = self._take_apart(images)
        self._check_boxes(bundle.boxes)
        keys = self._as_keys(key, bundle.shape, bundle.image.data)
        sizes = self._as_sizes(sizes, bundle.shape)
        result = self._compiled(_sample_and_apply)(self, keys, bundle, sizes)
        self._check_values(bundle, sizes)
        return put_together(result)

    def sample(self, key: Array | None, shape: Any, sizes: ArrayLike | None = None) -> Any:
        """Draws the parameters that a call on images of `shape` would use.

        `shape` may also be the images or the dict of that call. `RandomIoUCrop` needs the dict.

        Returns:
            `{"sizes": sizes, "steps": a tuple with a dict of arrays for each step}`. For a batch,
            every array has a first axis for the images.
        """
        return self._drawn(*self._to_draw_from(key, shape, sizes))

    def apply(self, params: Any, images: Any) -> Any:
        """Augments images and any targets with parameters from `sample`, which may be edited."""
        bundle, put_together = self._take_apart(images)
        params = self._as_params(params, bundle.shape)
        result = self._compiled(_apply)(self, params, bundle)
        self._check_values(bundle, params["sizes"])
        return put_together(result)

    def matrix(self, params: Any, shape: Any) -> Array:
        """For each image, the float32 `[3, 3]` matrix that takes (x, y, 1) from source to result.

        Its inverse maps predictions back. `params` and `shape` are as in `apply` and `sample`.
        """
        shape, _ = self._shape_and_bundle(shape)
        return self._compiled(_matrix, 2)(self, self._as_params(params, shape), shape)

    def explain(
        self, shape: Sequence[int], dtype: DTypeLike = jnp.uint8, *, sizes: bool = False
    ) -> str:
        """The plan for such images, with a line for each pass. `sizes` says they are padded."""
        shape = inputs.as_shape(shape, self._channels_first)[-3:]
        if self.value_range is not None and dtype is jnp.uint8:
            dtype = jnp.float32  # The default can't be meant.
        lines: list[str] = []

        def plan(image: Array) -> None:
            self._checked_images(image)
            size = self._as_sizes(sides_of(shape, self._channels_first) if sizes else None, shape)
            program = self._program(self._drawn(jax.random.key(0), shape, size), image)
            lines.append(runner.explain(program, self._result_dtype(image)))

        jax.eval_shape(plan, jax.ShapeDtypeStruct(shape, as_dtype("Compose", "dtype", dtype)))
        return lines[0]

    @property
    def _channels_first(self) -> bool:
        return self.channel_axis == -3

    def _compiled(self, run: Callable[..., Any], *static: int) -> Callable[..., Any]:
        """Makes an eager call one program, unless that would freeze the state of a function."""
        if any(step._runs_user_code or step._draws_with_user_code for step in self._nested()):
            return run
        return jax.jit(run, static_argnums=(0, *static), inline=True)

    def _normalizes(self) -> bool:
        return any(step._leaves_unit_scale for step in self._nested())

    def _word_count(self) -> int:
        return sum(step._words for step in self._nested())

    def _to_draw_from(
        self, key: Any, shape: Any, sizes: ArrayLike | None
    ) -> tuple[Array, tuple[int, ...], Any, list[Boxes]]:
        """`sample`'s arguments, checked, and the boxes."""
        shape, bundle = self._shape_and_bundle(shape)
        self._check_boxes(boxes := bundle.boxes if bundle else [])
        sizes = self._as_sizes(sizes, shape)
        batched = (
            bundle.image.data if bundle else None if sizes is None or is_concrete(sizes) else sizes
        )
        return self._as_keys(key, shape, batched), shape, sizes, boxes

    def _drawn(
        self,
        key: Array,
        shape: tuple[int, ...],
        sizes: Any,
        boxes: Sequence[Boxes] = (),
        places: tuple[int, ...] | None = None,
    ) -> Any:
        """With the `places` of several equal views, a list of their parameters."""
        if any(step._draws_with_user_code for step in self._nested()):
            return _sample(self, key, shape, sizes, boxes, places)
        return _compiled_sample(self, key, shape, sizes, boxes, places)

    def _draw_one(
        self, words: Array, shape: tuple[int, ...], size: Array | None, boxes: Sequence[Boxes]
    ) -> Any:
        """One image's parameters for the steps."""
        canvas = self._canvas(shape, size)
        may_differ = size is not None or any(step._draws_size for step in self._nested())
        if may_differ and (last := self._after(canvas)).is_ragged:
            raise checks.size_not_fixed(checks.NO_STEP, last)
        if boxes and any(step._looks_at_boxes for step in self._nested()):
            canvas = canvas._replace(boxes=all_bounds(boxes, canvas.size))
        return self._sample(Draws(words), canvas)["steps"]

    def _take_apart(self, given: Any) -> tuple[Bundle, Callable[[Bundle], Any]]:
        steps = [self, *self._nested()] if isinstance(given, Mapping) else []
        fills = (x.mask_fill for x in steps if isinstance(x, Compose) and x.mask_fill is not None)
        moves = any(step._moves_pixels for step in steps)
        return take_apart(
            given, self._checked_images, self._channels_first, moves, next(fills, None)
        )

    def _shape_and_bundle(self, given: Any) -> tuple[tuple[int, ...], Bundle | None]:
        if not (isinstance(given, Mapping) or is_wrapper(given) or getattr(given, "ndim", 0) > 2):
            return inputs.as_shape(given, self._channels_first), None
        bundle, _ = self._take_apart(given)
        return bundle.shape, bundle

    def _check_boxes(self, boxes: Sequence[Boxes]) -> None:
        if not boxes and (step := next((x for x in self._nested() if x._looks_at_boxes), None)):
            raise ValueError(
                f"{step._name}: it needs boxes. Write {HOW_TO_PASS_TARGETS}, and give sample that "
                "dict in place of a shape."
            )

    def _checked_images(self, images: ArrayLike, has_color: bool = True) -> HostOrDevice:
        picture = Image("Compose", images, _INTEGERS)
        if not has_color:
            return picture.array
        if self.value_range is not None and picture.dtype in TOP_LEVELS:
            raise TypeError(
                f"Compose: value_range is for float images, got {picture.dtype}, whose levels "
                "stand for 0..1. For a result on another scale, end with a Normalize."
            )
        if len(picture.shape) in (3, 4, 5):
            check_layout("Compose", picture.shape, self.channel_axis)
        return picture.array

    def _check_values(self, bundle: Bundle, sizes: HostOrDevice | None) -> None:
        """Raises if a step would destroy the images, by their dtype or by the values seen."""
        for picture in (bundle.image, *bundle.targets):
            if not (isinstance(picture, Video) or getattr(picture, "color", False)):
                continue
            # uint16 often holds fewer bits, which a Normalize with a mean of 0 stretches to 0..1.
            self._follow(Span(high=float(picture.data.dtype != np.uint16)), picture.data)
            # Looking at the images waits for the device, so only if their scale could matter.
            if picture.data.dtype in TOP_LEVELS or not self._minds_scale(picture.data):
                continue
            if seen := levels_of(picture.data, sizes, self._channels_first):
                low, high = self.value_range or (0, 1)
                levels = Levels(*((x - low) / (high - low) for x in seen))
                if levels.are_far_from_unit and self.value_range:
                    raise ValueError(
                        f"Compose: value_range is {self.value_range}, but these floats span "
                        f"{seen.low:.4g} to {seen.high:.4g}"
                    )
                if levels.are_far_from_unit:
                    self._follow(Span(seen.low, seen.high, seen=seen), picture.data)

    def _follow(self, span: Span, images: HostOrDevice) -> None:
        span = self._span_after(span)
        if (dtype := self._result_dtype(images)) in TOP_LEVELS:
            span.taken_as_unit(f"Compose with dtype={dtype}")

    def _minds_scale(self, images: HostOrDevice) -> bool:
        try:
            self._follow(Span(*_FAR_FROM_UNIT[:2], seen=_FAR_FROM_UNIT), images)
        except ValueError:
            return True
        return False

    def _as_keys(self, key: Any, shape: tuple[int, ...], batched: Any) -> Array:
        drawing = next((step._name for step in self._nested() if step._words), None)
        key = inputs.as_keys(key, shape, drawing)
        return key_of_shard("Compose", key, batched) if drawing else key

    def _as_sizes(self, sizes: ArrayLike | None, shape: tuple[int, ...]) -> HostOrDevice | None:
        return inputs.as_sizes(sizes, shape, self._channels_first)

    def _as_params(self, params: Any, shape: tuple[int, ...]) -> Any:
        if not isinstance(params, dict) or set(params) != {"sizes", "steps"}:
            raise TypeError(f"Compose: params must come from sample, got {params!r:.80}")
        sizes = self._as_sizes(params["sizes"], shape)
        key = jax.ShapeDtypeStruct((), _key_dtype())
        if any(step._draws_with_user_code for step in self._nested()):
            expected = jax.eval_shape(lambda key: self._drawn(key, shape, sizes), key)
        else:  # This trace is cached.
            expected = _compiled_sample.eval_shape(self, key, shape, sizes, (), None)
        params = {"sizes": sizes, "steps": inputs.as_params(params["steps"], expected["steps"])}
        is_known = sizes is None and all(map(is_concrete, jax.tree.leaves(params)))
        if is_known and (misfit := self._misfit(self._canvas(shape, None), params)):
            raise ValueError(
                f"Compose: {misfit}. If the parameters were sampled for another shape, sample them "
                f"for {shape}. To reach past the images on purpose, put a Pad first."
            )
        return params

    def _canvas(self, shape: tuple[int, ...], size: Array | None) -> Canvas:
        sides = sides_of(shape, self._channels_first)
        canvas = Canvas(sides, shape[self.channel_axis], self._channels_first)
        if size is None:
            return canvas
        size = jnp.clip(size, 1, np.array(sides, np.int32))
        return canvas._replace(size=size, largest_size=sides)

    def _result_dtype(self, image: Any) -> np.dtype:
        default = jnp.float32 if self._normalizes() else image.dtype
        return jax.dtypes.canonicalize_dtype(default if self.dtype is None else self.dtype)

    def _program(self, params: Any, image: Any, frame: Array | None = None) -> Program:
        value_range = None if self.value_range == (0, 1) else self.value_range
        canvas = self._canvas(image.shape, params["sizes"])
        program = Program(canvas, image.dtype, value_range, frame)
        self._record(program, params)
        if value_range and not (self._normalizes() or self._result_dtype(image) in TOP_LEVELS):
            _BackToRange(value_range)._record(program, {})
        fold_resizes(program)
        return program


def _sample(
    view: Compose,
    key: Array,
    shape: tuple[int, ...],
    sizes: Any,
    boxes: Sequence[Boxes],
    places: tuple[int, ...] | None,
) -> Any:
    def one_image(words: Array, size: Array | None, own_boxes: Sequence[Boxes]) -> Any:
        draw = partial(view._draw_one, shape=shape, size=size, boxes=own_boxes)
        if places is None:
            return {"sizes": size, "steps": draw(words)}
        steps = jax.vmap(draw)(words)
        return [
            {"sizes": size, "steps": jax.tree.map(itemgetter(i), steps)} for i in range(len(places))
        ]

    words = random_words(key, shape[:-3], view._word_count(), places)
    return map_examples(one_image, len(shape) - 3, words, sizes, boxes)


_compiled_sample = jax.jit(_sample, static_argnums=(0, 2, 5), inline=True)


@cache
def _key_dtype() -> Any:
    return jax.eval_shape(lambda: jax.random.key(0, impl="threefry2x32")).dtype


def _apply(view: Compose, params: Any, bundle: Bundle) -> Bundle:
    return map_examples(partial(application.apply, view), len(bundle.shape) - 3, bundle, params)


def _sample_and_apply(view: Compose, key: Array, bundle: Bundle, sizes: Array | None) -> Bundle:
    return _apply(view, view._drawn(key, bundle.shape, sizes, bundle.boxes), bundle)


def _matrix(view: Compose, params: Any, shape: tuple[int, ...]) -> Array:
    def one_image(own: Any, _: Array) -> Array:
        return matrix_of(geometry_of(view._program(own, jax.ShapeDtypeStruct(shape[-3:], FLOAT32))))

    # A pipeline may have no parameter to give the batch's size.
    return map_examples(one_image, len(shape) - 3, params, jnp.zeros(shape[:-3], bool))
