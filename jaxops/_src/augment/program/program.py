"""A program: what a pipeline's steps ask to have done to one image, before any of it is fused.

Instructions are static, so the scheduler needs no tracing. The program keeps their traced values.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.color.adjustments import Adjustment
from jaxops._src.color.kinds import KINDS
from jaxops._src.geometry.filters import NEAREST, Filter
from jaxops._src.geometry.lattice import Lattice
from jaxops._src.geometry.window import pair
from jaxops._src.image import TOP_LEVELS, check_levels


def where(on: Array | None, new: Any, old: Any) -> Any:
    """`new` where `on` is true or None, over pytrees."""
    if on is None:
        return new
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(on, a, b), new, old)


class ImageSpec(NamedTuple):
    """The images that reach a step.

    Attributes:
        size: Their height and width. For images of unequal sizes, one's own, as an array.
        largest_size: For those, a height and a width that none exceeds, if that is known.
        drawn_by: The name of the step that last drew their size, until one fixes it.
        may_zoom_out: False from a drawn resize or zoom until the size is fixed.
        boxes: One image's, while parameters are drawn for a pipeline that looks at them.
        room: For unequal sizes, the least array that holds any that the steps draw, if one does.
    """

    size: Any
    channels: int
    channels_first: bool
    largest_size: tuple[int, int] | None = None
    drawn_by: str | None = None
    may_zoom_out: bool = True
    boxes: Any = None
    room: tuple[int, int] | None = None

    @property
    def is_ragged(self) -> bool:
        return not isinstance(self.size, tuple)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.channels, *self.size) if self.channels_first else (*self.size, self.channels)

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        return None if self.is_ragged else self.shape

    @property
    def shape_to_show(self) -> str:
        """For errors."""
        return str(self.static_shape or self._replace(size=("H", "W")).shape).replace("'", "")

    @property
    def bound(self) -> tuple[int, int] | None:
        return self.room if self.is_ragged else self.size

    @property
    def extent(self) -> Array | None:
        """An image's own size, if it will lie on a larger canvas: see canvas.py."""
        return pair(self.size) if self.is_ragged else None

    def resized(self, size: Any) -> "ImageSpec":
        return ImageSpec(size, self.channels, self.channels_first, boxes=self.boxes)

    def unfixed(self) -> "ImageSpec":
        """The same images, as if their sizes could differ."""
        if self.is_ragged:
            return self
        size = np.array(self.size, np.int32)
        return self._replace(size=size, largest_size=self.size, room=self.size)

    @staticmethod
    def union(specs: Sequence["ImageSpec"]) -> "ImageSpec":
        """What branches give together, if they leave the size open. It has the first one's size."""
        drawn = next((spec for spec in specs if spec.drawn_by), specs[0])
        may_zoom_out = all(spec.may_zoom_out for spec in specs)
        room = room_for(*(spec.room for spec in specs))
        return drawn._replace(size=specs[0].size, may_zoom_out=may_zoom_out, room=room)


def room_for(*rooms: tuple[int, int] | None) -> tuple[int, int] | None:
    if None in rooms:
        return None
    height, width = np.max(np.array(rooms), 0).tolist()
    return height, width


def no_room(step: str) -> ValueError:
    return ValueError(
        f"{step}: it follows a resize that sets only the shorter side, so no array is sure to hold "
        f"its images. Put {step} before that resize or after the crop, or limit the longer side: "
        "Resize and RandomShortestSize take a max_size."
    )


@dataclasses.dataclass(frozen=True)
class Flip:
    """Mirrors the height (side 0) or the width. It has no values."""

    side: int


@dataclasses.dataclass(frozen=True)
class Crop:
    """Its value is the corner. With no `edge` to pad by, it must lie within the image.

    Attributes:
        zooms_out: Whether it is padding that a resize may follow in the same window.
        most_growth: For such padding, the largest factor that the step draws for the sides.
        keeps_only_centred: Whether a box whose centre it cuts off turns invalid.
        makes_canvas: Whether its padding is cut off again, so that no result shows it.
    """

    edge: str | None = None
    fill: tuple[float, ...] = (0,)
    zooms_out: bool = False
    most_growth: float = 1
    keeps_only_centred: bool = False
    makes_canvas: bool = False


@dataclasses.dataclass(frozen=True)
class Resize:
    """Its values are a box and the size to give it.

    Attributes:
        clip: Whether it takes a cubic's overshoot to 0..1.
        room: If another resize may follow before the size is fixed, a height and a width that hold
            the result. A third value then says whether this image's must be stored: see folding.py.
        most_taps: Where the size is traced, how many taps all but the thinnest images have, or 0.
        shorter_side: The result's, if the result lies in the corner of a square array.
    """

    filter: Filter
    clip: bool = False
    room: tuple[int, int] | None = None
    most_taps: int = 0
    shorter_side: int | None = None


