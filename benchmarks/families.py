"""Every row. A new family of ops joins the benchmarks here."""

import re

from benchmarks import (
    augment,
    color,
    compression,
    context,
    derivatives,
    geometry,
    one_hot,
    scalar,
    space_to_batch,
    supervised,
    targets,
)
from benchmarks.row import Row

FAMILIES = (
    augment,
    supervised,
    targets,
    geometry,
    color,
    derivatives,
    one_hot,
    space_to_batch,
    scalar,
    context,
    compression,
)


def rows_matching(pattern: str, shrink: int) -> list[Row]:
    """`shrink` divides the size of their batches."""
    return [row for f in FAMILIES for row in f.rows(shrink) if re.search(pattern, row.name)]
