"""What the policies draw from: their ops, those ops' magnitudes, and AutoAugment's sub-policies.

A magnitude is in degrees, pixels or bits, a shear's slope, the change of an enhancement's factor,
or a level on 0..1. The ranges are those of torchvision and timm.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

ENHANCEMENTS = ("Brightness", "Color", "Contrast", "Sharpness")
MOTIONS = ("ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate")
_SIGNED_OPS = (*MOTIONS, *ENHANCEMENTS)
_TONES = ("Posterize", "Solarize", "AutoContrast", "Equalize")
RAND_AUGMENT_OPS = ("Identity", *_SIGNED_OPS, *_TONES)
AUTO_AUGMENT_OPS = (*_SIGNED_OPS, *_TONES, "Invert")


class Table(NamedTuple):
    """An image draws a row, and that fills as many slots as it has entries.

    Attributes:
        ops: `[rows, entries]`: indices of the policy's ops.
        chances: Likewise, the probability that each runs.
        magnitudes: `[rows, entries, K]`: each draws one of its K.
    """

    ops: np.ndarray
    chances: np.ndarray
    magnitudes: np.ndarray


def one_row_for_each(magnitudes: Sequence[np.ndarray], chance: float = 1) -> Table:
    ops = np.arange(len(magnitudes))[:, None]
    return Table(ops, np.full(ops.shape, chance), np.stack(magnitudes)[:, None])


def _with_signs(values: np.ndarray, is_signed: bool) -> np.ndarray:
    return np.concatenate([values, -values if is_signed else values])


def torchvision_magnitudes(
    names: Sequence[str], strengths: np.ndarray, size: Sequence[int], is_wide: bool = False
) -> list[np.ndarray]:
    """Each op's at those strengths from 0 to 1, and then the same with the other sign."""
    height, width = size
    largest = {
        **dict.fromkeys(("ShearX", "ShearY"), 0.99 if is_wide else 0.3),
        "TranslateX": 32 if is_wide else 150 / 331 * width,
        "TranslateY": 32 if is_wide else 150 / 331 * height,
        "Rotate": 135 if is_wide else 30,
        **dict.fromkeys(ENHANCEMENTS, 0.99 if is_wide else 0.9),
    }
    values = {name: most * strengths for name, most in largest.items()}
    # The inner rounding keeps an error in the last bit from breaking a tie.
    values["Posterize"] = np.round(np.round(8 - (6 if is_wide else 4) * strengths, 9))
    values["Solarize"] = 1 - strengths
    return [_with_signs(values.get(name, 0 * strengths), name in largest) for name in names]


def timm_magnitudes(
    strengths: np.ndarray, size: Sequence[int], is_increasing: bool
) -> Mapping[str, np.ndarray]:
    """The same for timm's ops, by name and in its order. A strength of 1 is its magnitude 10."""
    height, width = size
    bits, threshold = np.floor(4 * strengths), np.minimum(np.floor(256 * strengths), 256)
    enhancement, suffix = _with_signs(1.8 * strengths - 0.9, False), ""
    if is_increasing:
        bits, threshold = np.maximum(4 - bits, 0), 256 - threshold
        enhancement, suffix = np.maximum(_with_signs(0.9 * strengths, True), -0.9), "Increasing"
    return {
        **dict.fromkeys(("AutoContrast", "Equalize", "Invert"), _with_signs(0 * strengths, False)),
        "Rotate": _with_signs(30 * strengths, True),
        f"Posterize{suffix}": _with_signs(np.minimum(bits, 8), False),
        f"Solarize{suffix}": _with_signs(threshold / 255, False),
        "SolarizeAdd": _with_signs(np.minimum(np.floor(110 * strengths), 128) / 255, False),
        **{name + suffix: enhancement for name in ("Color", "Contrast", "Brightness", "Sharpness")},
        **dict.fromkeys(("ShearX", "ShearY"), _with_signs(0.3 * strengths, True)),
        "TranslateXRel": _with_signs(0.45 * width * strengths, True),
        "TranslateYRel": _with_signs(0.45 * height * strengths, True),
    }


def auto_augment_table(policy: str, size: Sequence[int]) -> Table:
    rows = [[entry.split() for entry in row.split(",")] for row in SUB_POLICIES[policy].split(";")]
    return Table(
        np.array([[AUTO_AUGMENT_OPS.index(name) for name, *_ in row] for row in rows]),
        np.array([[float(chance) for _, chance, *_ in row] for row in rows]),
        np.array(
            [
                [
                    torchvision_magnitudes([name], np.array(level or ["0"], float) / 9, size)[0]
                    for name, _, *level in row
                ]
                for row in rows
            ]
        ),
    )


