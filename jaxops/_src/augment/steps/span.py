"""The range of values along a pipeline, followed to warn of steps that would destroy the image."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxops._src.mistakes import FAR_ABOVE_ONE

_SLACK = 0.01


class Span(NamedTuple):
    """The least and the greatest value, for all channels or for each.

    Attributes:
        cause: The last step that changed them, or None for the source.
        warnings: For the steps so far that took these values to be on 0..1.
    """

    low: Any = 0.0
    high: Any = 1.0
    cause: str | None = None
    warnings: tuple[str, ...] = ()

    def mapped(self, function: Callable[[Any], Any], cause: str) -> "Span":
        ends = function(self.low), function(self.high)
        return Span(np.minimum(*ends), np.maximum(*ends), cause, self.warnings)

    def forgotten(self) -> "Span":
        """After a step that may have done anything, and is trusted."""
        return Span(warnings=self.warnings)

    def taken_as_unit(self, step: str) -> "Span":
        low, high = np.min(self.low), np.max(self.high)
        if self.cause is None and high > FAR_ABOVE_ONE:
            problem = (
                f"these floats reach {high:.4g}. If they are on 0..255, divide them by 255, or "
                "pass value_range=(0, 255) to Compose."
            )
        elif self.cause is not None and (low < -_SLACK or high > 1 + _SLACK):
            problem = (
                f"after {self.cause} the values span {low:.3g} to {high:.3g}. "
                f"Move {self.cause} after it."
            )
        else:
            return self
        return Span(warnings=(*self.warnings, f"{step}: it works on 0..1, but {problem}"))

    @staticmethod
    def union(spans: Sequence["Span"]) -> "Span":
        return Span(
            np.min(np.broadcast_arrays(*(span.low for span in spans)), 0),
            np.max(np.broadcast_arrays(*(span.high for span in spans)), 0),
            next((span.cause for span in spans if span.cause), None),
            tuple(dict.fromkeys(warning for span in spans for warning in span.warnings)),
        )
