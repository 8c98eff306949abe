"""Trains a Flax NNX network with BatchNorm and dropout on compressed gradients.

Every device is a worker, and JAX_NUM_CPU_DEVICES=4 makes four of a CPU. Run it again to go on from
its last checkpoint, with any number of workers. By default the images are scikit-learn's
handwritten digits, from the UCI repository.
"""

import argparse
import gzip
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from checkpoints import Checkpoints
from flax import nnx
from jax import Array
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

from jaxops import augment as A
from jaxops import compression as C

Examples = tuple[np.ndarray, np.ndarray]

SIDE, CLASSES, BATCH = 28, 10, 128
MEAN, STD = 0.3, 0.35
SAVE_EVERY = 200
RECIPE = A.recipes.cifar(SIDE, padding_mode="constant", mean=MEAN, std=STD)
PLAIN = A.Compose([A.Normalize(MEAN, STD)])


def digits() -> tuple[Examples, Examples]:
    pixels, labels = load_digits(return_X_y=True)
    small = (pixels.reshape(-1, 8, 8, 1) * 255 / 16).astype(np.uint8)
    images = np.asarray(A.Compose([A.Resize(SIDE)], dtype="uint8")(None, small))
    x, test_x, y, test_y = train_test_split(images, labels, random_state=0, stratify=labels)
    return (x, y), (test_x, test_y)


def mnist_files(folder: Path) -> tuple[Examples, Examples]:
    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((folder / name).read_bytes()), np.uint8, offset=header)

    def part(prefix: str) -> Examples:
        images = read(f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, SIDE, SIDE, 1)
        return images, read(f"{prefix}-labels-idx1-ubyte.gz", 8).astype(np.int32)

    return part("train"), part("t10k")


class Network(nnx.Module):
    def __init__(self, rngs: nnx.Rngs) -> None:
        widths = [(1, 16), (16, 32), (32, 64)]
        self.convs = nnx.List(nnx.Conv(*n, (3, 3), 2, use_bias=False, rngs=rngs) for n in widths)
        self.norms = nnx.List(nnx.BatchNorm(n, momentum=0.9, rngs=rngs) for _, n in widths)
        self.dropout = nnx.Dropout(0.1)
        self.head = nnx.Linear(4 * 4 * 64, CLASSES, rngs=rngs)

    def __call__(self, x: Array, rngs: nnx.Rngs | None = None) -> Array:
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = nnx.relu(norm(conv(x)))
        return self.head(self.dropout(x.reshape(len(x), -1), rngs=rngs))


def loss_of(graph: Any) -> Callable[..., Any]:
    def loss(params: Any, model_state: Any, batch: Any) -> tuple[Array, Any]:
        images, labels, keys = batch
        # The batch has a key for each image, so each worker and microbatch has keys of its own.
        for_view, for_dropout = jax.random.split(keys[0])
        model = nnx.merge(graph, params, model_state)
        logits = model(RECIPE(for_view, images), nnx.Rngs(dropout=for_dropout))
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, labels)
        return losses.mean(), nnx.state(model, nnx.BatchStat)

    return loss


def accuracy(graph: Any, params: Any, model_state: Any, examples: Examples) -> float:
    model = nnx.merge(graph, *jax.device_get((params, model_state)))
    model.eval()
    images, labels = examples
    return float((nnx.jit(Network.__call__)(model, PLAIN(None, images)).argmax(1) == labels).mean())


def batch_at(step: int, examples: Examples) -> tuple[np.ndarray, np.ndarray, Array]:
    """It depends only on the step, so a run that goes on sees what it would have seen."""
    images, labels = examples
    chosen = np.random.default_rng(step).integers(len(labels), size=BATCH)
    return images[chosen], labels[chosen], jax.random.split(jax.random.key(step), BATCH)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="has the four .gz files of an MNIST")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--stop-at", type=int, help="save and stop after this step")
    parser.add_argument("--checkpoints", type=Path, default=Path("checkpoints"))
    options = parser.parse_args()
    for name in ("steps", "stop_at"):
        if (value := getattr(options, name)) is not None and value < 1:
            parser.error(f"--{name.replace('_', '-')} must be at least 1, got {value}")
    if BATCH % jax.device_count():
        parser.error(f"{jax.device_count()} devices can't share a batch of {BATCH} equally")
    try:
        train, test = mnist_files(options.folder) if options.folder else digits()
    except (OSError, EOFError, ValueError) as error:
        parser.error(f"can't read the images: {error}")

    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("workers",))
    adam = optax.adam(optax.cosine_decay_schedule(4e-3, options.steps))
    dp = C.DataParallel(adam, C.Bitmap(), mesh)
    graph, *variables = nnx.split(Network(nnx.Rngs(0)), nnx.Param, nnx.BatchStat)
    params, model_state = jax.device_put(variables, jax.NamedSharding(mesh, jax.P()))
    state, checkpoints = dp.init(params), Checkpoints(options.checkpoints)
    if done := checkpoints.last_step:
        (params, model_state), saved = checkpoints.restore([params, model_state])
        state = dp.adopt(saved, params)
        print(f"Going on from step {done}, with {mesh.size} workers")

    step = jax.jit(dp.train_step(loss_of(graph), has_state=True), donate_argnums=(0, 1, 2))
    first, last = done + 1, min(options.stop_at or options.steps, options.steps)
    for done in (progress := trange(first, last + 1, leave=False)):
        params, model_state, state, metrics = step(
            params, model_state, state, batch_at(done, train)
        )
        progress.set_postfix_str(f"loss {metrics['loss']:.3f}", refresh=False)
        if done % SAVE_EVERY == 0 or done == last:
            checkpoints.save(done, [params, model_state], state)
    right = accuracy(graph, params, model_state, test)
    print(f"After step {done}, {right:.1%} of held-out images are right")


if __name__ == "__main__":
    main()
