"""Chain, which joins pipelines and what combines images."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax import Array

from jaxops._src.arguments import ArrayLike
from jaxops._src.augment.combining.groups import Combining
from jaxops._src.augment.combining.mosaic import Mosaic
from jaxops._src.augment.pipeline.compose import Compose
from jaxops._src.augment.pipeline.inputs import UNPADDED
from jaxops._src.augment.pipeline.keys import is_key, typed_key
from jaxops._src.augment.steps.options import Options, unconfigured


def fixes_size(part: Compose | Combining) -> bool:
    return isinstance(part, Compose | Mosaic)


@dataclasses.dataclass(frozen=True)
class Chain(Options):
    """Runs its parts on a batch in turn, each with its own key. It is called as a `Mosaic` is.

    Attributes:
        parts: Any of `Compose`, `Mosaic`, `DetectionMixUp` and `CopyPaste`. They get `sizes` until
            a `Compose` or a `Mosaic` has given all images one size. A `Chain` stands for its parts.
    """

    parts: Sequence[Compose | Combining]

    _takes_batches = True

    def __post_init__(self) -> None:
        parts = unconfigured(self.parts) if isinstance(self.parts, Sequence) else (None,)
        parts = sum((x.parts if isinstance(x, Chain) else (x,) for x in parts), ())  # type: ignore[misc]
        if not all(isinstance(part, Compose | Combining) for part in parts):
            raise TypeError(
                "Chain: parts must be a list of Compose, Mosaic, DetectionMixUp or CopyPaste. Put "
                f"single steps in a Compose. Got {self.parts!r:.80}"
            )
        self._set(parts=parts)

    def __call__(
        self,
        key: Array,
        batch: Mapping[str, Any],
        sizes: ArrayLike | None = None,
        *,
        variables: Mapping[str, ArrayLike] | None = None,
    ) -> Any:
        """`key` is one PRNG key, and the other arguments are those of a pipeline."""
        if not is_key(key) or typed_key(key).shape != ():
            raise TypeError(f"Chain: key must be one JAX PRNG key, got {key!r:.80}")
        for i, part in enumerate(self.parts):
            batch = part(jax.random.fold_in(key, i), batch, sizes, variables=variables)
            sizes = UNPADDED if fixes_size(part) else sizes
        return batch
