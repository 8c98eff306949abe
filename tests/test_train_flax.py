"""The Flax example, run as a user runs it."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

SCRIPT = Path(__file__).parents[1] / "examples" / "train_flax.py"


def train(tmp_path, *arguments):
    return subprocess.run(
        [sys.executable, SCRIPT, *arguments], capture_output=True, text=True, cwd=tmp_path
    )


def test_augmentation_teaches_the_network_to_read_shifted_digits(tmp_path):
    run = train(tmp_path, "--steps=400")
    assert run.returncode == 0, run.stderr
    plain, plain_shifted, augmented, shifted = map(float, re.findall(r"([\d.]+)%", run.stdout))
    assert min(plain, augmented) > 85
    assert shifted > plain_shifted + 30
    assert Image.open(tmp_path / "accuracy.png").width > 100


@pytest.mark.slow
def test_a_folder_of_classes(tmp_path, rng):
    assert "two or more subfolders" in train(tmp_path, tmp_path).stderr
    for name, color in [("red", (200, 30, 30)), ("blue", (30, 30, 200))]:
        (tmp_path / name).mkdir()
        for i in range(4):
            pixels = color + rng.integers(-30, 30, (40 + 9 * i, 50, 3))
            Image.fromarray(np.uint8(pixels)).save(tmp_path / name / f"{i}.jpg")
    (tmp_path / "red" / "notes.txt").write_text("no photo")
    run = train(tmp_path, tmp_path, "--steps=12")
    assert run.returncode == 0 and "Skipped" in run.stderr, run.stderr
    assert "plain: 100.0%" in run.stdout and "augmented: " in run.stdout
