"""The table of cases. An op joins the contract suite by adding its rows here."""

import re

import pytest

from tests.cases import (
    augment,
    color,
    compression,
    geometry,
    mixing,
    one_hot,
    scalar,
    space_to_batch,
    tone,
)

_FAMILIES = (color, one_hot, space_to_batch, scalar, compression, geometry, tone, augment, mixing)
CASES = [case for family in _FAMILIES for case in family.CASES]
REFUSALS = [refusal for family in _FAMILIES for refusal in family.REFUSALS]

# These differ from another case only in their arithmetic, which no transformation touches.
_REPEATS = re.compile(
    r"scalar\.(?!add|clip|greater-|left_shift|matches|power-)\w+-\w+-over12$"
    r"|jitter_(tf|fixed_order_\w+)-|jitter_torchvision-float32|hue-float32-channels0"
)
# These compile for long, and a quicker case takes their primitive through each transformation.
_LONG = re.compile(r"augment-(policy|warp-or-blur)|resized_crop-bicubic|warp-bilinear|jitter_")
# In jnp every pipeline compiles for long. The pipelines' own tests transform some too.
_LONG_IN_JNP = re.compile(rf"{_LONG.pattern}|augment-")


def _each_case(long):
    def marks(case):
        patterns = [(_REPEATS, pytest.mark.sweep), (long, pytest.mark.long)]
        return [mark for pattern, mark in patterns if pattern.match(case.name)]

    return pytest.mark.parametrize(
        "case", [pytest.param(case, id=case.name, marks=marks(case)) for case in CASES]
    )


each_structure = _each_case(_LONG_IN_JNP)
each_kernels_structure = _each_case(_LONG)
