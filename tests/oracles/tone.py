"""The tone ops in float64 NumPy, on 0..1 with channels last."""

import numpy as np
import scipy.ndimage


def levels_of(x):
    return np.round(np.nan_to_num(x).clip(0, 1) * 255).astype(int)


def _each_channel(function, x):
    result = np.empty(x.shape)
    for index in np.ndindex(*x.shape[:-3], x.shape[-1]):
        place = (*index[:-1], ..., index[-1])
        result[place] = function(x[place]) if x.size else 0
    return result


def equalize(x):
    def of_channel(levels):
        ordered = np.sort(levels, None)
        step = np.searchsorted(ordered, ordered[-1]) // 255
        if step == 0:
            return levels
        return np.minimum((np.searchsorted(ordered, levels) + step // 2) // step, 255)

    return _each_channel(of_channel, levels_of(x)) / 255


def autocontrast(x, slack=0):
    return _each_channel(lambda c: c if np.ptp(c) <= slack else (c - c.min()) / np.ptp(c), x)


def smoothed(x):
    def of_channel(channel):
        result = channel.astype(float)
        weights = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13
        result[1:-1, 1:-1] = scipy.ndimage.convolve(result, weights)[1:-1, 1:-1]
        return result

    return _each_channel(of_channel, x)


def _per_image(values, x):
    return np.reshape(values, np.shape(values) + (1,) * (x.ndim - np.ndim(values)))


def adjust_sharpness(x, factor):
    return (smoothed(x) + _per_image(factor, x) * (x - smoothed(x))).clip(0, 1)


def posterize(x, bits):
    step = 2 ** (8 - _per_image(bits, x).astype(int))
    return levels_of(x) // step * step / 255
