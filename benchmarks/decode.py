"""The rows of `decode`, on files that are on the device already."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import jax
from jax import Array

from benchmarks.photos import phone_photo, phone_photo_on_white, photo_files, repeating_pattern
from benchmarks.row import Row
from jaxops import data

SIZE = 512


def _row(name: str, count: int, files: Callable[[], Sequence[bytes]]) -> Row:
    def arguments() -> list[Array]:
        return [jax.device_put(data.pack(list(itertools.islice(itertools.cycle(files()), count))))]

    return Row(
        f"decode, {count:,} {name}", arguments, partial(data.decode, size=SIZE), with_jnp=False
    )


def _phone_photos(folder: Path | None, restarts: bool) -> list[bytes]:
    photos = photo_files(folder)
    return [phone_photo(photos[i:] + photos[:i], restarts) for i in range(2)]


def rows(shrink: int, folder: Path | None) -> Iterator[Row]:
    for count in (1024, 256, 64):
        yield _row("photos", count // shrink, partial(photo_files, folder))
    for restarts, words in [(True, "with"), (False, "without")]:
        name = f"photos of 12 megapixels, {words} restart markers"
        yield _row(name, 32 // shrink, partial(_phone_photos, folder, restarts))
    name = "photos of 12 megapixels on white"
    yield _row(name, 32 // shrink, lambda: [phone_photo_on_white(photo_files(folder)[0])])
    name = "pattern of 12 megapixels that repeats exactly"
    yield _row(name, 1, lambda: [repeating_pattern(photo_files(folder)[0])])
