"""collate, from samples of any size to batches of one shape."""

import subprocess
import sys

import jax
import numpy as np
import pytest
from PIL import Image

from jaxops import augment as A
from tests.augment.pipeline.test_mistakes import pattern
from tests.oracles import geometry
from tests.support.common import random_image

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def sample(height, width, count, **more):
    rng = np.random.default_rng(height)
    return {
        "image": random_image(rng, (height, width, 3), "uint8"),
        "classes": A.Mask(rng.integers(9, size=(height, width), dtype=np.int16), -1),
        "objects": {
            "boxes": A.Boxes([[1, 2, width, height]] * count),
            "masks": A.Mask(np.ones((height, width, count), bool)),
            "points": A.Keypoints(np.full((count, 5, 2), 3), np.full((count, 5), 2, np.int8)),
            "labels": list(range(1, count + 1)),
        },
        "id": height,
        "file": f"{height}.jpg",
        **more,
    }


def test_samples_are_padded_at_the_bottom_and_right():
    samples = [sample(4, 6, 2), sample(8, 3, 0)]
    batch, sizes = A.collate(samples, (8, 7), max_items=3)
    assert sizes.tolist() == [[4, 6], [8, 3]] and sizes.dtype == np.int32
    for i, (own, (height, width)) in enumerate(zip(samples, sizes, strict=True)):
        widths = [(0, 8 - height), (0, 7 - width)]
        np.testing.assert_array_equal(batch["image"][i], np.pad(own["image"], [*widths, (0, 0)]))
        padded = np.pad(own["classes"].data, widths, constant_values=-1)
        np.testing.assert_array_equal(batch["classes"].data[i], padded, strict=True)
    objects = batch["objects"]
    assert objects["boxes"].valid.tolist() == [[True, True, False], [False] * 3]
    assert objects["boxes"].data[0, 1].tolist() == [1, 2, 6, 4]
    assert objects["labels"].tolist() == [[1, 2, 0], [0, 0, 0]]
    assert objects["masks"].data.sum((1, 2)).tolist() == [[24, 24, 0], [0, 0, 0]]
    assert objects["points"].visible[..., 0].tolist() == [[2, 2, 0], [0, 0, 0]]
    assert batch["id"].tolist() == [4, 8] and batch["file"] == ["4.jpg", "8.jpg"]


def test_every_batch_has_the_same_shapes_and_dtypes():
    def types(*samples):
        batch = A.collate(samples, 8, 3)
        del batch[0]["file"]
        return jax.tree.map(lambda x: (x.shape, x.dtype), batch)

    first, *others = (
        types(sample(4, 6, a), sample(side, 3, b))
        for side, a, b in [(8, 2, 0), (50, 3, 3), (1, 0, 0)]
    )
    assert all(jax.tree.leaves(other) == jax.tree.leaves(first) for other in others)


@pytest.mark.parametrize("channel_axis", [-1, -3])
def test_a_larger_photo_shrinks_with_its_targets(channel_axis, rng):
    image, mask = random_image(rng, (41, 100, 3), "uint8"), np.arange(4100).reshape(41, 100)
    one = {
        "image": np.moveaxis(image, -1, channel_axis),
        "depth": A.Image(np.float32(image[..., 0]), color=False),
        "mask": A.Mask(mask),
        "boxes": A.Boxes([[10, 0, 50, 41]], format="xywh"),
        "points": A.Keypoints([[49.5, 20]], origin="center"),
    }
    batch, sizes = A.collate([one], 30, channel_axis=channel_axis)
    assert sizes.tolist() == [[12, 30]]
    expected = geometry.resized_crop(np.float64(image), (0, 0, 41, 100), (12, 30))
    got = np.moveaxis(batch["image"][0], channel_axis, -1)
    np.testing.assert_allclose(got[:12], expected, atol=0.501)
    np.testing.assert_allclose(batch["depth"].data[0, :12], expected[..., 0], atol=1e-3)
    nearest = geometry.resized_crop(mask[..., None], (0, 0, 41, 100), (12, 30), "nearest-exact")
    np.testing.assert_array_equal(batch["mask"].data[0, :12], nearest[..., 0])
    np.testing.assert_allclose(batch["boxes"].data[0], [[3, 0, 15, 12]], rtol=1e-6)
    np.testing.assert_allclose(batch["points"].data[0], [[14.5, 5.5]], rtol=1e-6)


def test_bare_photos_and_clips():
    batch, sizes = A.collate([Image.new("L", (5, 3), 9), np.full((2, 2), 7, np.uint8)], 4)
    assert batch.shape == (2, 4, 4, 1) and batch.sum((1, 2, 3)).tolist() == [9 * 8, 7 * 4]
    clips = [{"image": A.Video(np.ones((3, 8, 2, 3))), "mask": A.Mask(np.ones((3, 8, 2), bool))}]
    batch, sizes = A.collate(clips, 4)
    assert batch["image"].data.shape == (1, 3, 4, 4, 3) and sizes.tolist() == [[4, 1]]
    assert batch["mask"].data.sum() == 3 * 4


