"""Every row. A new family of ops joins the benchmarks here."""

import itertools
import re
from pathlib import Path

from benchmarks import (
    augment,
    color,
    combinations,
    compression,
    context,
    decode,
    derivatives,
    detection,
    geometry,
    one_hot,
    scalar,
    space_to_batch,
    staples,
    supervised,
    targets,
)
from benchmarks.row import Row

# By their headings in the tables of docs/.
FAMILIES = {
    "Pipelines": (augment, combinations),
    "Distortions and filters": (staples,),
    "Supervised recipes": (supervised,),
    "Masks, boxes and video": (targets,),
    "Detection": (detection,),
    "Geometry": (geometry,),
    "Colour": (color,),
    "Gradients in the image": (derivatives,),
    "one_hot and cross-entropy": (one_hot,),
    "Space to batch": (space_to_batch,),
    "Scalar ops": (scalar,),
    "Among other ops": (context,),
    "Codecs": (compression,),
}


def rows_by_heading(shrink: int) -> dict[str, list[Row]]:
    return {
        heading: [row for family in families for row in family.rows(shrink)]
        for heading, families in FAMILIES.items()
    }


def rows_matching(pattern: str, shrink: int, photos: Path | None = None) -> list[Row]:
    """`shrink` divides the size of their batches, and `photos` is a folder of JPEGs to decode."""
    rows = [*decode.rows(shrink, photos), *itertools.chain(*rows_by_heading(shrink).values())]
    return [row for row in rows if re.search(pattern, row.name)]
