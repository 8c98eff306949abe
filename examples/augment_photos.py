"""Runs a published recipe on photos of unequal sizes, and saves the views as a contact sheet.

Embedded colour profiles are ignored: a photo's values are taken as sRGB.
"""

import argparse
import itertools
import struct
import sys
import timeit
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import skimage.data
from PIL import ExifTags, Image

import jaxops
from jaxops import augment as A

SAMPLE_PHOTOS = ["astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg"]
DEEP_GREY_WHITES = {"I": 65535, "F": 1}  # by the first letter of Pillow's mode
# By EXIF orientation. `ImageOps.exif_transpose` also rewrites other tags, and fails on odd ones.
TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
UNREADABLE = (OSError, ValueError, SyntaxError, struct.error, Image.DecompressionBombError)
SIDE = 224
PADDED_SIDE = 512
GAP = 4
MOST_ROWS = 32
GPU_BATCH = 256  # More than the sheet needs, so that the time is not all the cost of a call.


def views_of(recipe: str) -> list[A.Compose]:
    """The recipe's pipelines without their Normalize, so that they give pictures."""
    views = getattr(A.recipes, recipe)(SIDE)
    return [
        A.Compose([step for step in view.transforms if not isinstance(step, A.Normalize)])
        for view in (views if isinstance(views, tuple) else [views])
    ]


def read_photo(path: Path) -> np.ndarray:
    """The photo, upright, as uint8 RGB on white."""
    with path.open("rb") as file:  # Given a path, Pillow scrambles a turned, uncompressed TIFF.
        photo: Image.Image = Image.open(file)
        photo.load()  # This turns a TIFF upright, and drops its orientation.
        orientation = photo.getexif().get(ExifTags.Base.Orientation)
    if orientation in TO_UPRIGHT:
        photo = photo.transpose(TO_UPRIGHT[orientation])
    if white := DEEP_GREY_WHITES.get(photo.mode[0]):  # converting would clip these, not scale them
        photo = Image.fromarray(np.uint8((np.asarray(photo) / white).clip(0, 1) * 255 + 0.5))
    photo = photo.convert("RGBA")
    photo.thumbnail((PADDED_SIDE, PADDED_SIDE))  # collate would, but all photos wait in memory
    on_white = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo)
    return np.asarray(on_white.convert("RGB"))


def read_photos(paths: Sequence[Path]) -> list[np.ndarray]:
    files = [
        file
        for path in paths
        for file in (sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path])
    ]
    photos: list[np.ndarray] = []
    for file in files:
        if len(photos) == MOST_ROWS:
            print(f"The sheet is full: it shows the first {MOST_ROWS} photos.", file=sys.stderr)
            break
        try:
            photos.append(read_photo(file))
        except UNREADABLE as error:
            print(f"Skipped {file}: {error}", file=sys.stderr)
    return photos


def contact_sheet(columns: Sequence[Sequence[np.ndarray]]) -> Image.Image:
    """Centres each picture in a white cell."""
    cell = SIDE + GAP
    sheet = Image.new("RGB", (len(columns) * cell - GAP, len(columns[0]) * cell - GAP), "white")
    for x, column in enumerate(columns):
        for y, pixels in enumerate(column):
            picture = Image.fromarray(pixels)
            picture.thumbnail((SIDE, SIDE))
            left, top = (SIDE - picture.width) // 2, (SIDE - picture.height) // 2
            sheet.paste(picture, (x * cell + left, y * cell + top))
    return sheet


def images_per_second(view: A.Compose, batch: np.ndarray, sizes: np.ndarray) -> float:
    count = GPU_BATCH if jax.default_backend() == "gpu" else len(batch)
    chosen, jitted = np.arange(count) % len(batch), jax.jit(view)
    args = jax.random.key(0), jnp.asarray(batch)[chosen], jnp.asarray(sizes[chosen])
    jitted(*args).block_until_ready()
    calls, seconds = timeit.Timer(lambda: jitted(*args).block_until_ready()).autorange()
    return calls * count / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "paths",
        nargs="*",
        type=Path,
        help="image files or folders (default: scikit-image's photos)",
    )
    # That one begins with its policy, so it takes only images of one size.
    recipes = [name for name in A.recipes.__all__ if name != "cifar_autoaugment"]
    parser.add_argument("--recipe", choices=recipes, default="byol")
    parser.add_argument("--output", type=Path, default=Path("contact_sheet.jpg"))
    parser.add_argument("--variants", type=int, default=5, help="how many of each photo (1 to 64)")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not 1 <= options.variants <= 64:
        parser.error(f"--variants must be from 1 to 64, got {options.variants}")

    samples = [Path(skimage.data.data_dir, name) for name in SAMPLE_PHOTOS]
    if not (photos := read_photos(options.paths or samples)):
        sys.exit("No photo could be read.")
    batch, sizes = A.collate(photos, PADDED_SIDE)
    views = views_of(options.recipe)
    keys = jax.random.split(jax.random.key(options.seed % 2**32), options.variants)
    variants = [view(key, batch, sizes) for key, view in zip(keys, itertools.cycle(views))]

    try:
        contact_sheet([photos, *jax.device_get(variants)]).save(options.output)
    except (OSError, ValueError) as error:
        sys.exit(f"Can't write {options.output}: {error}")
    backend = {"cuda": "cuda (jaxops's kernels)", "jnp": "jnp"}[jaxops.active_backend()]
    print(f"Backend: {backend}, on {jax.devices()[0].device_kind}")
    rate = images_per_second(views[0], batch, sizes)
    print(f"{rate:,.0f} images per second through {options.recipe}'s first view")
    print(f"Wrote {options.output}: each row is a photo and {options.variants} variants")


if __name__ == "__main__":
    main()
