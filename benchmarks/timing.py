"""How calls are timed."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
from jax import Array

from benchmarks.row import uniform

BATCHES = 5
BATCH_SECONDS = 0.04
LOOP_TURNS = 64


def seconds_per_call(
    call: Callable[[], Any],
    wait: Callable[[Any], Any] = jax.block_until_ready,
    least_calls: int = 1,
) -> float:
    """The median over batches of back-to-back calls, after a warm-up."""

    def batch(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls - 1):
            call()
        wait(call())
        return (time.perf_counter() - start) / calls

    batch(1)
    calls = max(least_calls, round(BATCH_SECONDS / batch(3)))
    return statistics.median(batch(calls) for _ in range(BATCHES))


def seconds_in_loop(function: Callable[..., Array], keys: Array, *args: Array) -> float:
    """For one turn of a loop on the device, which gives `function` other keys at each."""

    @jax.jit
    def loop(keys: Array, *args: Array) -> Array:
        result = jax.eval_shape(function, keys, *args)
        return jax.lax.fori_loop(
            0,
            LOOP_TURNS,
            lambda turn, _: function(keys + turn.astype(keys.dtype), *args),
            jax.numpy.zeros_like(result),
        )

    return seconds_per_call(lambda: loop(keys, *args)) / LOOP_TURNS


def memory_rate(size: int) -> float:
    """Bytes read and written per second by a jitted `x + 1` on `size` bytes."""
    x, add_one = uniform((size // 4,)), jax.jit(lambda x: x + 1)
    return 2 * size / seconds_per_call(lambda: add_one(x))
