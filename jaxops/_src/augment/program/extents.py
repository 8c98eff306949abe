"""Warps and tone ops on a canvas, in jnp. Their kernels take all of an array for the image."""

import jax.numpy as jnp
from jax import Array

from jaxops._src.augment.program.program import Project, Tone, Traced
from jaxops._src.augment.stage.spec import FLOAT32
from jaxops._src.color.kinds import clip_to_unit
from jaxops._src.geometry.projection import inverse, project
from jaxops._src.tone.arithmetic import TONE_OPS


def run_within_extent(operation: Project | Tone, traced: Traced, image: Array) -> Array:
    """From `[H, W, C]` floats on 0..1 to the same. Past the extent, the result may be anything."""
    values, extent = traced.values, traced.extent
    if isinstance(operation, Project):
        rows, columns = (jnp.arange(side, dtype=jnp.int32) for side in image.shape[:2])
        mapping, fill = values[0], jnp.asarray(operation.fill, FLOAT32)
        how = operation.interpolation, operation.edge, operation.lattice, extent
        warped = project(
            image, mapping if operation.lattice else inverse(mapping), fill, rows, columns, *how
        )
        return clip_to_unit(warped) if operation.clip else warped
    amount, grid = jnp.asarray(values[0], FLOAT32), [operation.grid] if operation.grid else []
    return TONE_OPS[operation.name].function(image, amount, *grid, extent=extent)
