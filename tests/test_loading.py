"""The page on loading, run as one script with each loader and real workers."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("loader", ["grain", "torch"])
def test_a_folder_trains_a_sharded_step_that_compiles_once(loader, tmp_path, rng):
    pytest.importorskip(loader)
    for i, size in enumerate(rng.integers(20, 700, (50, 2)).tolist()):
        name, mode = ["red", "blue"][i % 2], ["RGB", "RGB", "CMYK"][i % 3]
        (folder := tmp_path / "photos" / name).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, name).convert(mode).save(folder / f"{i}.JPEG")
    page = (ROOT / "docs/loading.md").read_text()
    shared, *loaders, training = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    (own,) = (code for code in loaders if loader in code)
    (tmp_path / "train.py").write_text("\n".join([shared, own, training]))

    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4", "JAX_LOG_COMPILES": "1"}
    environment = {**os.environ, **settings, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "train.py"]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    (compiled,) = re.findall(r"Compiling jit\(train_step\).*", run.stderr)
    assert "'batch': 4" in compiled
    losses = np.float32(re.findall(r"loss (\S+)", run.stdout))
    assert len(losses) == 3 and losses[-1] < losses[0] / 2
