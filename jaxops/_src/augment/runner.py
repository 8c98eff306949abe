"""Takes one image through a plan, and describes a plan."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, assert_never

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.augment.form import FLOAT32
from jaxops._src.augment.program import Blur, Instruction, Program, Resize, where
from jaxops._src.augment.scheduler import (
    Apart,
    Fork,
    Plan,
    Stage,
    instructions_of,
    needs_mean,
    schedule,
    units_of,
)
from jaxops._src.augment.stage import stage_p, views_p
from jaxops._src.augment.stage_builder import BuiltStage, Source, build_stage
from jaxops._src.augment.stage_reference import as_unit_floats
from jaxops._src.geometry import blur
from jaxops._src.geometry.sizes import sides_of
from jaxops._src.geometry.window import pair
from jaxops._src.image import from_unit


def run(program: Program, image: Array, true_size: Array | None, dtype: np.dtype) -> Array:
    plan = schedule(program.instructions)
    if image.dtype == jnp.float64:
        image = image.astype(FLOAT32)
    source = Source(image, value_range=program.value_range, true_size=true_size)
    result = _run(program, plan, source, None, FLOAT32 if dtype == jnp.float64 else dtype)
    if result.image.dtype == dtype:
        return result.image
    return from_unit(as_unit_floats(result.image, result.value_range), dtype)


def run_views(
    program_of: Callable[[Any], Program],
    params: Any,
    count: int,
    image: Array,
    true_size: Array | None,
    dtype: np.dtype,
) -> list[Array]:
    """`params` have an axis of `count` views. A plan of one stage makes them all in one call."""

    def only_stage(own: Any) -> BuiltStage | None:
        program = program_of(own)
        match schedule(program.instructions):
            case [Stage(instructions) as stage] if not (
                stage.preludes or jnp.float64 in (image.dtype, dtype)
            ):
                source = Source(image, value_range=program.value_range, true_size=true_size)
                return build_stage(program, instructions, [source])
        return None

    if count > 1 and (stage := jax.vmap(only_stage, axis_size=count)(params)):
        static: dict[str, Any] = {"form": stage.form, "dtype": dtype, "views": count}
        return views_p(image, stage.integers, stage.floats, batch_rank=0, **static)
    programs = (program_of(jax.tree.map(operator.itemgetter(i), params)) for i in range(count))
    return [run(program, image, true_size, dtype) for program in programs]


def _call_stage(stage: BuiltStage, sources: Sequence[Source], dtype: np.dtype) -> Array:
    first, *others = (source.image for source in sources)
    operands = first, stage.integers, stage.floats, *others
    return stage_p(*operands, batch_rank=0, form=stage.form, dtype=dtype)[0]


def _run_stage(
    program: Program, stage: Stage, sources: Sequence[Source], on: Array | None, dtype: np.dtype
) -> Array:
    for prelude in stage.preludes:
        sources = _run_prelude(program, prelude, sources, on)
    return _call_stage(build_stage(program, stage.instructions, sources, on), sources, dtype)


def _run_prelude(
    program: Program,
    instructions: Sequence[Instruction],
    sources: Sequence[Source],
    on: Array | None,
) -> list[Source]:
    """Stores a resize's result, for the images that it shrinks. The rest goes on from there."""
    resize, first = instructions[-1], sources[0]
    assert isinstance(resize.operation, Resize) and resize.operation.room
    _, new_size, is_stored = program.traced[resize.number].values
    for condition in (program.conditions[resize.path], on):
        is_stored = where(condition, is_stored, False)
    sides = sides_of(first.image.shape, program.source.channels_first)
    true_size = pair(sides) if first.true_size is None else first.true_size
    done = np.int32(-1) if first.done is None else first.done
    progress: dict[str, Any] = {
        "true_size": jnp.where(is_stored, new_size, true_size),
        "done": jnp.where(is_stored, resize.number, done),
    }
    height, width = map(max, sides, resize.operation.room)
    if (height, width) == sides:
        stage = build_stage(program, instructions, sources, is_stored, sides)
        stored = Source(_call_stage(stage, sources, FLOAT32), is_stored)
        return [first._replace(**progress), *sources[1:], stored]
    # A stage's sources have one size, so the other images are copied into the larger array too.
    sources = [first._replace(done=jnp.where(is_stored, done, resize.number)), *sources[1:]]
    stage = build_stage(program, instructions, sources, on, (height, width))
    return [Source(_call_stage(stage, sources, FLOAT32), **progress)]


