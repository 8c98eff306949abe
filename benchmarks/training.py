"""What compression does to the cost of a step, to accuracy, and on a slow link."""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from benchmarks.timing import seconds_per_call
from jaxops import compression as C

EXAMPLE = Path(__file__).parents[1] / "examples" / "train_compressed.py"
LAYERS, WIDTH, BATCH = 24, 2048, 256
SEEDS = 3
FOUR_DEVICES = ["env", "JAX_NUM_CPU_DEVICES=4"]  # quicker than four processes
# A new network namespace has a loopback of its own, so the machine's interfaces stay as they are.
SLOW_LINK = [
    *("unshare", "--net", "--map-root-user", "sh", "-c"),
    "ip link set lo up mtu 1500"
    " && tc qdisc add dev lo root tbf rate 100mbit burst 16kb latency 400ms"
    ' && exec "$@"',
    "sh",
]


def _loss(params: list[Array], x: Array) -> Array:
    for weights in params:
        x = x + jnp.tanh(x @ weights)
    return (x * x).mean()


def _seconds_per_step(init: Callable[..., Any], step: Callable[..., Any]) -> float:
    keys = jax.random.split(jax.random.key(0, impl="rbg"), LAYERS + 1)
    params = [jax.random.normal(key, (WIDTH, WIDTH)) / WIDTH for key in keys[1:]]
    batch = jax.random.normal(keys[0], (BATCH, WIDTH))
    carried, jitted = [params, init(params)], jax.jit(step, donate_argnums=(0, 1))

    def call() -> Any:
        *carried[:], metrics = jitted(*carried, batch)
        return metrics

    jax.block_until_ready(call())  # The first results may have other shardings than these arrays.
    return seconds_per_call(call)


def step_cost() -> None:
    optimizer, mesh = optax.adam(1e-4), jax.sharding.Mesh(np.array(jax.devices()[:1]), "workers")

    def plain_step(params: Any, state: Any, batch: Array) -> Any:
        loss, grads = jax.value_and_grad(_loss)(params, batch)
        updates, state = optimizer.update(grads, state, params)
        return optax.apply_updates(params, updates), state, loss

    print(f"{jax.devices()[0].device_kind}, Adam, {LAYERS * WIDTH**2:,} parameters, one worker.\n")
    plain = _seconds_per_step(optimizer.init, plain_step)
    print(f"| step | ms | added |\n|---|--:|--:|\n| optax alone | {plain * 1e3:.2f} | |")
    for codec in (None, C.Bitmap(), C.Threshold(0.01)):
        dp = C.DataParallel(optimizer, codec, mesh)
        seconds = _seconds_per_step(dp.init, dp.train_step(_loss))
        print(f"| {codec or 'no codec'} | {seconds * 1e3:.2f} | {(seconds - plain) * 1e3:.2f} |")


def _run_example(*flags: str, under: Sequence[str] = ()) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        outputs = [f"--json={results}", f"--plot={folder}/plot.png"]
        command = [*under, sys.executable, str(EXAMPLE), *flags, *outputs]
        subprocess.run(command, check=True, stdout=sys.stderr)
        return json.loads(results.read_text())


def accuracy() -> None:
    print(f"| task | exchange | smaller | accuracy, % | its {SEEDS} seeds | loss |")
    print("|---|---|--:|--:|---|--:|")
    for task in ("digits", "text"):
        seeds = [
            _run_example(f"--task={task}", f"--seed={seed}", "--processes=1", under=FOUR_DEVICES)
            for seed in range(SEEDS)
        ]
        for runs in zip(*seeds, strict=True):
            smaller = seeds[0][0]["bytes_sent"] / runs[0]["bytes_sent"]
            percents = [100 * run["accuracies"][-1] for run in runs]
            print(
                f"| {task} | {runs[0]['name']} | {smaller:.0f}× | {statistics.mean(percents):.2f} "
                f"| {', '.join(f'{percent:.1f}' for percent in percents)} "
                f"| {statistics.mean(run['losses'][-1] for run in runs):.3f} |",
                flush=True,
            )


def slow_link() -> None:
    print("| workers | exchange | bytes sent | step, ms | faster |\n|--:|---|--:|--:|--:|")
    for workers in (2, 4):
        runs = _run_example(f"--processes={workers}", "--width=1024", "--steps=20", under=SLOW_LINK)
        for run in runs:
            seconds = run["step_seconds"]
            print(
                f"| {workers} | {run['name']} | {run['bytes_sent']:,} | {seconds * 1e3:,.0f} "
                f"| {runs[0]['step_seconds'] / seconds:.1f}× |",
                flush=True,
            )


def main() -> None:
    benchmarks = {"step": step_cost, "accuracy": accuracy, "slow-link": slow_link}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("which", choices=benchmarks)
    benchmarks[parser.parse_args().which]()


if __name__ == "__main__":
    main()
