"""Attacks a digit classifier, with and without gradients through a camera's distortions.

The classifier sees each image shifted, turned, scaled and relit at random. An attack that is tuned
on the plain image loses much of its effect there. One that differentiates through the pipeline
keeps it.
The images are scikit-learn's handwritten digits, from the UCI repository.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import jaxops
from jaxops import augment as A

SIDE, WIDTH, BATCH = 24, 128, 128
CAMERA = A.Compose(
    [
        A.RandomAffine(20, translate=(0.15, 0.15), scale=(0.8, 1.1), interpolation="bilinear"),
        A.ColorJitter(brightness=0.3),
    ]
)
Weights = list[Array]


def logits_of(weights: Weights, images: Array) -> Array:
    hidden, last = weights
    return jax.nn.relu((images.reshape(len(images), -1) - 0.3) @ hidden) @ last


def mean_loss(weights: Weights, images: Array, labels: Array) -> Array:
    return jaxops.one_hot_cross_entropy(logits_of(weights, images), labels).mean()


@jax.jit
def train(key: Array, images: Array, labels: Array) -> Weights:
    optimizer, keys = optax.adam(3e-3), jax.random.split(key, 1500)
    shapes = [(SIDE**2, WIDTH), (WIDTH, 10)]
    weights = [jax.random.normal(key, shape) / shape[0] ** 0.5 for shape in shapes]

    def step(state: Any, key: Array) -> tuple[Any, None]:
        weights, moments = state
        for_batch, for_camera = jax.random.split(key)
        chosen = jax.random.choice(for_batch, len(images), (BATCH,))
        gradient = jax.grad(mean_loss)(weights, CAMERA(for_camera, images[chosen]), labels[chosen])
        updates, moments = optimizer.update(gradient, moments)
        return (optax.apply_updates(weights, updates), moments), None

    return jax.lax.scan(step, (weights, optimizer.init(weights)), keys)[0][0]


@partial(jax.jit, static_argnums=0)
def attack(
    view: Callable[[Array, Array], Array],
    weights: Weights,
    images: Array,
    labels: Array,
    budget: float,
) -> Array:
    """Moves each pixel by at most `budget`, to raise the loss of what `view` shows."""

    def step(attacked: Array, key: Array) -> tuple[Array, None]:
        slopes = jax.grad(lambda x: mean_loss(weights, view(key, x), labels))(attacked)
        moved = attacked + budget / 10 * jnp.sign(slopes)
        return moved.clip(images - budget, images + budget).clip(0, 1), None

    return jax.lax.scan(step, images, jax.random.split(jax.random.key(1), 100))[0]


@jax.jit
def percent_right(weights: Weights, images: Array, labels: Array) -> Array:
    return 100 * (logits_of(weights, CAMERA(jax.random.key(2), images)).argmax(1) == labels).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--budget", type=float, default=0.15, help="how far a pixel may move, on 0..1"
    )
    parser.add_argument("--output", type=Path, default=Path("attacks.png"))
    options = parser.parse_args()
    if not 0 <= options.budget <= 1:
        parser.error(f"--budget must be from 0 to 1, got {options.budget}")

    pixels, labels = load_digits(return_X_y=True)
    images = np.asarray(A.Compose([A.Resize(SIDE)])(None, pixels.reshape(-1, 8, 8, 1) / 16))
    known, held_out, labels, answers = train_test_split(images, labels, random_state=0)
    weights = train(jax.random.key(0), known, labels)
    arguments = weights, held_out, answers, options.budget
    rows = {
        "no attack": held_out,
        "tuned on the plain image": attack(lambda key, x: x, *arguments),
        "tuned through the camera": attack(CAMERA, *arguments),
    }
    for name, shown in rows.items():
        print(f"{name}: {percent_right(weights, shown, answers):.1f}% are read right")
    sheet = np.block([list(np.asarray(shown[:16, ..., 0])) for shown in rows.values()])
    Image.fromarray(np.uint8(255 * sheet)).save(options.output)
    print(f"Wrote {options.output}, with a row of digits for each.")


if __name__ == "__main__":
    main()
