"""Space to batch as strided slices, one for each offset within the block."""

import math

import numpy as np


def _slices(block):
    for offsets in np.ndindex(*block):
        yield (slice(None), *(slice(o, None, b) for o, b in zip(offsets, block, strict=True)))


def space_to_batch(x, block, paddings):
    padded = np.pad(x, [(0, 0), *paddings] + [(0, 0)] * (x.ndim - 1 - len(block)))
    return np.concatenate([padded[part] for part in _slices(block)])


def batch_to_space(x, block, crops):
    sizes = [size * b for size, b in zip(x.shape[1:], block, strict=False)]
    space = np.empty((len(x) // math.prod(block), *sizes, *x.shape[1 + len(block) :]), x.dtype)
    for part, images in zip(_slices(block), np.split(x, math.prod(block)), strict=True):
        space[part] = images
    return space[:, *(slice(a, size - b) for size, (a, b) in zip(sizes, crops, strict=True))]
