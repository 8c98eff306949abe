"""What compression does to the cost of a step, to accuracy, and on a slow link."""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from matplotlib.figure import Figure

from benchmarks.timing import seconds_per_call
from jaxops import compression as C

EXAMPLE = Path(__file__).parents[1] / "examples" / "train_compressed.py"
LAYERS, WIDTH, BATCH = 24, 2048, 256
MARGIN = 0.02
# Those that want another rate than dense training have the one that training_quality.py finds.
RUNS = {
    "dense": "--exchanges=dense",
    "gradients, bitmap": "--exchanges=bitmap",
    "gradients, 1%": "--exchanges=threshold",
    "local steps": "--exchanges=local --learning-rate=0.002",
    "updates, bitmap": "--exchanges=bitmap --compress=updates --learning-rate=0.008",
    "updates, 1%": "--exchanges=threshold --compress=updates --learning-rate=0.011",
}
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
    print(f"| step | ms | × optax |\n|---|--:|--:|\n| optax alone | {plain * 1e3:.2f} | |")
    codecs = C.Bitmap(), C.Threshold(0.01)
    modes: tuple[Any, ...] = "gradients", "updates"
    for mode, codec in [(modes[0], None), *itertools.product(modes, codecs)]:
        dp = C.DataParallel(optimizer, codec, mesh, compress=mode)
        seconds = _seconds_per_step(dp.init, dp.train_step(_loss))
        name = f"{mode}, {codec}" if codec else "no codec"
        print(f"| {name} | {seconds * 1e3:.2f} | {seconds / plain:.2f} |", flush=True)


def _run_on_slow_link(*flags: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results.json")
        outputs = [f"--json={results}", f"--plot={folder}/plot.png"]
        command = [*SLOW_LINK, sys.executable, str(EXAMPLE), "--task=text", *flags, *outputs]
        subprocess.run(command, check=True, stdout=sys.stderr)
        return json.loads(results.read_text())[0]


def slow_link(plot: Path) -> None:
    print(f"| exchange | step, ms | final loss | seconds to dense's final loss + {MARGIN} |")
    print("|---|--:|--:|--:|")
    figure, goal = Figure((8, 4.5), layout="constrained"), None
    axes = figure.subplots()
    for name, flags in RUNS.items():
        run = _run_on_slow_link(*flags.split())
        goal = goal or run["losses"][-1] + MARGIN
        curve = zip(run["seconds"], run["losses"], strict=True)
        reached = next((f"{seconds:,.0f}" for seconds, loss in curve if loss <= goal), "never")
        step = run["step_seconds"] * 1e3
        print(f"| {name} | {step:,.1f} | {run['losses'][-1]:.3f} | {reached} |", flush=True)
        axes.plot(run["seconds"], run["losses"], label=name)
    axes.set(xlabel="seconds", xscale="log", ylabel="loss on held-out text", ylim=(None, 2.4))
    axes.legend()
    figure.savefig(plot)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("which", choices=["step", "accuracy", "slow-link"])
    parser.add_argument("--plot", type=Path, default=Path("slow_link.png"), help="of slow-link")
    options = parser.parse_args()
    if options.which == "step":
        step_cost()
    elif options.which == "slow-link":
        slow_link(options.plot)
    else:
        subprocess.run([sys.executable, "-m", "benchmarks.training_quality", "text"], check=True)


if __name__ == "__main__":
    main()
