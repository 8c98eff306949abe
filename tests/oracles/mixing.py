"""MixUp and CutMix with given parameters, one image at a time, in float64 NumPy."""

import numpy as np

from tests.oracles.noise import is_in_box


def mix(values, weights, boxes):
    """`values` are `[N, H, W, ...]`."""
    count, result = len(values), np.array(values, float)
    weights, boxes = np.broadcast_to(weights, count), np.broadcast_to(boxes, (count, 4))
    for i in range(count - count % 2):
        other = values[i + 1 if i % 2 == 0 else i - 1]
        blend = np.float64(weights[i]) * values[i] + (1 - np.float64(weights[i])) * other
        result[i] = np.where(is_in_box(boxes[i], blend.shape), other, blend)
    return result


def targets(labels, size, weights, boxes):
    """The mean of an image whose every pixel is the label."""
    images = np.broadcast_to(labels[:, None, None], (len(labels), *size, labels.shape[1]))
    return mix(images, weights, boxes).mean((1, 2))
