"""Two small classification tasks on data that packages ship, and the network that learns them."""

import dataclasses
import itertools
from collections.abc import Iterator
from pydoc_data.topics import topics
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from jaxops import compression as C

Examples = tuple[np.ndarray, np.ndarray]
Params = dict[str, Any]

CONTEXT = 12
EMBEDDING = 16
EXAMPLES_PER_WORKER = 32
LOCAL_STEPS = 20


@dataclasses.dataclass(frozen=True)
class Task:
    """Inputs and labels to train and to test on. Integer inputs are tokens, which get embedded."""

    train: Examples
    test: Examples
    classes: int
    steps: int
    learning_rate: float

    def initial_params(self, seed: int, width: int) -> Params:
        rng = np.random.default_rng(seed)
        inputs, params = self.train[0].shape[1], dict[str, Any]()
        if self.train[0].dtype.kind == "i":
            params["embedding"] = rng.standard_normal((self.classes, EMBEDDING), np.float32)
            inputs *= EMBEDDING
        params["layers"] = [
            (rng.standard_normal((m, n), np.float32) * m**-0.5, np.zeros(n, np.float32))
            for m, n in itertools.pairwise([inputs, width, width, self.classes])
        ]
        return params

    def optimizer(self, steps: int) -> optax.GradientTransformation:
        return optax.adam(optax.cosine_decay_schedule(self.learning_rate, steps), b1=0.5)

    def batches(self, seed: int, workers: int) -> Iterator[Examples]:
        """The same endless sequence in every process. Each worker takes its part of a batch."""
        rng = np.random.default_rng(seed)
        inputs, labels = self.train
        while True:
            chosen = rng.integers(len(labels), size=workers * EXAMPLES_PER_WORKER)
            yield inputs[chosen], labels[chosen]


def digits() -> Task:
    """scikit-learn's 1,797 handwritten digits of 8 × 8 pixels, from the UCI repository."""
    pixels, labels = load_digits(return_X_y=True)
    x, test_x, y, test_y = train_test_split(
        np.float32(pixels / 16), np.int32(labels), test_size=0.25, random_state=0, stratify=labels
    )
    return Task((x, y), (test_x, test_y), classes=10, steps=600, learning_rate=2e-3)


def text() -> Task:
    """The next character of Python's language reference, which `help()` ships with."""
    # Topics quote each other, and a paragraph that was trained on must not be tested on.
    paragraphs = sorted({part for topic in topics.values() for part in topic.split("\n\n")})
    np.random.default_rng(0).shuffle(paragraphs)
    characters = np.frombuffer(" ".join(" ".join(paragraphs).split()).encode(), np.uint8)
    alphabet, tokens = np.unique(characters, return_inverse=True)
    windows = np.lib.stride_tricks.sliding_window_view(tokens.astype(np.int32), CONTEXT + 1)
    test, train = np.split(windows, [len(windows) // 10])
    return Task(
        (train[:, :-1], train[:, -1]),
        (test[:, :-1], test[:, -1]),
        classes=len(alphabet),
        steps=4000,
        learning_rate=4e-3,
    )


TASKS = {"digits": digits, "text": text}


def local_steps(optimizer: optax.GradientTransformation, mesh: jax.sharding.Mesh) -> C.LocalSteps:
    outer = optax.sgd(1.0, momentum=0.7, nesterov=True)
    return C.LocalSteps(optimizer, outer, LOCAL_STEPS, C.Bitmap(), mesh)


def outputs(params: Params, x: Array) -> Array:
    if "embedding" in params:
        x = jnp.asarray(params["embedding"])[x].reshape(len(x), -1)
    *hidden, (last_weights, last_bias) = params["layers"]
    for weights, bias in hidden:
        x = jax.nn.relu(x @ weights + bias)
    return x @ last_weights + last_bias


def loss(params: Params, examples: Any) -> Array:
    inputs, labels = examples
    return optax.softmax_cross_entropy_with_integer_labels(outputs(params, inputs), labels).mean()


@jax.jit
def loss_and_accuracy(params: Params, examples: Any) -> tuple[Array, Array]:
    inputs, labels = examples
    return loss(params, examples), (outputs(params, inputs).argmax(-1) == labels).mean()