def test_per_item_says_which_arrays_have_a_row_for_each_box():
    batch, _ = A.collate([sample(4, 6, 2, was=(4, 6))], 8, 3, per_item=["objects"])
    assert batch["was"].shape == (1, 2) and batch["objects"]["labels"].shape == (1, 3)


def test_rows_are_known_by_their_name_alone():
    batch, _ = A.collate([sample(4, 6, 2, orig_size=[480, 640])], 8, 3)
    assert batch["orig_size"].tolist() == [[480, 640]]


def test_predictions_go_back_to_the_photo_by_its_source_size():
    one = {"image": np.zeros((480, 640, 3), np.uint8), "points": A.Keypoints([[600, 400]])}
    one["yolo"] = A.Boxes([[0.5, 0.5, 0.25, 0.125]], format="cxcywh", normalized=True)
    batch, sizes = A.collate([one], 512)
    assert batch["source_size"].tolist() == [[480, 640]] and sizes.tolist() == [[384, 512]]
    back = batch["points"].data[0, 0] * (batch["source_size"] / sizes)[0, ::-1]
    np.testing.assert_allclose(back, [600, 400])
    assert batch["yolo"].data.tolist() == [[[0.5, 0.5, 0.25, 0.125]]]


def test_a_palette_gives_an_image_its_colours_and_a_mask_its_indices():
    picture = Image.new("P", (3, 2), 1)
    picture.putpalette([0, 0, 0, 200, 100, 50])
    cmyk = picture.convert("RGB").convert("CMYK")
    batch, _ = A.collate([{"image": picture, "more": A.Image(cmyk), "mask": A.Mask(picture)}], 3)
    assert (
        batch["image"][0, 0, 0].tolist() == batch["more"].data[0, 0, 0].tolist() == [200, 100, 50]
    )
    assert batch["mask"].data[0, 0, 0] == 1


def test_integers_stay_exact():
    def stacked(*numbers):
        return A.collate([{"image": np.ones((1, 1)), "id": x} for x in numbers], 1)[0]["id"]

    assert stacked(np.uint64(7), -1).dtype == np.int64
    for numbers in [(1, 2**40), (np.uint64(2**63), -1), (0.5, 2**24 + 1)]:
        with pytest.raises(ValueError, match=pattern("'id' JAX would turn into another number")):
            stacked(*numbers)
    with jax.enable_x64(True):
        assert stacked(1, 2**40).tolist() == [1, 2**40]


def test_instance_masks_and_labels_need_no_boxes():
    one = {"image": np.ones((4, 4)), "masks": A.Mask(np.ones((4, 4, 2), bool)), "labels": [5, 6]}
    batch, _ = A.collate([one], 4, 3)
    assert batch["masks"].data.shape == (1, 4, 4, 3) and batch["labels"].tolist() == [[5, 6, 0]]


@pytest.mark.parametrize("frames", [(), (4,)], ids=["for the clip", "for each frame"])
def test_a_clips_objects_are_padded_and_never_its_frames(frames):
    def clip(count):
        return {
            "image": A.Video(np.ones((4, 3, 8, 8))),
            "boxes": A.Boxes(np.ones((*frames, count, 4))),
            "points": A.Keypoints(np.ones((*frames, count, 17, 2))),
            "masks": A.Mask(np.ones((*frames, count, 8, 8), bool)),
            "labels": np.ones((*frames, count), int),
        }

    batch, _ = A.collate([clip(4), clip(2)], 8, 5, channel_axis=-3)
    del batch["image"], batch["source_size"]
    assert {x.shape[: 2 + len(frames)] for x in jax.tree.leaves(batch)} == {(2, *frames, 5)}


def test_empty_lists_take_the_others_form_and_polygons_are_listed():
    polygons = [[1, 2, 3], [1, 2, 3, 4]]
    full = sample(4, 6, 2, tags=[[0.5] * 3] * 2, outlines=polygons)
    batch, _ = A.collate(
        [sample(4, 6, 0, tags=[], outlines=[]), full], 8, 3, per_item=["objects", "tags"]
    )
    assert batch["tags"].shape == (2, 3, 3) and batch["outlines"] == [[], polygons]


def test_without_max_items_the_batchs_most_are_kept():
    with pytest.warns(UserWarning, match="without max_items"):
        batch, _ = A.collate([sample(4, 6, 2), sample(4, 6, 5)], 8)
    assert batch["objects"]["boxes"].valid.sum(1).tolist() == [2, 5]


