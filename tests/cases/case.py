"""What a row of the contract suite says about an op."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any


@dataclasses.dataclass(frozen=True)
class Case:
    """One way to call an op.

    Attributes:
        function: The call, with its static arguments bound.
        oracle: The same in NumPy. It must take float64 arguments too.
        arguments: From a generator and a batch size to NumPy arrays.
        target: The custom call that it lowers to.
        batch_axes: Each argument's batch axis, or None. Missing ones are None.
        result_batch_axis: The result's. None for an op that mixes its batch.
        differentiable: The arguments that it has derivatives in.
        dtype: The result's, if not that of the first argument.
        slope_tolerance: That of its first derivatives, which are taken with x64 on.
        iterates: Whether its jnp version loops until all shards agree, through a scalar, to stop.
    """

    name: str
    function: Callable[..., Any]
    oracle: Callable[..., Any]
    arguments: Callable[..., tuple]
    target: str
    batch_axes: tuple[int | None, ...] = (0,)
    result_batch_axis: int | None = 0
    differentiable: tuple[int, ...] = ()
    dtype: Any = None
    tolerance: float = 2e-6
    slope_tolerance: float = 1e-6
    iterates: bool = False

    def batch_axis(self, argument):
        return self.batch_axes[argument] if argument < len(self.batch_axes) else None


@dataclasses.dataclass(frozen=True)
class Refusal:
    """A bad call on an array of `shape` and `dtype`, and the words its error must have in order."""

    function: Callable[..., Any]
    shape: tuple[int, ...]
    dtype: str
    error: type[Exception]
    words: str


def refusal(function, words, shape, dtype="float32", error=ValueError, /, **arguments):
    return Refusal(partial(function, **arguments), shape, dtype, error, words)
