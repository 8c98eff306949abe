"""Whole recipes on painted shapes, their sharding, and the mistakes that they refuse."""

import pickle

import jax
import numpy as np
import pytest
import scipy.ndimage

from jaxops import augment as A
from tests.support.pipelines import KEY
from tests.support.random_steps import each_seed
from tests.support.scenes import STEP, scenes

NO_COLORS = {"hsv_h": 0, "hsv_s": 0, "hsv_v": 0, "dtype": "uint8"}


def random_chain(rng):
    turn = A.RandomAffine(40, scale=(0.8, 1.2), interpolation="bilinear")
    options = [
        A.recipes.yolo(64, mosaic=0.8, copy_paste=0.7, degrees=20, shear=5, **NO_COLORS),
        A.Chain([A.CopyPaste(0.8), A.Compose([turn, A.D4(), A.Letterbox((56, 64))])]),
        A.Chain(
            [A.Mosaic(80, reuse=False), A.Compose([A.RandomSizeCrop(48, 80), A.Resize((64, 64))])]
        ),
    ]
    return options[rng.integers(len(options))]


@each_seed(24, 2)
@pytest.mark.slow
def test_every_box_holds_its_shape_and_every_shape_has_its_box(seed, backend):
    rng = np.random.default_rng(seed)
    batch, sizes = scenes(rng, 8, 96, format=["xyxy", "xyxyxyxy"][seed % 2])
    got = jax.device_get(jax.jit(random_chain(rng))(jax.random.key(seed), batch, sizes))
    corners, seen = got["boxes"].to("xyxyxyxy").data, 0
    for i, row in np.ndindex(got["labels"].shape):
        mask, image = got["masks"].data[i, ..., row], got["image"][i, ..., 0]
        inner = scipy.ndimage.binary_erosion(mask, np.ones((7, 7)))
        assert (abs(image[inner] - STEP * got["labels"][i, row]) <= 1).all()
        seen += inner.any()
        if inner.sum() > 30:
            assert got["boxes"].valid[i, row]
        if got["boxes"].valid[i, row]:
            points, quad = np.argwhere(mask)[:, None, ::-1] + 0.5, corners[i, row].reshape(4, 2)
            edges = np.roll(quad, -1, 0) - quad
            inwards = ((points - quad) * edges[:, ::-1] * (-1, 1)).sum(-1) / np.hypot(*edges.T)
            assert (inwards > -2.5).all()
    assert seen >= 2


@pytest.mark.slow
def test_a_schedule_turns_the_mosaic_off_without_compiling_again(backend, rng):
    recipe = pickle.loads(
        pickle.dumps(A.recipes.yolo(32, mosaic=A.Variable("on"), mixup=A.Variable("on")))
    )
    (batch, sizes), traces = scenes(rng, 4), []

    @jax.jit
    def step(on):
        traces.append(on)
        return recipe(KEY, batch, sizes, variables={"on": on})

    early, late = step(1.0), step(0.0)
    assert (
        len(traces) == 1 and early["image"].dtype == np.float32 and early["labels"].shape == (4, 24)
    )
    assert early["boxes"].valid[:, 3:12].any() and not late["boxes"].valid[:, 3:].any()


def test_rt_detr_ends_as_a_plain_resize(rng):
    (batch, sizes), recipe = scenes(rng, 3), A.recipes.rt_detr(24, strong=A.Variable("strong"))
    flip = recipe.sample(KEY, batch, sizes, variables={"strong": 0})["steps"][2]["on"]
    got = recipe(KEY, batch, sizes, variables={"strong": 0})["image"]
    plain = A.Compose([A.Resize((24, 24))], dtype="float32")(None, batch["image"], sizes)
    np.testing.assert_allclose(
        got, np.where(flip[:, None, None, None], plain[:, :, ::-1], plain), atol=1e-5
    )


@pytest.mark.parametrize("axis_type", ["Auto", "Explicit"])
@pytest.mark.slow
def test_partners_stay_within_their_shard(axis_type, rng):
    types = (getattr(jax.sharding.AxisType, axis_type),)
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], ("batch",), types)
    chain, inputs = A.Chain([A.Mosaic(16), A.CopyPaste(), A.DetectionMixUp()]), scenes(rng, 8, 12)
    sharded = jax.device_put(inputs, jax.NamedSharding(mesh, jax.P("batch")))
    compiled = jax.jit(lambda *both: chain(jax.random.key(0), *both)).lower(*sharded).compile()
    assert not [
        x for x in ("all-gather", "all-to-all", "collective-permute") if x in compiled.as_text()
    ]
    got = compiled(*sharded)
    assert got["image"].sharding.spec[0] == "batch"
    assert set(np.unique(np.asarray(got["labels"])[:4])) == set(np.unique(inputs[0]["labels"][:4]))
    with pytest.raises(ValueError, match="each shard must have a multiple of 4, got 2"):
        chain(KEY, *jax.device_put(scenes(rng, 4, 12), jax.NamedSharding(mesh, jax.P("batch"))))


