"""AugMix, which blends an image with several chains of a policy's ops on it."""

import abc
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import Array

from jaxops._src.arguments import as_int
from jaxops._src.augment.program.canvas import put_on_canvases
from jaxops._src.augment.program.program import Call, Crop, ImageSpec, Program
from jaxops._src.augment.program.runner import Runner
from jaxops._src.augment.stage.policy import MAX_SLOTS
from jaxops._src.augment.stage.spec import FLOAT32
from jaxops._src.augment.steps import checks, timm_config
from jaxops._src.augment.steps import policy_tables as tables
from jaxops._src.augment.steps.draws import QUANTILES, Draws
from jaxops._src.augment.steps.slots import SlotStep
from jaxops._src.augment.steps.timm_policies import AtOneMagnitude
from jaxops._src.augment.steps.tones import emit_rounding
from jaxops._src.augment.steps.variables import Use, Variable, uses_of
from jaxops._src.geometry.sizes import sides_of
from jaxops._src.geometry.window import pair
from jaxops._src.image import to_unit

MAX_WIDTH = 16
_MOST_DRAWN_DEPTH, _LEVELS = 3, 10
_REFUSAL = "it blends several warps of the image, so a target has no one place. Use RandAugment."


@functools.cache
def _log_gamma_quantiles(alpha: float) -> np.ndarray:
    """With a small alpha, the quantiles themselves would be 0."""
    quantiles = scipy.special.gammaincinv(alpha, QUANTILES)
    near_zero = (np.log(QUANTILES) + scipy.special.gammaln(alpha + 1)) / alpha
    return np.log(quantiles, out=near_zero, where=quantiles > 1e-30).astype(np.float32)


class _Blending(SlotStep):
    @property
    @abc.abstractmethod
    def _chains(self) -> tuple[int, int, float]:
        """How many there are, their depth or else 0 to draw it, and the weights' alpha."""

    def _check_chains(self, width_name: str, depth_name: str, alpha_name: str) -> None:
        width, depth, alpha = self._chains
        checks.whole_number(self._name, width_name, width, 1, MAX_WIDTH)
        checks.whole_number(self._name, depth_name, depth, 0, MAX_SLOTS)
        checks.number(self._name, alpha_name, alpha, 1e-6, 1e6)

    @property
    def _slots(self) -> int:
        width, depth, _ = self._chains
        return width * (depth or _MOST_DRAWN_DEPTH)

    @property
    def _words(self) -> int:  # type: ignore[override]
        return super()._words + 2 * self._chains[0] + 2

    def _sample(self, draws: Draws, spec: ImageSpec) -> Any:
        width, depth, alpha = self._chains
        params = {name: x.reshape(width, -1) for name, x in super()._sample(draws, spec).items()}
        last = draws.below(np.full(width, _MOST_DRAWN_DEPTH))
        if not depth:
            params["on"] &= np.arange(_MOST_DRAWN_DEPTH, dtype=np.int32)[None] <= last[:, None]
        (own, others), shares = (
            jax.nn.softmax(draws.rows(_log_gamma_quantiles(alpha), count)) for count in (2, width)
        )
        return {**params, "weights": jnp.concatenate([own[None], others * shares])}

    def _emit(self, program: Program, params: Any) -> None:
        self._check_scale(program)
        emit_rounding(self, program)
        spec, dtype = program.spec, np.dtype(np.uint8) if program.has_levels else FLOAT32
        slots = {name: x for name, x in params.items() if name != "weights"}

        def blended(image: Array) -> Array:
            def chain(own: Any) -> Array:
                self._emit_slots(inner := Program(spec, image.dtype), own)
                if spec.is_ragged:
                    canvas = spec.resized(sides_of(image.shape, spec.channels_first))
                    inner.add(self, Crop("constant"), pair([0, 0]), after=canvas)
                    put_on_canvases(inner)
                return Runner(inner).run(image, spec.extent, dtype)

            images = image, *jax.vmap(chain)(slots)
            # With an axis of three channels, XLA's kernel for a GPU takes five times as long.
            flat = (to_unit(x.ravel(), FLOAT32) for x in images)
            first, *rest = (w * x for w, x in zip(params["weights"], flat, strict=True))
            return sum(rest, start=first).reshape(image.shape)

        program.add(self, Call(_REFUSAL, keeps_range=True, takes_bytes=True), blended)


