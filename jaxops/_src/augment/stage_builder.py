"""Folds a stage's instructions into its form and one image's record."""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, assert_never

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.augment.form import (
    FINE_PIXEL_BYTES,
    FLOAT32,
    PolicyForm,
    Route,
    StageForm,
)
from jaxops._src.augment.program import (
    Blur,
    Call,
    Crop,
    Cull,
    Detour,
    Flip,
    Instruction,
    Policy,
    Program,
    Project,
    Recolor,
    Resize,
    Tone,
    where,
)
from jaxops._src.augment.record import pack
from jaxops._src.augment.scheduler import needs_mean
from jaxops._src.color.adjustments import Adjustment
from jaxops._src.geometry.filters import NEAREST
from jaxops._src.geometry.projection import inverse
from jaxops._src.geometry.sizes import sides_of
from jaxops._src.geometry.window import Window, pair
from jaxops._src.tone.arithmetic import TONE_OPS

_COPY = (NEAREST, False)
_Middle = TypeVar("_Middle")


class Source(NamedTuple):
    """An array that a stage may read its image from.

    Attributes:
        is_written: Whether this image is in it. Of several sources, the last such one counts.
        true_size: The image's own height and width, in an array that is padded.
        done: The number of the last instruction that a prelude has run for this image, or -1.
    """

    image: Array
    is_written: Array | None = None
    value_range: tuple[float, float] | None = None
    true_size: Array | None = None
    done: Array | None = None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class BuiltStage:
    """A stage's form, and the two vectors of one image's record."""

    form: StageForm = dataclasses.field(metadata={"static": True})
    integers: Array
    floats: Array


class _Options:
    """The static variants that a stage's images need, and the index of one image's."""

    def __init__(self, default: int = 0) -> None:
        self.variants: list[Any] = []
        self.index: Any = np.int32(default)

    def choose(self, variant: Any, on: Array | None) -> None:
        if variant not in self.variants:
            self.variants.append(variant)
        self.index = where(on, np.int32(self.variants.index(variant)), self.index)


class _Colors:
    """The adjustments on one side of the blur or detour."""

    def __init__(self) -> None:
        self.groups: list[tuple[Adjustment, ...]] = []
        self.parameters: list[Array] = []
        self._orders: list[Array] = []

    def add(self, group: tuple[Adjustment, ...], values: Sequence[Any], on: Array | None) -> None:
        *parameters, order = values
        first = sum(map(len, self.groups))
        self.groups.append(group)
        self.parameters += [jnp.asarray(x, FLOAT32) for x in parameters]
        self._orders.append(where(on, jnp.where(order < 0, -1, order + first), -1))

    def order(self) -> Array | None:
        return jnp.concatenate(self._orders) if self._orders else None