def _run(
    program: Program,
    plan: Plan,
    source: Source,
    on: Array | None,
    dtype: np.dtype = FLOAT32,
    depth: int = 0,
) -> Source:
    """Where `on` is false, nothing will read the result. A last stage gives `dtype`."""
    sources = [source]
    for unit in plan:
        match unit:
            case Stage(instructions, is_optional=True):
                paths = dict.fromkeys(instruction.path for instruction in instructions)
                drew: Any = functools.reduce(operator.or_, map(program.conditions.get, paths))
                image = _run_stage(program, unit, sources, drew, FLOAT32)
                sources.append(Source(image, drew))
            case Stage():
                its_dtype = dtype if unit is plan[-1] else FLOAT32
                sources = [Source(_run_stage(program, unit, sources, on, its_dtype))]
            case Apart(instruction):
                sources = [Source(_run_apart(program, instruction, *sources))]
            case Fork():
                sources = _run_fork(program, unit, sources[0], on, depth)
            case unknown:
                assert_never(unknown)
    return sources[0]


def _run_fork(
    program: Program, fork: Fork, source: Source, on: Array | None, depth: int
) -> list[Source]:
    instructions = instructions_of(fork)
    results = [source] if instructions[0].before == instructions[-1].after else []
    # What runs apart reads every image, so none may be left unwritten on the way there.
    may_skip = all(isinstance(unit, Stage) for unit in units_of([fork]))
    may_skip &= depth == 0 or on is not None
    for branch in fork.branches:
        taken = program.conditions[instructions_of(branch[0])[-1].path[: depth + 1]]
        result = _run(program, branch, source, taken if may_skip else None, depth=depth + 1)
        results.append(Source(result.image, taken))
    return results


def _run_apart(program: Program, instruction: Instruction, source: Source) -> Array:
    image = as_unit_floats(source.image, source.value_range)
    (value,) = program.traced[instruction.number].values
    on = program.conditions[instruction.path]
    if isinstance(instruction.operation, Blur):
        how = blur.Blur(instruction.operation.radii, program.canvas.channels_first)
        return blur.blur_images(image, jnp.asarray(where(on, value, 0), FLOAT32), how)
    result = value(image)
    return where(on, result, image) if result.shape == image.shape else result


def explain(program: Program, dtype: np.dtype) -> str:
    """A line for each unit of the plan: what runs, its result, and the steps that it covers."""
    lines: list[str] = []
    shape = None
    units = list(units_of(schedule(program.instructions)))

    def add(title: str, result: str, instructions: Sequence[Instruction]) -> None:
        names = ", ".join(instruction.name for instruction in instructions if instruction.name)
        lines.append(f"{len(lines) + 1}. {title} -> {result}: {names or 'the branches above'}")

    for unit in units:
        for prelude in unit.preludes if isinstance(unit, Stage) else ():
            add("optional pass", f"{FLOAT32} of the size drawn", prelude)
        instructions = instructions_of(unit)
        shape = instructions[-1].after if instructions else shape
        result = f"{dtype if unit is units[-1] else FLOAT32}{list(shape or ())}"
        add(_title(unit), result, instructions)
    return "\n".join(lines)


def _title(unit: Stage | Apart) -> str:
    if isinstance(unit, Apart):
        return "two kernels" if isinstance(unit.instruction.operation, Blur) else "function"
    title = "optional pass" if unit.is_optional else "pass"
    sums = any(map(needs_mean, unit.instructions))
    return f"{title}, after summing for contrast" if sums else title
