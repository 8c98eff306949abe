"""Trains a small network on several processes, with dense and with compressed exchanges.

By default it starts the processes itself, on this machine's CPU. To use a cluster, run it on every
machine with the same --coordinator and --processes, and a --process-id of its own. With
--checkpoints, a run that stopped goes on with any number of processes.
"""

import argparse
import dataclasses
import itertools
import json
import os
import signal
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from checkpoints import Checkpoints
from jax.sharding import Mesh, NamedSharding
from matplotlib.figure import Figure
from tqdm import trange
from training_tasks import TASKS, Task, local_steps, loss, loss_and_accuracy

from jaxops import compression as C

LOOPBACK = "127.0.0.1"
HEARTBEAT_SECONDS = 30  # A worker that is silent for this long is taken for dead.
CURVE_POINTS = 40
SAVE_EVERY = 100
EXCHANGES = ["dense", "bitmap", "threshold", "local"]


@dataclasses.dataclass
class Run:
    """One training. Its curves are on the test set, and its seconds are those spent in steps."""

    name: str
    bytes_sent: int = 0
    step_seconds: float = 0
    steps: list[int] = dataclasses.field(default_factory=list)
    seconds: list[float] = dataclasses.field(default_factory=list)
    losses: list[float] = dataclasses.field(default_factory=list)
    accuracies: list[float] = dataclasses.field(default_factory=list)


def make_trainer(exchange: str, optimizer: Any, mesh: Mesh, options: argparse.Namespace) -> Any:
    if exchange == "local":
        return local_steps(optimizer, mesh)
    codecs: dict[str, Any] = {"bitmap": C.Bitmap(), "threshold": C.Threshold(options.density)}
    return C.DataParallel(optimizer, codecs.get(exchange), mesh, compress=options.compress)


