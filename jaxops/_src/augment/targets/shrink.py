"""Shrinks arrays on the host, as a pipeline's bilinear resize shrinks an image and its mask."""

from typing import Any

import numpy as np
import scipy.sparse


def fitted_sizes(sizes: Any, room: tuple[int, int], xp: Any = np) -> Any:
    """What `[..., 2]` shrink to, if they must. With jnp for `xp` it needs x64."""
    sizes = sizes.astype(np.float64)
    scale = xp.minimum(xp.minimum(room[0] / sizes[..., :1], room[1] / sizes[..., 1:]), 1)
    return xp.maximum(xp.rint(sizes * scale), 1).astype(np.int32)


def shrunk_mask(mask: np.ndarray, height_axis: int, size: tuple[int, int]) -> np.ndarray:
    for axis, new in enumerate(size, height_axis):
        mask = mask.take((2 * np.arange(new) + 1) * mask.shape[axis] // (2 * new), axis)
    return mask


def shrunk_image(image: np.ndarray, height_axis: int, size: tuple[int, int]) -> np.ndarray:
    values = image
    for axis, new in enumerate(size, height_axis):
        values = _filtered(values, axis, new)
    return (np.rint(values) if image.dtype.kind in "iu" else values).astype(image.dtype)


def _filtered(values: np.ndarray, axis: int, new: int) -> np.ndarray:
    """By a triangle as wide as two of the result's pixels."""
    old = values.shape[axis]
    centres, reach = (np.arange(new) + 0.5) * old / new, old / new
    taps = np.floor(centres - reach).astype(int)[:, None] + np.arange(int(2 * reach) + 2)
    weights = 1 - abs(taps + 0.5 - centres[:, None]) / reach
    rows, which = np.nonzero((weights > 0) & (taps >= 0) & (taps < old))
    shares = weights[rows, which] / np.bincount(rows, weights[rows, which])[rows]
    dtype = np.float64 if values.dtype == np.float64 else np.float32
    matrix = scipy.sparse.csr_array((shares.astype(dtype), (rows, taps[rows, which])), (new, old))
    lines = np.ascontiguousarray(np.moveaxis(values, axis, 0), dtype)
    return np.moveaxis((matrix @ lines.reshape(old, -1)).reshape(new, *lines.shape[1:]), 0, axis)
