"""What runs a `Compose`: the way from a batch to one image and back."""

import functools
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.arguments import ArrayLike, HostOrDevice, as_int32, is_concrete
from jaxops._src.augment.pipeline import application, inputs
from jaxops._src.augment.pipeline.keys import key_of_shard, random_words
from jaxops._src.augment.pipeline.steps import Steps
from jaxops._src.augment.pipeline.values import ValueChecks
from jaxops._src.augment.program import explanation
from jaxops._src.augment.stage.spec import FLOAT32
from jaxops._src.augment.steps.variables import Values, values_of
from jaxops._src.augment.targets.bundle import Bundle, checked_target, take_apart
from jaxops._src.augment.targets.geometry import course_of, geometry_of
from jaxops._src.augment.targets.points import matrix_of
from jaxops._src.augment.targets.reversal import mask_on_source, points_on_source
from jaxops._src.augment.targets.wrappers import (
    HOW_TO_PASS_TARGETS,
    Boxes,
    Keypoints,
    Mask,
    is_wrapper,
)
from jaxops._src.geometry.sizes import sides_of, with_sides
from jaxops._src.primitive import map_examples

# Of several equal views among others, or None for a view by itself.
Places = tuple[int, ...] | None


class Pipeline:
    """It checks a call's arguments, and keeps what it has worked out for the next call.

    `call` and `sample` give a list, with a result for each of `places`.
    """

    def __init__(self, steps: Steps, channel_axis: int) -> None:
        self._steps, self._values = steps, ValueChecks(steps, channel_axis)
        self.formats = steps.formats
        self._params_like = functools.lru_cache(32)(functools.partial(_params_like, steps))
        self._fit_checks = functools.lru_cache(32)(steps.fit_checks)

    def call(
        self, key: Any, images: Any, sizes: Any, variables: Any, places: Places = None
    ) -> list[Any]:
        inputs.check_order(key, images)
        bundle, put_together = self._take_apart(images)
        self._check_boxes(bundle.boxes)
        keys = self._as_keys(key, bundle.shape, bundle.image.data)
        self._check_not_padded(images, bundle, sizes)
        sizes = self._as_sizes(sizes, bundle.shape)
        values = values_of("Compose", self._steps.variables, variables)
        results = self._compiled(_sample_and_apply, 1)(
            self._steps, places, keys, bundle, sizes, values
        )
        self._values.check(bundle, sizes)
        return list(map(put_together, results))

    def sample(
        self, key: Any, shape: Any, sizes: Any, variables: Any, places: Places = None
    ) -> list[Any]:
        given, (shape, bundle) = shape, self._shape_and_bundle(shape)
        self._check_not_padded(given, bundle, sizes)
        self._check_boxes(boxes := bundle.boxes if bundle else [])
        sizes = self._as_sizes(sizes, shape)
        traced_sizes = None if sizes is None or is_concrete(sizes) else sizes
        keys = self._as_keys(key, shape, bundle.image.data if bundle else traced_sizes)
        values = values_of("Compose", self._steps.variables, variables)
        return _drawn(self._steps, shape, places, keys, sizes, boxes, values)

    def apply(self, params: Any, images: Any) -> Any:
        bundle, put_together = self._take_apart(images)
        params = self._as_params(params, bundle.shape)
        result = self._compiled(_apply)(self._steps, params, bundle)
        self._check_fit(params, bundle.shape)
        self._values.check(bundle, params["sizes"])
        return put_together(result)

    def matrix(self, params: Any, shape: Any) -> Array:
        shape, _ = self._shape_and_bundle(shape)
        self._check_fit(params := self._as_params(params, shape), shape)
        return self._compiled(_matrix, 1)(self._steps, shape, params)

    def to_source(self, params: Any, given: Any, target: Any) -> Any:
        if not isinstance(target, Boxes | Keypoints | Mask):
            raise TypeError(
                f"to_source: target must be Boxes, Keypoints or a Mask, got {type(target).__name__}"
            )
        steps, (shape, _) = self._steps, self._shape_and_bundle(given)
        self._check_fit(params := self._as_params(params, shape), shape)
        size = steps.result_size(shape, params["sizes"] is not None)
        result = (*shape[:-3], *with_sides(shape[-3:], size, steps.channels_first))
        target = checked_target(
            "in to_source", target, result, steps.channels_first, steps.mask_fill
        )
        file_sizes = given.get("source_size") if isinstance(given, Mapping) else None
        if file_sizes is not None:
            file_sizes = as_int32("to_source", "source_size", file_sizes)
        return self._compiled(_to_source, 1)(steps, shape, params, target, file_sizes)

    def explain(self, shape: Sequence[int], dtype: np.dtype, has_sizes: bool) -> str:
        steps, lines = self._steps, []
        shape = inputs.as_shape(shape, steps.channels_first)[-3:]

        def plan(image: Array) -> None:
            self._values.checked_images(image)
            sides = sides_of(shape, steps.channels_first)
            size = self._as_sizes(sides if has_sizes else None, shape)
            (params,) = _drawn(steps, shape, None, jax.random.key(0), size, (), _any_values(steps))
            program, formats = steps.program(params, image), steps.formats(image.dtype)
            image = image.astype(formats.read)
            lines.append(explanation.explain(program, image, params["sizes"], formats.written))

        jax.eval_shape(plan, jax.ShapeDtypeStruct(shape, dtype))
        return lines[0]

    def _compiled(self, run: Callable[..., Any], *static: int) -> Callable[..., Any]:
        """Makes an eager call one program, unless that would freeze the state of a function."""
        return run if self._steps.has_user_code else _jitted(run, 0, *static)

    def _take_apart(self, given: Any) -> tuple[Bundle, Callable[[Bundle], Any]]:
        steps = self._steps
        check = self._values.checked_images
        return take_apart(given, check, steps.channels_first, steps.moves_pixels, steps.mask_fill)

    def _shape_and_bundle(self, given: Any) -> tuple[tuple[int, ...], Bundle | None]:
        if not (isinstance(given, Mapping) or is_wrapper(given) or getattr(given, "ndim", 0) > 2):
            return inputs.as_shape(given, self._steps.channels_first), None
        bundle, _ = self._take_apart(given)
        return bundle.shape, bundle

    def _check_not_padded(self, given: Any, bundle: Bundle | None, sizes: Any) -> None:
        if bundle and sizes is None and self._steps.moves_pixels:
            inputs.check_not_padded("Compose", given, bundle.image.data, self._steps.channels_first)

    def _check_boxes(self, boxes: Sequence[Boxes]) -> None:
        if not boxes and (name := self._steps.first_to_look_at_boxes):
            raise ValueError(
                f"{name}: it needs boxes. Write {HOW_TO_PASS_TARGETS}, and give sample that dict "
                "in place of a shape."
            )

    def _as_keys(self, key: Any, shape: tuple[int, ...], batched: Any) -> Array:
        key = inputs.as_keys(key, shape, self._steps.first_to_draw)
        return key_of_shard("Compose", key, batched) if self._steps.first_to_draw else key

    def _as_sizes(self, sizes: ArrayLike | None, shape: tuple[int, ...]) -> HostOrDevice | None:
        return inputs.as_sizes(sizes, shape, self._steps.channels_first)

    def _as_params(self, params: Any, shape: tuple[int, ...]) -> Any:
        if not isinstance(params, dict) or set(params) != {"sizes", "steps"}:
            raise TypeError(f"Compose: params must come from sample, got {params!r:.80}")
        sizes = self._as_sizes(params["sizes"], shape)
        find = (
            self._params_like.__wrapped__ if self._steps.draws_with_user_code else self._params_like
        )
        expected = find(shape, sizes is not None, jax.dtypes.canonicalize_dtype(float))
        return {"sizes": sizes, "steps": inputs.as_params(params["steps"], expected)}

    def _check_fit(self, params: Any, shape: tuple[int, ...]) -> None:
        if params["sizes"] is not None or not all(map(is_concrete, jax.tree.leaves(params))):
            return
        misfits = (check(params) for check in self._fit_checks(shape[-3:]))
        if misfit := next(filter(None, misfits), None):
            raise ValueError(
                f"Compose: {misfit}. If the parameters were sampled for another shape, sample them "
                f"for {shape}. To reach past the images on purpose, put a Pad first."
            )


