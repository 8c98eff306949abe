"""Compose: the checks of a pipeline's inputs, and the way from a batch to one image and back."""

import dataclasses
import functools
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
from jaxops._src.augment.color_steps import Normalize
from jaxops._src.augment.draws import Draws
from jaxops._src.augment.geometry_steps import CenterCrop, RandomCrop, RandomResizedCrop, Resize
from jaxops._src.augment.planner import Launch, Planner
from jaxops._src.augment.sequences import Function, Steps, Transform
from jaxops._src.augment.step import Frame
from jaxops._src.geometry.window import check_sides, sides_of
from jaxops._src.image import Image
from jaxops._src.primitive import map_examples

_CROPS = (CenterCrop, RandomCrop, RandomResizedCrop)
# With and without a batch axis, so that one pipeline serves a batch and vmap over it.
_CHANNEL_AXES = {-1: -1, 2: -1, 3: -1, -3: -3, 0: -3, 1: -3}


@dataclasses.dataclass(frozen=True)
class Compose(Steps):
    """A pipeline of steps, merged into the fewest passes over memory. It is a step itself.

    Every image draws its own parameters. Steps compute in float32 on the 0..1 scale, with no
    rounding between them.

    Attributes:
        transforms: Steps, and functions `(key, image) -> image` of one float32 image.
        dtype: The result's. By default the input's, or float32 if there is a `Normalize`.
        channel_axis: -1, 2 or 3 for channels last, and -3, 0 or 1 for channels first, with or
            without a batch axis. Inside another pipeline, this and `dtype` are that one's.
    """

    transforms: Sequence[Transform]
    dtype: DTypeLike | None = dataclasses.field(default=None, kw_only=True)
    channel_axis: int = dataclasses.field(default=-1, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        axis = as_int("Compose", "channel_axis", self.channel_axis)
        if axis not in _CHANNEL_AXES:
            raise ValueError(f"Compose: channel_axis must be -1 (last) or -3 (first), got {axis}")
        self._set(channel_axis=_CHANNEL_AXES[axis])
        inner = [step.channel_axis for step in self._nested() if isinstance(step, Compose)]
        if self.channel_axis == -1 and -3 in inner:
            raise ValueError("Compose: a step has channels first, so set channel_axis=-3 here too")
        if self.dtype is not None:
            if as_dtype("Compose", "dtype", self.dtype) not in (jnp.uint8, *FLOAT_DTYPES):
                raise TypeError(f"Compose: dtype must be uint8 or a float, got {self.dtype}")
            self._set(dtype=jnp.dtype(self.dtype).type)  # np.dtype(float) would equal None
            if self.dtype == jnp.uint8 and self._normalizes():
                raise TypeError("Compose: dtype must be a float after Normalize, got uint8")

    def __call__(self, key: Array, images: ArrayLike, sizes: ArrayLike | None = None) -> Array:
        """Augments one image, or a batch.

        Args:
            key: A PRNG key, or one for each image. Inside `shard_map`, each shard needs its own.
            images: uint8 or float, `[H, W, C]` or `[N, H, W, C]`, or with channels first.
            sizes: Each image's true height and width, if they are padded at the bottom and right.
        """
        array = Image("Compose", images).array
        shape = self._checked_shape(array.shape)
        run = self._compiled(_sample_and_apply)
        return run(self, _as_keys(key, shape), array, self._as_sizes(sizes, shape))

    def sample(self, key: Array, shape: Sequence[int], sizes: ArrayLike | None = None) -> Any:
        """Draws the parameters that a call on images of `shape` would use.

        Returns:
            `{"sizes": sizes, "steps": a tuple with a dict of arrays for each step}`. For a batch,
            every array has a first axis for the images.
        """
        shape = self._checked_shape(shape)
        return _sample(self, _as_keys(key, shape), shape, self._as_sizes(sizes, shape))

    def apply(self, params: Any, images: ArrayLike) -> Array:
        """Augments images with parameters from `sample`, which may have been edited."""
        array = Image("Compose", images).array
        shape = self._checked_shape(array.shape)
        if not isinstance(params, dict) or set(params) != {"sizes", "steps"}:
            raise TypeError(f"Compose: params must come from sample, got {params!r:.80}")
        sizes = self._as_sizes(params["sizes"], shape)
        expected = jax.eval_shape(lambda: self.sample(jax.random.key(0), shape, sizes))
        steps = _as_params(params["steps"], expected["steps"])
        return self._compiled(_apply)(self, {"sizes": sizes, "steps": steps}, array)

    def explain(
        self, shape: Sequence[int], dtype: DTypeLike = jnp.uint8, *, sizes: bool = False
    ) -> str:
        """The plan for such images, with a line for each launch. `sizes` says they are padded."""
        shape = self._checked_shape(shape)[-3:]
        launches: list[Launch] = []

        def plan(image: Array) -> None:
            Image("Compose", image)
            size = self._as_sizes(sides_of(shape, self._channels_first) if sizes else None, shape)
            launches.extend(self._run(self.sample(jax.random.key(0), shape, size), image)[1])

        jax.eval_shape(plan, jax.ShapeDtypeStruct(shape, as_dtype("Compose", "dtype", dtype)))
        return "\n".join(
            f"{number}. {what} -> {result.dtype}{list(result.shape)}: {', '.join(names)}"
            for number, (what, names, result) in enumerate(launches, 1)
        )

    @property
    def _channels_first(self) -> bool:
        return self.channel_axis == -3

    def _compiled(self, run: Callable[..., Array]) -> Callable[..., Array]:
        """Makes an eager call one program, unless that would freeze the state of a function."""
        if any(isinstance(step, Function) for step in self._nested()):
            return run
        return jax.jit(run, static_argnums=0, inline=True)

    def _normalizes(self) -> bool:
        return any(isinstance(step, Normalize) for step in self._nested())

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
        first, second, *_ = [s for s in self._nested() if not isinstance(s, Compose)] + [None] * 2
        fixes_size = isinstance(first, _CROPS) or (
            isinstance(first, Resize)
            and (isinstance(first.size, tuple) or isinstance(second, _CROPS))
        )
        if not fixes_size:
            raise ValueError(
                "Compose: with sizes, the pipeline must begin with a crop, Resize((h, w)), "
                f"or Resize(int) and then a crop, got {first._name if first else 'no step'}"
                + (f" and then {second._name}" if second and isinstance(first, Resize) else "")
            )
        array, sides = (
            as_int32("Compose", "sizes", sizes),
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

    def _frame(self, shape: tuple[int, ...], size: Array | None) -> Frame:
        sides = sides_of(shape, self._channels_first)
        frame = Frame(sides, shape[self.channel_axis], self._channels_first)
        if size is None:
            return frame
        return frame._replace(size=jnp.clip(size, 1, np.array(sides, np.int32)), padded_size=sides)

    def _run(self, params: Any, image: Array) -> tuple[Array, list[Launch]]:
        planner = Planner(jnp.asarray(image), self._channels_first, params["sizes"])
        self._plan(planner, self._frame(image.shape, params["sizes"]), params, jnp.bool_(True))
        default = jnp.float32 if self._normalizes() else image.dtype
        dtype = jax.dtypes.canonicalize_dtype(default if self.dtype is None else self.dtype)
        return planner.finish(dtype), planner.launches


def _as_keys(key: Any, shape: tuple[int, ...]) -> Array:
    dtype = getattr(key, "dtype", None)
    if dtype == np.uint32 and key.ndim > 0:
        key = jax.random.wrap_key_data(key)
    elif dtype is None or not jnp.issubdtype(dtype, jax.dtypes.prng_key):
        raise TypeError(f"Compose: key must be a JAX PRNG key, got {key!r:.80}")
    if key.shape not in [(), shape[:-3]]:
        raise ValueError(
            f"Compose: key must be one key, or one for each image of {shape}, got shape {key.shape}"
        )
    return key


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


@functools.partial(jax.jit, static_argnums=(0, 2), inline=True)
def _sample(view: Compose, key: Array, shape: tuple[int, ...], sizes: Array | None) -> Any:
    def one_image(key: Array, size: Array | None) -> Any:
        # One draw for all the steps: each more would add a hash to compile.
        words = jax.random.bits(key, (sum(step._words for step in view._nested()),), jnp.uint32)
        return {"sizes": size, **view._sample(Draws(words), view._frame(shape, size))}

    keys = key if key.shape == shape[:-3] else jax.random.split(key, shape[0])
    return map_examples(one_image, len(shape) - 3, keys, sizes)


def _apply(view: Compose, params: Any, images: Array) -> Array:
    return map_examples(lambda x, own: view._run(own, x)[0], images.ndim - 3, images, params)


def _sample_and_apply(view: Compose, key: Array, images: Array, sizes: Array | None) -> Array:
    return _apply(view, _sample(view, key, images.shape, sizes), images)
