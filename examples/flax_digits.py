"""Trains with and without DeiT's recipe on scikit-learn's digits, from the UCI repository.

The recipe crops less here and doesn't flip, since either would change the digit.
"""

import sys
from collections.abc import Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from flax.training.train_state import TrainState
from flax_network import new_state, train_step
from jax import Array
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

from jaxops import augment as A

BATCH, EVALUATIONS, SIDE, CLASSES = 64, 20, 16, 10
NORMALIZE = A.Normalize(0.3, 0.4)
PLAIN = A.Compose([A.Resize(SIDE), NORMALIZE])
RECIPE = A.Compose(
    [
        A.RandomResizedCrop(SIDE, scale=(0.8, 1)),
        A.RandAugment.from_timm("rand-m4-mstd0.5-inc1", "bilinear", fill=0),
        NORMALIZE,
        A.RandomErasing(0.25, scale=(0.02, 0.15), value="random"),
    ]
)


@jax.jit
def accuracy(state: TrainState, images: Array, labels: Array) -> Array:
    return jnp.mean(state.apply_fn(state.params, PLAIN(None, images)).argmax(1) == labels)


def save_plot(curves: dict[str, Sequence[tuple[int, float]]], path: Path) -> None:
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.plot(*np.transpose(curve), label=name)
    axes.set(xlabel="step", ylabel="share of held-out images right")
    axes.legend()
    try:
        figure.savefig(path)
    except (OSError, ValueError) as error:
        sys.exit(f"Can't write {path}: {error}")


def compare(steps: int, seed: int, plot: Path) -> None:
    pixels, labels = load_digits(return_X_y=True)
    images = (pixels.reshape(-1, 8, 8, 1) * 255 / 16).astype(np.uint8)
    # Augmentation matters most where images are few, so only a tenth of the digits is trained on.
    x, test_x, y, test_y = train_test_split(
        images, labels, train_size=0.1, random_state=seed, stratify=labels
    )
    shifted_x = np.pad(test_x, [(0, 0), (1, 0), (1, 0), (0, 0)])[:, :-1, :-1]

    key = jax.random.key(seed)
    start = new_state(CLASSES, key, (SIDE, SIDE, 1), steps)
    arms = {
        "plain": (PLAIN, A.MixUpOrCutMix(CLASSES, p=0)),
        "augmented": (RECIPE, A.MixUpOrCutMix(CLASSES, label_smoothing=0.1)),
    }
    curves: dict[str, Sequence[tuple[int, float]]] = {}
    for name, (view, mix) in arms.items():
        state, rng, curve = start, np.random.default_rng(seed), []
        for step in trange(1, steps + 1, desc=name, leave=False):
            chosen = rng.integers(len(x), size=BATCH)
            state = train_step(view, mix, state, key, x[chosen], y[chosen])
            if (steps - step) % max(steps // EVALUATIONS, 1) == 0:
                curve.append((step, float(accuracy(state, test_x, test_y))))
        right, shifted = curve[-1][1], accuracy(state, shifted_x, test_y)
        curves[name] = curve
        print(f"{name}: {right:.1%} of held-out images right, and {shifted:.1%} of shifted ones")
    save_plot(curves, plot)
    print(f"Wrote {plot}")