@dataclasses.dataclass(frozen=True)
class Project:
    """A warp. Its value is the `[3, 3]` matrix from the source to the result, or a field.

    Attributes:
        reads_unit_range: Whether what it reads began as levels and has stayed within 0..1.
        edge: One of `EDGES`.
        lattice: Its field's, if it has one.
        mask_fill: What masks show past a constant edge, if not their own fill.
    """

    interpolation: str
    fill: tuple[float, ...] = (0,)
    clip: bool = False
    reads_unit_range: bool = False
    edge: str = "constant"
    lattice: Lattice | None = None
    mask_fill: float | None = None


@dataclasses.dataclass(frozen=True)
class Transpose:
    """Swaps rows and columns before the size is fixed. transposing.py turns it into a `Project`."""

    reads_unit_range: bool

    matrix = np.array([(0, 1, 0), (1, 0, 0), (0, 0, 1)], np.float32)

    @property
    def warp(self) -> Project:
        return Project(NEAREST.interpolation, reads_unit_range=self.reads_unit_range)


@dataclasses.dataclass(frozen=True)
class Recolor:
    """Its values are the adjustments' parameters, and then an order.

    That has the index of an adjustment, or -1, for each turn, and no index twice.
    """

    adjustments: tuple[Adjustment, ...]
    keeps_range: bool = False  # whether 0..1 stays so, whatever its kinds may do elsewhere


@dataclasses.dataclass(frozen=True)
class Blur:
    """Its value is sigma. `radii` are vertical and horizontal."""

    radii: tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Convolve:
    """Its value is the weights of a filter, which is not flipped. `radii` are as for `Blur`."""

    radii: tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Median:
    """Over a square, with the edge repeated. It has no values."""

    radii: tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Tone:
    """One of `TONE_OPS`. Its value is that one's amount. `grid` is CLAHE's, down and across."""

    name: str
    grid: tuple[int, int] | None = None


@dataclasses.dataclass(frozen=True)
class Policy:
    """Ops on 256 levels. Its values are each slot's op, amount and matrix, as in policy.py."""

    slots: int
    interpolations: tuple[str, ...]
    fill: tuple[float, ...] = (0,)


@dataclasses.dataclass(frozen=True)
class Call:
    """Its value is a function from a float32 image to another.

    Attributes:
        refusal: Why targets can't pass it, if they can't.
        keeps_range: Whether values on 0..1 stay there.
        takes_bytes: Whether it may be given uint8 instead, since its input has 256 levels anyway.
    """

    refusal: str | None = None
    keeps_range: bool = False
    takes_bytes: bool = False


@dataclasses.dataclass(frozen=True)
class Cover:
    """Hides the targets in some holes, and leaves pixels alone. Masks show `mask_fill` there.

    Its value has a top, left, height and width for each hole.
    """

    mask_fill: float | None


@dataclasses.dataclass(frozen=True)
class Cull:
    """Makes small boxes invalid, and leaves pixels alone. Its value is the size to measure at."""

    min_size: float
    min_area: float
    min_visibility: float


# Those that read a pixel's neighbours, and those that read all over an image.
Stencil: TypeAlias = Blur | Convolve | Median
GlobalOp: TypeAlias = Project | Tone | Policy
OnTargets: TypeAlias = Cull | Cover
Operation: TypeAlias = (
    Flip | Crop | Resize | Transpose | Recolor | Stencil | GlobalOp | Call | OnTargets
)


class Branch(NamedTuple):
    """One of a choice's branches. No image takes two, and it may take none."""

    choice: int
    arm: int


# The branches that lead to an instruction, from the outermost.
Path: TypeAlias = tuple[Branch, ...]


def _are_exclusive(path: Path, other: Path) -> bool:
    pairs = zip(path, other, strict=False)
    return next((own.choice == its.choice for own, its in pairs if own != its), False)


class Instruction(NamedTuple):
    """An operation in its place.

    Attributes:
        before: The shape of its input, or None while the images' sizes are unequal.
        after: The same for its result.
        canvases: For unequal sizes, shapes that hold every image's input and result, if any do.
        needs_extent: Whether it runs on a canvas, and must know where the image ends.
    """

    number: int
    name: str
    operation: Operation
    before: tuple[int, ...] | None
    after: tuple[int, ...] | None
    path: Path = ()
    canvases: tuple[tuple[int, ...], tuple[int, ...]] | None = None
    needs_extent: bool = False

    def excludes(self, other: "Instruction") -> bool:
        """Whether no image runs both."""
        return _are_exclusive(self.path, other.path)

    @property
    def adjustments(self) -> tuple[Adjustment, ...]:
        return self.operation.adjustments if isinstance(self.operation, Recolor) else ()

    @property
    def reads_place(self) -> bool:
        """Whether it would give another image if a later flip or crop came first."""
        match self.operation:
            case Policy() | Convolve() | Tone("clahe" | "jpeg_round_trip"):
                return True
        return any(KINDS[kind].reads_place for kind, _ in self.adjustments)


class Traced(NamedTuple):
    """An instruction's values, and the sizes of the image that it gets and that it gives.

    On a canvas those are the canvas's, and `extent` is the image's own.
    """

    values: tuple[Any, ...]
    size: Any
    new_size: Any
    extent: Any = None


