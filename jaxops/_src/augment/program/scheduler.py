"""Cuts a program's instructions into a plan: the fewest stages that give the same result.

A stage looks through a window (crops, flips and one resize), runs point ops, then a stencil or a
global op, and then more point ops. Each image has its own parameters, so exclusive branches share
all those places.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from jaxops._src.augment.program.program import (
    Blur,
    Call,
    Convolve,
    Crop,
    Flip,
    GlobalOp,
    Instruction,
    Median,
    OnTargets,
    Policy,
    Project,
    Recolor,
    Resize,
    Stencil,
    Tone,
)
from jaxops._src.geometry.gaussian import MAX_FUSED_RADIUS

MAX_ADJUSTMENTS = 32  # in a stage, over all its branches
MAX_TURNS = 16  # of those, for one image
# A stage reads each image from the last stage that ran for it, and all those are kept till then.
MAX_SOURCES = 3
MAX_WARPS = 16  # kinds of them in a stage


class Stage(NamedTuple):
    """One custom call. An optional one is only for the images that drew any of its instructions."""

    instructions: list[Instruction]
    is_optional: bool = False

    @property
    def preludes(self) -> list[list[Instruction]]:
        """For each resize whose result may be stored, the instructions that lead up to and with it.

        Each list is a custom call that comes first, for the images that need it.
        """
        return [
            [x for x in self.instructions[:end] if not x.excludes(last)]
            for end, last in enumerate(self.instructions, 1)
            if isinstance(last.operation, Resize) and last.operation.room
        ]


class Apart(NamedTuple):
    """An instruction that no stage can hold."""

    instruction: Instruction


class Fork(NamedTuple):
    """A choice whose branches pass through different sizes, with a plan for each."""

    branches: "list[Plan]"


Unit: TypeAlias = Stage | Apart | Fork
Plan: TypeAlias = list[Unit]


def schedule(instructions: Sequence[Instruction], depth: int = 0) -> Plan:
    """The instructions all lie in the same `depth` branches."""
    plan: Plan = []
    unfixed: list[Instruction] = []  # those since the images last had one size
    on_pixels = (each for each in instructions if not isinstance(each.operation, OnTargets))
    for choice, run in itertools.groupby(on_pixels, lambda x: _choice_at(depth, x)):
        for group in [list(run)] if choice is not None else ([each] for each in run):
            if group[-1].after is None:
                unfixed += group
            elif unfixed or (choice is not None and any(x.before != x.after for x in group)):
                _place_together(plan, unfixed, group, depth)
                unfixed = []
            else:
                for instruction in group:
                    _place(plan, instruction)
    _mark_optional(plan, depth)
    return plan


def units_of(plan: Plan) -> Iterator[Stage | Apart]:
    """In the order that they run."""
    for unit in plan:
        if isinstance(unit, Fork):
            yield from itertools.chain.from_iterable(map(units_of, unit.branches))
        else:
            yield unit


def instructions_of(unit: Unit) -> list[Instruction]:
    match unit:
        case Stage(instructions):
            return instructions
        case Apart(instruction):
            return [instruction]
    return [each for inner in units_of([unit]) for each in instructions_of(inner)]


def needs_mean(instruction: Instruction) -> bool:
    return any(adjustment.needs_mean for adjustment in instruction.adjustments)


def _choice_at(depth: int, instruction: Instruction) -> int | None:
    return instruction.path[depth].choice if len(instruction.path) > depth else None


def _runs_apart(instruction: Instruction) -> bool:
    operation = instruction.operation
    is_wide = isinstance(operation, Blur) and max(operation.radii) > MAX_FUSED_RADIUS
    lacks_kernel = instruction.needs_extent and isinstance(operation, Project | Tone)
    return is_wide or lacks_kernel or isinstance(operation, Call)


def _sees_whole_image(instruction: Instruction) -> bool:
    return needs_mean(instruction) or isinstance(instruction.operation, Stencil | GlobalOp)


def _can_follow(earlier: Instruction, later: Instruction) -> bool:
    """Whether one image can get both from a stage."""
    first = earlier.operation
    pads = isinstance(first, Crop) and first.edge is not None and not first.zooms_out
    ends_window = isinstance(first, Recolor | Stencil | GlobalOp)
    match later.operation:
        case Flip():
            return not earlier.reads_place
        case Crop(edge=None):
            return not (
                needs_mean(earlier) or earlier.reads_place or isinstance(first, Stencil | Tone)
            )
        case Crop(zooms_out=False):
            return not (pads or ends_window)
        case Crop() | Resize():
            # Of the resizes before the size is fixed, all but one are folded or are preludes.
            return not (pads or ends_window or (isinstance(first, Resize) and earlier.after))
        case Blur() | Convolve() | Median() | Project() | Tone() | Policy():
            return not isinstance(first, Stencil | GlobalOp)
    return not (needs_mean(later) and _sees_whole_image(earlier))


def _adjustment_count(instruction: Instruction) -> int:
    return len(instruction.adjustments)


def _most_turns(recolors: Sequence[Instruction], depth: int = 0) -> int:
    """How many adjustments one image can run."""
    total = 0
    for choice, group in itertools.groupby(recolors, lambda x: _choice_at(depth, x)):
        if choice is None:
            total += sum(map(_adjustment_count, group))
        else:
            arms = itertools.groupby(group, lambda x: x.path[depth])
            total += max([_most_turns(list(arm), depth + 1) for _, arm in arms])
    return total


def _are_of_one_kind(instructions: Sequence[Instruction]) -> bool:
    """A stage has one kind of global op, and blurs, medians, or filters of one size."""
    operations = [x.operation for x in instructions]
    stencils = {
        x if isinstance(x, Convolve) else type(x) for x in operations if isinstance(x, Stencil)
    }
    global_ops = {type(x) for x in operations if isinstance(x, GlobalOp)}
    grids = {x.grid for x in operations if isinstance(x, Tone) and x.grid}
    # Such a stage computes on RGB throughout, where CLAHE would take grey for a colour.
    changes_channels = any(x.adjustments and x.before != x.after for x in instructions)
    return (
        max(len(stencils), len(global_ops), len(grids)) <= 1
        and not (grids and changes_channels)
        and len({x for x in operations if isinstance(x, Project)}) <= MAX_WARPS
    )


def _fits(held: Sequence[Instruction], new: Instruction) -> bool:
    if _runs_apart(new) or not all(_can_follow(x, new) or x.excludes(new) for x in held):
        return False
    if not _are_of_one_kind([*held, new]):
        return False
    recolors = list(filter(_adjustment_count, [*held, new]))
    count = sum(map(_adjustment_count, recolors))
    return count <= MAX_TURNS or (count <= MAX_ADJUSTMENTS and _most_turns(recolors) <= MAX_TURNS)


def _place(plan: Plan, new: Instruction) -> None:
    """Into the first stage with room, from the last unit on that one of its images may run."""
    first = len(plan) - 1
    while first > 0 and all(map(new.excludes, instructions_of(plan[first]))):
        first -= 1
    for unit in plan[max(first, 0) :]:
        if isinstance(unit, Stage) and _fits(unit.instructions, new):
            unit.instructions.append(new)
            return
    plan.append(Apart(new) if _runs_apart(new) else Stage([new]))


def _place_together(
    plan: Plan, unfixed: list[Instruction], last: list[Instruction], depth: int
) -> None:
    """A stage's result has one size. So it holds all or none of the instructions that leave the
    size open and the one that fixes it, or of a choice that changes the size."""
    group = unfixed + last

    def fits(held: list[Instruction]) -> bool:
        return all(
            _fits([*held, *group[:i]], new)
            and (new.before == group[-1].after or not _sees_whole_image(new))
            for i, new in enumerate(group)
        )

    if plan and isinstance(plan[-1], Stage) and fits(plan[-1].instructions):
        plan[-1].instructions.extend(group)
    elif fits([]):
        plan.append(Stage(group))
    else:
        arms = itertools.groupby(last, lambda x: x.path[depth])
        # The stage after the fork gathers its branches.
        plan += [Fork([schedule([*unfixed, *arm], depth + 1) for _, arm in arms]), Stage([])]


def _mark_optional(plan: Plan, depth: int) -> None:
    sources = 1
    for i, unit in enumerate(plan[:-1]):
        if isinstance(unit, Fork):
            sources = 1 + len(unit.branches)
        elif (
            isinstance(unit, Stage)
            and isinstance(plan[i + 1], Stage)
            and sources < MAX_SOURCES
            and all(len(each.path) > depth for each in unit.instructions)
            and unit.instructions[0].before == unit.instructions[-1].after
        ):
            plan[i], sources = unit._replace(is_optional=True), sources + 1
        else:
            sources = 1
