"""Time and temporary memory for ten times the data of each row that has a target, on a GPU."""

import argparse
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from benchmarks.families import rows_matching
from benchmarks.row import Row
from benchmarks.timing import seconds_per_call

TIMES = 10


def cost(row: Row, copies: int) -> tuple[float, int]:
    """Copies are mapped, since ten times the elements would not fit in one message."""
    args = [jnp.broadcast_to(x, (copies, *x.shape)) for x in row.arguments()]
    compiled = jax.jit(jax.vmap(row.function)).lower(*args).compile()
    memory: Any = compiled.memory_analysis()
    return seconds_per_call(partial(compiled, *args)), memory.temp_size_in_bytes


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="run the rows that match this regex")
    rows = [row for row in rows_matching(parser.parse_args().pattern, shrink=1) if row.target]
    if jax.default_backend() != "gpu":
        parser.error("this needs a GPU")
    print(f"| work | time for {TIMES}× | temporary bytes | for {TIMES}× |\n|---|--:|--:|--:|")
    for row in rows:
        (seconds, size), (more_seconds, more_size) = cost(row, 1), cost(row, TIMES)
        print(
            f"| {row.name} | {more_seconds / seconds:.1f}× | {size:,} | {more_size:,} |", flush=True
        )


if __name__ == "__main__":
    main()
