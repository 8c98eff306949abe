"""Trains a small network on several processes, with dense and with compressed exchanges.

By default it starts the processes itself, on this machine's CPU. To use a cluster, run it on every
machine with the same --coordinator and --processes, and a --process-id of its own.
"""

import argparse
import dataclasses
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
from jax.sharding import Mesh, NamedSharding
from matplotlib.figure import Figure
from tqdm import trange
from training_tasks import TASKS, Task, loss, loss_and_accuracy

from jaxops import compression as C

LOOPBACK = "127.0.0.1"
HEARTBEAT_SECONDS = 30  # A worker that is silent for this long is taken for dead.
CURVE_POINTS = 30


@dataclasses.dataclass
class Run:
    """One training. Its curves are on the test set."""

    name: str
    bytes_sent: int = 0
    step_seconds: float = 0
    steps: list[int] = dataclasses.field(default_factory=list)
    losses: list[float] = dataclasses.field(default_factory=list)
    accuracies: list[float] = dataclasses.field(default_factory=list)


def train(task: Task, name: str, codec: Any, options: argparse.Namespace) -> Run:
    mesh = Mesh(np.array(jax.devices()), ("workers",))
    steps, is_first = options.steps or task.steps, jax.process_index() == 0

    def place(tree: Any, spec: jax.P) -> Any:
        """Every process has the same arrays, so each takes its part and nothing is sent."""
        sharding = NamedSharding(mesh, spec)
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__), tree
        )

    dp = C.DataParallel(task.optimizer(steps), codec, mesh)
    params = place(task.initial_params(options.seed, options.width), jax.P())
    state = dp.init(params)
    step = jax.jit(dp.train_step(loss), donate_argnums=(0, 1))

    run, seconds = Run(name), []
    batches = task.batches(options.seed, mesh.size)
    progress = trange(1, steps + 1, desc=name, disable=not is_first)
    for done in progress:
        batch = place(next(batches), jax.P("workers"))
        start = time.perf_counter()
        params, state, metrics = jax.block_until_ready(step(params, state, batch))
        seconds.append(time.perf_counter() - start)
        if is_first and (steps - done) % max(steps // CURVE_POINTS, 1) == 0:
            test_loss, accuracy = map(float, loss_and_accuracy(jax.device_get(params), task.test))
            run.steps.append(done)
            run.losses.append(test_loss)
            run.accuracies.append(accuracy)
            progress.set_postfix_str(f"accuracy {accuracy:.1%}", refresh=False)
    run.bytes_sent, run.step_seconds = int(metrics["bytes_sent"]), statistics.median(seconds)
    return run


def print_table(runs: Sequence[Run]) -> None:
    print(f"\n{'':16}{'accuracy':>10}{'loss':>8}{'bytes sent':>12}{'smaller':>9}{'step':>11}")
    for run in runs:
        print(
            f"{run.name:16}{run.accuracies[-1]:10.2%}{run.losses[-1]:8.3f}{run.bytes_sent:12,}"
            f"{runs[0].bytes_sent / run.bytes_sent:8.0f}×{run.step_seconds * 1e3:8.1f} ms"
        )
    print(f"Bytes are those of one of {jax.device_count()} workers in one step.")


def plot(runs: Sequence[Run]) -> Figure:
    figure = Figure((10, 4), layout="constrained")
    by_step, by_bytes = figure.subplots(1, 2, sharey=True)
    for run in runs:
        by_step.plot(run.steps, run.losses, label=run.name)
        by_bytes.plot([steps * run.bytes_sent / 1e6 for steps in run.steps], run.losses)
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
    codecs = {
        "dense": None,
        "bitmap": C.Bitmap(),
        f"threshold {options.density:g}": C.Threshold(options.density),
    }
    try:
        runs = [train(task, name, codec, options) for name, codec in codecs.items()]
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
    parser.add_argument("--density", type=float, default=0.01, help="of the threshold messages")
    parser.add_argument("--steps", type=int, help="default: 600 for digits, 4,000 for text")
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
