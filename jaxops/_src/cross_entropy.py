"""one_hot_cross_entropy. Each row of logits is an example of the primitive."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._src.arguments import (
    ArrayLike,
    as_array,
    as_axis,
    as_real_array,
    check_float,
    compute_dtype,
    concrete,
    dtype_of,
)
from jaxops._src.linearization import Linearization
from jaxops._src.lowering import KernelCall
from jaxops._src.one_hot import MAX_DEPTH, as_classes, as_indices
from jaxops._src.primitive import Op

_NAME = "one_hot_cross_entropy"


def one_hot_cross_entropy(
    logits: ArrayLike, indices: ArrayLike, *, axis: int = -1, label_smoothing: ArrayLike = 0.0
) -> Array:
    """The softmax cross-entropy against each index's one-hot row, which is never stored.

    Args:
        logits: Floats. Without smoothing, a class may be masked out with minus infinity.
        indices: One for each row of logits, as in `one_hot`. One that is out of range, such as -1
            for padding, has a loss and a gradient of zero.
        axis: The axis of the classes in `logits`, up to 2^31 - 1 long.
        label_smoothing: The share of the target that is spread evenly over all classes, from 0 to
            1. It is a scalar, which may be traced and has a gradient.

    Returns:
        A loss for each index, in float32, or float64 for such logits.
    """
    array, labels = as_array(_NAME, "logits", logits), as_indices(_NAME, indices)
    check_float(_NAME, "logits", dtype_of(array))
    axis = as_axis(_NAME, "axis", axis, array.ndim, array.shape)
    rows, depth = array.shape[:axis] + array.shape[axis + 1 :], array.shape[axis]
    if labels.shape != rows:
        raise ValueError(
            f"{_NAME}: indices must have shape {rows}, that of logits {array.shape} without axis "
            f"{axis}, got shape {labels.shape}"
        )
    if not jax.export.is_symbolic_dim(depth) and not 1 <= depth <= MAX_DEPTH:
        raise ValueError(f"{_NAME}: logits must have from 1 to {MAX_DEPTH} classes, got {depth}")
    smoothing = as_real_array(_NAME, "label_smoothing", label_smoothing)
    if smoothing.shape != ():
        raise ValueError(f"{_NAME}: label_smoothing must be a scalar, got shape {smoothing.shape}")
    if (known := concrete(smoothing)) is not None and not 0 <= known <= 1:
        raise ValueError(f"{_NAME}: label_smoothing must be from 0 to 1, got {known}")
    return _losses(array, labels, smoothing.astype(compute_dtype(dtype_of(array))), axis)


# Under jit, so that in an eager call too the transpose moves no data.
@functools.partial(jax.jit, static_argnums=3, inline=True)
def _losses(logits: Array, indices: Array, smoothing: Array, axis: int) -> Array:
    rank = indices.ndim
    operands = jnp.moveaxis(logits, axis, -1), as_classes(indices), smoothing.reshape((1,) * rank)
    return cross_entropy_p(*operands, batch_rank=rank, axes_after_depth=rank - axis)[0]


def _target(index: Array, depth: int) -> tuple[Array, Array]:
    """Where the row is on, and whether it is anywhere."""
    return jnp.arange(depth, dtype=jnp.int32) == index, (index >= 0) & (index < depth)


def _reference(logits: Array, index: Array, smoothing: Array, **static: Any) -> list[Array]:
    """The loss, and for the gradient's kernel the largest logit and the log of the sum below it."""
    is_on, counts = _target(index, logits.shape[0])
    # What a row without a loss holds must not reach the gradient.
    logits = jnp.where(counts, logits, 0).astype(smoothing.dtype)
    largest = lax.stop_gradient(logits.max())
    below = largest - logits
    log_total = jnp.log(jnp.exp(-below).sum())

    def weighted(weight: Array, gap: Array) -> Array:
        return weight * jnp.where((weight == 0) & jnp.isinf(gap), 0, gap)

    chosen = jnp.where(is_on, below, 0).sum()
    # Classes that are masked with the lowest finite number would overflow a plain sum.
    half_mean = (below * (0.5 / jnp.asarray(below.shape[0], below.dtype))).sum()
    loss = log_total + weighted(1 - smoothing, chosen) + weighted(2 * smoothing, half_mean)
    return [jnp.where(counts, loss, 0), lax.stop_gradient(jnp.stack([largest, log_total]))]


def _result_types(*operands: Any, **static: Any) -> list[jax.ShapeDtypeStruct]:
    return [jax.ShapeDtypeStruct(shape, operands[2].dtype) for shape in [(), (2,)]]


def _kernel_call(*_: Any, axes_after_depth: int, **static: Any) -> KernelCall:
    attributes = {"axes_after_depth": np.int64(axes_after_depth)}
    return KernelCall(attributes, axes_after_last=axes_after_depth, moved_operands=[0], shares=True)


def _gradient_reference(
    logits: Array, index: Array, _: Array, cotangent: Array, smoothing: Array, **static: Any
) -> list[Array]:
    return list(jax.vjp(lambda x: _reference(x, index, smoothing)[0], logits)[1](cotangent))


_gradient_p = Op(
    "cross_entropy_transpose",
    reference=_gradient_reference,
    result_types=lambda logits, *_, **static: [logits],
    kernel_call=lambda *_, **static: _kernel_call(**static)._replace(
        moved_results=[0], shares=False
    ),
    arrays=4,
)


def _pull(
    cotangents: Sequence[Array], logits: Array, index: Array, smoothing: Array, **static: Any
) -> list[Array]:
    # XLA finds that this is the call that gave the loss, and makes it once.
    _, normalizer = cross_entropy_p(logits, index, smoothing, batch_rank=0, **static)
    return _gradient_p(logits, index, normalizer, cotangents[0], smoothing, batch_rank=0, **static)


cross_entropy_p = Op(
    _NAME,
    reference=_reference,
    result_types=_result_types,
    kernel_call=_kernel_call,
    arrays=2,
    jvp=Linearization(_reference, None, _pull, lambda *_, **static: True).jvp_rule(
        _NAME, _result_types
    ),
)
