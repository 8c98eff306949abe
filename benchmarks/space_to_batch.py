"""The space-to-batch rows. The jnp backend is what JAX users write: pad, reshape and transpose."""

from collections.abc import Iterator
from functools import partial

import jax

import jaxops
from benchmarks.row import Row, uniform


def _both_ways(
    shape: tuple[int, ...], dtype: str, block: int, pad: int, target: float | None
) -> Iterator[Row]:
    edges, _ = jaxops.required_paddings(shape[1:3], block, [(pad, pad)] * 2)
    name = f"{list(shape)}, {dtype}, block {block}" + f", pad {pad}" * (pad > 0)
    to_batch = partial(jaxops.space_to_batch, block_shape=block, paddings=edges)
    batch_shape = jax.eval_shape(to_batch, jax.ShapeDtypeStruct(shape, dtype)).shape
    to_space = partial(jaxops.batch_to_space, block_shape=block, crops=edges)
    yield Row(f"space_to_batch {name}", lambda: [uniform(shape, dtype)], to_batch, target=target)
    yield Row(
        f"batch_to_space {name}", lambda: [uniform(batch_shape, dtype)], to_space, target=target
    )


def rows(shrink: int) -> Iterator[Row]:
    images = (1024 // shrink, 224, 224, 3)
    yield from _both_ways(images, "uint8", 2, 0, 1.25)
    yield from _both_ways(images, "float32", 2, 2, 1.15)
    yield from _both_ways(images, "bfloat16", 4, 2, 1.25)
    yield from _both_ways((64 // shrink, 129, 129, 256), "bfloat16", 3, 3, 1.1)
    yield from _both_ways((1000 // shrink, 223, 223, 3), "uint8", 2, 0, None)
