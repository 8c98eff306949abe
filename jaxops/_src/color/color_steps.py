"""The primitive behind every colour op: a list of steps, run on each pixel of each image.

Its operands are an image, `[*batch, *pixels, channels]`, then the steps' parameters, and last
perhaps an order: for each turn, the index of the step to run. An entry that is out of range, or
that repeats an earlier one, is skipped.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters import ad

from jaxops._src.arguments import compute_dtype
from jaxops._src.color.hue_derivative import hue_jvp_p
from jaxops._src.color.kernel_layout import image_call, sums_workspace
from jaxops._src.color.pixel import Channels, join, split, stored_axis
from jaxops._src.color.steps import KINDS, clip_to_unit, saturate
from jaxops._src.image import from_unit, to_unit
from jaxops._src.lowering import KernelCall
from jaxops._src.primitive import Op


class Step(NamedTuple):
    """One of `KINDS`, and whether its result is clipped to 0..1."""

    kind: str
    clip: bool = False

    def __str__(self) -> str:
        return self.kind + "+clip" * self.clip


class _BoundStep(NamedTuple):
    step: Step
    parameters: Sequence[Array]
    clip: Callable[[Array], Array]

    def __call__(self, channels: Channels) -> Channels:
        kind = KINDS[self.step.kind]
        if len(channels) == 3 or kind.needs_mean or not kind.mixes_channels:
            channels = kind.function(channels, *self.parameters)
        return [self.clip(x) for x in channels] if self.step.clip else channels


def _run_in_traced_order(channels: Channels, steps: Sequence[_BoundStep], order: Array) -> Channels:
    """Runs one fixed sequence that holds every order, with the unwanted places switched off.

    The dearest step runs once, between two such sequences of the others. That is far less work
    than `lax.switch`, which under vmap runs every step at every turn.
    """
    turns = jnp.arange(len(steps), dtype=order.dtype)
    is_run_at = order[None] == turns[:, None]
    turn_of = jnp.where(is_run_at, turns[None], len(steps)).min(axis=1)

    def run(channels: Channels, indices: Sequence[int], wanted: Array) -> Channels:
        if not indices:
            return channels
        *cheaper, dearest = indices
        channels = run(channels, cheaper, wanted & (turn_of < turn_of[dearest]))
        stepped = steps[dearest](channels)
        channels = [
            jnp.where(wanted[dearest], *pair) for pair in zip(stepped, channels, strict=True)
        ]
        return run(channels, cheaper, wanted & (turn_of > turn_of[dearest]))

    by_cost = sorted(range(len(steps)), key=lambda i: KINDS[steps[i].step.kind].cost)
    return run(channels, by_cost, is_run_at.any(axis=1))


def _run_turn_by_turn(channels: Channels, steps: Sequence[_BoundStep], order: Array) -> Channels:
    """Runs every step at every turn. That is slower, but its derivatives are ten times faster."""

    def turn(channels: Channels, index: Array) -> tuple[Channels, None]:
        chosen = channels
        for i, step in enumerate(steps):
            chosen = [
                jnp.where(index == i, *pair) for pair in zip(step(channels), chosen, strict=True)
            ]
        return chosen, None

    repeats = jnp.tril(order[:, None] == order[None], -1).any(axis=1)
    return jax.lax.scan(turn, channels, jnp.where(repeats, -1, order))[0]


def _run_steps(
    channels: Channels,
    steps: Sequence[Step],
    parameters: Sequence[Array],
    clip: Callable[[Array], Array],
    in_order: Callable[..., Channels],
) -> Channels:
    remaining = iter(parameters)
    bound = [
        _BoundStep(step, [next(remaining) for _ in range(KINDS[step.kind].parameters)], clip)
        for step in steps
    ]
    if (order := next(remaining, None)) is not None:
        return in_order(channels, bound, order)
    for step in bound:
        channels = step(channels)
    return channels


def run_in_order(
    channels: Channels, steps: Sequence[Step], operands: Sequence[Array], for_derivatives: bool
) -> Channels:
    """The steps in jnp, on floats. `operands` are their parameters, and then an order."""
    in_order = _run_turn_by_turn if for_derivatives and len(steps) > 1 else _run_in_traced_order
    return _run_steps(channels, steps, operands, clip_to_unit, in_order)


def _reference(
    image: Array,
    *parameters: Array,
    steps: tuple[Step, ...],
    dtype: np.dtype,
    first_channel_only: bool,
    axes_after_channels: int,
    in_order: Callable[..., Channels] = _run_in_traced_order,
) -> list[Array]:
    compute = compute_dtype(image.dtype, dtype)
    clip = saturate if image.dtype == dtype == jnp.uint8 else clip_to_unit
    if any(KINDS[step.kind].mixes_channels for step in steps):
        channels = _run_steps(
            split(image, axes_after_channels, compute), steps, parameters, clip, in_order
        )
        kept = channels[:1] if first_channel_only else channels
        converts = steps[-1].kind in ("rgb_to_hsv", "hsv_to_rgb")
        return [join(kept, axes_after_channels, dtype, share_work=not converts)]

    def run_channel(values: Array, *its_parameters: Array) -> Array:
        return from_unit(
            _run_steps([to_unit(values, compute)], steps, its_parameters, clip, in_order)[0], dtype
        )

    axis = stored_axis(image, axes_after_channels)
    run = jax.vmap(run_channel, (axis, *(0 if x.ndim else None for x in parameters)), axis)
    return [jnp.moveaxis(run(jnp.moveaxis(image, -1, axis), *parameters), axis, -1)]


def _result_types(
    image: jax.ShapeDtypeStruct, *_: Any, dtype: np.dtype, first_channel_only: bool, **static: Any
) -> list[jax.ShapeDtypeStruct]:
    shape = (*image.shape[:-1], 1) if first_channel_only else image.shape
    return [jax.ShapeDtypeStruct(shape, dtype)]


def _kernel_call(
    image: jax.ShapeDtypeStruct,
    *_: Any,
    steps: tuple[Step, ...],
    dtype: np.dtype,
    axes_after_channels: int,
    **static: Any,
) -> KernelCall:
    workspace = None
    if any(KINDS[step.kind].needs_mean for step in steps):
        compute = compute_dtype(image.dtype, dtype)
        workspace = sums_workspace(image, axes_after_channels, image.shape[-1], compute)
    return image_call(axes_after_channels, [0], workspace, steps=",".join(map(str, steps)))


def _tangents(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> list[Any]:
    if params["steps"] != (Step("hue"),):
        return color_steps_p.reference_tangents(
            primals, tangents, in_order=_run_turn_by_turn, **params
        )
    image, delta = primals
    tangent, delta_tangent = map(ad.instantiate_zeros, tangents)
    passed_on = {name: params[name] for name in ("batch_rank", "backend", "axes_after_channels")}
    return hue_jvp_p(image, tangent, delta, delta_tangent, **passed_on)


color_steps_p = Op(
    "color_steps",
    reference=_reference,
    result_types=_result_types,
    kernel_call=_kernel_call,
    jvp=_tangents,
)
