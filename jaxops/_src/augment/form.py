"""The static part of a stage."""

from typing import NamedTuple

import numpy as np

from jaxops._src.augment.record import Field
from jaxops._src.color.adjustments import Adjustment
from jaxops._src.geometry.filters import Filter

FLOAT32 = np.dtype(np.float32)
FINE_PIXEL_BYTES = 8  # on the canvas of a stage that resizes once

# Colour adjustments, in groups. An order may shuffle or skip them, but only within their group.
Groups = tuple[tuple[Adjustment, ...], ...]


class Route(NamedTuple):
    """A way to read an image. `clip` takes the resampled values to 0..1."""

    source: int
    filter: Filter
    clip: bool
    edge: str


class PolicyForm(NamedTuple):
    """How many slots a stage's policies have at most, and their warps' interpolations."""

    slots: int
    interpolations: tuple[str, ...]


class StageForm(NamedTuple):
    """A stage has at most one kind of detour: `warps`, `policy` or `tones`.

    Attributes:
        size: The result's height and width.
        canvas: Those of what the window shows. Only a crop after a warp makes them differ.
        channels: The result's.
        grey_as_rgb: Whether one channel becomes three on the way, or three become one. The stage
            then computes on three throughout, which are equal where they stand for one.
        value_range: What the first source's floats span, if not 0..1.
        moves: Whether the window may be other than the whole source.
        most_taps: How many its resize has along an axis, if the box is within the image. It only
            helps to choose a kernel, and is 0 where the sizes are not static.
        canvas_dtype: How kernels store the canvas for a detour, or None if they need no copy.
        resizes_once: Whether kernels draw a canvas for the images that need a mean or are blurred,
            so as not to resize them again for that.
        radii: The largest among the blurs.
        warps: The interpolation of each kind of warp, and whether it clips.
        tones: Names in `TONE_OPS`.
    """

    size: tuple[int, int]
    canvas: tuple[int, int]
    channels: int
    grey_as_rgb: bool
    channels_first: bool
    value_range: tuple[float, float] | None
    routes: tuple[Route, ...]
    moves: bool
    most_taps: int
    canvas_dtype: np.dtype | None
    resizes_once: bool
    before: Groups
    radii: tuple[int, int] | None
    warps: tuple[tuple[str, bool], ...]
    policy: PolicyForm | None
    tones: tuple[str, ...]
    after: Groups
    layout: tuple[Field, ...]

    @property
    def channel_axis(self) -> int:
        return 0 if self.channels_first else 2