@dataclasses.dataclass(frozen=True)
class AugMix(_Blending):
    """torchvision's AugMix: a random blend of the image and a few chains of ops on it.

    It takes no targets. Its parameters are `op`, `magnitude` and `on`, each with a row of slots for
    every chain, and `weights`: the image's own, and then each chain's.

    Attributes:
        severity: From 1 to 10. An op draws one of that many strengths, of ten from none to the
            most. A `Variable`'s value is rounded.
        mixture_width: How many chains there are, up to 16.
        chain_depth: How many ops each has, up to 32, or -1 to draw from 1 to 3.
        alpha: Of the Beta and Dirichlet distributions of the weights.
        all_ops: Whether brightness, contrast, colour and sharpness are among the ops.
        interpolation: Of the ops that warp: "nearest", "bilinear" or "bicubic".
        fill: What lies outside the image, on the 0..1 scale, or one value for each channel.
    """

    severity: int | Variable = 3
    mixture_width: int = 3
    chain_depth: int = -1
    alpha: float = 1.0
    all_ops: bool = True
    interpolation: str = "bilinear"
    fill: Any = None

    def __post_init__(self) -> None:
        self._check_warps()
        op = self._name
        self._set(
            mixture_width=as_int(op, "mixture_width", self.mixture_width),
            chain_depth=as_int(op, "chain_depth", self.chain_depth),
            alpha=checks.number(op, "alpha", self.alpha),
            all_ops=bool(self.all_ops),
        )
        self._check_chains("mixture_width", "chain_depth", "alpha")
        if not self._variables():
            self._set(severity=checks.whole_number(op, "severity", self.severity, 1, _LEVELS))

    @property
    def ops(self) -> tuple[str, ...]:
        """The names that the parameter `op` is an index of."""
        return tuple(x for x in tables.AUGMIX_OPS if self.all_ops or x not in tables.ENHANCEMENTS)

    @property
    def _chains(self) -> tuple[int, int, float]:
        return self.mixture_width, max(self.chain_depth, 0), self.alpha

    def _variables(self) -> list[Use]:
        return uses_of(self, "severity", 1, _LEVELS)

    def _magnitudes(self, levels: np.ndarray, size: Sequence[int]) -> list[np.ndarray]:
        return tables.augmix_magnitudes(self.ops, levels / (_LEVELS - 1), size)

    def _table(self, size: Sequence[int]) -> tables.Table:
        if not isinstance(self.severity, Variable):
            return tables.one_row_for_each(self._magnitudes(np.arange(self.severity), size))
        # A cell's remainder is then even for any severity.
        cells = math.lcm(*range(1, _LEVELS + 1))
        return tables.one_row_for_each(self._magnitudes(np.zeros(cells), size))

    def _varied_magnitudes(
        self, draws: Draws, size: Sequence[int], op: Array, cells: Array
    ) -> Array:
        severity = jnp.clip(jnp.round(draws.value_of(self.severity)).astype(jnp.int32), 1, _LEVELS)
        each = np.reshape(self._magnitudes(np.arange(_LEVELS), size), (len(self.ops), 2, _LEVELS))
        return jnp.asarray(each, jnp.float32)[op, *jnp.divmod(cells % (2 * severity), severity)]


@dataclasses.dataclass(frozen=True)
class TimmAugMix(_Blending, AtOneMagnitude):
    """timm's AugMix, which has other ops and magnitudes. Its parameters are those of `AugMix`.

    Attributes:
        config: Such as "augmix-m5-w4-d2". The keys are m, w, d, a, b and mstd.
        interpolation: As in `RandAugment`, or "random" for bilinear or bicubic in each slot.
        fill: What lies outside the image, on the 0..1 scale, or one value for each channel.
        magnitude: A number or a `Variable` that takes the place of the config's m.
    """

    config: str
    interpolation: str = "bicubic"
    fill: Any = 0.5
    magnitude: float | Variable | None = dataclasses.field(default=None, kw_only=True)

    _shift = 0.3

    def __post_init__(self) -> None:
        self._check_config()
        self._check_chains("config's w", "config's d", "config's a")

    @property
    def ops(self) -> tuple[str, ...]:
        """The names that the parameter `op` is an index of."""
        return timm_config.AUGMIX_OPS

    @property
    def _parsed(self) -> timm_config.AugMixConfig:
        return timm_config.parse_augmix(self._name, self.config)

    @property
    def _chains(self) -> tuple[int, int, float]:
        return self._parsed.width, self._parsed.depth, self._parsed.alpha
