"""Draws random colour variants of photos with jit(vmap(...)), and saves them as a contact sheet."""

import argparse
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import skimage.data
from jax import Array
from PIL import Image, ImageOps

import jaxops

SAMPLE_PHOTOS = ["astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg"]
DEEP_GREY_WHITES = {"I": 65535, "F": 1}  # by the first letter of Pillow's mode
SIDE = 224
GAP = 4
MOST_ROWS = 32
TIMED_BATCH = 256
TIMED_CALLS = 10


def augment(key: Array, image: Array) -> Array:
    """One random variant of one uint8 image."""
    factor_key, hue_key, order_key, solarize_key = jax.random.split(key, 4)
    brightness, contrast, saturation = jax.random.uniform(factor_key, (3,), minval=0.5, maxval=1.5)
    hue = jax.random.uniform(hue_key, minval=-0.2, maxval=0.2)
    order = jax.random.permutation(order_key, 4)
    image = jaxops.color_jitter(
        image, brightness, contrast, saturation, hue, convention="torchvision", order=order
    )
    # No value reaches a threshold of 2, so nine images in ten stay as they are.
    return jaxops.solarize(image, jnp.where(jax.random.bernoulli(solarize_key, 0.1), 0.5, 2.0))


def read_photo(path: Path) -> np.ndarray:
    """The photo's central square, upright, as uint8 RGB on white."""
    with Image.open(path) as file:
        photo = ImageOps.exif_transpose(file)
    if white := DEEP_GREY_WHITES.get(photo.mode[0]):  # converting would clip these, not scale them
        photo = Image.fromarray(np.uint8((np.asarray(photo) / white).clip(0, 1) * 255 + 0.5))
    square = ImageOps.fit(photo.convert("RGBA"), (SIDE, SIDE))
    on_white = Image.alpha_composite(Image.new("RGBA", square.size, "white"), square)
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
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            print(f"Skipped {file}: {error}", file=sys.stderr)
    return photos


def contact_sheet(rows: np.ndarray) -> Image.Image:
    """Lays out `[rows, columns, height, width, 3]` with white gaps."""
    framed = np.pad(rows, [(0, 0), (0, 0), (0, GAP), (0, GAP), (0, 0)], constant_values=255)
    return Image.fromarray(np.vstack([np.hstack(row) for row in framed])[:-GAP, :-GAP])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "paths",
        nargs="*",
        type=Path,
        help="image files or folders (default: scikit-image's photos)",
    )
    parser.add_argument("--output", type=Path, default=Path("contact_sheet.jpg"))
    parser.add_argument("--variants", type=int, default=5, help="how many of each photo (1 to 64)")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if not 1 <= options.variants <= 64:
        parser.error(f"--variants must be from 1 to 64, got {options.variants}")

    samples = [Path(skimage.data.data_dir, name) for name in SAMPLE_PHOTOS]
    if not (photos := read_photos(options.paths or samples)):
        sys.exit("No photo could be read.")
    originals = np.stack(photos)
    shown = len(photos) * options.variants
    # More than the sheet needs, so that the time is not all the cost of a call.
    batch = jnp.asarray(originals)[np.arange(max(shown, TIMED_BATCH)) % len(photos)]
    keys = jax.random.split(jax.random.key(options.seed % 2**32), len(batch))

    augment_batch = jax.jit(jax.vmap(augment))
    variants = np.asarray(augment_batch(keys, batch))[:shown]
    start = time.perf_counter()
    for _ in range(TIMED_CALLS):
        augment_batch(keys, batch).block_until_ready()
    rate = TIMED_CALLS * len(batch) / (time.perf_counter() - start)

    columns = np.concatenate([originals, variants]).reshape(-1, *originals.shape)
    try:
        contact_sheet(columns.swapaxes(0, 1)).save(options.output)
    except (OSError, ValueError) as error:
        sys.exit(f"Can't write {options.output}: {error}")
    backend = {"cuda": "cuda (jaxops's kernels)", "jnp": "jnp"}[jaxops.active_backend()]
    print(f"Backend: {backend}, on {jax.devices()[0].device_kind}")
    print(f"{rate:,.0f} images per second, at {SIDE} × {SIDE} in batches of {len(batch)}")
    print(f"Wrote {options.output}: each row is a photo and {options.variants} variants")


if __name__ == "__main__":
    main()
