"""one_hot, one index at a time with Python's numbers, and its cross-entropy in float64."""

import math

import numpy as np
from scipy import special


def one_hot(indices, depth, axis=-1, on_value=1.0, off_value=0.0):
    indices = np.asarray(indices)
    rows = np.full((indices.size, depth), off_value)
    for row, index in zip(rows, indices.ravel().tolist(), strict=True):
        if math.isfinite(index) and 0 <= int(index) < depth:
            row[int(index)] = on_value
    return np.moveaxis(rows.reshape(*indices.shape, depth), -1, axis)


def _targets(indices, depth, smoothing, axis):
    rows = one_hot(indices, depth, axis)
    return (1 - smoothing) * rows + smoothing * rows.mean(axis, keepdims=True)


def cross_entropy(logits, indices, smoothing, axis):
    logits = np.float64(logits)
    if logits.size == 0:
        return np.zeros(indices.shape)
    targets = _targets(indices, logits.shape[axis], np.float64(smoothing), axis)
    return -(targets * special.log_softmax(logits, axis)).sum(axis)


def cross_entropy_slopes(logits, indices, smoothing, axis):
    targets = _targets(indices, logits.shape[axis], smoothing, axis)
    return targets.sum(axis, keepdims=True) * special.softmax(np.float64(logits), axis) - targets
