"""Leaves one resize where a program has several before the size is fixed.

No array holds an image whose size is drawn, so it is resampled just once, by the last of them. The
crops between them then move to the nearest edges of the source's pixels.
"""

import itertools
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxops._src.augment.program import Crop, Program, Resize, Traced, where
from jaxops._src.geometry.sizes import MAX_SIDE
from jaxops._src.geometry.window import most_resized, pair


def fold_resizes(program: Program) -> None:
    """Edits the traced values, so images and their targets see the same geometry."""
    resizes = [x for x in program.instructions if isinstance(x.operation, Resize)]
    pairs = itertools.combinations(resizes, 2)
    if not any(a.after is None and b.before is None and not a.excludes(b) for a, b in pairs):
        return
    real_size = pair(program.source.size)
    for instruction, is_skipped in zip(program.instructions, _resize_ahead(program), strict=True):
        values, size, new_size = program.traced[instruction.number]
        if instruction.before is None or instruction.after is None:
            match instruction.operation:
                case Resize():
                    box = _rescaled(values[0], size, real_size)
                    new_size = jnp.minimum(pair(new_size), most_resized(box[2:]))
                    new_size = jnp.where(is_skipped, box[2:], new_size)
                    values = box, new_size
                case Crop() if instruction.after is None:
                    box = _rescaled(jnp.concatenate([values[0], new_size]), size, real_size)
                    values, new_size = (box[:2],), box[2:]
                case _ if instruction.after is None:
                    new_size = real_size
            program.traced[instruction.number] = Traced(values, real_size, new_size)
        real_size = where(program.conditions[instruction.path], pair(new_size), real_size)


def _resize_ahead(program: Program) -> list[Any]:
    """For each instruction, whether the image gets a resize after it and before a fixed size."""
    answers: list[Any] = []
    is_ahead: Any = False
    for instruction in reversed(program.instructions):
        answers.append(instruction.after is None and is_ahead)
        own = isinstance(instruction.operation, Resize) or answers[-1]
        is_ahead = where(program.conditions[instruction.path], own, is_ahead)
    return answers[::-1]


def _rescaled(box: Array, size: Any, real_size: Array) -> Array:
    size = pair(size)
    corner, lengths = jnp.clip(box, -MAX_SIDE, MAX_SIDE).reshape(2, 2)

    def edge(place: Array) -> Array:
        return (jnp.clip(place, -MAX_SIDE, MAX_SIDE) * real_size + size // 2) // size

    start = jnp.where(corner < size, jnp.minimum(edge(corner), real_size - 1), edge(corner))
    kept = jnp.where(lengths > 0, jnp.maximum(edge(corner + lengths) - start, 1), 0)
    return jnp.concatenate([start, kept])
