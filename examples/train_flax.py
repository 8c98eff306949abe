"""Trains a small Flax network with and without DeiT's recipe inside its jitted step.

By default the images are scikit-learn's handwritten digits, from the UCI repository. The recipe
then crops less and doesn't flip, since either would change the digit.
"""

import argparse
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from augment_photos import UNREADABLE, read_photo
from flax import linen as nn
from flax.training.train_state import TrainState
from jax import Array
from matplotlib.figure import Figure
from PIL import Image, ImageOps
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import tqdm, trange

from jaxops import augment as A

BATCH, EVALUATIONS = 64, 20
DIGIT_SIDE, PHOTO_SIDE = 16, 64


class Task(NamedTuple):
    images: np.ndarray
    labels: np.ndarray
    plain: A.Compose
    recipe: A.Compose


def digits() -> Task:
    pixels, labels = load_digits(return_X_y=True)
    normalize = A.Normalize(0.3, 0.4)
    steps = [
        A.RandomResizedCrop(DIGIT_SIDE, scale=(0.8, 1)),
        A.RandAugment.from_timm("rand-m4-mstd0.5-inc1", "bilinear", fill=0),
        normalize,
        A.RandomErasing(0.25, scale=(0.02, 0.15), value="random"),
    ]
    images = (pixels.reshape(-1, 8, 8, 1) * 255 / 16).astype(np.uint8)
    return Task(images, labels, A.Compose([A.Resize(DIGIT_SIDE), normalize]), A.Compose(steps))


def photos(folder: Path) -> Task:
    """Each subfolder is a class. Photos are cut to a square a little larger than the crops."""
    images, names, size = [], [], (PHOTO_SIDE * 8 // 7,) * 2
    for path in tqdm(sorted(filter(Path.is_file, folder.glob("*/*"))), "reading", leave=False):
        try:
            images.append(np.asarray(ImageOps.fit(Image.fromarray(read_photo(path)), size)))
            names.append(path.parent.name)
        except UNREADABLE as error:
            tqdm.write(f"Skipped {path}: {error}", sys.stderr)
    _, labels, counts = np.unique(names, return_inverse=True, return_counts=True)
    if len(counts) < 2 or counts.min() < 4:
        sys.exit(f"{folder} must have two or more subfolders, with at least four photos in each.")
    views = A.recipes.imagenet_eval(PHOTO_SIDE), A.recipes.deit(PHOTO_SIDE)
    return Task(np.stack(images), labels, *views)


class Network(nn.Module):
    classes: int

    @nn.compact
    def __call__(self, features: Array) -> Array:
        width = 32
        while features.shape[1] > 4:
            features, width = nn.relu(nn.Conv(width, (4, 4), strides=2)(features)), 2 * width
        return nn.Dense(self.classes)(nn.relu(nn.Dense(128)(features.reshape(len(features), -1))))


# A pipeline and a mix are hashable, so they can be static arguments.
@partial(jax.jit, static_argnums=(0, 1))
def train_step(
    view: A.Compose,
    mix: A.MixUpOrCutMix,
    state: TrainState,
    key: Array,
    images: Array,
    labels: Array,
) -> TrainState:
    for_view, for_mix = jax.random.split(jax.random.fold_in(key, state.step))
    images, targets = mix(for_mix, view(for_view, images), labels)

    def loss(params: optax.Params) -> Array:
        return optax.softmax_cross_entropy(state.apply_fn(params, images), targets).mean()

    return state.apply_gradients(grads=jax.grad(loss)(state.params))


@partial(jax.jit, static_argnums=0)
def accuracy(view: A.Compose, state: TrainState, images: Array, labels: Array) -> Array:
    def guess(image: Array) -> Array:
        return state.apply_fn(state.params, view(None, image[None]))[0].argmax()

    return jnp.mean(jax.lax.map(guess, images, batch_size=min(len(images), 1024)) == labels)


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="has a subfolder for each class")
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=Path("accuracy.png"))
    options = parser.parse_args()
    if (steps := options.steps) < 1:
        parser.error(f"--steps must be at least 1, got {steps}")
    if not options.plot.parent.is_dir():
        parser.error(f"--plot must be in a folder that exists, got {options.plot}")

    task, seed = photos(options.folder) if options.folder else digits(), options.seed % 2**32
    # Augmentation matters most where images are few, so only a tenth of the digits is trained on.
    share, classes = 0.75 if options.folder else 0.1, int(task.labels.max()) + 1
    x, test_x, y, test_y = train_test_split(
        task.images, task.labels, train_size=share, random_state=seed, stratify=task.labels
    )
    shifted_x = np.pad(test_x, [(0, 0), (1, 0), (1, 0), (0, 0)])[:, :-1, :-1]

    model, key = Network(classes), jax.random.key(seed)
    params = model.init(key, task.plain(None, x[:1]))
    adam = optax.adam(optax.cosine_decay_schedule(3e-3, steps))
    arms = {
        "plain": (task.plain, A.MixUpOrCutMix(classes, p=0)),
        "augmented": (task.recipe, A.MixUpOrCutMix(classes, label_smoothing=0.1)),
    }
    curves: dict[str, Sequence[tuple[int, float]]] = {}
    for name, (view, mix) in arms.items():
        state = TrainState.create(apply_fn=model.apply, params=params, tx=adam)
        rng, curve = np.random.default_rng(seed), []
        for step in trange(1, steps + 1, desc=name, leave=False):
            chosen = rng.integers(len(x), size=BATCH)
            state = train_step(view, mix, state, key, x[chosen], y[chosen])
            if (steps - step) % max(steps // EVALUATIONS, 1) == 0:
                curve.append((step, float(accuracy(task.plain, state, test_x, test_y))))
        right, shifted = curve[-1][1], accuracy(task.plain, state, shifted_x, test_y)
        curves[name] = curve
        print(f"{name}: {right:.1%} of held-out images right, and {shifted:.1%} of shifted ones")
    save_plot(curves, options.plot)
    print(f"Wrote {options.plot}")


if __name__ == "__main__":
    main()
