"""Augments two photos with their masks, boxes and keypoints, and draws what comes out.

The outlines and points are model-labelled. Each photo's left point is red and its right one blue,
and they stay so in a mirror.
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
import skimage.data
import skimage.draw
from matplotlib.colors import to_rgba
from matplotlib.patches import Rectangle

from jaxops import augment as A

IGNORED, VARIANTS = 255, 5
COLOURS = ["cyan", "yellow", "lime"]
# Each object is an outline of x, y, x, y...
ASTRONAUT = [
    "232 15 272 30 299 72 297 108 268 132 252 168 222 178 192 160 180 125 155 92 160 52 195 25",
    "415 0 434 22 437 45 448 42 456 110 457 268 370 283 368 235 354 222 380 178 381 50 396 20",
    "170 348 197 359 208 385 197 411 170 422 144 411 133 385 144 359",
]
COFFEE = [
    "290 17 360 36 402 85 405 135 380 200 350 250 290 272 222 240 184 180 172 110 195 55 240 25",
    "412 66 424 76 386 220 386 242 406 272 396 308 362 325 332 310 326 278 342 252 378 218 400 72",
]
VIEW = A.Compose(
    [
        A.ScaleJitter(256, (0.7, 1.7)),
        A.FixedSizeCrop(256, fill=0.5),
        A.RandomHorizontalFlip(),
        A.RandomApply([A.RandomRotation(25, "bilinear", fill=0.5)]),
        A.ColorJitter(0.3, 0.3, 0.3),
        A.SanitizeBoundingBoxes(min_visibility=0.2),
    ]
)


def annotated(photo: np.ndarray, objects: list[str], points: list[tuple[int, int]]) -> Any:
    outlines = [np.array(text.split(), int).reshape(-1, 2) for text in objects]
    mask = np.zeros(photo.shape[:2], np.uint8)
    for number, outline in enumerate(outlines, 1):
        mask[skimage.draw.polygon2mask(mask.shape, outline[:, ::-1] - 0.5)] = number
    return {
        "image": photo,
        "mask": A.Mask(mask, fill=IGNORED),
        "boxes": A.Boxes([[*outline.min(0), *outline.max(0)] for outline in outlines]),
        "points": A.Keypoints(points, flip_pairs=[(0, 1)]),
    }


def draw(cell: Any, one: Any) -> None:
    cell.imshow(one["image"], extent=(0, one["image"].shape[1], one["image"].shape[0], 0))
    for number, (box, colour) in enumerate(zip(one["boxes"].data, COLOURS, strict=False), 1):
        tint = np.multiply.outer(one["mask"].data == number, to_rgba(colour, 0.35))
        cell.imshow(tint, extent=cell.images[0].get_extent(), interpolation="nearest")
        if one["boxes"].valid[number - 1]:
            cell.add_patch(Rectangle(box[:2], *(box[2:] - box[:2]), fill=False, color=colour))
    shown = one["points"].visible
    colours = np.array(["red", "blue"])[shown]
    cell.scatter(*one["points"].data[shown].T, s=14, c=colours, edgecolors="white", linewidths=0.5)
    cell.axis("off")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("targets.jpg"))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    samples = [
        annotated(skimage.data.astronaut(), ASTRONAUT, [(204, 101), (247, 104)]),
        annotated(skimage.data.coffee(), COFFEE, [(174, 110), (405, 115)]),
    ]
    batch, sizes = A.collate(samples, 384, max_items=len(COLOURS))
    results = A.MultiView([VIEW] * VARIANTS)(jax.random.key(options.seed), batch, sizes)

    figure, cells = plt.subplots(2, 1 + VARIANTS, figsize=(13.5, 4.55), layout="constrained")
    for column, drawn in zip(cells.T, jax.device_get([batch, *results]), strict=True):
        for i, cell in enumerate(column):
            draw(cell, jax.tree.map(lambda x, i=i: x[i], drawn))
    figure.savefig(options.output, dpi=100)
    print(f"Wrote {options.output}: each row is a photo as collate pads it, and its variants")


if __name__ == "__main__":
    main()
