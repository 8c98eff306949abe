"""The training example, in real processes joined by jax.distributed."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

COMMAND = [
    sys.executable,
    Path(__file__).parents[1] / "examples" / "train_compressed.py",
    "--processes=2",
    "--width=64",
]
ENDLESS = "--steps=100000000"


def start(*flags, cwd):
    environment = {**os.environ, "JAX_PLATFORMS": "cpu"}
    return subprocess.Popen(
        [*COMMAND, *flags], stderr=subprocess.PIPE, text=True, cwd=cwd, env=environment
    )


def wait_for_training(process):
    """Reads the progress bar until it has counted a step."""
    assert any("it/s" in line and "?it/s" not in line for line in process.stderr)


def test_two_processes_train_and_report(tmp_path):
    flags = ["--steps=200", "--json=runs.json"]
    run = subprocess.run([*COMMAND, *flags], capture_output=True, text=True, cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    runs = json.loads((tmp_path / "runs.json").read_text())
    size = 65 * 64 + 65 * 64 + 65 * 10
    assert [run["bytes_sent"] / 4 for run in runs] == [size, size // 16 + 5, round(size / 100) + 4]
    assert all(run["accuracies"][-1] > 0.8 for run in runs)
    for words in ("accuracy", "bytes sent", "step", "dense", "bitmap", "threshold", "2 workers"):
        assert words in run.stdout
    assert Image.open(tmp_path / "training_curves.png").width > 500


@pytest.mark.parametrize("dying", [0, 1])
def test_a_cluster_stops_when_a_worker_dies(dying, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        coordinator = f"--coordinator=127.0.0.1:{free.getsockname()[1]}"
    workers = [start(ENDLESS, coordinator, f"--process-id={i}", cwd=tmp_path) for i in range(2)]
    try:
        wait_for_training(workers[0])
        workers[dying].kill()
        survivor = workers[1 - dying]
        errors = survivor.communicate(timeout=120)[1]
    finally:
        for worker in workers:
            worker.kill()
    assert survivor.returncode != 0
    # Losing the coordinator may make JAX end the process first, with words of its own.
    assert "died" in errors


def test_the_launcher_stops_all_when_one_fails(tmp_path):
    flags = ["--steps=2", "--plot=missing/plot.png"]
    run = subprocess.run([*COMMAND, *flags], capture_output=True, text=True, cwd=tmp_path)
    assert run.returncode == 1
    assert "missing/plot.png" in run.stderr and "process 0 ended with 1" in run.stderr