class _Builder:
    def __init__(
        self,
        program: Program,
        instructions: Sequence[Instruction],
        source: Source,
        on: Array | None,
    ) -> None:
        self._program, self._on, self._done = program, on, source.done
        self._channels_first = program.canvas.channels_first
        self._size = sides_of(source.image.shape, self._channels_first)
        self._canvas: tuple[int, int] | None = None
        self._placement = self._window = Window.whole(self._size)
        if source.true_size is not None:
            self._window = Window.whole(jnp.clip(source.true_size, 0, pair(self._size)))
        self._has_box = False
        self._instructions = instructions
        self._last_stored = max(
            (x.number for x in instructions if getattr(x.operation, "room", None)), default=-1
        )
        self._filters, self._edges, self._blurs = _Options(), _Options(), _Options()
        self._warps = _Options(default=-1)
        self._detour: Any = np.int32(-1)  # for a tone op or a policy
        self._slots = max(
            (x.operation.slots for x in instructions if isinstance(x.operation, Policy)), default=0
        )
        self._channels = [source.image.shape[0 if self._channels_first else 2]]
        self._before, self._after = _Colors(), _Colors()
        # The blurs and the detours.
        self._middles: list[Instruction] = []
        # The resizes, the padding, and the colours before the blur or detour.
        self._new_pixels: list[Instruction] = []
        self._fields: dict[str, Any] = {}

    def add(self, instruction: Instruction) -> None:
        on = self._program.conditions[instruction.path]
        if self._done is not None and instruction.number <= self._last_stored:
            is_left = instruction.number > self._done
            on = is_left if on is None else on & is_left
        values, size, new_size = self._program.traced[instruction.number]
        follows = [x.operation for x in self._middles if not x.excludes(instruction)]
        follows_warp = any(isinstance(operation, Project) for operation in follows)
        match instruction.operation:
            case Flip(side):
                self._move(lambda x: x.flipped(np.arange(2) == side, size), on, follows_warp)
            case Crop(edge=None):
                self._move(lambda x: x.cropped(values[0]), on, follows_warp)
            case Crop(_, fill, zooms_out=True):
                self._reframe(jnp.concatenate([values[0], new_size]), size, new_size, on, False)
                self._new_pixels.append(instruction)
                if any(fill):
                    self._set("surround", np.array(fill, FLOAT32), on)
                    self._fields.setdefault("fill", np.zeros(1, FLOAT32))
            case Crop(edge, fill):
                self._move(lambda x: x.padded(size).cropped(values[0]), on)
                self._edges.choose(edge, on)
                self._new_pixels.append(instruction)
                if edge == "constant" and any(fill):
                    self._set("fill", np.array(fill, FLOAT32), on)
            case Resize(how, clip):
                self._reframe(values[0], size, values[1], on, instruction.before is None)
                if not (on is None or on is self._on or self._filters.variants):
                    self._filters.choose(_COPY, None)  # for the images that draw no resize
                self._filters.choose((how, clip), on)
                self._new_pixels.append(instruction)
            case Recolor(adjustments):
                (self._after if follows else self._before).add(adjustments, values, on)
                self._new_pixels += [] if follows else [instruction]
            case Blur(radii):
                self._blurs.choose(radii, on)
                self._set("sigma", jnp.asarray(values[0], FLOAT32), on)
                self._middles.append(instruction)
            case Project(interpolation, fill, clip):
                self._warps.choose((interpolation, clip), on)
                self._set("matrix", values[0], on)
                self._set("detour_fill", np.array(fill, FLOAT32), on)
                self._canvas = size
                self._middles.append(instruction)
            case Tone(name):
                self._detour = where(on, np.int32(TONE_OPS[name].code), self._detour)
                self._set("amounts", jnp.asarray(values[0], FLOAT32), on)
                self._middles.append(instruction)
            case Policy(slots, _, fill):
                self._detour = where(on, np.int32(0), self._detour)
                for name, value in zip(("ops", "amounts", "matrices"), values, strict=True):
                    widths = [(0, self._slots - slots)] + [(0, 0)] * (value.ndim - 1)
                    self._set(name, jnp.pad(value, widths), on)
                self._set("detour_fill", np.array(fill, FLOAT32), on)
                self._middles.append(instruction)
            case Call() | Cull():
                raise AssertionError(f"the scheduler put {instruction.name} into a stage")
            case unknown:
                assert_never(unknown)
        if instruction.after is not None:
            self._channels.append(instruction.after[0 if self._channels_first else 2])
            self._size = sides_of(instruction.after, self._channels_first)

    def _set(self, name: str, value: Any, on: Array | None) -> None:
        self._fields[name] = where(on, value, self._fields.get(name, np.zeros((), value.dtype)))

    def _move(
        self, change: Callable[[Window], Window], on: Array | None, follows_warp: bool = False
    ) -> None:
        """After a warp, a flip or a crop moves the warp's result, and not what the warp sees."""
        if follows_warp:
            self._placement = where(on, change(self._placement), self._placement)
            is_unwarped = self._warps.index < 0
            on = is_unwarped if on is None else on & is_unwarped
        self._window = where(on, change(self._window), self._window)

    def _reframe(
        self, box: Array, size: Any, new_size: Any, on: Array | None, is_size_open: bool
    ) -> None:
        """Until the size is fixed, an image may get a box within an earlier one."""
        window = self._window.resized_crop(box, size, new_size)
        if is_size_open and self._has_box:
            window = window.within(self._window)
        self._window, self._has_box = where(on, window, self._window), True

    def build(self, sources: Sequence[Source], size: tuple[int, int] | None) -> BuiltStage:
        on, self._size = self._on, size or self._size
        filters = self._filters.variants or [_COPY]
        edges = self._edges.variants or ["constant"]
        ways = itertools.product(range(len(sources)), filters, edges)
        routes = tuple(Route(source, how, clip, edge) for source, (how, clip), edge in ways)
        source: Any = np.int32(0)
        for i, later in enumerate(sources[1:], 1):
            source = where(later.is_written, np.int32(i), source)
        route = (source * len(filters) + self._filters.index) * len(edges) + self._edges.index
        parameters = self._before.parameters + self._after.parameters
        radii, takes_canvas = self._blurs.variants, self._canvas_conditions(sources)
        layout, integers, floats = pack(
            {
                "window": self._window,
                "route": where(on, route, -1) if len(routes) > 1 or on is not None else None,
                "order_before": self._before.order(),
                "order_after": self._after.order(),
                "radii": pair(radii)[self._blurs.index] if len(radii) > 1 else None,
                **{f"parameter{i}": value for i, value in enumerate(parameters)},
                **self._fields,
                **self._detour_fields(takes_canvas),
            }
        )
        interpolations = [name for policy in self._all(Policy) for name in policy.interpolations]
        form = StageForm(
            size=self._size,
            canvas=self._canvas or self._size,
            channels=self._channels[-1],
            grey_as_rgb=len(set(self._channels)) > 1,
            channels_first=self._channels_first,
            value_range=sources[0].value_range,
            routes=routes,
            moves=sources[0].true_size is not None
            or any(isinstance(x.operation, Flip | Crop | Resize) for x in self._instructions),
            most_taps=self._most_taps(sources[0]),
            canvas_dtype=self._canvas_dtype(),
            resizes_once=bool(takes_canvas),
            before=tuple(self._before.groups),
            radii=tuple(np.max(radii, 0).tolist()) if radii else None,
            warps=tuple(self._warps.variants),
            policy=PolicyForm(self._slots, tuple(dict.fromkeys(interpolations)))
            if self._slots
            else None,
            tones=tuple(dict.fromkeys(tone.name for tone in self._all(Tone))),
            after=tuple(self._after.groups),
            layout=layout,
        )
        return BuiltStage(form, integers, floats)

    def _most_taps(self, source: Source) -> int:
        counts = [0]
        for each in self._instructions:
            if isinstance(each.operation, Resize):
                if each.after is None:
                    return 0
                shapes = each.before or source.image.shape, each.after
                sides = (sides_of(shape, self._channels_first) for shape in shapes)
                counts += map(each.operation.filter.most_taps, *sides)
        return max(counts)

    def _canvas_conditions(self, sources: Sequence[Source]) -> list[Array | None]:
        """Those on which an image is better resized once, onto a canvas.

        A mean would resize it twice. A blur's margins alone make that worthwhile only for a cubic,
        which the canvas's kernel does so much faster that every image takes it. A bilinear resize
        is cheap to repeat unless it shrinks much, so it gets no canvas larger than its source.
        """
        if not self._fits_canvas(sources):
            return []
        interpolations = {how.interpolation for how, _ in self._filters.variants}
        means = list(filter(needs_mean, self._instructions))
        if "bicubic" in interpolations and (means or self._middles):
            return [None]
        is_small = FINE_PIXEL_BYTES * math.prod(self._size) <= sources[0].image.size
        if "bilinear" in interpolations and means and is_small:
            return [self._program.conditions[x.path] for x in means + self._middles]
        return []

    def _fits_canvas(self, sources: Sequence[Source]) -> bool:
        """Only RGB bytes do, since the canvas holds values from 0 to 1."""
        operations = [each.operation for each in self._instructions]
        return (
            [source.image.dtype for source in sources] == [np.uint8]
            and self._channels[0] == 3
            and all(clip for how, clip in self._filters.variants if how.interpolation == "bicubic")
            and all(0 <= v <= 1 for x in operations if isinstance(x, Crop) for v in x.fill)
            and not any(isinstance(x, Detour) for x in operations)
        )

    def _all(self, kind: type[_Middle]) -> list[_Middle]:
        return [x.operation for x in self._middles if isinstance(x.operation, kind)]

    def _retones(self) -> bool:
        return any(isinstance(x.operation, Policy | Tone) for x in self._middles)

    def _canvas_dtype(self) -> np.dtype | None:
        if self._retones():
            rounds = all(tone.name == "equalize" for tone in self._all(Tone))
            return np.dtype(np.uint8) if rounds else FLOAT32
        warps = {x: x.operation for x in self._middles if isinstance(x.operation, Project)}
        if all(change.excludes(warp) for change in self._new_pixels for warp in warps):
            return None
        # uint16 errs less than float32 coordinates do, and halves the traffic.
        return np.dtype(np.uint16) if all(x.reads_unit_range for x in warps.values()) else FLOAT32

    def _detour_fields(self, takes_canvas: Sequence[Any]) -> dict[str, Any]:
        if drew := takes_canvas:
            takes = None if any(on is None for on in drew) else functools.reduce(operator.or_, drew)
            if takes is None and self._on is None:
                return {}
            return {"detour": where(self._on, where(takes, np.int32(0), -1), -1)}
        if self._retones():
            detour = where(self._on, self._detour, np.int32(-1))
            return {"detour": None if isinstance(detour, np.integer) and detour == 0 else detour}
        if not self._warps.variants:
            return {}
        return {
            "detour": None if isinstance(self._warps.index, np.integer) else self._warps.index,
            "matrix": inverse(self._fields["matrix"]),
            "placement": (self._placement.first, self._placement.direction),
        }


def build_stage(
    program: Program,
    instructions: Sequence[Instruction],
    sources: Sequence[Source],
    on: Array | None = None,
    size: tuple[int, int] | None = None,
) -> BuiltStage:
    """Where `on` is false, the stage may leave its result unwritten.

    `size` is that of the result's array, if the instructions leave the size open.
    """
    builder = _Builder(program, instructions, sources[0], on)
    for instruction in instructions:
        builder.add(instruction)
    return builder.build(sources, size)
