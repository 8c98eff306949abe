"""The colours of a Pillow image, whatever its mode."""

import numpy as np
from PIL import Image

_TOP_OF_16_BITS = 65535


def in_mode(image: Image.Image, mode: str) -> Image.Image:
    """As "RGB" or "L". Sixteen bits are scaled, and what is transparent lies on white."""
    # These two formats have at most 16 bits, which Pillow may hold in 32.
    if (image.mode.startswith("I;16") and not image.mode.endswith("S")) or (
        image.mode == "I" and image.format in ("PNG", "PPM")
    ):
        levels = np.asarray(image, np.uint32)
        levels = np.where(levels == image.info.get("transparency"), _TOP_OF_16_BITS, levels)
        image = Image.fromarray(((levels + 128) // 257).astype(np.uint8))
    elif image.mode[0] in "IF":
        raise ValueError(
            f"its samples are of Pillow's mode {image.mode!r}, whose range is unknown. Read it "
            "yourself, and scale it to uint8."
        )
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    elif image.mode == "LAB":  # Pillow turns that only into RGB.
        image = image.convert("RGB")
    return image if image.mode == mode else image.convert(mode)


def colors_of(image: object) -> np.ndarray:
    """As an array. A Pillow image whose values are not its colours, as with a palette, is RGB."""
    if isinstance(image, Image.Image):
        if image.mode in ("P", "PA", "CMYK", "YCbCr", "LAB", "HSV"):
            image = in_mode(image, "RGB")
        elif image.mode == "1":
            image = image.convert("L")
    return np.asarray(image)
