"""space_to_batch and batch_to_space, which are each other's transpose.

They rearrange their own batch axis, so to the primitives all of `x` is one example, and only the
axes that vmap adds are batch axes.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.interpreters import ad

from jaxops._src.arguments import ArrayLike, HostOrDevice, as_array, dtype_of, in_whole_bytes
from jaxops._src.lowering import KernelCall
from jaxops._src.primitive import Op

MAX_SPATIAL_AXES = 16  # kMaxSpatialAxes in space_to_batch.h

Block = tuple[int, ...]
Pairs = tuple[tuple[int, int], ...]


def space_to_batch(
    x: ArrayLike, block_shape: ArrayLike, paddings: ArrayLike | None = None
) -> Array:
    """Pads with zeros, and makes a new image from each offset within the blocks.

    Values and order are those of `tf.space_to_batch_nd`: the offset is the slow part of the new
    batch index.

    Args:
        x: `[batch, *spatial, *others]`, of any dtype.
        block_shape: The block's size on each spatial axis. An int `b` means `(b, b)`.
        paddings: `(before, after)` for each spatial axis. The block must divide the padded size;
            `required_paddings` finds paddings for which it does.

    Returns:
        `[batch * prod(block_shape), *(padded // block_shape), *others]`.
    """
    op = "space_to_batch"
    array, block, pads = _checked(op, x, block_shape, "paddings", paddings)
    for axis, (size, b, pad) in enumerate(zip(array.shape[1:], block, pads, strict=False), 1):
        if (size + sum(pad)) % b != 0:
            raise ValueError(
                f"{op}: block_shape {block} must divide the padded sizes, but axis {axis} of shape "
                f"{array.shape} with paddings {pad} has size {size + sum(pad)}. "
                "required_paddings gives paddings that fit."
            )
    return _apply(space_to_batch_p, array, block, pads)


def batch_to_space(x: ArrayLike, block_shape: ArrayLike, crops: ArrayLike | None = None) -> Array:
    """Undoes `space_to_batch`, like `tf.batch_to_space`.

    Args:
        x: `[batch * prod(block_shape), *spatial, *others]`, of any dtype.
        block_shape: The block's size on each spatial axis. An int `b` means `(b, b)`.
        crops: `(before, after)` for each spatial axis: how much to cut from the result.

    Returns:
        `[batch, *(spatial * block_shape - crops), *others]`.
    """
    op = "batch_to_space"
    array, block, cuts = _checked(op, x, block_shape, "crops", crops)
    if array.shape[0] % math.prod(block) != 0:
        raise ValueError(
            f"{op}: the batch must be a multiple of {math.prod(block)}, the size of block_shape "
            f"{block}, got {array.shape[0]} in shape {array.shape}"
        )
    for axis, (size, b, cut) in enumerate(zip(array.shape[1:], block, cuts, strict=False), 1):
        if sum(cut) > size * b:
            raise ValueError(
                f"{op}: crops must add up to at most {size * b} on axis {axis} of shape "
                f"{array.shape} with block_shape {block}, got {cut}"
            )
    return _apply(batch_to_space_p, array, block, cuts)


def required_paddings(
    spatial_shape: ArrayLike, block_shape: ArrayLike, base_paddings: ArrayLike | None = None
) -> tuple[Pairs, Pairs]:
    """The least padding that makes whole blocks, like `tf.required_space_to_batch_paddings`.

    Args:
        spatial_shape: The sizes of the spatial axes.
        block_shape: The block's size on each of them. An int `b` means `(b, b)`.
        base_paddings: `(before, after)` for each axis: the padding that is wanted in any case.

    Returns:
        `paddings` for `space_to_batch`, and the `crops` with which `batch_to_space` takes off what
        they have beyond `base_paddings`. Both are tuples of pairs of ints.
    """
    op = "required_paddings"
    block = _block(op, block_shape)
    sizes = _static_ints(op, "spatial_shape", spatial_shape, (len(block),))
    base = _pairs(op, "base_paddings", base_paddings, block)
    extra = [-(size + sum(pad)) % b for size, pad, b in zip(sizes, base, block, strict=True)]
    paddings = tuple(
        (before, after + more) for (before, after), more in zip(base, extra, strict=True)
    )
    return paddings, tuple((0, more) for more in extra)


def _static_array(op: str, name: str, value: ArrayLike) -> np.ndarray:
    array = as_array(op, name, value)
    if isinstance(array, jax.core.Tracer):
        raise TypeError(f"{op}: {name} must be static, got a traced value. Pass tuples of ints.")
    if array.size and not jnp.issubdtype(array.dtype, jnp.integer):
        raise TypeError(f"{op}: {name} must be ints, got {array.tolist()!r:.80}")
    return np.asarray(array)


def _static_ints(op: str, name: str, value: ArrayLike, shape: tuple[int, ...]) -> Any:
    array = _static_array(op, name, value)
    if array.shape != shape and (array.size or shape[0]):
        raise ValueError(
            f"{op}: {name} must have shape {shape}, for the {shape[0]} axes of block_shape, "
            f"got shape {array.shape}"
        )
    if (array < 0).any():
        raise ValueError(f"{op}: {name} must not be negative, got {array.tolist()}")
    return array.tolist()


def _block(op: str, block_shape: ArrayLike) -> Block:
    array = _static_array(op, "block_shape", block_shape)
    if array.ndim > 1 or array.size > MAX_SPATIAL_AXES:
        raise ValueError(
            f"{op}: block_shape must be an int or at most {MAX_SPATIAL_AXES} of them, "
            f"got shape {array.shape}"
        )
    if (array < 1).any():
        raise ValueError(f"{op}: block_shape must be at least 1, got {array.tolist()}")
    return tuple(array.tolist()) if array.ndim else (int(array),) * 2


def _pairs(op: str, name: str, value: ArrayLike | None, block: Block) -> Pairs:
    if value is None:
        return ((0, 0),) * len(block)
    return tuple(map(tuple, _static_ints(op, name, value, (len(block), 2))))


def _checked(
    op: str, x: ArrayLike, block_shape: ArrayLike, name: str, edges: ArrayLike | None
) -> tuple[HostOrDevice, Block, Pairs]:
    array, block = as_array(op, "x", x), _block(op, block_shape)
    if jnp.issubdtype(array.dtype, jax.dtypes.extended):
        raise TypeError(f"{op}: x must hold numbers, got {array.dtype}")
    if array.ndim <= len(block):
        raise ValueError(
            f"{op}: x must have a batch axis and {len(block)} spatial axes for block_shape "
            f"{block}, got shape {array.shape}"
        )
    return array, block, _pairs(op, name, edges, block)


def _apply(op: Op, x: HostOrDevice, block: Block, edges: Pairs) -> Array:
    dtype = dtype_of(x)
    (moved,) = op(jnp.asarray(x, in_whole_bytes(dtype)), batch_rank=0, block=block, edges=edges)
    return moved.astype(dtype)


def _batch_shape(shape: Sequence[int], block: Block, edges: Pairs) -> tuple[int, ...]:
    blocks = [(size + sum(e)) // b for size, b, e in zip(shape[1:], block, edges, strict=False)]
    return (shape[0] * math.prod(block), *blocks, *shape[1 + len(block) :])


def _space_shape(shape: Sequence[int], block: Block, edges: Pairs) -> tuple[int, ...]:
    sizes = [blocks * b - sum(e) for blocks, b, e in zip(shape[1:], block, edges, strict=False)]
    return (shape[0] // math.prod(block), *sizes, *shape[1 + len(block) :])


def _pad(x: Array, edges: Pairs, sign: int) -> Array:
    widths = [(0, 0), *edges] + [(0, 0)] * (x.ndim - 1 - len(edges))
    return lax.pad(x, jnp.zeros((), x.dtype), [(sign * a, sign * b, 0) for a, b in widths])


def _reshape(x: Array, *shape: int) -> Array:
    # Under explicit mesh axes, JAX can't infer a sharding for a reshape of several axes.
    mesh = jax.typeof(x).sharding.mesh
    whole = jax.NamedSharding(mesh, jax.P()) if mesh.explicit_axes else None
    return lax.reshape(x, shape, out_sharding=whole)


def _offset_axes(block: Block) -> tuple[range, range]:
    """Where the offsets are in `[batch, blocks, offset, blocks, offset...]`, and where they go."""
    return range(2, 2 * len(block) + 1, 2), range(len(block))


def _to_batch(x: Array, *, block: Block, edges: Pairs) -> list[Array]:
    shape = _batch_shape(x.shape, block, edges)
    split = [size for pair in zip(shape[1:], block, strict=False) for size in pair]
    in_blocks = _reshape(_pad(x, edges, 1), x.shape[0], *split, *shape[1 + len(block) :])
    in_space, in_batch = _offset_axes(block)
    return [_reshape(jnp.moveaxis(in_blocks, in_space, in_batch), *shape)]


def _to_space(x: Array, *, block: Block, edges: Pairs) -> list[Array]:
    padded = _space_shape(x.shape, block, ((0, 0),) * len(block))
    in_space, in_batch = _offset_axes(block)
    in_blocks = jnp.moveaxis(_reshape(x, *block, padded[0], *x.shape[1:]), in_batch, in_space)
    return [_pad(_reshape(in_blocks, *padded), edges, -1)]


def _kernel_call(x: Any, *, batch_rank: int, block: Block, edges: Pairs) -> KernelCall:
    before = [first for first, _ in edges]
    return KernelCall({"block": np.array(block, np.int64), "before": np.array(before, np.int64)})


def _move(
    name: str,
    reference: Callable[..., list[Array]],
    shape: Callable[..., tuple[int, ...]],
    inverse: Callable[[], Op],
) -> Op:
    op: Op = Op(
        name,
        reference=reference,
        result_types=lambda x, **static: [jax.ShapeDtypeStruct(shape(x.shape, **static), x.dtype)],
        kernel_call=_kernel_call,
        jvp=lambda primals, tangents, **params: op(*tangents, **params),
        transpose=lambda cotangents, x, **params: inverse()(
            ad.instantiate_zeros(cotangents[0]), **params
        ),
    )
    return op


space_to_batch_p: Op = _move("space_to_batch", _to_batch, _batch_shape, lambda: batch_to_space_p)
batch_to_space_p: Op = _move("batch_to_space", _to_space, _space_shape, lambda: space_to_batch_p)