# From the appendix of Cubuk et al., "AutoAugment" (2019), as torchvision has them. Each is two
# entries of an op, its probability, and if it has one, its magnitude from 0 to 9.
SUB_POLICIES = {
    "imagenet": """
        Posterize 0.4 8, Rotate 0.6 9; Solarize 0.6 5, AutoContrast 0.6;
        Equalize 0.8, Equalize 0.6; Posterize 0.6 7, Posterize 0.6 6;
        Equalize 0.4, Solarize 0.2 4; Equalize 0.4, Rotate 0.8 8;
        Solarize 0.6 3, Equalize 0.6; Posterize 0.8 5, Equalize 1;
        Rotate 0.2 3, Solarize 0.6 8; Equalize 0.6, Posterize 0.4 6;
        Rotate 0.8 8, Color 0.4 0; Rotate 0.4 9, Equalize 0.6;
        Equalize 0, Equalize 0.8; Invert 0.6, Equalize 1;
        Color 0.6 4, Contrast 1 8; Rotate 0.8 8, Color 1 2;
        Color 0.8 8, Solarize 0.8 7; Sharpness 0.4 7, Invert 0.6;
        ShearX 0.6 5, Equalize 1; Color 0.4 0, Equalize 0.6;
        Equalize 0.4, Solarize 0.2 4; Solarize 0.6 5, AutoContrast 0.6;
        Invert 0.6, Equalize 1; Color 0.6 4, Contrast 1 8;
        Equalize 0.8, Equalize 0.6
    """,
    "cifar10": """
        Invert 0.1, Contrast 0.2 6; Rotate 0.7 2, TranslateX 0.3 9;
        Sharpness 0.8 1, Sharpness 0.9 3; ShearY 0.5 8, TranslateY 0.7 9;
        AutoContrast 0.5, Equalize 0.9; ShearY 0.2 7, Posterize 0.3 7;
        Color 0.4 3, Brightness 0.6 7; Sharpness 0.3 9, Brightness 0.7 9;
        Equalize 0.6, Equalize 0.5; Contrast 0.6 7, Sharpness 0.6 5;
        Color 0.7 7, TranslateX 0.5 8; Equalize 0.3, AutoContrast 0.4;
        TranslateY 0.4 3, Sharpness 0.2 6; Brightness 0.9 6, Color 0.2 8;
        Solarize 0.5 2, Invert 0; Equalize 0.2, AutoContrast 0.6;
        Equalize 0.2, Equalize 0.6; Color 0.9 9, Equalize 0.6;
        AutoContrast 0.8, Solarize 0.2 8; Brightness 0.1 3, Color 0.7 0;
        Solarize 0.4 5, AutoContrast 0.9; TranslateY 0.9 9, TranslateY 0.7 9;
        AutoContrast 0.9, Solarize 0.8 3; Equalize 0.8, Invert 0.1;
        TranslateY 0.7 9, AutoContrast 0.9
    """,
    "svhn": """
        ShearX 0.9 4, Invert 0.2; ShearY 0.9 8, Invert 0.7;
        Equalize 0.6, Solarize 0.6 6; Invert 0.9, Equalize 0.6;
        Equalize 0.6, Rotate 0.9 3; ShearX 0.9 4, AutoContrast 0.8;
        ShearY 0.9 8, Invert 0.4; ShearY 0.9 5, Solarize 0.2 6;
        Invert 0.9, AutoContrast 0.8; Equalize 0.6, Rotate 0.9 3;
        ShearX 0.9 4, Solarize 0.3 3; ShearY 0.8 8, Invert 0.7;
        Equalize 0.9, TranslateY 0.6 6; Invert 0.9, Equalize 0.6;
        Contrast 0.3 3, Rotate 0.8 4; Invert 0.8, TranslateY 0 2;
        ShearY 0.7 6, Solarize 0.4 8; Invert 0.6, Rotate 0.8 4;
        ShearY 0.3 7, TranslateX 0.9 3; ShearX 0.1 6, Invert 0.6;
        Solarize 0.7 2, TranslateY 0.6 7; ShearY 0.8 4, Invert 0.8;
        ShearX 0.7 9, TranslateY 0.8 3; ShearY 0.8 5, AutoContrast 0.7;
        ShearX 0.7 2, Invert 0.1
    """,
}
