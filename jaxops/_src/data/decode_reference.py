"""decode without kernels, for one shard.

Files that were packed without kernels are pixels, which jnp places. JPEGs that were packed for the
kernels go to the extension's decoder on the host.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._src.augment.targets.shrink import fitted_sizes, shrunk_image
from jaxops._src.data.packed import JPEG, MAX_FILE_SIDE, PIXELS, WORD_BYTES, Header
from jaxops._src.extension import loaded_kernels

Shape = tuple[int, int, int]


def result_types(
    words: Any, headers: Any, *, shape: Shape, **static: Any
) -> list[jax.ShapeDtypeStruct]:
    types = [(shape, jnp.uint8), ((2,), jnp.int32), ((), jnp.bool_)]
    return [jax.ShapeDtypeStruct((headers.shape[0], *each), dtype) for each, dtype in types]


def reference(words: Array, headers: Array, *, shape: Shape, may_hold_jpegs: bool) -> list[Array]:
    if not may_hold_jpegs:
        return list(lax.map(functools.partial(_placed, words, shape), headers))
    types = result_types(words, headers, shape=shape)
    on_host = functools.partial(decode_on_host, shape=shape)
    return jax.pure_callback(on_host, types, words, headers, vmap_method="broadcast_all")


def _holds_pixels(header: Header, channels: int, capacity: Any) -> Any:
    most_width = (2**31 - 1) // channels // header.height.clip(1)
    is_image = (header.height > 0) & (header.height <= MAX_FILE_SIDE) & (header.width > 0)
    is_image &= (header.width <= most_width) & (header.kind == PIXELS)
    length = (header.height * is_image * header.width * channels - 1) // WORD_BYTES + 1
    return is_image & (header.begin >= 0) & (header.begin <= capacity - length)


class _Taps:
    """Those of the triangle of `shrunk_image`, for `room` results along an axis."""

    def __init__(self, old: Array, new: Array, room: int) -> None:
        self._old, self._reach = old, old.astype(jnp.float32) / new.astype(jnp.float32)
        self._reach = jnp.where(old == new, 1, self._reach)
        self._centres = (np.arange(room, dtype=np.float32) + 0.5) * self._reach - 0.5
        self._first = jnp.floor(self._centres - self._reach).astype(jnp.int32) + 1
        self.count = jnp.where(old == new, 1, (2 * self._reach).astype(jnp.int32) + 1)
        self.is_shown = np.arange(room, dtype=np.int32) < new

    def __getitem__(self, tap: Array) -> tuple[Array, Array]:
        places = self._first + tap
        weights = jnp.maximum(1 - abs(places.astype(jnp.float32) - self._centres) / self._reach, 0)
        return places.clip(0, self._old - 1), jnp.where(
            (places >= 0) & (places < self._old), weights, 0
        )


def _placed(words: Array, shape: Shape, fields: Array) -> tuple[Array, Array, Array]:
    header, channels = Header.of(fields), shape[2]
    ok = _holds_pixels(header, channels, words.shape[0])
    old = jnp.where(ok, jnp.stack([header.height, header.width]), 1)
    with jax.enable_x64(True):  # to round as the host does
        new = fitted_sizes(old, shape[:2], jnp)
    rows, columns = (_Taps(old[i], new[i], shape[i]) for i in range(2))

    def add_row(row_tap: Array, so_far: Any) -> Any:
        ys, down = rows[row_tap]

        def add(column_tap: Array, so_far: Any) -> Any:
            xs, across = columns[column_tap]
            pixels = (ys[:, None] * old[1] + xs[None])[..., None]
            word, byte = jnp.divmod(
                pixels * channels + np.arange(channels, dtype=np.int32)[None, None], WORD_BYTES
            )
            levels = (
                jnp.take(words, header.begin + word, mode="clip") >> 8 * byte.astype(jnp.uint32)
                & 255
            )
            weights = (down[:, None] * across[None])[..., None]
            return so_far[0] + weights * levels.astype(jnp.float32), so_far[1] + weights

        # Summed by row, since a photo may have more taps than float32 can count.
        return jax.tree.map(jnp.add, so_far, lax.fori_loop(0 * row_tap, columns.count, add, zeros))

    zeros = tuple(jnp.zeros_like(fields, jnp.float32, (*shape[:2], n)) for n in (channels, 1))
    sums, totals = lax.fori_loop(0 * rows.count, rows.count, add_row, zeros)
    is_shown = ok & rows.is_shown[:, None, None] & columns.is_shown[None, :, None]
    return jnp.where(is_shown, jnp.round(sums / totals), 0).astype(jnp.uint8), new, ok


def decode_on_host(words: Any, headers: Any, *, shape: Shape) -> list[np.ndarray]:
    """Any axes of shards may come first."""
    words, headers = np.asarray(words), np.asarray(headers)
    files = headers.shape[:-1]
    images, sizes = np.zeros((*files, *shape), np.uint8), np.ones((*files, 2), np.int32)
    ok = np.zeros(files, bool)
    for at in np.ndindex(files):
        if (pixels := _pixels_on_host(words[at[:-1]], headers[at], shape[2])) is not None:
            height, width = sizes[at] = fitted_sizes(np.array(pixels.shape[:2]), shape[:2])
            if pixels.shape[:2] != (height, width):
                pixels = shrunk_image(pixels, 0, (height, width))
            images[*at, :height, :width], ok[at] = pixels, True
    return [images, sizes, ok]


def _pixels_on_host(words: np.ndarray, fields: np.ndarray, channels: int) -> np.ndarray | None:
    header = Header.of(fields.astype(np.int64))
    shape = header.height, header.width, channels
    if _holds_pixels(header, channels, len(words)):
        return (
            np.ascontiguousarray(words[header.begin :])
            .view(np.uint8)[: np.prod(shape)]
            .reshape(shape)
        )
    # A record has over half a word for each block of 64 pixels.
    if header.kind != JPEG or min(shape) < 1 or header.height * header.width > 128 * len(words):
        return None
    pixels = np.empty(shape, np.uint8)
    if not loaded_kernels().decode_jpeg(
        np.ascontiguousarray(fields), np.ascontiguousarray(words), pixels
    ):
        return None
    orientation = int(header.orientation)
    pixels = pixels[
        :: -1 if orientation in (3, 4, 6, 7) else 1, :: -1 if orientation in (2, 3, 7, 8) else 1
    ]
    return pixels.swapaxes(0, 1) if orientation >= 5 else pixels
