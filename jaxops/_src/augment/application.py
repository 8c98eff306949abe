"""Takes one image or clip, and its targets, through a pipeline whose parameters are drawn."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.augment import runner
from jaxops._src.augment.program import Program
from jaxops._src.augment.targets.bundle import Bundle, axes_of
from jaxops._src.augment.targets.geometry import geometry_of
from jaxops._src.augment.targets.masks import moved_mask
from jaxops._src.augment.targets.points import moved_boxes, moved_keypoints
from jaxops._src.augment.targets.wrappers import Boxes, Image, Keypoints, Mask, Video, Wrapper
from jaxops._src.geometry.sizes import sides_of


class _Pipeline(Protocol):
    def _program(self, params: Any, image: Any, frame: Array | None = None) -> Program: ...

    def _result_dtype(self, image: Any) -> np.dtype: ...


def apply(view: _Pipeline, bundle: Bundle, params: Any) -> Bundle:
    bundle = jax.tree.map(jnp.asarray, bundle)
    return Bundle(_recolored(view, bundle.image, params), _moved_targets(view, bundle, params))


def apply_views(
    view: _Pipeline, bundle: Bundle, sizes: Any, steps: Any, count: int
) -> list[Bundle]:
    """The steps' parameters have an axis of `count` views."""
    bundle = jax.tree.map(jnp.asarray, bundle)

    def of_frame(image: Array, frame: Array | None) -> list[Array]:
        def program_of(own: Any) -> Program:
            return view._program({"sizes": sizes, "steps": own}, image, frame)

        return runner.run_views(program_of, steps, count, image, sizes, view._result_dtype(image))

    results = []
    for i, data in enumerate(_over_frames(of_frame, bundle.image.data)):
        params = {"sizes": sizes, "steps": jax.tree.map(operator.itemgetter(i), steps)}
        image = dataclasses.replace(bundle.image, data=data)
        results.append(Bundle(image, _moved_targets(view, bundle, params)))
    return results


def _over_frames(function: Callable[[Array, Array | None], Any], data: Array) -> Any:
    if data.ndim == 3:
        return function(data, None)
    return jax.vmap(function)(data, jnp.arange(data.shape[0], dtype=jnp.uint32))


def _recolored(view: _Pipeline, picture: Image | Video, params: Any) -> Image | Video:
    """With every step, and not just the geometry."""

    def of_frame(image: Array, frame: Array | None) -> Array:
        program = view._program(params, image, frame)
        return runner.run(program, image, params["sizes"], view._result_dtype(image))

    return dataclasses.replace(picture, data=_over_frames(of_frame, picture.data))


def _moved_targets(view: _Pipeline, bundle: Bundle, params: Any) -> tuple[Wrapper, ...]:
    if not bundle.targets:
        return ()
    program = view._program(params, jax.ShapeDtypeStruct(bundle.shape, bundle.image.data.dtype))
    channels_first = program.source.channels_first
    sides = sides_of(bundle.shape, channels_first)

    def moved(target: Wrapper) -> Wrapper:
        match target:
            case Boxes():
                return moved_boxes(target, geometry_of(program))
            case Keypoints():
                return moved_keypoints(target, geometry_of(program))
            case Video() | Image(color=True):
                return _recolored(view, target, params)
        axes = axes_of(target.data.shape, sides, bundle.frames, channels_first)
        assert axes is not None
        if isinstance(target, Mask):
            at = axes.height_axis(channels_first)
            return Mask(moved_mask(target.data, at, target.fill, geometry_of(program)), target.fill)
        added = () if axes.has_channels else (-3 if channels_first else -1,)
        data = jnp.expand_dims(target.data, added)
        geometry = geometry_of(program, data.shape[-3 if channels_first else -1])
        data = _over_frames(lambda x, _: runner.run(geometry, x, params["sizes"], x.dtype), data)
        return Image(data.squeeze(added), color=False)

    return tuple(map(moved, bundle.targets))
