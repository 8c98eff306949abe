"""Trains a small Flax network on handwritten digits, with augmentation inside its jitted step.

The digits are scikit-learn's, from the UCI repository. All are centred, so only a network that was
trained with augmentation can also read them when they are shifted.
"""

import argparse

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

from jaxops import augment as A

SIDE, BATCH = 16, 64
NORMALIZE = A.Normalize(0.3, 0.4)
PLAIN = A.Compose([A.Resize(SIDE), NORMALIZE])
AUGMENTED = A.Compose(
    [
        A.RandomResizedCrop(SIDE, scale=(0.8, 1)),
        A.RandomCrop(SIDE, padding=3),
        A.ColorJitter(brightness=0.3, contrast=0.3),
        A.RandomApply([A.GaussianBlur(5, sigma=(0.1, 1))]),
        NORMALIZE,
    ]
)


class Network(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        self.first = nnx.Conv(1, 16, (5, 5), strides=2, rngs=rngs)
        self.second = nnx.Conv(16, 32, (3, 3), strides=2, rngs=rngs)
        self.hidden = nnx.Linear(32 * (SIDE // 4) ** 2, 128, rngs=rngs)
        self.last = nnx.Linear(128, 10, rngs=rngs)

    def __call__(self, images: Array) -> Array:
        features = nnx.relu(self.second(nnx.relu(self.first(images))))
        return self.last(nnx.relu(self.hidden(features.reshape(len(images), -1))))


# A pipeline is hashable, so it can be a static argument.
@nnx.jit(static_argnums=0)
def train_step(
    view: A.Compose,
    model: Network,
    optimizer: nnx.Optimizer,
    key: Array,
    batch: tuple[Array, Array],
) -> None:
    images, labels = batch

    def loss(model: Network) -> Array:
        logits = model(view(key, images))
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    optimizer.update(model, nnx.grad(loss)(model))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    steps = parser.parse_args().steps
    if steps < 1:
        parser.error(f"--steps must be at least 1, got {steps}")

    pixels, labels = load_digits(return_X_y=True)
    images = (pixels.reshape(-1, 8, 8, 1) * 255 / 16).astype(np.uint8)
    x, test_x, y, test_y = train_test_split(images, labels, random_state=0, stratify=labels)
    shifted_x = np.pad(test_x, [(0, 0), (1, 0), (1, 0), (0, 0)])[:, :8, :8]

    for name, view in [("plain", PLAIN), ("augmented", AUGMENTED)]:
        model, rng, key = Network(nnx.Rngs(0)), np.random.default_rng(0), jax.random.key(0)
        adam = optax.adam(optax.cosine_decay_schedule(5e-3, steps))
        optimizer = nnx.Optimizer(model, adam, wrt=nnx.Param)
        for step in trange(steps, desc=name, leave=False):
            chosen = rng.integers(len(x), size=BATCH)
            train_step(
                view, model, optimizer, jax.random.fold_in(key, step), (x[chosen], y[chosen])
            )
        centred, shifted = (
            jnp.mean(model(PLAIN(key, test)).argmax(-1) == test_y) for test in (test_x, shifted_x)
        )
        print(f"{name}: {centred:.1%} of test digits right, and {shifted:.1%} of shifted ones")


if __name__ == "__main__":
    main()
