"""The pages on loading and detection and the README's opening, each run as one script on files."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support.common import need

ROOT = Path(__file__).parents[2]
CHECKS = """
assert batch["mask"].data.shape == (1, 224, 224) and (batch["mask"].data == 3).any()
assert count_right(weights, *next(iter(validation))).tolist() == [16, 16]
"""


def run_blocks(page, folder, sizes, then):
    for i, size in enumerate(sizes.tolist()):
        name, mode = ["red", "blue"][i % 2], ["RGB", "RGB", "CMYK"][i % 3]
        (own := folder / "photos" / name).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, name).convert(mode).save(own / f"{i}.JPEG")
    Image.new("RGB", (600, 400)).save(folder / "street.jpg")
    Image.fromarray(np.full((400, 600), 3, np.uint8)).save(folder / "street.png")
    blocks = re.findall(r"```py\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    settings = {"JAX_NUM_CPU_DEVICES": "4", "JAX_LOG_COMPILES": "1"}
    environment = {**os.environ, **settings, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", "\n".join([*blocks, then])]
    run = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]
    return run


@pytest.mark.slow
def test_every_way_to_load_trains_a_step_that_compiles_once(tmp_path, rng):
    need("torch")
    run = run_blocks("docs/loading.md", tmp_path, rng.integers(20, 700, (50, 2)), CHECKS)
    assert "50 of 50 right" in run.stdout
    assert len(re.findall(r"Compiling jit\((train_step|count_right)\)", run.stderr)) == 2


@pytest.mark.slow
def test_the_readme_opens_with_a_folder(tmp_path, rng):
    check = "assert step == 1 and batch['image'].shape == (4, 224, 224, 3)"
    run_blocks("README.md", tmp_path, rng.integers(20, 60, (260, 2)), check)


@pytest.mark.slow
def test_boxes_go_from_cocos_and_yolos_files_to_a_loss_and_back(tmp_path, rng):
    images, objects = [], []
    for folder in ("coco/images", "yolo/images", "yolo/labels"):
        (tmp_path / folder).mkdir(parents=True)
    for i, size in enumerate(rng.integers(200, 700, (11, 2)).tolist()):
        for kind in ("coco", "yolo"):
            Image.new("RGB", size, "grey").save(tmp_path / f"{kind}/images/{i}.jpg")
        images.append({"id": 100 + i, "file_name": f"{i}.jpg"})
        boxes = rng.uniform(10, 100, (i % 3, 4)).tolist()
        objects += [{"image_id": 100 + i, "bbox": x, "category_id": 7 * (1 + i % 2)} for x in boxes]
        if boxes:
            (tmp_path / f"yolo/labels/{i}.txt").write_text("1 0.5 0.5 0.2 0.4\n" * len(boxes))
    coco = {"images": images, "annotations": objects, "categories": [{"id": 14}, {"id": 7}]}
    (tmp_path / "coco/instances.json").write_text(json.dumps(coco))

    run = run_blocks("docs/detection.md", tmp_path, np.zeros(0), "assert (weights > 0).all()")
    assert len(re.findall(r"Compiling jit\(train_step\)", run.stderr)) == 1
    results = json.loads((tmp_path / "results.json").read_text())
    for name in ("image_id", "category_id", "bbox"):
        np.testing.assert_allclose(
            *([x[name] for x in each] for each in (results, objects)), atol=1e-3
        )
