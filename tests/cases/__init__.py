"""The table of cases. An op joins the contract suite by adding its rows here."""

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
