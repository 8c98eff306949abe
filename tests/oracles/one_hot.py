"""one_hot, one index at a time, with Python's numbers."""

import math

import numpy as np


def one_hot(indices, depth, axis=-1, on_value=1.0, off_value=0.0):
    indices = np.asarray(indices)
    rows = np.full((indices.size, depth), off_value)
    for row, index in zip(rows, indices.ravel().tolist(), strict=True):
        if math.isfinite(index) and 0 <= int(index) < depth:
            row[int(index)] = on_value
    return np.moveaxis(rows.reshape(*indices.shape, depth), -1, axis)
