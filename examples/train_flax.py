"""Trains a small Flax network on handwritten digits, with augmentation inside its jitted step.

The digits are scikit-learn's, from the UCI repository. All are centred, so only a network that was
trained with augmentation can also read them when they are shifted.
"""

import argparse
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen as nn
from flax.training.train_state import TrainState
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


class Network(nn.Module):
    @nn.compact
    def __call__(self, images: Array) -> Array:
        features = nn.relu(nn.Conv(16, (5, 5), strides=2)(images))
        features = nn.relu(nn.Conv(32, (3, 3), strides=2)(features))
        return nn.Dense(10)(nn.relu(nn.Dense(128)(features.reshape(len(images), -1))))


# A pipeline is hashable, so it can be a static argument.
@partial(jax.jit, static_argnums=0)
def train_step(
    view: A.Compose, state: TrainState, key: Array, images: Array, labels: Array
) -> TrainState:
    augmented = view(jax.random.fold_in(key, state.step), images)

    def loss(params: optax.Params) -> Array:
        logits = state.apply_fn(params, augmented)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    return state.apply_gradients(grads=jax.grad(loss)(state.params))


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

    model, key = Network(), jax.random.key(0)
    params = model.init(key, PLAIN(key, x[:1]))
    adam = optax.adam(optax.cosine_decay_schedule(5e-3, steps))
    for name, view in [("plain", PLAIN), ("augmented", AUGMENTED)]:
        state = TrainState.create(apply_fn=model.apply, params=params, tx=adam)
        rng = np.random.default_rng(0)
        for _ in trange(steps, desc=name, leave=False):
            chosen = rng.integers(len(x), size=BATCH)
            state = train_step(view, state, key, x[chosen], y[chosen])
        centred, shifted = (
            jnp.mean(state.apply_fn(state.params, PLAIN(key, test)).argmax(-1) == test_y)
            for test in (test_x, shifted_x)
        )
        print(f"{name}: {centred:.1%} of test digits right, and {shifted:.1%} of shifted ones")


if __name__ == "__main__":
    main()
