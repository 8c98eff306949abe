"""How well training ends with each exchange, on four workers.

Each exchange tries the same settings of Adam on a seed of its own, and its best then runs on three
others. The regression has Adam's defaults, and no tuning.
"""

import argparse
import functools
import itertools
import statistics
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from flax import nnx
from jax import Array

from jaxops import compression as C

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import train_nnx
import training_tasks

WORKERS, BATCH = 4, 128
SEEDS, TUNING_SEED = range(3), 3
EXCHANGES: dict[str, Callable[..., Any]] = {
    "dense": functools.partial(C.DataParallel, codec=None),
    "gradients, bitmap": functools.partial(C.DataParallel, codec=C.Bitmap()),
    "gradients, 1%": functools.partial(C.DataParallel, codec=C.Threshold(0.01)),
    "local steps": training_tasks.local_steps,
    "updates, bitmap": functools.partial(C.DataParallel, codec=C.Bitmap(), compress="updates"),
    "updates, 1%": functools.partial(C.DataParallel, codec=C.Threshold(0.01), compress="updates"),
}


class Problem(NamedTuple):
    """`start` gives a seed's parameters and model state, and `settings` are Adam's rate and b1."""

    start: Callable[[int], tuple[Any, Any]]
    loss: Callable[..., Any]
    score: Callable[[Any, Any], float]
    examples: tuple[np.ndarray, np.ndarray]
    steps: int
    settings: list[tuple[float, float]]
    decays: bool = True
    in_one_call: bool = True


def _stateless(
    task: training_tasks.Task, width: int, loss: Callable[..., Array], **rest: Any
) -> Problem:
    return Problem(
        lambda seed: (task.initial_params(seed, width), None),
        lambda params, _, batch: (loss(params, batch[:2]), None),
        lambda params, _: float(loss(params, task.test)),
        task.train,
        task.steps,
        **rest,
    )


def text() -> Problem:
    """Its score is the loss on held-out text."""
    settings = [(rate, 0.5) for rate in (2e-3, 2.8e-3, 4e-3, 5.6e-3, 8e-3, 11e-3)]
    return _stateless(training_tasks.text(), 256, training_tasks.loss, settings=settings)


def regression() -> Problem:
    """A network learns a random smaller one, with noise. The score is the squared error."""
    draw: Any = functools.partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    x = draw((22_000, 16))
    y = np.tanh(x @ draw((16, 32)) / 4) @ draw((32, 1)) / 4 + 0.05 * draw((len(x), 1))
    task = training_tasks.Task((x[2000:], y[2000:]), (x[:2000], y[:2000]), 1, 2000, 1e-3)

    def loss(params: Any, examples: Any) -> Array:
        return ((training_tasks.outputs(params, examples[0]) - examples[1]) ** 2).mean()

    return _stateless(task, 64, loss, settings=[(task.learning_rate, 0.9)], decays=False)


def images(folder: Path) -> Problem:
    """The NNX example's network. Its score is the percentage of held-out images that are wrong."""
    train, test = train_nnx.mnist_files(folder)

    def split(seed: int) -> Any:
        return nnx.split(train_nnx.Network(nnx.Rngs(seed)), nnx.Param, nnx.BatchStat)

    graph = split(0)[0]
    return Problem(
        lambda seed: split(seed)[1:],
        train_nnx.loss_of(graph),
        lambda params, state: 100 * (1 - train_nnx.accuracy(graph, params, state, test)),
        train,
        1000,
        list(itertools.product([5e-3, 15e-3], [0.9, 0.5])),
        in_one_call=False,  # On a CPU, XLA's convolutions are several times slower in a loop.
    )


