"""Stored images, and the channels on the 0..1 scale that colour steps compute on."""

import jax.numpy as jnp
import numpy as np
from jax import Array

# Each is `[*pixels, n]`. Steps that mix channels need one array for each of R, G and B; the others
# also take a single array with all the channels, however many.
Channels = list[Array]


def compute_dtype(*stored: np.dtype) -> np.dtype:
    return np.dtype(np.float64 if np.dtype(np.float64) in stored else np.float32)


def to_unit(image: Array, dtype: np.dtype) -> Array:
    # A product gives the same bits on every backend; XLA only sometimes makes a quotient into one.
    return image.astype(dtype) * (1 / 255) if image.dtype == jnp.uint8 else image.astype(dtype)


def from_unit(values: Array, dtype: np.dtype) -> Array:
    if dtype == jnp.uint8:
        values = jnp.clip(values, 0, 1) * 255 + 0.5
    return values.astype(dtype)


def split(image: Array) -> Channels:
    return [image[..., c : c + 1] for c in range(image.shape[-1])]


def join(channels: Channels) -> Array:
    return jnp.concatenate(channels, axis=-1)
