"""What users of a release may have stored still opens. Never rewrite a file of tests/data/0.1."""

import pickle
from functools import partial
from pathlib import Path

import flax.serialization
import jax
import numpy as np
import optax
import pytest
from jax.sharding import Mesh, NamedSharding

from jaxops import augment as A
from jaxops import compression as C
from tests import record
from tests.cases import CASES
from tests.cases.augment import standard_view
from tests.cases.compression import formats
from tests.support import kernel_calls

STORED = Path(__file__).parent / "data" / "0.1"
VALUES = np.float32([0.1, -0.3, 0.5, -0.7, 0.9] * 4)
IMAGES = np.uint8(np.arange(6 * 3 * 12 * 14).reshape(6, 3, 12, 14) ** 2 % 251)
MESH = Mesh(jax.devices("cpu")[:2], ("workers",))
CODECS = {"dense": None, "bitmap": C.Bitmap(), "threshold": C.Threshold(0.25)}
EVERY_STEP = A.Compose(
    [
        A.Resize(11, "bicubic", max_size=12),
        A.CenterCrop(10),
        A.RandomCrop(9, 1, fill=0.5),
        A.RandomVerticalFlip(),
        standard_view(6, 3),
    ],
    dtype="float32",
    channel_axis=-3,
)
PIPELINES, EXPORTS = (
    pickle.loads((STORED / f"{name}.pickle").read_bytes()) for name in ("pipelines", "exports")
)
# Ops that 0.1 didn't have, so it exported no program of theirs.
LATER_TARGETS = {
    f"jaxops_{name}"
    for name in (
        "warp",
        "one_hot_cross_entropy",
        "equalize",
        "autocontrast",
        "adjust_sharpness",
        "mix",
        "remap",
        "augment_views",
    )
}


@pytest.mark.parametrize("form", formats(capacity=14), ids=lambda form: form.name)
def test_a_message(form, backend):
    message = np.load(STORED / f"{form.name}_message.npy")
    np.testing.assert_array_equal(form.encode(VALUES, 0.5).message, message)
    sent = [0, -0.25 if form.name == "bitmap" else 0, 0.5, -0.5, 0.5]
    assert form.decode(message, np.zeros_like(VALUES)).tolist() == sent * 4


def test_a_pickled_pipeline_and_its_parameters(backend):
    view, params, augmented = pickle.loads((STORED / "pipeline.pickle").read_bytes())
    assert view == EVERY_STEP
    jax.tree.map(
        np.testing.assert_array_equal, view.sample(jax.random.key(0), IMAGES.shape), params
    )
    np.testing.assert_allclose(view.apply(params, IMAGES), augmented, atol=1e-4)


@pytest.mark.parametrize("name", PIPELINES)
def test_a_key_draws_what_it_drew(name):
    view, partitionable, params, _ = PIPELINES[name]
    with jax.threefry_partitionable(partitionable):
        drawn = view.sample(record.KEY, record.IMAGES.shape, params["sizes"])
    jax.tree.map(partial(np.testing.assert_array_equal, strict=True), jax.device_get(drawn), params)


@pytest.mark.parametrize("name", PIPELINES)
def test_stored_parameters_give_what_they_gave(name, backend):
    view, partitionable, params, augmented = PIPELINES[name]
    with jax.threefry_partitionable(partitionable):
        np.testing.assert_allclose(view.apply(params, record.IMAGES), augmented, atol=1e-4)


@pytest.mark.parametrize("platform", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", EXPORTS)
def test_an_exported_program(name, platform):
    stored = EXPORTS[name]
    exported = jax.export.deserialize(bytearray(stored[platform]))
    with jax.default_device(jax.devices(platform)[0]):
        results = jax.tree.leaves(exported.call(*stored["arguments"]))
    for got, expected in zip(results, stored["results"], strict=True):
        assert got.dtype == expected.dtype
        atol = {"uint8": 1, "float16": 2e-3, "float32": 1e-4}.get(got.dtype.name, 0)
        np.testing.assert_allclose(np.float64(got), np.float64(expected), rtol=0, atol=atol)


def test_every_target_has_an_exported_program():
    programs = (jax.export.deserialize(bytearray(each["cuda"])) for each in EXPORTS.values())
    stored = {target for program in programs for target in kernel_calls(program.mlir_module())}
    targets = {case.target for case in CASES} | {"jaxops_hue_jvp", "jaxops_hue_vjp"}
    assert stored == targets - LATER_TARGETS


def training(codec):
    dp = C.DataParallel(optax.adam(0.1), codec, MESH)
    step = jax.jit(dp.train_step(lambda params, batch: ((params - batch) ** 2).mean()))
    return dp, lambda *carried: step(*carried, np.stack([VALUES, 1 + VALUES[::-1]]))[:2]


@pytest.mark.parametrize(("name", "codec"), CODECS.items())
def test_a_training_state(name, codec):
    """The file holds parameters and state after three steps, and the parameters after six."""
    dp, step = training(codec)
    stored = (STORED / f"training_{name}.msgpack").read_bytes()
    params, state, later = flax.serialization.from_bytes((VALUES, dp.init(VALUES), VALUES), stored)
    state = jax.device_put(state, NamedSharding(MESH, dp.state_spec))
    for _ in range(3):
        params, state = jax.block_until_ready(step(params, state))
    np.testing.assert_allclose(params, later, atol=1e-5)
