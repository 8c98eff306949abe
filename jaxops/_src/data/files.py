"""Reads image files on the host, with Pillow. `read_image` defines every pixel."""

import contextlib
import io
import os
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from jaxops._src.arguments import one_of
from jaxops._src.pillow_images import in_mode

File: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview
FILE_TYPES = (str, bytes, os.PathLike, bytearray, memoryview)
CHANNELS = {"RGB": 3, "L": 1}
# By EXIF orientation. `ImageOps.exif_transpose` also rewrites other tags, and fails on odd ones.
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# A Pillow image that is in two batches must not be loaded by two threads at once.
_LOCKS = [threading.Lock() for _ in range(257)]
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class UnreadableFileError(OSError, ValueError):
    """Its contents are no image that can be read. Pillow raises either kind for those."""


class TooManyPixelsError(UnreadableFileError):
    """Its header claims more than Pillow's limit."""


def read_image(file: File, *, mode: str = "RGB", upright: bool = True) -> np.ndarray:
    """Reads one image on the host, as uint8 `[height, width, channels]`.

    Sixteen bits are scaled to eight, and what is transparent lies on white. A colour profile is not
    applied. `decode` and `Loader` give these very pixels.

    Args:
        file: A path, or a file's bytes, in any format that Pillow opens.
        mode: "RGB", or "L" for one channel of grey.
        upright: Whether to apply the EXIF orientation.

    Raises:
        OSError: With the file's name, if it is missing or damaged, holds floats or 32-bit integers,
            or has more pixels than `PIL.Image.MAX_IMAGE_PIXELS`.
    """
    check_file("read_image", "file", file)
    return np.array(pixels_of(read_picture(file, check_mode("read_image", mode), upright)))


def check_mode(op: str, mode: str) -> str:
    return one_of(op, "mode", mode, tuple(CHANNELS))


def check_file(op: str, name: str, file: Any) -> None:
    if not isinstance(file, FILE_TYPES):
        raise TypeError(f"{op}: {name} must be a path or a file's bytes, got {file!r:.80}")


def is_path(file: File) -> bool:
    return isinstance(file, str | os.PathLike)


def name_of(file: Any, place: str = "") -> str:
    """`place` says where bytes are, such as "sample 3"."""
    if isinstance(file, Image.Image):
        return f"{place} ({getattr(file, 'filename', '') or 'a Pillow image'})"
    return os.fsdecode(file) if is_path(file) else f"{place or 'the file'} ({len(file)} bytes)"


def pixels_of(picture: Image.Image) -> np.ndarray:
    return np.asarray(picture).reshape(picture.height, picture.width, -1)


def read_picture(
    file: File | Image.Image, mode: str, upright: bool, place: str = ""
) -> Image.Image:
    with _opened(file, place) as picture:
        turn = _loaded(picture, upright)
        return turn(in_mode(picture, mode))


def read_indices(file: File, upright: bool, place: str) -> np.ndarray:
    """A mask's stored values: a palette's indices, and not its colours."""
    with _opened(file, place) as picture:
        indices = np.asarray(_loaded(picture, upright)(picture))
    return (
        (indices != 0).view(np.uint8)
        if indices.dtype == bool
        else indices.astype(indices.dtype.name, copy=False)
    )


def pixel_limit() -> int:
    return 2**62 if Image.MAX_IMAGE_PIXELS is None else int(Image.MAX_IMAGE_PIXELS)


@contextlib.contextmanager
def _opened(file: Any, place: str) -> Iterator[Image.Image]:
    with contextlib.ExitStack() as stack:
        # Given a path, Pillow scrambles a turned, uncompressed TIFF.
        stream: Any = stack.enter_context(open(file, "rb")) if is_path(file) else None
        if is_open := isinstance(file, Image.Image):
            stack.enter_context(_LOCKS[id(file) % len(_LOCKS)])
        try:
            picture = file if is_open else Image.open(stream or io.BytesIO(file))
            if picture.height * picture.width > pixel_limit():
                raise Image.DecompressionBombError(
                    f"it has {picture.height} x {picture.width} pixels"
                )
            yield picture
        except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
            raise TooManyPixelsError(
                f"{name_of(file, place)} is over the limit of {pixel_limit()} pixels: {error}. If "
                "you trust it, raise PIL.Image.MAX_IMAGE_PIXELS."
            ) from None
        except MemoryError:
            raise
        except Exception as error:  # Pillow's readers raise all kinds for damaged files.
            cause = (
                "it is in no format that Pillow knows"
                if isinstance(error, UnidentifiedImageError)
                else error
            )
            raise UnreadableFileError(f"{name_of(file, place)} can't be read: {cause}") from error


def _loaded(picture: Image.Image, upright: bool) -> Callable[[Image.Image], Image.Image]:
    """Loads it, and returns what turns its pixels as wanted."""
    # Loading turns a TIFF upright, and drops its orientation.
    applied: Any = _orientation_of(picture) if picture.format == "TIFF" else None
    picture.load()
    orientation = _orientation_of(picture) if upright else {6: 8, 8: 6}.get(applied, applied)
    return lambda x: x.transpose(_TO_UPRIGHT[orientation]) if orientation in _TO_UPRIGHT else x


def _orientation_of(picture: Image.Image) -> Any:
    try:
        return picture.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, struct.error, ValueError):  # Its EXIF data is damaged.
        return None


def in_threads(
    function: Callable[[_Item], _Result], items: Sequence[_Item], threads: int | None = None
) -> list[_Result]:
    """By default one for each core. Pillow decodes outside the GIL."""
    with ThreadPoolExecutor(threads or usable_cores(), "jaxops-read") as pool:
        return list(pool.map(function, items))


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