class _Step(Protocol):
    @property
    def _name(self) -> str: ...

    def _after(self, spec: ImageSpec) -> ImageSpec: ...


class Program:
    """Steps emit operations into it, in their order.

    Attributes:
        spec: What the next step gets.
        source: What the first one got.
        frame: The image's place in its clip, or None.
        source_dtype: That of the user's images, whatever lies between stages.
        traced: By the instruction's number.
        conditions: Whether the image takes a path, as a traced bool. None for the empty path.
    """

    def __init__(
        self,
        spec: ImageSpec,
        source_dtype: np.dtype,
        value_range: tuple[float, float] | None = None,
        frame: Array | None = None,
    ) -> None:
        self.spec = self.source = spec
        self.frame = frame
        self.source_dtype = source_dtype
        self.value_range = value_range
        self.instructions: list[Instruction] = []
        self.traced: list[Traced] = []
        self.conditions: dict[Path, Array | None] = {(): None}
        self._path: Path = ()
        self._room_of_others: tuple[int, int] | None = (0, 0)  # for the images on other paths
        self._is_in_unit_range = self.has_levels

    @property
    def has_levels(self) -> bool:
        return self.source_dtype in TOP_LEVELS

    @property
    def is_in_unit_range(self) -> bool:
        """Whether the source has levels, and all that the next step gets is within 0..1."""
        operations = (each.operation for each in self.instructions)
        fills = (x for each in operations if isinstance(each, Crop | Project) for x in each.fill)
        return self._is_in_unit_range and all(0 <= x <= 1 for x in fills)

    @property
    def is_normalized(self) -> bool:
        """Whether an image that the next step gets may have been through a `Normalize`."""
        earlier = (each for each in self.instructions if not _are_exclusive(each.path, self._path))
        return any(Adjustment("normalize") in each.adjustments for each in earlier)

    def leave_unit_range(self) -> None:
        self._is_in_unit_range = False

    def clips(self, interpolation: str) -> bool:
        """Whether a filter's overshoot is to be clipped here, as it is for integer tensors."""
        return self._is_in_unit_range and interpolation == "bicubic"

    def check_levels(self, op: str, name: str, values: Sequence[float]) -> None:
        if self.has_levels:
            remedy = f"Divide it by {TOP_LEVELS[self.source_dtype]}"
            check_levels(op, name, values, f"{self.source_dtype} images", remedy)
        elif self.value_range is not None:
            check_levels(op, name, values, "images with a value_range", "Bring it to that scale")

    def add(
        self,
        step: _Step,
        operation: Operation,
        *values: Any,
        drawn_size: Any = None,
        after: ImageSpec | None = None,
    ) -> None:
        """`after` is what the operation gives, if that is not what the whole step does."""
        before, self.spec = self.spec, after or step._after(self.spec)
        if drawn_size is not None:
            self.spec = self.spec._replace(size=drawn_size)
        canvases = None
        if before.is_ragged and (
            room := room_for(before.room, self.spec.bound, self._room_of_others)
        ):
            canvases = before.resized(room).shape, self.spec.resized(room).shape
        shapes = before.static_shape, self.spec.static_shape
        self.instructions.append(
            Instruction(
                len(self.instructions), step._name, operation, *shapes, self._path, canvases
            )
        )
        self.traced.append(Traced(values, before.size, self.spec.size))
        match operation:
            case Call(keeps_range=False) | Convolve():
                self._is_in_unit_range = False
            case Recolor(adjustments, keeps_range=False):
                self._is_in_unit_range &= all(KINDS[kind].keeps_range for kind, _ in adjustments)

    def branches(self, taken: Sequence[Array]) -> Iterator[int]:
        """Yields each index. What is emitted until the next runs only where that one is true."""
        choice, path, spec = len(self.conditions), self._path, self.spec
        reached, was_in_range, stays_in_range = self.conditions[path], self._is_in_unit_range, True
        results: list[ImageSpec] = []
        room_of_others = self._room_of_others
        for arm, is_taken in enumerate(taken):
            rooms = (x.room for x in (spec, *results) if x.is_ragged)
            self._room_of_others = room_for(room_of_others, *rooms)
            self._path = (*path, Branch(choice, arm))
            self.conditions[self._path] = is_taken if reached is None else reached & is_taken
            self.spec, self._is_in_unit_range = spec, was_in_range
            yield arm
            stays_in_range &= self._is_in_unit_range
            results.append(self.spec)
        self._path, self._is_in_unit_range = path, stays_in_range
        self._room_of_others = room_of_others
        if self.spec.is_ragged:
            size = pair(spec.size)
            for is_taken, result in zip(taken, results, strict=True):
                size = jnp.where(is_taken, result.size, size)
            self.spec = ImageSpec.union([*results, spec.unfixed()])._replace(size=size)

    @contextlib.contextmanager
    def when(self, on: Array) -> Iterator[None]:
        for _ in self.branches([on]):
            yield