def train(task: Task, exchange: str, options: argparse.Namespace) -> Run:
    mesh = Mesh(np.array(jax.devices()), ("workers",))
    steps, is_first = options.steps or task.steps, jax.process_index() == 0

    def place(tree: Any, spec: jax.P) -> Any:
        """Every process has the same arrays, so each takes its part and nothing is sent."""
        sharding = NamedSharding(mesh, spec)
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), tree
        )

    trainer = make_trainer(exchange, task.optimizer(steps), mesh, options)
    params = place(task.initial_params(options.seed, options.width), jax.P())
    state, start, first_workers = trainer.init(params), 0, mesh.size
    checkpoints = options.checkpoints and Checkpoints(options.checkpoints / exchange)
    if checkpoints and checkpoints.last_step:
        model, saved = checkpoints.restore({"params": params, "first_workers": 0})
        params, first_workers = model["params"], model["first_workers"]
        state, start = trainer.adopt(saved, params), checkpoints.last_step
        if is_first:
            workers = f"{mesh.size} workers on the batches of {first_workers}"
            print(f"{exchange} goes on from step {start}, with {workers}", flush=True)
    step = jax.jit(trainer.train_step(loss), donate_argnums=(0, 1))

    run = Run(f"threshold {options.density:g}" if exchange == "threshold" else exchange)
    seconds, sent = list[float](), list[int]()

    def evaluate(done: int) -> None:
        test_loss, accuracy = map(float, loss_and_accuracy(jax.device_get(params), task.test))
        run.steps.append(done)
        run.seconds.append(sum(seconds))
        run.losses.append(test_loss)
        run.accuracies.append(accuracy)

    def shared_out(x: np.ndarray) -> np.ndarray:
        """Repeats the first few examples, if the workers don't divide the batch."""
        return np.resize(x, (len(x) + -len(x) % mesh.size, *x.shape[1:]))

    # A run keeps the batches that it began with, so that it ends as well on fewer workers.
    batches = itertools.islice(task.batches(options.seed, first_workers), start, None)
    for done in (progress := trange(start + 1, steps + 1, desc=run.name, disable=not is_first)):
        batch = place(jax.tree.map(shared_out, next(batches)), jax.P("workers"))
        before = time.perf_counter()
        params, state, metrics = jax.block_until_ready(step(params, state, batch))
        seconds.append(time.perf_counter() - before)
        sent.append(int(metrics["bytes_sent"]))
        if checkpoints and (done % SAVE_EVERY == 0 or done == steps):
            checkpoints.save(done, {"params": params, "first_workers": first_workers}, state)
        if is_first and done < steps and (steps - done) % max(steps // CURVE_POINTS, 1) == 0:
            evaluate(done)
            progress.set_postfix_str(f"accuracy {run.accuracies[-1]:.1%}", refresh=False)
    if is_first:
        evaluate(max(start, steps))
    run.bytes_sent = round(statistics.mean(sent or [0]))
    run.step_seconds = statistics.mean(seconds[1:] or seconds or [0])  # The first one compiles.
    return run


def print_table(runs: Sequence[Run]) -> None:
    print(f"\n{'':16}{'accuracy':>10}{'loss':>8}{'bytes sent':>12}{'smaller':>9}{'step':>11}")
    for run in runs:
        print(
            f"{run.name:16}{run.accuracies[-1]:10.2%}{run.losses[-1]:8.3f}{run.bytes_sent:12,}"
            f"{runs[0].bytes_sent / max(run.bytes_sent, 1):8.0f}×{run.step_seconds * 1e3:8.1f} ms"
        )
    print(f"Bytes are those of one of {jax.device_count()} workers in an average step.")


def plot(runs: Sequence[Run]) -> Figure:
    figure = Figure((13, 4), layout="constrained")
    by_step, by_bytes, by_time = figure.subplots(1, 3, sharey=True)
    for run in runs:
        by_step.plot(run.steps, run.losses, label=run.name)
        by_bytes.plot([steps * run.bytes_sent / 1e6 for steps in run.steps], run.losses)
        by_time.plot(run.seconds, run.losses)
    by_time.set(xlabel="seconds")
    by_step.set(xlabel="steps", ylabel="test loss")
    by_bytes.set(xlabel="MB sent by one worker", xscale="log")
    by_step.legend()
    return figure


def work(options: argparse.Namespace) -> None:
    """What each process does."""
    is_local = options.coordinator.startswith(f"{LOOPBACK}:")
    jax.distributed.initialize(
        options.coordinator,
        options.processes,
        options.process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=options.coordinator if is_local else None,
        heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
    )
    task = TASKS[options.task]()
    task = dataclasses.replace(task, learning_rate=options.learning_rate or task.learning_rate)
    try:
        runs = [train(task, exchange, options) for exchange in options.exchanges]
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        message = f"Process {options.process_id} stops. Has another one died?\n{error}"
        print(f"\n{message}", file=sys.stderr, flush=True)
        os._exit(1)  # An orderly exit would wait for the dead.
    if options.process_id == 0:
        print_table(runs)
        try:
            if options.json:
                options.json.write_text(json.dumps([dataclasses.asdict(run) for run in runs]))
            plot(runs).savefig(options.plot)
        except (OSError, ValueError) as error:
            sys.exit(f"Can't write the results: {error}")
        print(f"Wrote {options.plot}")


def launch(processes: int) -> None:
    """Runs this command in several processes, and stops them all if one fails."""
    with socket.create_server((LOOPBACK, 0)) as free:
        coordinator = f"{LOOPBACK}:{free.getsockname()[1]}"
    command = [sys.executable, *sys.argv, f"--coordinator={coordinator}"]
    environment = {**os.environ, "JAX_PLATFORMS": "cpu"}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    workers = [
        subprocess.Popen([*command, f"--process-id={i}"], env=environment) for i in range(processes)
    ]
    try:
        while (statuses := [worker.poll() for worker in workers]) != [0] * processes:
            if failed := {i: status for i, status in enumerate(statuses) if status}:
                ends = " and ".join(f"process {i} ended with {code}" for i, code in failed.items())
                sys.exit(f"\nStopped all processes, because {ends}.")
            time.sleep(0.1)
    except KeyboardInterrupt:
        sys.exit("\nInterrupted.")
    finally:
        for worker in workers:
            worker.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", choices=TASKS, default="digits")
    parser.add_argument("--processes", type=int, default=4)
    parser.add_argument("--exchanges", nargs="+", choices=EXCHANGES, default=EXCHANGES)
    parser.add_argument("--compress", choices=["gradients", "updates"], default="gradients")
    parser.add_argument("--checkpoints", type=Path, help="save here, and go on from what is here")
    parser.add_argument("--density", type=float, default=0.01, help="of the threshold messages")
    parser.add_argument("--steps", type=int, help="default: 600 for digits, 4,000 for text")
    parser.add_argument("--learning-rate", type=float, help="default: the task's")
    parser.add_argument("--width", type=int, default=256, help="of the two hidden layers")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--plot", type=Path, default=Path("training_curves.png"))
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    parser.add_argument("--coordinator", metavar="HOST:PORT", help="where process 0 listens")
    parser.add_argument("--process-id", type=int, help="from 0, with --coordinator")
    options = parser.parse_args()
    for name, least in {"processes": 1, "steps": 1, "width": 1, "seed": 0}.items():
        if (value := getattr(options, name)) is not None and value < least:
            parser.error(f"--{name} must be at least {least}, got {value}")
    if options.learning_rate is not None and not options.learning_rate > 0:
        parser.error(f"--learning-rate must be above 0, got {options.learning_rate}")
    if not 0 < options.density <= 1:
        parser.error(f"--density must be above 0 and at most 1, got {options.density}")

    if options.coordinator is None and options.process_id is None:
        launch(options.processes)
    elif options.coordinator is None or options.process_id not in range(options.processes):
        parser.error("a cluster needs --coordinator, and a --process-id below --processes")
    else:
        work(options)


if __name__ == "__main__":
    main()
