"""A stage in jnp, for one image. stage.py describes its operands."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._src.augment.form import FLOAT32, Groups, Route, StageForm
from jaxops._src.augment.policy import run_policy
from jaxops._src.augment.record import unpack
from jaxops._src.color.adjustments import run_in_order
from jaxops._src.color.kinds import KINDS, clip_to_unit
from jaxops._src.color.pixel import join
from jaxops._src.geometry.gaussian import blur
from jaxops._src.geometry.projection import project
from jaxops._src.geometry.resample import Resampling, resample
from jaxops._src.image import from_unit, to_unit
from jaxops._src.tone.arithmetic import TONE_OPS


def as_unit_floats(image: Array, value_range: tuple[float, float] | None) -> Array:
    values = to_unit(image, FLOAT32)
    if value_range is None:
        return values
    low, high = value_range
    return (values - low) * (1 / (high - low))


def _read(
    sources: Sequence[Array], record: dict[str, Array], form: StageForm, for_derivatives: bool
) -> Array:
    """What the window shows, as `[height, channels, width]`."""
    image, route = sources[0], record.get("route")
    if "window" not in record:
        return jnp.moveaxis(to_unit(image, FLOAT32), form.channel_axis, 1)
    if form.value_range is not None or len(sources) > 1:
        image = as_unit_floats(image, form.value_range)
    ways = len(form.routes) // len(sources)
    if route is not None:
        # Zeros where there is no route: what a stage skipped may be NaN, and spoil gradients.
        image = jnp.where(route // ways == 0, image, jnp.zeros_like(image))
        for i, source in enumerate(sources[1:], 1):
            image = jnp.where(route // ways == i, source, image)

    def by(way: Route) -> Array:
        how = Resampling(form.canvas, form.channels_first, way.filter, way.edge)
        values, is_padding = resample(
            image, record["window"], how, FLOAT32, record.get("surround"), for_derivatives
        )
        if form.grey_as_rgb:
            values = jnp.broadcast_to(values, (form.canvas[0], 3, form.canvas[1]))
        values = clip_to_unit(values) if way.clip else values
        if "fill" not in record:
            return values
        return jnp.where(is_padding, record["fill"].reshape(1, -1, 1), values)

    values = by(form.routes[0])
    for i in range(1, ways):
        values = jnp.where(record["route"] % ways == i, by(form.routes[i]), values)
    return values


def _recolor(
    values: Array, groups: Groups, parameters: Iterator[Array], order: Any, for_derivatives: bool
) -> Array:
    first = 0
    for group in groups:
        kinds = [KINDS[adjustment.kind] for adjustment in group]
        ranks = [kind.parameter_rank for kind in kinds for _ in range(kind.parameters)]
        own = [next(parameters) for _ in ranks]
        arguments = [*own, order[first : first + len(group)] - first]
        first += len(group)

        def run(channels: list[Array], *arguments: Array, group: Any = group) -> list[Array]:
            return run_in_order(channels, group, arguments, for_derivatives)

        if any(kind.mixes_channels for kind in kinds):
            channels = run(list(jnp.unstack(values, axis=1)), *arguments)
            values = jnp.moveaxis(join(channels, 1, values.dtype), -1, 1)
        else:
            mapped = (0 if x.ndim > rank else None for x, rank in zip(own, ranks, strict=True))
            (values,) = jax.vmap(run, (1, *mapped, None), 1)([values], *arguments)
    return values


def if_drawn(record: dict[str, Array], detour: int, values: Array, otherwise: Array) -> Array:
    return (
        jnp.where(record["detour"] == detour, values, otherwise) if "detour" in record else values
    )


def _warp(values: Array, record: dict[str, Array], form: StageForm) -> Array:
    first, direction = record["placement"]
    rows, columns = (
        first[side] + direction[side] * jnp.arange(length, dtype=jnp.int32)
        for side, length in enumerate(form.size)
    )
    image, result = jnp.moveaxis(values, 1, 2), values[: form.size[0], :, : form.size[1]]
    for i, (interpolation, clip) in enumerate(form.warps):
        warped = project(
            image, record["matrix"], record["detour_fill"], rows, columns, interpolation
        )
        warped = jnp.moveaxis(clip_to_unit(warped) if clip else warped, 2, 1)
        result = if_drawn(record, i, warped, result)
    return result


def retone(
    canvas: Array, record: dict[str, Array], form: StageForm, for_derivatives: bool
) -> Array:
    """A policy or a tone op, on `[height, width, channels]`."""
    if form.policy:
        result = run_policy(canvas, record, form.policy.interpolations, for_derivatives)
        return if_drawn(record, 0, result, canvas)
    result = canvas
    for code, function in (TONE_OPS[name] for name in form.tones):
        # An infinity in an image that didn't draw the op would spoil its channel's gradient.
        own = if_drawn(record, code, canvas, jnp.zeros_like(canvas))
        result = if_drawn(record, code, function(own, record["amounts"]), result)
    return result


def reference(
    source: Array,
    integers: Array,
    floats: Array,
    *others: Array,
    form: StageForm,
    dtype: np.dtype,
    for_derivatives: bool = False,
) -> list[Array]:
    record = unpack(form.layout, integers, floats)
    parameters = (record[f"parameter{i}"] for i in itertools.count())
    values = _read([source, *others], record, form, for_derivatives)
    if any(KINDS[kind].mixes_channels for group in form.before for kind, _ in group):
        values = lax.optimization_barrier(values)  # or XLA would resize again for each channel
    values = _recolor(values, form.before, parameters, record.get("order_before"), for_derivatives)
    if form.radii is not None:
        values = blur(values, record["sigma"], form.radii, (0, 2), own_radii=record.get("radii"))
    if form.warps:
        values = _warp(values, record, form)
    if form.policy or form.tones:
        values = jnp.moveaxis(
            retone(jnp.moveaxis(values, 1, 2), record, form, for_derivatives), 2, 1
        )
    values = _recolor(values, form.after, parameters, record.get("order_after"), for_derivatives)
    return [jnp.moveaxis(from_unit(values[:, : form.channels], dtype), 1, form.channel_axis)]
