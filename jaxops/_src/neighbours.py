"""What lies around an op in the program that is being lowered.

An operand's producer exists by then. Consumers don't yet, but the function's result types do.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.mlir import ir
from jax.interpreters import mlir

# For the `inline` of a jit around an op. From JAX 0.11 on, True would lower it without neighbours.
WHILE_TRACING: Any = jax.Inline.JAX_EARLY if hasattr(jax, "Inline") else True

# XLA writes their results to memory whatever follows, and can fuse all others with a consumer.
_STORED = {
    "stablehlo.custom_call",
    "stablehlo.constant",
    "stablehlo.while",
    "stablehlo.case",
    "stablehlo.sort",
    "stablehlo.optimization_barrier",
}
_RENAMING = {"stablehlo.reshape", "stablehlo.broadcast_in_dim", "sdy.sharding_constraint"}


def _producer(value: ir.Value) -> Any:
    """None for a function's argument."""
    return None if isinstance(value.owner, ir.Block) else value.owner.operation


def _size(value: ir.Value) -> int:
    return math.prod(ir.RankedTensorType(value.type).shape)


def _is_computed(value: ir.Value, transposes: int) -> bool:
    """Whether XLA could fuse what makes it. That many transposes are the op's own."""
    producer = _producer(value)
    if producer is None or producer.name in _STORED:
        return False
    if producer.name == "stablehlo.transpose" and transposes:
        return _is_computed(producer.operands[0], transposes - 1)
    if producer.name in _RENAMING and _size(producer.operands[0]) == _size(value):
        return _is_computed(producer.operands[0], transposes)
    return True


def _may_be_returned(result: ShapedArray) -> bool:
    """Whether the whole program has a result of its dtype and size."""
    function = ir.InsertionPoint.current.block.owner.operation
    if (
        function.name != "func.func"
        or ir.StringAttr(function.attributes["sym_name"]).value != "main"
    ):
        return False
    returned = ir.FunctionType(ir.TypeAttr(function.attributes["function_type"]).value).results
    return any(
        isinstance(each, ir.RankedTensorType)
        and each.element_type == mlir.dtype_to_ir_type(result.dtype)
        and (not each.has_static_shape or math.prod(each.shape) == result.size)
        for each in returned
    )


def could_fuse(operand: ir.Value | None, result: ShapedArray, is_transposed: bool) -> bool:
    """Whether jnp would save a cheap op a pass over memory, or may do so at no cost.

    Alone, XLA's code for floats is about as fast as a kernel, so a consumer that it may not fuse
    with is reason enough. For integers it is much slower.
    """
    if operand is not None and _is_computed(operand, int(is_transposed)):
        return True
    return jnp.issubdtype(result.dtype, jnp.floating) and not _may_be_returned(result)


def before_copying(
    operand: ir.Value, aval: ShapedArray, batch_rank: int
) -> tuple[ir.Value, ShapedArray]:
    """The array that was broadcast along batch axes to make `operand`, or else that itself."""
    producer = _producer(operand)
    if producer is None or producer.name != "stablehlo.broadcast_in_dim":
        return operand, aval
    source = producer.operands[0]
    shape = tuple(ir.RankedTensorType(source.type).shape)
    keeps_axes = list(producer.attributes["broadcast_dimensions"]) == list(range(aval.ndim))
    if not keeps_axes or shape[batch_rank:] != aval.shape[batch_rank:]:
        return operand, aval
    sizes = zip(aval.sharding.spec, shape, strict=False)
    spec = aval.sharding.spec.update(partitions=[None if size == 1 else x for x, size in sizes])
    return source, aval.update(shape=shape, sharding=aval.sharding.update(spec=spec))
