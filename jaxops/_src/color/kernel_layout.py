"""How the colour kernels are told where the channels are, and given room for their sums."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxops._src.lowering import KernelCall

_PIXELS_PER_PARTIAL_SUM = 256  # kPixelsPerPartialSum in color.h


def sums_workspace(
    image: jax.ShapeDtypeStruct, axes_after_channels: int, sums: int, dtype: np.dtype
) -> jax.ShapeDtypeStruct:
    """Room for that many sums over one `[*pixels, channels]` image, with their partial sums."""
    pixels = image.shape[:-1]
    # Channels that lie between pixel axes in memory break the image into separate runs.
    apart = len(pixels) - axes_after_channels if 0 < axes_after_channels < len(pixels) else 0
    runs, run = math.prod(pixels[:apart]), math.prod(pixels[apart:])
    pieces = runs * ((run + _PIXELS_PER_PARTIAL_SUM - 1) // _PIXELS_PER_PARTIAL_SUM)
    return jax.ShapeDtypeStruct((sums * (1 + pieces),), dtype)


def image_call(
    axes_after_channels: int,
    image_operands: Sequence[int],
    workspace: jax.ShapeDtypeStruct | None = None,
    **attributes: Any,
) -> KernelCall:
    """A call whose first result, like its `image_operands`, is an image."""
    return KernelCall(
        {"axes_after_channels": np.int64(axes_after_channels), **attributes},
        workspace,
        axes_after_last=axes_after_channels,
        moved_operands=image_operands,
        moved_results=[0],
    )
