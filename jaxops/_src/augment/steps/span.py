"""The range of values along a pipeline, followed to refuse steps that would destroy the image."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxops._src.mistakes import Levels, wrong_scale

_SLACK = 0.01


class Span(NamedTuple):
    """The least and the greatest value, for all channels or for each.

    Attributes:
        cause: The last step that changed them, or None for the source.
        seen: The source's levels, if the span began with those and not with an assumption.
    """

    low: Any = 0.0
    high: Any = 1.0
    cause: str | None = None
    seen: Levels | None = None

    def normalized(self, step: str, mean: Any, std: Any) -> "Span":
        if self.cause is None and self.seen and self.seen.belie(mean, std):
            raise wrong_scale(step, self.seen)
        ends = ((x - np.array(mean)) / std for x in (self.low, self.high))
        low, high = np.sort(np.broadcast_arrays(*ends), 0)
        return Span(low, high, step, self.seen)

    def taken_as_unit(self, step: str) -> "Span":
        low, high = float(np.min(self.low)), float(np.max(self.high))
        if self.seen:
            if Levels(low, high, 0).are_far_from_unit:
                raise wrong_scale(step, self.seen)
        elif low < -_SLACK or high > 1 + _SLACK:
            raise ValueError(
                f"{step}: it works on 0..1, but after {self.cause} the values span {low:.3g} to "
                f"{high:.3g}. Move {self.cause} after it."
            )
        return self

    @staticmethod
    def union(spans: Sequence["Span"]) -> "Span":
        return Span(
            np.min(np.broadcast_arrays(*(span.low for span in spans)), 0),
            np.max(np.broadcast_arrays(*(span.high for span in spans)), 0),
            next((span.cause for span in spans if span.cause), None),
            next((span.seen for span in spans if span.seen), None),
        )
