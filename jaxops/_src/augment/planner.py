"""Merges one image's operations into passes, in the order that they come.

An operation joins the pass that is being built if it can take its place there with the same result.
Otherwise that pass is launched, into float32, and a new one begins.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.augment.augment_pass import MAX_COLOR_STEPS, Pass, augment_pass_p, steps_in
from jaxops._src.color.step_list import Step
from jaxops._src.color.steps import KINDS
from jaxops._src.geometry.blur import MAX_FUSED_RADIUS, Blur, blur_images
from jaxops._src.geometry.filters import Filter
from jaxops._src.geometry.resample import Resampling
from jaxops._src.geometry.window import Window, pair, sides_of
from jaxops._src.image import from_unit, to_unit

FLOAT32 = np.dtype(np.float32)


class Launch(NamedTuple):
    """A line of the plan: what runs, the steps that it covers, and its result."""

    what: str
    steps: list[str]
    result: jax.ShapeDtypeStruct


class _Colors:
    """The operands of the colour steps on one side of the blur."""

    def __init__(self) -> None:
        self.parameters: list[Array] = []
        self.orders: list[Array] = []

    def add(self, parameters: Sequence[Any], order: Array) -> None:
        first = sum(len(earlier) for earlier in self.orders)
        self.parameters += [jnp.asarray(x, FLOAT32) for x in parameters]
        self.orders.append(jnp.where(order < 0, -1, order + first))

    def operands(self) -> list[Array]:
        return [*self.parameters, jnp.concatenate(self.orders)] if self.orders else []


class Planner:
    """Takes one image through operations. Each has a `name`, and most an `on`, a traced bool.

    Attributes:
        size: The height and width so far. They are traced until the first crop of a padded image.
        is_bytes: Whether the source is uint8.
        launches: What has run.
    """

    size: Any

    def __init__(self, image: Array, channels_first: bool, true_size: Array | None) -> None:
        self.is_bytes = self._in_unit_range = image.dtype == jnp.uint8
        self.launches: list[Launch] = []
        self._channels_first = channels_first
        self._begin(image.astype(FLOAT32) if image.dtype == jnp.float64 else image)
        if true_size is not None:
            true_size = jnp.clip(true_size, 0, pair(self.size))
            self._window = Window.whole(true_size)
            self.size = jnp.maximum(true_size, 1)

    def _begin(self, image: Array) -> None:
        self._image = image
        self.size = sides_of(image.shape, self._channels_first)
        self._pass = Pass(Resampling(self.size, self._channels_first))
        self._window = Window.whole(self.size)
        self._is_resized = self._is_padded = False
        self._fill: list[Array] = []
        self._sigma: list[Array] = []
        self._colors = _Colors(), _Colors()  # before the blur, and after
        self._names: list[str] = []

    def flip(self, name: str, side: int, on: Array) -> None:
        """Any pass can take it: colour steps and blurs are the same in a mirror."""
        self._window = self._window.flipped(on & (np.arange(2) == side), self.size)
        self._names.append(name)

    def crop(
        self,
        name: str,
        corner: Array,
        size: tuple[int, int],
        on: Array,
        edge: str | None = None,
        fill: Sequence[float] = (0,),
    ) -> None:
        """With no `edge`, the crop must lie within the image."""
        pads = edge is not None
        sees_whole_image = self._pass.needs_mean() or self._pass.blur is not None
        if sees_whole_image or (pads and (self._is_padded or self._pass.before_blur)):
            self._launch(FLOAT32)
        if edge is not None:
            self._window, self._is_padded = self._window.padded(self.size), True
            self._fill = [jnp.asarray(fill, FLOAT32)] if edge == "constant" and any(fill) else []
            self._resample(edge=edge, fills=bool(self._fill))
        self._window, self.size = self._window.cropped(jnp.where(on, corner, 0)), size
        self._names.append(name)

    def resize(self, name: str, box: Array, size: Any, how: Filter, on: Array) -> None:
        if self._is_resized or self._is_padded or self._pass.before_blur or self._pass.blur:
            self._launch(FLOAT32)
        box = jnp.where(on, box, jnp.concatenate([pair([0, 0]), pair(self.size)]))
        self._window, self.size = self._window.resized_crop(box, self.size, size), size
        self._is_resized = True
        self._resample(filter=how)
        self._pass = self._pass._replace(
            clip=self._in_unit_range and how.interpolation == "bicubic"
        )
        self._names.append(name)

    def recolor(
        self, name: str, steps: Sequence[Step], parameters: Sequence[Any], order: Array, on: Array
    ) -> None:
        """`order` has the index of a step, or -1, for each turn."""
        needs_mean = any(KINDS[step.kind].needs_mean for step in steps)
        neighbours = self._pass.after_blur if self._pass.blur else self._pass.before_blur
        is_full = len(steps_in(neighbours)) + len(steps) > MAX_COLOR_STEPS
        if is_full or (needs_mean and (self._pass.needs_mean() or self._pass.blur)):
            self._launch(FLOAT32)
        now, group = self._pass, tuple(steps)
        if now.blur:
            self._pass = now._replace(after_blur=(*now.after_blur, group))
        else:
            self._pass = now._replace(before_blur=(*now.before_blur, group))
        self._colors[bool(now.blur)].add(parameters, jnp.where(on, order, -1))
        self._in_unit_range &= all(step.kind != "normalize" for step in steps)
        self._names.append(name)

    def blur(self, name: str, radii: tuple[int, int], sigma: Array, on: Array) -> None:
        how, sigma = Blur(radii, self._channels_first), jnp.where(on, sigma, 0).astype(FLOAT32)
        if max(radii) > MAX_FUSED_RADIUS:
            self._run_apart("two kernels", name, lambda image: blur_images(image, sigma, how))
            return
        if self._pass.blur:
            self._launch(FLOAT32)
        self._pass, self._sigma = self._pass._replace(blur=how), [sigma]
        self._names.append(name)

    def call(self, name: str, function: Callable[[Array], Array]) -> None:
        self._run_apart("function", name, function)
        self._in_unit_range = False

    def finish(self, dtype: np.dtype) -> Array:
        """Launches what is left, and returns the image."""
        if self._names:
            self._launch(FLOAT32 if dtype == jnp.float64 else dtype)
        if self._image.dtype == dtype:
            return self._image
        return from_unit(to_unit(self._image, FLOAT32), dtype)

    def _resample(self, **changes: Any) -> None:
        self._pass = self._pass._replace(resampling=self._pass.resampling._replace(**changes))

    def _launch(self, dtype: np.dtype) -> None:
        self._resample(size=tuple(self.size))
        before, after = (colors.operands() for colors in self._colors)
        operands = [
            self._image,
            jnp.stack(self._window),
            *self._fill,
            *before,
            *self._sigma,
            *after,
        ]
        (image,) = augment_pass_p(*operands, batch_rank=0, how=self._pass, dtype=dtype)
        what = "pass, after summing for contrast" if self._pass.needs_mean() else "pass"
        self._record(what, self._names, image)

    def _run_apart(self, what: str, name: str, function: Callable[[Array], Array]) -> None:
        self._record(what, [name], function(self.finish(FLOAT32)))

    def _record(self, what: str, names: list[str], image: Array) -> None:
        self.launches.append(Launch(what, names, jax.ShapeDtypeStruct(image.shape, image.dtype)))
        self._begin(image)