@functools.cache
def _jitted(run: Callable[..., Any], *static: int) -> Any:
    return jax.jit(run, static_argnums=static, inline=True)


def _params_like(steps: Steps, shape: tuple[int, ...], has_sizes: bool, _float: np.dtype) -> Any:
    """The shapes and dtypes of the steps' parameters, while that is the widest float."""

    def drawn() -> Any:
        sizes = jnp.ones((*shape[:-3], 2), jnp.int32) if has_sizes else None
        key = jax.random.key(0, impl="threefry2x32")
        return _drawn(steps, shape, None, key, sizes, (), _any_values(steps))[0]["steps"]

    return jax.eval_shape(drawn)


def _any_values(steps: Steps) -> Values:
    return {use.variable.name: np.float32(use.least) for use in steps.variables}


def _for_each_image(values: Values, shape: tuple[int, ...]) -> Values:
    return {name: jnp.broadcast_to(x, shape[:-3]) for name, x in values.items()}


def _drawn(steps: Steps, *arguments: Any) -> list[Any]:
    """`_sample`, whose trace is kept unless it has a user's code."""
    return (_sample if steps.draws_with_user_code else _jitted(_sample, 0, 1, 2))(steps, *arguments)


def _sample(
    steps: Steps,
    shape: tuple[int, ...],
    places: Places,
    key: Array,
    sizes: Any,
    boxes: Sequence[Boxes],
    values: Values,
) -> list[Any]:
    def one_image(
        words: Array, size: Array | None, own_boxes: Sequence[Boxes], own_values: Values
    ) -> list[Any]:
        draw = functools.partial(
            steps.draw, shape=shape, size=size, boxes=own_boxes, variables=own_values
        )
        if places is None:
            return [{"sizes": size, "steps": draw(words)}]
        drawn = jax.vmap(draw)(words)
        return [
            {"sizes": size, "steps": jax.tree.map(itemgetter(i), drawn)} for i in range(len(places))
        ]

    words = random_words(key, shape[:-3], steps.word_count, places)
    return map_examples(
        one_image, len(shape) - 3, words, sizes, boxes, _for_each_image(values, shape)
    )