def _second(**changes):
    return lambda: A.collate([sample(4, 6, 2), {**sample(4, 6, 2), **changes}], 8, 3)


MISTAKES = {
    "['boxes'] sample 1 has 4 max_items is 3 Raise": _second(**sample(4, 6, 4)),
    "sample 0 size (9, 2) (8, 8) shrink": lambda: A.collate([np.ones((9, 2))], 8, None, "raise"),
    "oversize 'shrink', 'raise' got 'crop'": lambda: A.collate([np.ones((9, 2))], 8, None, "crop"),
    "at least one": lambda: A.collate([], 8),
    '{"image": image sample 0 a tuple': lambda: A.collate([(np.ones((2, 2)), 1)], 8),
    "sample 0 keys ['img']": lambda: A.collate([{"img": np.ones((2, 2))}], 8),
    "only one of samples 0 and 1 has 'more'": _second(more=1),
    "'image' (4, 6, 3) (4, 6, 1) convert": _second(image=np.ones((4, 6), np.uint8)),
    "'image' one dtype uint8 and float64": _second(image=np.ones((4, 6, 3))),
    "sample 1 [H, W, C] got shape (1, 4, 6, 3)": _second(image=np.ones((1, 4, 6, 3))),
    "'classes' sample 1 image's size (4, 6) got shape (6, 4)": _second(
        classes=A.Mask(np.ones((6, 4)), -1)
    ),
    "'classes' one kind Mask(fill=-1) Mask(fill=0)": _second(classes=A.Mask(np.ones((4, 6)))),
    "'id' () in sample 0 (2,) per_item": _second(id=[1, 2]),
    "'kinds' a row for each box [2] rows and [3] boxes": lambda: A.collate(
        [sample(4, 6, 3, kinds=[1, 2])], 8, 3, per_item=["kinds"]
    ),
    "30 channels channel_axis=-3": lambda: A.collate([np.zeros((3, 20, 30), np.uint8)], 16),
    "'boxes' no wrapper Boxes": lambda: A.collate([sample(40, 6, 0, boxes=[[1, 1, 3, 30]])], 8),
    "'depth' no wrapper Mask or Image": lambda: A.collate(
        [sample(4, 6, 0, depth=np.ones((4, 6)))], 8
    ),
    "'yolo' in pixels normalized=True": lambda: A.collate(
        [sample(4, 6, 1, yolo=A.Boxes([[0.5, 0.5, 0.2, 0.2]]))], 8
    ),
    "per_item has 'lables'": lambda: A.collate([sample(4, 6, 2)], 8, per_item=["lables"]),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_what_cannot_work_is_named(words):
    with pytest.raises((ValueError, TypeError), match=pattern(f"collate: {words}")):
        MISTAKES[words]()


def test_it_starts_no_backend():
    code = """if True:
        import os, pickle, numpy as np
        os.environ["JAX_PLATFORMS"] = "none_such"
        from jaxops import augment as A
        one = {"image": np.ones((9, 9, 3)), "m": A.Mask(np.ones((9, 9), int)), "b": A.Boxes([])}
        pickle.loads(pickle.dumps((A.collate([one], 4, 2), A.recipes.detr())))
    """
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("seed", range(20))
def test_each_sample_keeps_its_own_rows_in_any_form(seed):
    rng = np.random.default_rng(seed)

    def in_some_form(values):
        return [values, values.tolist(), values.astype(np.float32)][rng.integers(3)]

    def sample(count):
        points = rng.integers(2, 20, (count, 3, 2))
        visible = rng.integers(0, 3, (count, 3)) if seed % 2 and rng.random() < 0.7 else None
        return {
            "image": np.zeros((*rng.integers(20, 60, 2), 3), np.uint8),
            "boxes": A.Boxes(in_some_form(rng.integers(2, 20, (count, 4)))),
            "more": {"points": A.Keypoints(points, visible)},
            "labels": rng.integers(1, 9, count).tolist(),
        }

    counts = [2, *rng.integers(0, 5, 4)]
    batch, sizes = A.collate(samples := list(map(sample, counts)), 40, 5)
    boxes, points = batch["boxes"], batch["more"]["points"]
    for i, (own, count) in enumerate(zip(samples, counts, strict=True)):
        scales, given = (sizes[i] / own["image"].shape[:2])[::-1], own["more"]["points"]
        visible = np.ones((count, 3)) if given.visible is None else given.visible
        for got, expected in [
            (boxes.data, np.reshape(own["boxes"].data, (count, 4)) * np.tile(scales, 2)),
            (boxes.valid, np.ones(count)),
            (points.data, given.data * scales),
            (points.visible, visible),
            (batch["labels"], own["labels"]),
        ]:
            np.testing.assert_allclose(got[i, :count], expected, rtol=1e-6)
            assert not got[i, count:].any()
