"""Puts off the transposes that come before the size is fixed, since no array holds such images.

The operations up to the one that fixes the size then run with their sides swapped, and a warp
transposes their result. A result that isn't square lies in the corner of a square until then.
"""

import dataclasses
import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxops._src.augment.program.program import (
    Branch,
    Crop,
    Flip,
    Instruction,
    Path,
    Program,
    Resize,
    Traced,
    Transpose,
)
from jaxops._src.geometry.sizes import sides_of, with_sides
from jaxops._src.geometry.window import pair


def put_off_transposes(program: Program) -> None:
    """Rewrites the program, so images and their targets see the same geometry."""
    instructions = program.instructions
    rewritten: list[tuple[Instruction, Traced]] = []
    for each, traced in zip(instructions, program.traced, strict=True):
        if isinstance(each.operation, Transpose):
            continue
        if waiting := _waiting_at(each, instructions):
            rewritten += _swapped(program, each, traced, waiting)
        else:
            rewritten.append((each, traced))
    program.instructions = [x._replace(number=i) for i, (x, _) in enumerate(rewritten)]
    program.traced = [traced for _, traced in rewritten]


def _waiting_at(instruction: Instruction, instructions: Sequence[Instruction]) -> list[Instruction]:
    """The transposes that an image may have taken since its size was last fixed."""
    if instruction.before is not None:
        return []
    earlier = [x for x in instructions[: instruction.number] if not x.excludes(instruction)]
    return [
        each
        for i, each in enumerate(earlier)
        if isinstance(each.operation, Transpose)
        and all(x.after is None or x.excludes(each) for x in earlier[i:])
    ]


def _swapped(
    program: Program, instruction: Instruction, traced: Traced, waiting: Sequence[Instruction]
) -> Iterator[tuple[Instruction, Traced]]:
    taken: list[Any] = [program.conditions[each.path] for each in waiting]
    is_swapped = functools.reduce(operator.xor, taken)

    def swap(pairs: Any) -> Array:
        return jnp.where(is_swapped, pair(pairs).reshape(-1, 2)[:, ::-1].ravel(), pair(pairs))

    def paths(*conditions: Array) -> list[Path]:
        choice, reached = len(program.conditions), program.conditions[instruction.path]
        new = [(*instruction.path, Branch(choice, arm)) for arm in range(len(conditions))]
        for path, own in zip(new, conditions, strict=True):
            program.conditions[path] = own if reached is None else reached & own
        return new

    traced = Traced(tuple(map(swap, traced.values)), swap(traced.size), swap(traced.new_size))
    if isinstance(flip := instruction.operation, Flip):
        for side, path in zip(
            (flip.side, 1 - flip.side), paths(~is_swapped, is_swapped), strict=True
        ):
            yield instruction._replace(operation=Flip(side), path=path), traced
        return
    if instruction.after is None:
        yield instruction, traced
        return

    size = sides_of(instruction.after, program.source.channels_first)
    square = max(size), max(size)
    shape = with_sides(instruction.after, square, program.source.channels_first)
    operation = instruction.operation
    if isinstance(operation, Resize):
        operation = dataclasses.replace(operation, shorter_side=min(size))
    yield instruction._replace(operation=operation, after=shape), traced

    fills = (x for each in program.instructions for x in getattr(each.operation, "fill", ()))
    is_in_range = all(0 <= x <= 1 for x in fills) and all(
        each.operation == Transpose(True) for each in waiting
    )
    warp, (path,) = Transpose(is_in_range).warp, paths(is_swapped)
    transpose = Instruction(0, waiting[-1].name, warp, shape, shape, path)
    yield transpose, Traced((jnp.asarray(Transpose.matrix),), square, square)
    if size != square:
        crop = instruction._replace(name=transpose.name, operation=Crop(), before=shape)
        yield crop, Traced((pair([0, 0]),), square, size)
