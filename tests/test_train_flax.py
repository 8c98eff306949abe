"""The Flax example, run as a user runs it."""

import re
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[1] / "examples" / "train_flax.py"


def test_augmentation_teaches_the_network_to_read_shifted_digits():
    run = subprocess.run([sys.executable, SCRIPT, "--steps=400"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    plain, plain_shifted, augmented, shifted = map(float, re.findall(r"([\d.]+)%", run.stdout))
    assert min(plain, augmented) > 85
    assert shifted > plain_shifted + 30
