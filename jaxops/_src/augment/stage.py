"""The primitive that runs one stage of a pipeline.

Its operands are a source, the two vectors of the image's record, and any further sources. The
record has these fields, where the stage needs them:

    window                     see `Window`
    route                      an index of `StageForm.routes`, or -1 if the result won't be read
    fill                       of constant padding
    parameter0, parameter1...  of the colour adjustments, before the blur or warp and then after it
    order_before, order_after  for each turn on that side, the index of an adjustment, or -1
    sigma, radii               of the blur
    warp                       an index of `StageForm.warps`, or -1 for none
    matrix, warp_fill          from the warp's result to its source, and what lies outside that
    placement                  the first row and column of the warp's result, and their directions
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.augment.record import Field, unpack
from jaxops._src.color.adjustments import Adjustment, run_in_order
from jaxops._src.color.kinds import KINDS, clip_to_unit
from jaxops._src.color.pixel import join
from jaxops._src.geometry.filters import INTERPOLATIONS, Filter
from jaxops._src.geometry.gaussian import blur
from jaxops._src.geometry.projection import project
from jaxops._src.geometry.resample import Resampling, resample
from jaxops._src.geometry.sizes import with_sides
from jaxops._src.geometry.window import EDGES
from jaxops._src.image import from_unit, to_unit
from jaxops._src.lowering import KernelCall
from jaxops._src.primitive import Op

FLOAT32 = np.dtype(np.float32)
PATCH = (8, 32)  # A mean needs at most one partial sum for each such patch.
CANVAS_ALIGNMENT = 16  # In bytes. A workspace has room to reach it.

# Colour adjustments, in groups. An order may shuffle or skip them, but only within their group.
Groups = tuple[tuple[Adjustment, ...], ...]


class Route(NamedTuple):
    """A way to read an image. `clip` takes the resampled values to 0..1."""

    source: int
    filter: Filter
    clip: bool
    edge: str


class StageForm(NamedTuple):
    """The static part of a stage.

    Attributes:
        size: The result's height and width.
        canvas: Those of what the window shows. Only a crop after a warp makes them differ.
        value_range: What the first source's floats span, if not 0..1.
        canvas_dtype: How kernels store the canvas for a warp, or None if the source can stand in.
        radii: The largest among the blurs.
        warps: The interpolation of each kind of warp, and whether it clips.
    """

    size: tuple[int, int]
    canvas: tuple[int, int]
    channels_first: bool
    value_range: tuple[float, float] | None
    routes: tuple[Route, ...]
    canvas_dtype: np.dtype | None
    before: Groups
    radii: tuple[int, int] | None
    warps: tuple[tuple[str, bool], ...]
    after: Groups
    layout: tuple[Field, ...]

    @property
    def channel_axis(self) -> int:
        return 0 if self.channels_first else 2


def as_unit_floats(image: Array, value_range: tuple[float, float] | None) -> Array:
    values = to_unit(image, FLOAT32)
    if value_range is None:
        return values
    low, high = value_range
    return (values - low) * (1 / (high - low))


def _read(sources: Sequence[Array], record: dict[str, Array], form: StageForm) -> Array:
    """What the window shows, as `[height, channels, width]`."""
    image, route = sources[0], record.get("route")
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
        values, is_padding = resample(image, record["window"], how, FLOAT32)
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


def _warp(values: Array, record: dict[str, Array], form: StageForm) -> Array:
    first, direction = record["placement"]
    rows, columns = (
        first[side] + direction[side] * jnp.arange(length, dtype=jnp.int32)
        for side, length in enumerate(form.size)
    )
    image, result = jnp.moveaxis(values, 1, 2), values[: form.size[0], :, : form.size[1]]
    for i, (interpolation, clip) in enumerate(form.warps):
        warped = project(image, record["matrix"], record["warp_fill"], rows, columns, interpolation)
        warped = jnp.moveaxis(clip_to_unit(warped) if clip else warped, 2, 1)
        result = jnp.where(record["warp"] == i, warped, result) if "warp" in record else warped
    return result


def _reference(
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
    values = _read([source, *others], record, form)
    values = _recolor(values, form.before, parameters, record.get("order_before"), for_derivatives)
    if form.radii is not None:
        values = blur(values, record["sigma"], form.radii, (0, 2), own_radii=record.get("radii"))
    if form.warps:
        values = _warp(values, record, form)
    values = _recolor(values, form.after, parameters, record.get("order_after"), for_derivatives)
    return [jnp.moveaxis(from_unit(values, dtype), 1, form.channel_axis)]


def _adjustment_rows(groups: Groups, parameters: Iterator[Field]) -> np.ndarray:
    """For each: its kind, whether it clips, and for two parameters their offset, how many values
    one channel has of them, and whether each channel has its own."""
    rows = []
    for name, clip in itertools.chain.from_iterable(groups):
        kind = KINDS[name]
        rows += [kind.code, clip]
        for field in itertools.islice(parameters, kind.parameters):
            per_channel = len(field.shape) > kind.parameter_rank
            length = field.size // field.shape[0] if per_channel else field.size
            rows += [field.offset, length, per_channel]
        rows += [0, 0, 0] * (2 - kind.parameters)
    return np.array(rows, np.int64)


def _workspace_floats(form: StageForm, channels: int) -> int:
    """For one image's canvas and sums. `canvas_like` in stage.h lays the canvas out."""
    floats = 0
    if form.canvas_dtype is not None:
        height, width = form.canvas
        slots = 4 if (channels, form.canvas_dtype) == (3, np.uint16) else channels
        size = height * (width + width % 2) * slots * form.canvas_dtype.itemsize
        floats += (size + CANVAS_ALIGNMENT) // FLOAT32.itemsize
    if any(adjustment.needs_mean for group in form.before for adjustment in group):
        down, across = (-(-side // part) for side, part in zip(form.size, PATCH, strict=True))
        floats += channels * (1 + down * across)
    return floats


def _kernel_call(image: Any, *_: Any, form: StageForm, **static: Any) -> KernelCall:
    parameters = (field for field in form.layout if field.name.startswith("parameter"))
    routes = [
        (source, INTERPOLATIONS[how.interpolation], how.antialias, clip, EDGES[edge])
        for source, how, clip, edge in form.routes
    ]
    attributes = {
        "channels_first": form.channels_first,
        "canvas": np.array(form.canvas, np.int64),
        "value_range": np.array(form.value_range or (0, 1), np.float64),
        "routes": np.array(routes, np.int64).ravel(),
        "canvas_value_bytes": np.int64(
            0 if form.canvas_dtype is None else form.canvas_dtype.itemsize
        ),
        "before": _adjustment_rows(form.before, parameters),
        "radii": np.array(form.radii or (), np.int64),
        "warps": np.array([(INTERPOLATIONS[x], clip) for x, clip in form.warps], np.int64).ravel(),
        "after": _adjustment_rows(form.after, parameters),
        **{
            f"field_{field.name}": np.array([field.offset, field.size], np.int64)
            for field in form.layout
            if not field.name.startswith("parameter")
        },
    }
    floats = _workspace_floats(form, image.shape[form.channel_axis])
    return KernelCall(attributes, jax.ShapeDtypeStruct((floats,), FLOAT32) if floats else None)


def _result_types(
    image: Any, *_: Any, form: StageForm, dtype: np.dtype
) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(with_sides(image.shape, form.size, form.channels_first), dtype)]


def _tangents(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> list[Any]:
    return stage_p.reference_tangents(primals, tangents, for_derivatives=True, **params)


# Programs that export a pipeline name this target among their disabled safety checks.
stage_p = Op(
    "augment_pass",
    reference=_reference,
    result_types=_result_types,
    kernel_call=_kernel_call,
    jvp=_tangents,
)
