"""A stage's custom call: its attributes, which ffi/augment.cc reads, and its workspace."""

import itertools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxops._src.augment.form import FINE_PIXEL_BYTES, FLOAT32, Groups, StageForm
from jaxops._src.augment.record import Field
from jaxops._src.color.kinds import KINDS
from jaxops._src.geometry.filters import INTERPOLATIONS, NEAREST
from jaxops._src.geometry.window import EDGES
from jaxops._src.lowering import WORKSPACE_ALIGNMENT, KernelCall
from jaxops._src.tone.arithmetic import TALLY_BYTES, TONE_OPS

PATCH = (8, 32)  # A mean needs at most one partial sum for each such patch.
MAX_VIEWS = 16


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


def _detour_parts(form: StageForm, channels: int) -> list[int]:
    """The bytes of one image's canvases and tallies. `canvas_for` in stage.h lays a canvas out."""
    height, width = form.canvas
    if form.resizes_once:
        return [height * width * FINE_PIXEL_BYTES]
    if form.canvas_dtype is None:
        return []
    if form.warps:
        slots = 4 if (channels, form.canvas_dtype) == (3, np.uint16) else channels
        return [height * (width + width % 2) * slots * form.canvas_dtype.itemsize]
    tallies = channels * TALLY_BYTES
    if form.policy:
        return [4 * height * (width + -width % 4)] * min(form.policy.slots, 2) + [tallies]
    canvases = 2 if "adjust_sharpness" in form.tones else 1
    return [height * width * channels * form.canvas_dtype.itemsize] * canvases + [tallies]


def _workspace_floats(form: StageForm, channels: int) -> int:
    parts = _detour_parts(form, channels)
    floats = sum((size + WORKSPACE_ALIGNMENT + 3) // FLOAT32.itemsize for size in parts)
    if any(adjustment.needs_mean for group in form.before for adjustment in group):
        down, across = (-(-side // part) for side, part in zip(form.size, PATCH, strict=True))
        floats += channels * (1 + down * across)
    return floats


def kernel_call(*_: Any, form: StageForm, views: int = 1, **static: Any) -> KernelCall:
    parameters = (field for field in form.layout if field.name.startswith("parameter"))
    routes = [
        (source, INTERPOLATIONS[how.interpolation], how.antialias, clip, EDGES[edge])
        for source, how, clip, edge in form.routes
    ]
    policy = []
    if form.policy:
        policy = [form.policy.slots, form.policy.interpolations != (NEAREST.interpolation,)]
    grey_as_rgb = form.grey_as_rgb or bool(policy)  # A policy's kernels know only RGB.
    attributes = {
        "channels_first": form.channels_first,
        "grey_as_rgb": grey_as_rgb,
        "canvas": np.array(form.canvas, np.int64),
        "value_range": np.array(form.value_range or (0, 1), np.float64),
        "routes": np.array(routes, np.int64).ravel(),
        "canvas_value_bytes": np.int64(
            0 if form.canvas_dtype is None else form.canvas_dtype.itemsize
        ),
        "before": _adjustment_rows(form.before, parameters),
        "radii": np.array(form.radii or (), np.int64),
        "warps": np.array([(INTERPOLATIONS[x], clip) for x, clip in form.warps], np.int64).ravel(),
        "policy": np.array(policy, np.int64),
        "tones": np.array([TONE_OPS[name].code for name in form.tones], np.int64),
        "after": _adjustment_rows(form.after, parameters),
        **{
            f"field_{field.name}": np.array([field.offset, field.size], np.int64)
            for field in form.layout
            if not field.name.startswith("parameter")
        },
    }
    attributes |= {"most_taps": np.int64(form.most_taps)} if form.most_taps else {}
    attributes |= {"resizes_once": True} if form.resizes_once else {}
    attributes |= {"views": np.int64(views)} if views > 1 else {}
    floats = views * _workspace_floats(form, 3 if grey_as_rgb else form.channels)
    workspace = jax.ShapeDtypeStruct((floats,), FLOAT32) if floats else None
    return KernelCall(attributes, workspace, shares=True)
