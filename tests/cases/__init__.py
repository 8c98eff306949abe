"""The table of cases. An op joins the contract suite by adding its rows here."""

from tests.cases import augment, color, compression, geometry, one_hot, scalar, space_to_batch

_FAMILIES = (color, one_hot, space_to_batch, scalar, compression, geometry, augment)
CASES = [case for family in _FAMILIES for case in family.CASES]
REFUSALS = [refusal for family in _FAMILIES for refusal in family.REFUSALS]
