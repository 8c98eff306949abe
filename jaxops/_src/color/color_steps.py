"""The primitive behind every colour op: a list of adjustments, run on each pixel of each image.

Its operands are an image, `[*batch, *pixels, channels]`, then their parameters, and last
perhaps an order: for each turn, the index of the adjustment to run. An entry that is out of range,
or that repeats an earlier one, is skipped.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters import ad

from jaxops._src.arguments import compute_dtype
from jaxops._src.backend import Backend
from jaxops._src.color.adjustments import (
    Adjustment,
    run_adjustments,
    run_in_traced_order,
    run_turn_by_turn,
)
from jaxops._src.color.derivative import color_derivative_p
from jaxops._src.color.hue_derivative import hue_jvp_p
from jaxops._src.color.kernel_layout import image_call, sums_workspace
from jaxops._src.color.kinds import KINDS, clip_to_unit, saturate
from jaxops._src.color.pixel import Channels, join, split, stored_axis
from jaxops._src.image import from_unit, to_unit
from jaxops._src.linearization import Linearization
from jaxops._src.lowering import KernelCall
from jaxops._src.primitive import Op

_CHEAP_KINDS = ("add", "multiply", "solarize", "normalize")


def _reference(
    image: Array,
    *parameters: Array,
    adjustments: tuple[Adjustment, ...],
    dtype: np.dtype,
    first_channel_only: bool,
    axes_after_channels: int,
    in_order: Callable[..., Channels] = run_in_traced_order,
) -> list[Array]:
    compute = compute_dtype(image.dtype, dtype)
    clip = saturate if image.dtype == dtype == jnp.uint8 else clip_to_unit
    if any(KINDS[adjustment.kind].mixes_channels for adjustment in adjustments):
        channels = run_adjustments(
            split(image, axes_after_channels, compute), adjustments, parameters, clip, in_order
        )
        kept = channels[:1] if first_channel_only else channels
        converts = adjustments[-1].kind in ("rgb_to_hsv", "hsv_to_rgb")
        return [join(kept, axes_after_channels, dtype, share_work=not converts)]

    def run_channel(values: Array, *its_parameters: Array) -> Array:
        return from_unit(
            run_adjustments(
                [to_unit(values, compute)], adjustments, its_parameters, clip, in_order
            )[0],
            dtype,
        )

    axis = stored_axis(image, axes_after_channels)
    run = jax.vmap(run_channel, (axis, *(0 if x.ndim else None for x in parameters)), axis)
    return [jnp.moveaxis(run(jnp.moveaxis(image, -1, axis), *parameters), axis, -1)]


def _result_types(
    image: jax.ShapeDtypeStruct, *_: Any, dtype: np.dtype, first_channel_only: bool, **static: Any
) -> list[jax.ShapeDtypeStruct]:
    shape = (*image.shape[:-1], 1) if first_channel_only else image.shape
    return [jax.ShapeDtypeStruct(shape, dtype)]


def _kernel_call(
    image: jax.ShapeDtypeStruct,
    *_: Any,
    adjustments: tuple[Adjustment, ...],
    dtype: np.dtype,
    axes_after_channels: int,
    **static: Any,
) -> KernelCall:
    workspace = None
    if any(adjustment.needs_mean for adjustment in adjustments):
        compute = compute_dtype(image.dtype, dtype)
        workspace = sums_workspace(image, axes_after_channels, image.shape[-1], compute)
    rows = [(KINDS[kind].code, clip, KINDS[kind].parameters) for kind, clip in adjustments]
    attribute = np.array(rows, np.int64).ravel()
    call = image_call(axes_after_channels, [0], workspace, adjustments=attribute)
    return call._replace(shares=True, is_cheap=all(x.kind in _CHEAP_KINDS for x in adjustments))


def _has_derivative_kernels(
    image: jax.ShapeDtypeStruct,
    *_: Any,
    adjustments: tuple[Adjustment, ...],
    dtype: np.dtype,
    first_channel_only: bool,
    backend: Backend,
    **static: Any,
) -> bool:
    """The other derivatives multiply each value by a slope, in one pass that XLA may fuse."""
    kinds = [KINDS[adjustment.kind] for adjustment in adjustments]
    is_faster = any(kind.mixes_channels or kind.needs_mean for kind in kinds)
    is_narrow = image.dtype != jnp.uint8 and compute_dtype(image.dtype, dtype) == jnp.float32
    return is_narrow and not first_channel_only and (is_faster or backend == "cuda")


def _derivative(
    is_reverse: bool,
    vectors: Sequence[Array],
    image: Array,
    *parameters: Array,
    dtype: np.dtype,
    first_channel_only: bool,
    **static: Any,
) -> list[Array]:
    static |= {"dtype": image.dtype if is_reverse else dtype, "is_reverse": is_reverse}
    return color_derivative_p(image, *vectors, *parameters, batch_rank=0, **static)


_any_tangents = Linearization(
    partial(_reference, in_order=run_turn_by_turn),
    partial(_derivative, False),
    partial(_derivative, True),
    _has_derivative_kernels,
).jvp_rule("color_steps", _result_types)


def _tangents(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> list[Any]:
    if params["adjustments"] != (Adjustment("hue"),):
        return _any_tangents(primals, tangents, **params)
    image, delta = primals
    tangent, delta_tangent = map(ad.instantiate_zeros, tangents)
    passed_on = {name: params[name] for name in ("batch_rank", "backend", "axes_after_channels")}
    return hue_jvp_p(image, tangent, delta, delta_tangent, **passed_on)


color_steps_p = Op(
    "color_steps",
    reference=_reference,
    result_types=_result_types,
    kernel_call=_kernel_call,
    jvp=_tangents,
)
