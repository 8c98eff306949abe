"""The primitive that runs one stage of a pipeline.

Its operands are a source, the two vectors of the image's record, and any further sources. The
record has these fields, where the stage needs them:

    window                     see `Window`; a part of a stage may have none
    route                      an index of `StageForm.routes`, or -1 if the result won't be read
    fill                       of constant padding
    surround                   of the box outside the image; kernels then need a `fill`, even of 0
    parameter0, parameter1...  of the colour adjustments, before the blur or detour, then after it
    order_before, order_after  for each turn on that side, the index of an adjustment, or -1
    sigma, radii               of the blur
    detour                     -1 for none; an index of `StageForm.warps`; a tone op's code; or 0
    detour_fill                what lies outside a warp's source, or a policy's
    matrix                     from the warp's result to its source
    placement                  the first row and column of the warp's result, and their directions
    ops, amounts, matrices     of a policy's slots, or the one amount of a tone op
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._src.augment.form import StageForm
from jaxops._src.augment.stage_call import kernel_call
from jaxops._src.augment.stage_derivative import Parts, has_kernels
from jaxops._src.augment.stage_reference import reference
from jaxops._src.linearization import Linearization
from jaxops._src.primitive import Op


def _result_types(*_: Any, form: StageForm, dtype: np.dtype) -> list[jax.ShapeDtypeStruct]:
    shape = (form.channels, *form.size) if form.channels_first else (*form.size, form.channels)
    return [jax.ShapeDtypeStruct(shape, dtype)]


def _parts(source: Array, integers: Array, floats: Array, *others: Array, form: StageForm) -> Parts:
    return Parts(stage_p, form, [source, *others], integers, floats)


def _push(
    tangents: Sequence[Array], *operands: Array, form: StageForm, dtype: np.dtype
) -> list[Array]:
    return [_parts(*operands, form=form).push(tangents, dtype)]


def _pull(
    cotangents: Sequence[Array], *operands: Array, form: StageForm, dtype: np.dtype
) -> list[Array]:
    return _parts(*operands, form=form).pull(cotangents[0])


_linearization = Linearization(
    functools.partial(reference, for_derivatives=True),
    _push,
    _pull,
    has_kernels,
    images=lambda operands: (0, *range(3, operands)),
)
# Programs that export a pipeline name this target among their disabled safety checks.
stage_p = Op(
    "augment_pass",
    reference=reference,
    result_types=_result_types,
    kernel_call=kernel_call,
    jvp=_linearization.jvp_rule("augment_pass", _result_types),
)


def _views_reference(
    source: Array, integers: Array, floats: Array, *, views: int, **static: Any
) -> list[Array]:
    # Under vmap, every view would have its own float copy of the source.
    results = lax.map(lambda own: reference(source, *own, **static)[0], (integers, floats))
    return list(jnp.unstack(results))


def _views_types(*operands: Any, views: int, **static: Any) -> list[jax.ShapeDtypeStruct]:
    return _result_types(*operands, **static) * views


def _views_push(
    tangents: Sequence[Array],
    source: Array,
    integers: Array,
    floats: Array,
    *,
    views: int,
    **static: Any,
) -> list[Array]:
    return [_push(tangents, source, integers[i], floats[i], **static)[0] for i in range(views)]


def _views_pull(
    cotangents: Sequence[Array],
    source: Array,
    integers: Array,
    floats: Array,
    *,
    views: int,
    **static: Any,
) -> list[Array]:
    parts = (
        _pull([x], source, integers[i], floats[i], **static)[0] for i, x in enumerate(cotangents)
    )
    return [functools.reduce(operator.add, parts)]


_views_linearization = Linearization(
    functools.partial(_views_reference, for_derivatives=True), _views_push, _views_pull, has_kernels
)
# Several views of one source, by one form. The record has a row for each, and each is a result.
views_p = Op(
    "augment_views",
    reference=_views_reference,
    result_types=_views_types,
    kernel_call=kernel_call,
    arrays=3,
    jvp=_views_linearization.jvp_rule("augment_views", _views_types),
)
