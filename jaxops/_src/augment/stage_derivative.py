"""A stage's derivative in its sources, on the kernels.

It goes through the stage's parts in turn: the window, the colours, the blur or detour, and the
colours after that. A part is a stage with less in its form, and the same record.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._src.augment.form import FLOAT32, Groups, Route, StageForm
from jaxops._src.augment.policy import run_policy
from jaxops._src.augment.record import Field, unpack
from jaxops._src.augment.stage_reference import if_drawn, retone
from jaxops._src.color.derivative import color_derivative_p, is_linear
from jaxops._src.color.kinds import KINDS
from jaxops._src.geometry.filters import NEAREST
from jaxops._src.geometry.resample import Resampling
from jaxops._src.geometry.transposes import (
    has_narrow_floats,
    transpose_reflected_blur,
    transpose_warp,
    transpose_window,
)
from jaxops._src.geometry.warp import warp_by_inverse
from jaxops._src.primitive import Op

_WINDOW_FIELDS = {"window", "route", "fill", "surround"}
_BLUR_FIELDS = {"sigma", "radii"}
_DETOUR_FIELDS = {"detour", "detour_fill", "matrix", "placement", "ops", "amounts", "matrices"}
_FILLS = {"fill", "surround", "detour_fill"}


def has_kernels(source: Any, *_: Any, form: StageForm, **static: Any) -> bool:
    """Only a pipeline of integer images clips a cubic, and has tangents only from parameters."""
    clips = [route.clip for route in form.routes] + [clip for _, clip in form.warps]
    return has_narrow_floats(source) and not any(clips)


class Parts(NamedTuple):
    """One image's stage, which `stage_p` runs."""

    stage_p: Op
    form: StageForm
    sources: Sequence[Array]
    integers: Array
    floats: Array

    def push(self, tangents: Sequence[Array], dtype: np.dtype) -> Array:
        form, shown = self.form, self._shown()
        tangent, *others = tangents
        tangent = self._as_rgb(tangent)
        if self._has_window:
            low, high = form.value_range or (0, 1)
            linear = self._without_fills()._replace(form=form._replace(value_range=(0, high - low)))
            tangent = linear._shown([tangent, *map(self._as_rgb, others)])
        tangent = self._recolored(False, shown, tangent, False, FLOAT32)
        if form.radii is not None:
            tangent = self._blurred(tangent)
        if form.warps:
            tangent = self._without_fills()._run([tangent], _DETOUR_FIELDS)
        if form.policy or form.tones:
            canvas = self._up_to_detour(shown)
            tangent = jax.jvp(self._retoned, (canvas,), (tangent.astype(FLOAT32),))[1]
        tangent = self._recolored(
            True, self._before_last_colors(shown, tangent), tangent, False, dtype
        )
        return lax.slice_in_dim(tangent, 0, form.channels, 1, form.channel_axis).astype(dtype)

    def pull(self, cotangent: Array) -> list[Array]:
        form, shown = self.form, self._shown()
        if form.grey_as_rgb:
            widths = [(0, 3 - form.channels if i == form.channel_axis else 0) for i in range(3)]
            cotangent = jnp.pad(cotangent, widths)
        cotangent = self._recolored(
            True, self._before_last_colors(shown, cotangent), cotangent, True, FLOAT32
        )
        if form.policy or form.tones:
            pull_back = jax.vjp(self._retoned, self._up_to_detour(shown))[1]
            (cotangent,) = pull_back(cotangent.astype(FLOAT32))
        if form.warps:
            cotangent = self._unwarped(cotangent, shown.astype(FLOAT32))
        if form.radii is not None:
            wide = cotangent.astype(FLOAT32)
            cotangent = transpose_reflected_blur(self._blurred, wide, form.channels_first)
        is_last = not (self._has_window or form.grey_as_rgb)
        dtype = self.sources[0].dtype if is_last else FLOAT32
        cotangent = self._recolored(False, shown, cotangent, True, dtype)
        return [self._unshown(cotangent, number) for number in range(len(self.sources))]

    @property
    def _record(self) -> dict[str, Array]:
        return unpack(self.form.layout, self.integers, self.floats)

    @property
    def _has_window(self) -> bool:
        return self.form.moves or self.form.value_range is not None or "route" in self._record

    def _as_rgb(self, image: Array) -> Array:
        axis = self.form.channel_axis
        return jnp.repeat(image, 3 // image.shape[axis], axis) if self.form.grey_as_rgb else image

    def _without_fills(self) -> "Parts":
        is_fill = np.zeros(self.floats.shape, bool)
        for field in self.form.layout:
            is_fill[field.offset : field.offset + field.size] |= field.name in _FILLS
        return self._replace(floats=jnp.where(is_fill, 0, self.floats))

    def _run(self, sources: Sequence[Array], fields: set[str], recolors: bool = False) -> Array:
        """The parts that those fields belong to, and perhaps the colours that come first."""
        form = self.form
        if "window" not in fields:
            routes = (Route(0, NEAREST, False, "constant"),)
            form = form._replace(routes=routes, value_range=None, most_taps=0)
        if "sigma" not in fields:
            form = form._replace(radii=None)
        if "detour" not in fields:
            form = form._replace(size=form.canvas, warps=(), policy=None, tones=())
        if not (form.policy or form.tones):
            form = form._replace(canvas_dtype=FLOAT32 if form.warps and recolors else None)
        before = form.before if recolors else ()
        kept = fields | set(_parameter_names(before, 0)) | ({"order_before"} if before else set())
        form = form._replace(
            channels=sources[0].shape[form.channel_axis],
            grey_as_rgb=False,
            before=before,
            after=(),
            layout=tuple(field for field in form.layout if field.name in kept),
        )
        operands = sources[0], self.integers, self.floats, *sources[1:]
        return self.stage_p(*operands, batch_rank=0, form=form, dtype=FLOAT32)[0]

    def _shown(self, sources: Sequence[Array] | None = None) -> Array:
        sources = sources or [self._as_rgb(source) for source in self.sources]
        return self._run(sources, _WINDOW_FIELDS) if self._has_window else sources[0]

    def _blurred(self, image: Array) -> Array:
        return self._run([image], _BLUR_FIELDS)

    def _up_to_detour(self, shown: Array) -> Array:
        if not self.form.before and self.form.radii is None:
            return shown.astype(FLOAT32)
        return self._run([shown], _BLUR_FIELDS, recolors=True)

    def _before_last_colors(self, shown: Array, vector: Array) -> Array:
        """Only the images are written whose derivative there depends on their values. If none
        can, `vector` stands in."""
        form = self.form
        needs = np.array([not is_linear(x) for group in form.after for x in group] + [False])
        if not needs.any():
            return vector
        if form.policy or form.tones:  # Their kernels take no heed of a route.
            return self._run([shown], _BLUR_FIELDS | _DETOUR_FIELDS, bool(form.before))
        is_needed = jnp.asarray(needs)[self._record["order_after"]].any()
        layout = [field for field in form.layout if field.name != "route"]
        layout.append(Field("route", False, len(self.integers), ()))
        integers = jnp.append(self.integers, jnp.where(is_needed, np.int32(0), -1))
        routed = self._replace(form=form._replace(layout=tuple(layout)), integers=integers)
        return routed._run([shown], _BLUR_FIELDS | _DETOUR_FIELDS | {"route"}, bool(form.before))

    def _recolored(
        self, is_after: bool, image: Array, vector: Array, is_reverse: bool, dtype: np.dtype
    ) -> Array:
        form, record = self.form, self._record
        groups = form.after if is_after else form.before
        if not groups:
            return vector
        first = len(_parameter_names(form.before, 0)) if is_after else 0
        (result,) = color_derivative_p(
            *(jnp.moveaxis(x, form.channel_axis, 2) for x in (image, vector)),
            *(record[name] for name in _parameter_names(groups, first)),
            record["order_after" if is_after else "order_before"],
            batch_rank=0,
            adjustments=sum(groups, ()),
            dtype=dtype,
            is_reverse=is_reverse,
            axes_after_channels=2 - form.channel_axis,
        )
        return jnp.moveaxis(result, 2, form.channel_axis)

    def _retoned(self, canvas: Array) -> Array:
        """In jnp, but for a policy's warps: XLA's transpose of those adds in no fixed order."""
        form, record = self.form, self._record
        canvas = jnp.moveaxis(canvas, form.channel_axis, 2)
        if form.policy:
            result = run_policy(canvas, record, form.policy.interpolations, True, warp_by_inverse)
            result = if_drawn(record, 0, result, canvas)
        else:
            result = retone(canvas, record, form, True)
        return jnp.moveaxis(result, 2, form.channel_axis)

    def _unwarped(self, cotangent: Array, canvas: Array) -> Array:
        form, record = self.form, self._record
        widths = [(0, a - b) for a, b in zip(canvas.shape, cotangent.shape, strict=True)]
        result = jnp.pad(cotangent.astype(FLOAT32), widths)
        for i, (interpolation, _) in enumerate(form.warps):
            how = record["matrix"], record["placement"], interpolation
            own = transpose_warp(cotangent, *how, canvas, form.channels_first)
            result = if_drawn(record, i, own, result)
        return result

    def _unshown(self, cotangent: Array, number: int) -> Array:
        """The cotangent of that source."""
        form, record, source = self.form, self._record, self.sources[number]
        if source.shape[form.channel_axis] < cotangent.shape[form.channel_axis]:
            cotangent = cotangent.sum(form.channel_axis, keepdims=True)
        if not self._has_window:
            return cotangent.astype(source.dtype)
        low, high = (number == 0 and form.value_range) or (0, 1)

        def by(index: int, way: Route) -> Array:
            # A window of zeros shows nothing.
            window = jnp.where(record.get("route", index) == index, record["window"], 0)
            how = Resampling(form.canvas, form.channels_first, way.filter, way.edge)
            return transpose_window(cotangent, window, how, source, 1 / (high - low))

        parts = [by(*each) for each in enumerate(form.routes) if each[1].source == number]
        return functools.reduce(operator.add, parts)


def _parameter_names(groups: Groups, first: int) -> list[str]:
    count = sum(KINDS[kind].parameters for group in groups for kind, _ in group)
    return [f"parameter{first + i}" for i in range(count)]