def _apply(steps: Steps, params: Any, bundle: Bundle) -> Bundle:
    def one_image(own: Bundle, its: Any) -> Bundle:
        return application.apply(steps, own, its["sizes"], its["steps"], None)[0]

    return map_examples(one_image, len(bundle.shape) - 3, bundle, params)


def _sample_and_apply(
    steps: Steps, places: Places, key: Array, bundle: Bundle, sizes: Array | None, values: Values
) -> list[Bundle]:
    if places is None:
        (params,) = _drawn(steps, bundle.shape, None, key, sizes, bundle.boxes, values)
        return [_apply(steps, params, bundle)]

    def one_image(
        own: Bundle, words: Array, size: Array | None, own_values: Values
    ) -> list[Bundle]:
        drawn = jax.vmap(lambda x: steps.draw(x, own.shape, size, own.boxes, own_values))(words)
        return application.apply(steps, own, size, drawn, len(places))

    words = random_words(key, bundle.shape[:-3], steps.word_count, places)
    return map_examples(
        one_image,
        len(bundle.shape) - 3,
        bundle,
        words,
        sizes,
        _for_each_image(values, bundle.shape),
    )


def _to_source(
    steps: Steps, shape: tuple[int, ...], params: Any, target: Any, file_sizes: Any
) -> Any:
    def one_image(own: Any, its: Any, file_size: Array | None) -> Any:
        own = jax.tree.map(jnp.asarray, own)
        course = course_of(
            geometry_of(steps.program(its, jax.ShapeDtypeStruct(shape[-3:], FLOAT32)))
        )
        if not isinstance(own, Mask):
            return points_on_source(own, course, file_size)
        height_axis = own.data.ndim - 2 if steps.channels_first else 0
        return mask_on_source(own, height_axis, course, sides_of(shape, steps.channels_first))

    return map_examples(one_image, len(shape) - 3, target, params, file_sizes)


def _matrix(steps: Steps, shape: tuple[int, ...], params: Any) -> Array:
    def one_image(own: Any, _: Array) -> Array:
        return matrix_of(geometry_of(steps.program(own, jax.ShapeDtypeStruct(shape[-3:], FLOAT32))))

    # A pipeline may have no parameter to give the batch's size.
    return map_examples(one_image, len(shape) - 3, params, jnp.zeros(shape[:-3], bool))