def first_rows(batch, count):
    return jax.tree.map(lambda x: x[:count], batch)


@pytest.mark.parametrize(
    ("op", "edit", "words"),
    [
        (A.Mosaic(8), lambda x: first_rows(x, 3), "at least 4 images, got 3"),
        (A.Mosaic(8, reuse=False), lambda x: first_rows(x, 6), "a multiple of 4 images, got 6"),
        (A.Mosaic(8), lambda x: x["image"], "with a dict such as"),
        (
            A.Mosaic(8),
            lambda x: {**x, "labels": x["labels"][:, :2]},
            r"'labels' must have a row.*\(8, 3",
        ),
        (
            A.Mosaic(8),
            lambda x: {**x, "crowd": x["labels"]},
            "'crowd' seems to have a row.*per_item",
        ),
        (A.Mosaic(8, per_item=["area"]), dict, "per_item has 'area'"),
        (A.Mosaic(8), lambda x: {**x, "classes": [[1, 2, 3]] * 8}, "'classes' seems to have a row"),
        (A.Mosaic(8), lambda x: {**x, "names": [[], ["a", "b"]] * 4}, "'names' lists strings"),
        (A.Mosaic(8), lambda x: {**x, "labels": [np.array(["a"])] * 8}, "'labels' lists.*into ids"),
        (
            A.Mosaic(8, per_item=["area"]),
            lambda x: {**x, "area": x["labels"]},
            "'labels' has a row for each object, so add it",
        ),
        (
            A.Mosaic(8),
            lambda x: {**x, "loose": A.Keypoints(np.ones((8, 5, 2))), "kind": np.ones((8, 5))},
            "'kind' seems to have a row",
        ),
        (A.Mosaic(8, fill=114), dict, "fill.*255"),
        (A.Mosaic(8), lambda x: {**x, "boxes": x["boxes"].data}, "Mosaic: 'boxes' has no wrapper"),
        (A.Mosaic(8), lambda x: {**x, "masks": A.Mask(x["masks"].data[..., :2])}, "needs 3, got 2"),
        (A.CopyPaste(), lambda x: {"image": x["image"]}, "needs instance masks"),
        (
            A.DetectionMixUp(),
            lambda x: {**x, "sky": A.Mask(x["image"][..., 0])},
            "two values of a Mask",
        ),
    ],
)
def test_mistakes(op, edit, words, rng):
    with pytest.raises((TypeError, ValueError), match=words):
        op(KEY, edit({name: x for name, x in scenes(rng, 8)[0].items() if name != "source_size"}))


def test_strings_about_whole_images_pass_through(rng):
    batch, sizes = scenes(rng, 8)
    batch |= {"path": ["a.jpg"] * 8, "record": [("a.jpg", 1, 2)] * 8}
    assert A.Mosaic(8)(KEY, batch, sizes)["record"] == batch["record"]
    batch["captions"] = [["a dog", "a brown dog"]] * 8
    assert A.Mosaic(8, per_item=["labels"])(KEY, batch, sizes)["captions"] == batch["captions"]


@pytest.mark.parametrize("op", [A.Mosaic(8), A.Compose([A.RandomResizedCrop(8)])])
def test_a_padded_batch_without_its_sizes_is_refused(op):
    images = np.ones((4, 20, 30, 3), np.uint8)
    images[:2, 10:] = 0  # These don't show where their padding begins.
    batch, _ = A.collate([{"image": x} for x in images], 24)
    for call in (op, op.sample):
        with pytest.raises(ValueError, match="padded, so pass their sizes"):
            call(KEY, batch)
    with pytest.raises(ValueError, match="padded, so pass their sizes"):
        op(KEY, jax.device_put(batch))
    op.sample(KEY, {**batch, "image": batch["image"] + 1})


@pytest.mark.parametrize("part", [A.DetectionMixUp(), A.Compose([A.RandomHorizontalFlip(0)])])
def test_a_chain_does_not_take_a_black_letterbox_for_padding(part):
    batch, sizes = A.collate([{"image": np.full((4, 8, 3), 200, np.uint8)}] * 2, 8)
    letterbox = A.Compose([A.Letterbox(8, fill=0, center=False)])
    got = A.Chain([letterbox, part])(KEY, batch, sizes)
    np.testing.assert_array_equal(got["image"], batch["image"])


def test_a_mosaic_is_no_step_and_a_step_no_part():
    with pytest.raises(TypeError, match=r"Chain\(\[Mosaic"):
        A.Compose([A.Mosaic(8)])
    with pytest.raises(TypeError, match="Put single steps in a Compose"):
        A.Chain([A.Mosaic(8), A.RandomInvert()])


def test_chains_in_a_chain_stand_for_their_parts():
    last, yolo = A.Compose([A.Normalize(0.5, 0.5)]), A.recipes.yolo(16)
    assert A.Chain([yolo, last]) == A.Chain([*yolo.parts, last])
