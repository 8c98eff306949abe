"""The primitive behind pipelines. One pass resamples, recolours, blurs and recolours again.

Its operands are an image, a window and perhaps its fill; the parameters and the order of the colour
steps before the blur; the sigma; and those of the steps after it. What the pass lacks is left out.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.color.pixel import join
from jaxops._src.color.step_list import Step, run_in_order
from jaxops._src.color.steps import KINDS, clip_to_unit
from jaxops._src.geometry.blur import Blur, blur
from jaxops._src.geometry.resample import Resampling, resample
from jaxops._src.image import from_unit
from jaxops._src.lowering import KernelCall
from jaxops._src.primitive import Op

MAX_COLOR_STEPS = 8  # on each side of the blur: kMaxSteps in color.h
_PATCH = (8, 32)  # kPatchRows and kPatchColumns in pass.h

# Colour steps, in groups. An order may shuffle or skip steps, but only within their group.
Groups = tuple[tuple[Step, ...], ...]


class Pass(NamedTuple):
    """The static part of a pass. `clip` is for the resampled values, to 0..1."""

    resampling: Resampling
    clip: bool = False
    before_blur: Groups = ()
    blur: Blur | None = None
    after_blur: Groups = ()

    def needs_mean(self) -> bool:
        return any(KINDS[step.kind].needs_mean for step in steps_in(self.before_blur))


def steps_in(groups: Groups) -> list[Step]:
    return list(itertools.chain.from_iterable(groups))


def _parameter_count(steps: Sequence[Step]) -> int:
    return sum(KINDS[step.kind].parameters for step in steps)


def _recolor(
    values: Array, groups: Groups, operands: Iterator[Array], for_derivatives: bool
) -> Array:
    if not groups:
        return values
    parameters = [list(itertools.islice(operands, _parameter_count(group))) for group in groups]
    order, first = next(operands), 0
    for group, own in zip(groups, parameters, strict=True):
        arguments = [*own, order[first : first + len(group)] - first]
        first += len(group)

        def run(channels: list[Array], *arguments: Array, steps: Any = group) -> list[Array]:
            return run_in_order(channels, steps, arguments, for_derivatives)

        if any(KINDS[step.kind].mixes_channels for step in group):
            channels = run(list(jnp.unstack(values, axis=1)), *arguments)
            values = jnp.moveaxis(join(channels, 1, values.dtype), -1, 1)
        else:
            mapped = (1, *(0 if x.ndim else None for x in own), None)
            (values,) = jax.vmap(run, mapped, 1)([values], *arguments)
    return values


def _reference(
    image: Array, *rest: Array, how: Pass, dtype: np.dtype, for_derivatives: bool = False
) -> list[Array]:
    operands = iter(rest)
    values, is_padding = resample(image, next(operands), how.resampling, np.dtype(np.float32))
    if how.clip:
        values = clip_to_unit(values)
    if how.resampling.fills:
        values = jnp.where(is_padding, next(operands).reshape(1, -1, 1), values)
    values = _recolor(values, how.before_blur, operands, for_derivatives)
    if how.blur is not None:
        values = blur(values, next(operands), how.blur, (0, 2))
    values = _recolor(values, how.after_blur, operands, for_derivatives)
    return [jnp.moveaxis(from_unit(values, dtype), 1, how.resampling.channel_axis)]


def _kernel_call(image: jax.ShapeDtypeStruct, *_: Any, how: Pass, **static: Any) -> KernelCall:
    attributes = {
        **how.resampling.attributes(how.clip),
        **(how.blur.attributes() if how.blur else {"radii": np.zeros(0, np.int64)}),
        "before_blur": ",".join(map(str, steps_in(how.before_blur))),
        "after_blur": ",".join(map(str, steps_in(how.after_blur))),
    }
    if not how.needs_mean():
        return KernelCall(attributes)
    down, across = (
        -(-side // part) for side, part in zip(how.resampling.size, _PATCH, strict=True)
    )
    channels = image.shape[how.resampling.channel_axis]
    return KernelCall(
        attributes, jax.ShapeDtypeStruct((channels * (1 + down * across),), np.float32)
    )


def _tangents(primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> list[Any]:
    return augment_pass_p.reference_tangents(primals, tangents, for_derivatives=True, **params)


augment_pass_p = Op(
    "augment_pass",
    reference=_reference,
    result_types=lambda image, *_, how, dtype: [how.resampling.result_type(image, dtype)],
    kernel_call=_kernel_call,
    jvp=_tangents,
)
