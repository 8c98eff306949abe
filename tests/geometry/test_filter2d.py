"""filter2d and the Filter step, against SciPy."""

import jax
import numpy as np
import pytest

import jaxops
from jaxops import augment as A
from tests.oracles import geometry as oracle
from tests.oracles.color import on_stored
from tests.support.common import assert_close, on_gpu, random_image, x64_for
from tests.support.pipelines import KEY, check, check_gradients, drawn, kernel_of, on_every_branch

MODES = ["constant", "edge", "reflect", "symmetric"]
FORMATS = [("uint8", 3, -1), ("float32", 3, -3), ("float64", 2, -1), ("float32", 1, -1)]
FORMATS += [("bfloat16", 13, -1), ("uint8", 4, -1), ("float16", 5, -3)]
SIZES = [((3, 5), (20, 300)), ((33, 33), (5, 7)), ((1, 1), (9, 40)), ((1, 9), (70, 33))]
SIZES += [((17, 1), (1, 1)), ((35, 3), (12, 9)), ((7, 31), (41, 530))]


@pytest.mark.parametrize(
    ("sides", "size", "form", "mode"),
    [
        (pytest.param if i == j < 4 else on_gpu)(*sizes, form, MODES[(i + 2 * j + j // 2) % 4])
        for i, sizes in enumerate(SIZES)
        for j, form in enumerate(FORMATS)
    ],
    ids=str,
)
def test_any_kernel_on_any_image(sides, size, form, mode, backend, rng):
    dtype, channels, axis = form
    images = np.moveaxis(random_image(rng, (3, *size, channels), dtype), -1, axis)
    kernels = np.float32(rng.uniform(-1, 3, (3, *sides)) / np.prod(sides))
    with x64_for(dtype):
        got = jaxops.filter2d(images, kernels, padding_mode=mode, channel_axis=axis)
    assert got.dtype == images.dtype
    expected = on_stored(lambda x, k: oracle.filter2d(x, k, mode), axis)(images, kernels)
    assert_close(got, expected, tolerance=4e-6)


@pytest.mark.gpu
@pytest.mark.parametrize(("channels", "axis"), [(3, -1), (1, -1), (5, -1), (2, -3)])
@pytest.mark.parametrize("sides", [(7, 7), (33, 31), (1, 9), (19, 3)], ids=str)
def test_kernels_that_are_mostly_zero(sides, channels, axis, backend, rng):
    counts = np.array([0, 1, 4, 23, 24, 25, 33, 34])
    images = np.moveaxis(random_image(rng, (len(counts), 43, 270, channels), "uint8"), -1, axis)
    is_kept = rng.permuted(np.arange(np.prod(sides)) < counts[:, None], axis=1)
    kernels = np.float32(is_kept * rng.uniform(-1, 3, is_kept.shape) / (counts[:, None] + 1))
    kernels = kernels.reshape(-1, *sides)
    expected = on_stored(lambda x, k: oracle.filter2d(x, k, "reflect"), axis)(images, kernels)
    got = jaxops.filter2d(images, kernels, padding_mode="reflect", channel_axis=axis)
    assert_close(got, expected, tolerance=4e-6)


def test_the_kernel_is_not_flipped_and_a_nan_reaches_only_its_neighbours(backend):
    image = np.zeros((9, 40, 1), np.float32)
    image[4, 3], image[4, 30] = 1, np.nan
    got = np.asarray(jaxops.filter2d(image, [[1, 2, 3]]))[..., 0]
    np.testing.assert_array_equal(got[4, 2:5], [3, 2, 1])
    assert np.argwhere(np.isnan(got)).tolist() == [[4, 29], [4, 30], [4, 31]]


def test_a_filter_shares_its_stage_but_not_with_a_flip_after_it():
    def stages(*steps):
        return len(A.Compose(steps).explain((32, 32, 3)).splitlines())

    some, other, flip = A.Filter(kernel_of(3, 5)), A.Filter(kernel_of(3, 3)), A.RandomVerticalFlip()
    assert stages(A.RandomResizedCrop(9), flip, A.RandomApply([some]), A.Normalize(0, 1)) == 1
    assert stages(A.RandomChoice([some, some, A.RandomRotation(9)])) == 1
    assert stages(some, flip) == stages(A.RandomChoice([some, other])) == 2
    assert stages(A.RandomChoice([some, A.GaussianBlur(3)])) == 2


def test_the_step_and_its_gradient(backend, rng):
    some = A.RandomApply([A.Filter(kernel_of(5, 3))])
    view = A.Compose([A.RandomResizedCrop((19, 37)), some, A.Normalize(0.5, 2)])
    images = random_image(rng, (4, 30, 40, 3))
    params = on_every_branch(drawn(view, images), rng)
    check(view, images, params=params)
    check_gradients(view, images, params, rng)


@pytest.mark.parametrize("shape", [(4, 3), (35, 1), (3,), (1, 3, 3)], ids=str)
def test_the_step_refuses_a_kernel_of_another_shape(shape):
    view = A.Compose([A.Filter(lambda key: np.ones(shape))])
    with pytest.raises(ValueError, match=rf"Filter: .*{shape[0]}"):
        jax.eval_shape(view, KEY, np.zeros((8, 8, 3), np.uint8))
