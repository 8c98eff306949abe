"""The noise of erasing and of GaussianNoise, in Python's integers and float64."""

import numpy as np
import scipy.special


def _scrambled(words):
    words = np.uint64(words) % 2**32
    words = (words ^ words >> 16) * 0x7FEB352D % 2**32
    words = (words ^ words >> 15) * 0x846CA68B % 2**32
    return words ^ words >> 16


def normal(key, shape):
    rows, columns, channels = np.indices(shape, np.uint64)
    of_place = _scrambled(rows * 2**15 + columns ^ int(key[0]) // 256 * 256)
    words = _scrambled(of_place + _scrambled(int(key[1]) + channels) // 256)
    return scipy.special.ndtri((words // 2**10 + 0.5) / 2**22)


def is_in_box(box, shape):
    top, left, height, width = box.tolist()
    rows, columns, _ = np.indices(shape)
    return (top <= rows) & (rows < top + height) & (left <= columns) & (columns < left + width)
