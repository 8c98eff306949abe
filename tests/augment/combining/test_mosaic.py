from typing import NamedTuple

import jax
import numpy as np
import pytest

from jaxops import augment as A
from tests.oracles import mosaic as oracle
from tests.support.common import assert_within, on_gpu, random_image, x64_for
from tests.support.pipelines import KEY
from tests.support.scenes import scenes

TURNING = {"degrees": 30, "shear": 10, "translate": 0.2}


def members_of(index, count):
    first = min(index // 4 * 4, count - 4)
    return first + (index - first + np.arange(4)) % 4


def own(params, index):
    return {name: np.asarray(x[index]) for name, x in params.items() if name != "sizes"}


@pytest.mark.parametrize(
    ("dtype", "channels", "axis", "count", "reuse"),
    [
        ("uint8", 3, -1, 6, True),
        ("float32", 2, -3, 8, False),
        on_gpu("uint8", 3, -3, 4, True),
        on_gpu("uint8", 1, -1, 4, False),
        on_gpu("bfloat16", 3, -1, 8, True),
        on_gpu("float16", 5, -1, 7, True),
        on_gpu("float64", 3, -1, 4, True),
    ],
)
def test_images_and_masks_equal_the_oracles(dtype, channels, axis, count, reuse, backend, rng):
    fill, size = rng.random(channels), 45
    mosaic = A.Mosaic(size, p=0.7, fill=fill, reuse=reuse, channel_axis=axis, **TURNING)
    images, masks = (
        random_image(rng, (count, 37, 50, channels), dtype),
        rng.integers(9, size=(count, 37, 50)),
    )
    sizes = rng.integers(1, (38, 51), (count, 2))
    with x64_for(images.dtype):
        batch = {
            "image": np.moveaxis(images, -1, axis),
            "mask": A.Mask(masks, -1),
            "id": np.arange(count),
        }
        params = mosaic.sample(KEY, batch, sizes)
        got = jax.device_get(jax.jit(mosaic.apply)(params, batch))
    np.testing.assert_array_equal(got["id"], np.arange(0, count, 1 if reuse else 4))
    top = 255 if dtype == "uint8" else 1
    for result, mask, index in zip(got["image"], got["mask"].data, got["id"], strict=True):
        members, its = members_of(index, count), own(params, index)
        expected, gaps = oracle.picture(size, its, images[members], sizes[members], top * fill)
        # Noise changes by up to 1 a pixel, and float32 has a place to about 1e-5.
        assert_within(np.moveaxis(result, axis, -1)[gaps > 1e-3], expected[gaps > 1e-3], 4e-5 * top)
        expected, gaps = oracle.picture(size, its, masks[members, ..., None], sizes[members], -1, 0)
        np.testing.assert_array_equal(mask[gaps > 1e-3], expected[gaps > 1e-3, 0])


def test_boxes_keypoints_and_labels_follow_their_tiles(rng):
    (batch, sizes), mosaic = scenes(rng, 4), A.Mosaic(48, p=0.7, **TURNING)
    params = mosaic.sample(KEY, batch, sizes)
    got = jax.device_get(mosaic.apply(params, batch))
    for index in range(4):
        members = members_of(index, 4)
        np.testing.assert_array_equal(got["labels"][index], batch["labels"][members].ravel())
        matrices = oracle.matrices(48, own(params, index), sizes[members])
        for k, (member, matrix) in enumerate(zip(members, matrices, strict=True)):
            rows = index, slice(3 * k, 3 * k + 3)
            if matrix is None:
                assert not got["boxes"].valid[rows].any() and not got["centres"].visible[rows].any()
                continue
            corners = batch["boxes"].data[member][:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
            corners = corners @ matrix[:2, :2].T + matrix[:2, 2]
            boxes = np.hstack([corners.min(1), corners.max(1)]).clip(0, 48)
            valid = batch["boxes"].valid[member] & (boxes[:, :2] < boxes[:, 2:]).all(1)
            np.testing.assert_array_equal(got["boxes"].valid[rows], valid)
            np.testing.assert_allclose(got["boxes"].data[rows][valid], boxes[valid], atol=1e-3)
            np.testing.assert_allclose(
                got["centres"].data[rows][valid, 0], corners.mean(1)[valid], atol=1e-3
            )


def test_a_box_ends_at_its_tiles_edge():
    batch = {"image": np.zeros((4, 4, 6, 1), np.uint8), "boxes": A.Boxes([[[4, 1, 8, 3]]] * 4)}
    params = {
        "sizes": None,
        "on": [True] * 4,
        "tiles": [range(4)] * 4,
        "center": [(6, 4)] * 4,
        "matrix": [np.diag([0.5, 1, 1])] * 4,
    }
    got = A.Mosaic(6).apply(
        jax.tree.map(np.array, params, is_leaf=lambda x: isinstance(x, list)), batch
    )
    np.testing.assert_allclose(
        got["boxes"].data[0, :2] * np.array([2, 1, 2, 1]), [[4, 1, 6, 3], [10, 1, 12, 3]]
    )


def test_what_is_drawn():
    batch = {"image": jax.numpy.zeros((4000, 1, 1, 3), np.uint8)}
    params = jax.device_get(A.Mosaic(100, p=0.75, degrees=20).sample(KEY, batch))
    (cos, sin, x), _, _ = np.moveaxis(params["matrix"], 0, -1)
    drawn = {
        (50, 150): params["center"][:, 1],
        (0.5, 1.5): np.hypot(cos, sin),
        (-20, 20): np.rad2deg(np.arctan2(sin, cos)),
        (40, 60): x + 100 * (cos + sin),
    }
    for (low, high), values in drawn.items():
        shares = np.quantile((values - low) / (high - low), [0, 0.25, 0.5, 0.75, 1])
        np.testing.assert_allclose(shares, [0, 0.25, 0.5, 0.75, 1], atol=0.03)
    assert abs(params["on"].mean() - 0.75) < 0.03 and len(np.unique(params["tiles"], axis=0)) == 24


@pytest.mark.parametrize("reuse", [True, False])
def test_rows_that_pad_a_batch_show_nowhere(reuse, backend):
    batch = {
        "image": np.uint8([255, 255, 0, 0]).reshape(4, 1, 1, 1),
        "boxes": A.Boxes([[[0, 0, 1, 1]]] * 4),
        "valid": np.arange(4) < 2,
    }
    mosaic = A.Mosaic(8, scale=(0.5, 0.5), translate=0, fill=0.5, reuse=reuse)
    got = mosaic(KEY, batch)
    assert set(np.unique(got["image"])) == {128, 255}
    assert got["boxes"].valid.sum(1).tolist() == [2, 2, 0, 0][: 4 if reuse else 1]
    assert got["valid"].tolist() == [True, True, False, False][: 4 if reuse else 1]
    from_list = mosaic(KEY, {**batch, "valid": batch["valid"].tolist()})
    np.testing.assert_array_equal(from_list["image"], got["image"])
    np.testing.assert_array_equal(from_list["boxes"].valid, got["boxes"].valid)
    np.testing.assert_array_equal(from_list["valid"], got["valid"])


@pytest.mark.gpu
def test_no_parameter_reaches_outside_the_images(backend, rng):
    batch, mosaic = {"image": np.full((4, 9, 7, 3), 200, np.uint8)}, A.Mosaic(33, fill=0)
    params = jax.device_get(mosaic.sample(KEY, batch))
    for wild in (np.nan, np.inf, -1e30, 1e-30, 0):
        matrices = np.where(rng.random((4, 3, 3)) < 0.4, np.float32(wild), params["matrix"])
        edited = {**params, "matrix": matrices, "tiles": rng.integers(-9, 9, (4, 4), np.int32)}
        got = jax.jit(mosaic.apply)({**edited, "sizes": rng.integers(-99, 99, (4, 2))}, batch)
        assert set(np.unique(got["image"])) <= {0, 200}


class Objects(NamedTuple):
    boxes: A.Boxes
    labels: np.ndarray


def test_entries_follow_wherever_they_lie():
    labels, depth = np.arange(12).reshape(4, 3), np.full((4, 24, 32), 40_000, np.uint16)
    batch = {
        "image": np.ones((4, 24, 32, 3), np.uint8),
        "objects": Objects(A.Boxes(np.tile([2, 2, 9, 9], (4, 3, 1))), labels),
        "loose": A.Keypoints(np.full((4, 2, 2), 5)),
        "kind": labels[:, :2].tolist(),
        "depth": A.Image(depth, color=False),
        "name": tuple("abcd"),
    }
    got = A.Mosaic(16, reuse=False, per_item=["labels", "kind"])(KEY, batch)
    assert got["objects"].labels.tolist() == [list(range(12))] and got["name"] == ("a",)
    assert got["kind"].tolist() == [labels[:, :2].ravel().tolist()]
    assert got["depth"].data.dtype == np.uint16
    assert set(np.unique(got["depth"].data)) - {0} == {40_000}


def test_a_result_that_shows_only_a_skipped_image_is_not_valid():
    batch = {"image": np.ones((8, 4, 4, 3), np.uint8), "valid": np.arange(8) % 4 > 0}
    mosaic = A.Mosaic(4, reuse=False)
    params = {**mosaic.sample(KEY, batch), "on": np.arange(8) > 3}
    assert mosaic.apply(params, batch)["valid"].tolist() == [False, True]
