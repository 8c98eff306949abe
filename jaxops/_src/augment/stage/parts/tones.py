"""A stage's policies or tone ops, of which an image takes at most one. The parameters are:

global_op                a tone op's code, 0 for a policy, or -1; absent if all images have 0
global_op_fill           what a policy's warps show outside the image
ops, amounts, matrices   of a policy's slots, or the one amount of a tone op
policy_extent            on a canvas, the height and width of the corner that is the image
"""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.augment.program.program import Policy, Tone, where
from jaxops._src.augment.stage.parameters import Chosen, chosen_extent
from jaxops._src.augment.stage.policy import run_policy
from jaxops._src.augment.stage.spec import FLOAT32, Bound, Part, StageSpec
from jaxops._src.geometry.filters import NEAREST
from jaxops._src.geometry.warp import warp_by_inverse
from jaxops._src.tone.arithmetic import TONE_OPS

if TYPE_CHECKING:
    from jaxops._src.augment.stage.derivative import Derivative


class Retoning(Part):
    """Its derivative is that of its jnp version."""

    names = ("global_op", "global_op_fill", "ops", "amounts", "matrices", "policy_extent")

    @abc.abstractmethod
    def _retoned(self, image: Array, stage: Bound, warps_on_kernels: bool) -> Array:
        """Of `[height, width, channels]`."""

    def run(self, values: Array, stage: Bound) -> Array:
        return jnp.moveaxis(self._retoned(jnp.moveaxis(values, 1, 2), stage, False), 2, 1)

    def push(self, tangent: Array, at: "Derivative", dtype: np.dtype) -> Array:
        image = at.input_of(self).astype(FLOAT32)
        return jax.jvp(self._function(at), (image,), (tangent.astype(FLOAT32),))[1]

    def pull(self, cotangent: Array, at: "Derivative", dtype: np.dtype) -> Array:
        image = at.input_of(self).astype(FLOAT32)
        return jax.vjp(self._function(at), image)[1](cotangent.astype(FLOAT32))[0]

    def _function(self, at: "Derivative") -> Callable[[Array], Array]:
        """A policy's warps are kernels here: XLA's transpose of those adds in no fixed order."""
        stage, axis = Bound(at.spec, at.parameters, True), at.spec.channel_axis
        return lambda x: jnp.moveaxis(self._retoned(jnp.moveaxis(x, axis, 2), stage, True), 2, axis)


@dataclasses.dataclass(frozen=True)
class Policies(Retoning):
    """How many slots they have at most, and their warps' interpolations."""

    slots: int
    interpolations: tuple[str, ...]

    may_skip = True

    def _retoned(self, image: Array, stage: Bound, warps_on_kernels: bool) -> Array:
        if (extent := stage.parameters.get("policy_extent")) is not None:
            extent = jnp.minimum(extent, np.array(image.shape[:2], np.int32))
        warp = warp_by_inverse if warps_on_kernels and extent is None else None
        how = self.interpolations, stage.for_derivatives, warp, extent
        run = partial(run_policy, image, stage.parameters, *how, in_turn=stage.in_turn)
        return stage.if_drawn(0, run, image)

    def attributes(self, spec: StageSpec) -> dict[str, Any]:
        filters = self.interpolations != (NEAREST.interpolation,)
        return {
            "policy": np.array([self.slots, filters], np.int64),
            "grey_as_rgb": True,  # Its kernels know only RGB.
            **spec.places_of(self.names),
        }


@dataclasses.dataclass(frozen=True)
class Tones(Retoning):
    """Its ops have at most one grid among them."""

    ops: tuple[Tone, ...]

    def _retoned(self, image: Array, stage: Bound, warps_on_kernels: bool) -> Array:
        parameters, result = stage.parameters, image
        for op in self.ops:
            (code, function), grid = TONE_OPS[op.name], [op.grid] if op.grid else []
            # An infinity in an image that didn't draw the op would spoil its channel's gradient.
            own = (
                image
                if stage.in_turn
                else stage.if_drawn(code, lambda: image, jnp.zeros_like(image))
            )
            result = stage.if_drawn(
                code, partial(function, own, parameters["amounts"], *grid), result
            )
        return result

    def attributes(self, spec: StageSpec) -> dict[str, Any]:
        codes = np.array([TONE_OPS[op.name].code for op in self.ops], np.int64)
        grid = np.array(next((op.grid for op in self.ops if op.grid), (1, 1)), np.int64)
        return {"tones": codes, "grid": grid, **spec.places_of(self.names)}


class RetoningBuilder:
    """For policies, or for tone ops."""

    def __init__(self, operations: Sequence[Any]) -> None:
        policies = [x for x in operations if isinstance(x, Policy)]
        tones = tuple(dict.fromkeys(x for x in operations if isinstance(x, Tone)))
        interpolations = tuple(dict.fromkeys(name for x in policies for name in x.interpolations))
        self._slots = max((policy.slots for policy in policies), default=0)
        self._part = Policies(self._slots, interpolations) if policies else Tones(tones)
        self._drawn: Any = np.int32(-1)
        self._chosen = Chosen()
        self._extent: Any = None

    def add(self, operation: Policy | Tone, values: Sequence[Any], on: Array | None) -> None:
        if isinstance(operation, Tone):
            self._drawn = where(on, np.int32(TONE_OPS[operation.name].code), self._drawn)
            self._chosen.choose("amounts", jnp.asarray(values[0], FLOAT32), on)
            return
        self._drawn = where(on, np.int32(0), self._drawn)
        for name, value in zip(("ops", "amounts", "matrices"), values, strict=True):
            widths = [(0, self._slots - operation.slots)] + [(0, 0)] * (value.ndim - 1)
            self._chosen.choose(name, jnp.pad(value, widths), on)
        self._chosen.choose("global_op_fill", np.array(operation.fill, FLOAT32), on)

    def keep_within(self, extent: Array, on: Array | None) -> None:
        self._extent = chosen_extent(extent, on, self._extent)

    def built(self, stage_is_on: Array | None) -> dict[Part, dict[str, Any]]:
        if not self._chosen:
            return {}
        drawn = where(stage_is_on, self._drawn, np.int32(-1))
        is_always_0 = isinstance(drawn, np.integer) and drawn == 0
        own = {"global_op": None if is_always_0 else drawn, "policy_extent": self._extent}
        return {self._part: {**self._chosen, **own}}
