"""The JPEGs that the benchmarks decode."""

import io
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

USUAL_SIZE, PHONE_SIZE = (500, 375), (4032, 3024)


def as_jpeg(picture: Image.Image, **options: Any) -> bytes:
    picture.save(stream := io.BytesIO(), "JPEG", **options)
    return stream.getvalue()


def photo_files(folder: Path | None) -> list[bytes]:
    """Up to 1,024 of a folder's, or else scikit-image's photos, saved as most of ImageNet's are."""
    if folder is not None:
        paths = (x for x in sorted(folder.rglob("*")) if x.suffix.lower() in (".jpg", ".jpeg"))
        if not (files := [path.read_bytes() for path in itertools.islice(paths, 1024)]):
            raise SystemExit(f"{folder} has no JPEGs.")
        return files
    from skimage import data

    pictures = (
        Image.fromarray(x()) for x in (data.astronaut, data.chelsea, data.coffee, data.rocket)
    )
    return [as_jpeg(x.resize(USUAL_SIZE), quality=96, subsampling="4:4:4") for x in pictures]


def phone_photo_on_white(photo: bytes) -> bytes:
    """Flat and periodic stretches are the worst for a decoder that starts in the middle."""
    canvas, (width, height) = Image.new("RGB", PHONE_SIZE, "white"), PHONE_SIZE
    canvas.paste(
        Image.open(io.BytesIO(photo)).resize((width // 2, height // 2)), (width // 4, height // 4)
    )
    return as_jpeg(canvas, quality=92, subsampling="4:2:0")


def repeating_pattern(photo: bytes) -> bytes:
    patch = Image.open(io.BytesIO(photo)).convert("RGB").resize((16, 16))
    pixels = np.tile(np.asarray(patch), (PHONE_SIZE[1] // 16, PHONE_SIZE[0] // 16, 1))
    return as_jpeg(Image.fromarray(pixels), quality=92, subsampling="4:2:0")


def phone_photo(photos: Sequence[bytes], restarts: bool) -> bytes:
    """A patchwork of the photos, of a phone's size and sampling."""
    patchwork = Image.new("RGB", PHONE_SIZE)
    corners = itertools.product(*map(range, (0, 0), PHONE_SIZE, USUAL_SIZE))
    for (x, y), photo in zip(corners, itertools.cycle(photos)):
        patchwork.paste(Image.open(io.BytesIO(photo)).resize(USUAL_SIZE), (x, y))
    return as_jpeg(patchwork, quality=92, subsampling="4:2:0", restart_marker_rows=int(restarts))
