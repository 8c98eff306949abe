"""decode. A shard of packed files is an example of the primitive."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.data.decode_reference import reference, result_types
from jaxops._src.data.packed import Header, Packed
from jaxops._src.geometry.sizes import as_size
from jaxops._src.lowering import KernelCall
from jaxops._src.primitive import Op

SCRATCH_PER_WORD, WORKSPACE_PER_FILE = 2, 2688


def decode(packed: Packed, size: int | Sequence[int]) -> tuple[Array, Array, Array]:
    """Decodes packed files into one padded batch, with the pixels of `read_image`.

    An image that is larger than `size` shrinks to fit, within one level of `collate`. The shards
    stay sharded.

    Args:
        packed: From `pack`.
        size: The batch's `(height, width)`, or an int for a square.

    Returns:
        The images, uint8 `[N, height, width, channels]`, with zeros at the bottom and right. Their
        `sizes`, `[N, 2]`, for a pipeline. And `ok`, `[N]`, which is false for a file that can't be
        read: its image is one black pixel.
    """
    if not isinstance(packed, Packed):
        raise TypeError(f"decode: packed must come from pack, got {packed!r:.80}")
    words, headers = packed.words, packed.headers
    dtypes, fields = (words.dtype, headers.dtype), headers.shape[-1:]
    is_as_packed = dtypes == (np.uint32, np.int32) and fields == (len(Header._fields),)
    if (
        not is_as_packed
        or words.ndim < 1
        or words.shape[:-1] != headers.shape[:-2]
        or headers.ndim < 2
        or words.shape[-1] == 0
    ):
        raise ValueError(
            "decode: packed may be indexed and stacked only along its first axes, but its arrays "
            f"are {words.dtype}{list(words.shape)} and {headers.dtype}{list(headers.shape)}"
        )
    return _decode(packed, as_size("decode", size))


@functools.partial(jax.jit, static_argnums=1, inline=True)
def _decode(packed: Packed, size: tuple[int, int]) -> tuple[Array, Array, Array]:
    rank = packed.words.ndim - 1
    shape = (*size, packed.channels)
    results = decode_p(
        packed.words,
        packed.headers,
        batch_rank=rank,
        shape=shape,
        may_hold_jpegs=packed.may_hold_jpegs,
    )
    images, sizes, ok = (jax.lax.collapse(x, max(rank - 1, 0), rank + 1) for x in results)
    return images, sizes, ok


def _kernel_call(words: Any, headers: Any, **static: Any) -> KernelCall:
    length = SCRATCH_PER_WORD * words.shape[0] + WORKSPACE_PER_FILE * (headers.shape[0] + 1)
    return KernelCall(workspace=jax.ShapeDtypeStruct((length,), jnp.uint32))


decode_p = Op(
    "decode", reference=reference, result_types=result_types, kernel_call=_kernel_call, arrays=2
)