def _runner(problem: Problem, exchange: Callable[..., Any]) -> Callable[..., tuple[float, float]]:
    """From a seed and settings to the score, and the mean bytes of a step. It compiles once."""
    mesh = jax.sharding.Mesh(np.array(jax.devices("cpu")), ("workers",))

    def trainer_at(rate: Any, b1: Any) -> Any:
        decay = optax.cosine_decay_schedule(1, problem.steps) if problem.decays else lambda _: 1
        return exchange(optax.adam(lambda step: rate * decay(step), b1), mesh=mesh)

    @jax.jit
    def train(carried: Any, examples: Any, step_keys: Array, rate: Array, b1: Array) -> Any:
        step = trainer_at(rate, b1).train_step(problem.loss, has_state=True)

        def one(carried: Any, key: Array) -> Any:
            keys = jax.random.split(key, BATCH + 1)
            chosen = jax.random.randint(keys[0], (BATCH,), 0, len(examples[0]))
            *carried, metrics = step(*carried, (*(x[chosen] for x in examples), keys[1:]))
            return carried, metrics["bytes_sent"]

        return jax.lax.scan(one, carried, step_keys) if step_keys.ndim else one(carried, step_keys)

    def run(seed: int, rate: float, b1: float) -> tuple[float, float]:
        replicated = jax.NamedSharding(mesh, jax.P())
        variables, examples = jax.device_put((problem.start(seed), problem.examples), replicated)
        trainer, sent = trainer_at(rate, b1), 0.0
        carried = [*variables, trainer.init(*variables[: 1 + isinstance(trainer, C.LocalSteps)])]
        keys = jax.random.split(jax.random.key(seed), problem.steps)
        for part in keys[None] if problem.in_one_call else keys:
            carried, sizes = train(carried, examples, part, rate, b1)
            sent += np.asarray(sizes).sum() / problem.steps
        variables = jax.device_get(carried[:2])
        score = problem.score(*variables)
        print(f"seed {seed}, rate {rate}, b1 {b1}: {score:.4f}", file=sys.stderr, flush=True)
        return score, float(sent)

    return run


def compare_momenta(problem: Problem) -> None:
    """Prints, for each density and b1, the score over that of dense training with Adam's 0.9."""
    (rate, usual), momenta = problem.settings[0], (0.9, 0.5, 0.0)
    print(f"| codec | {' | '.join(f'b1={b1}' for b1 in momenta)} |\n|---|{'--:|' * len(momenta)}")
    scores = {}
    for codec in [None, C.Bitmap(), *map(C.Threshold, (0.1, 0.03, 0.01))]:
        run = _runner(problem, functools.partial(C.DataParallel, codec=codec))
        for b1 in momenta:
            scores[codec, b1] = statistics.mean(run(seed, rate, b1)[0] for seed in SEEDS)
        ratios = (f"{scores[codec, b1] / scores[None, usual]:.2f}" for b1 in momenta)
        print(f"| `{codec}` | {' | '.join(ratios)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.training_quality", description=__doc__
    )
    parser.add_argument("task", choices=["text", "regression", "images"])
    parser.add_argument("--only", nargs="+", choices=EXCHANGES, default=list(EXCHANGES))
    parser.add_argument("--momenta", action="store_true", help="compare Adam's b1 by density")
    parser.add_argument(
        "--folder",
        type=Path,
        default=Path("/usr/share/datasets/fashion-mnist"),
        help="the images; the default is where Debian's dataset-fashion-mnist puts them",
    )
    options = parser.parse_args()
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", WORKERS)
    problem = {"text": text, "regression": regression, "images": lambda: images(options.folder)}[
        options.task
    ]()

    if options.momenta:
        return compare_momenta(problem)
    print("| exchange | bytes a step | rate | b1 | score | its seeds |\n|---|--:|--:|--:|--:|---|")
    for name in options.only:
        run, settings = _runner(problem, EXCHANGES[name]), problem.settings
        if len(settings) > 1:
            settings = sorted(settings, key=lambda each: run(TUNING_SEED, *each)[0])
        rate, b1 = settings[0]
        scores, sent = zip(*(run(seed, rate, b1) for seed in SEEDS), strict=True)
        print(
            f"| {name} | {sent[0]:,.0f} | {rate} | {b1} | {statistics.mean(scores):.4f} "
            f"| {', '.join(f'{score:.4f}' for score in scores)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
