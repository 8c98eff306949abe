"""median_blur, beyond the contract."""

import jax
import numpy as np
import pytest

import jaxops
from tests.oracles import geometry as oracle
from tests.support.common import on_gpu, random_image, x64_for


@pytest.mark.parametrize(
    ("side", "shape", "dtype", "axis"),
    [
        (1, (4, 5, 2), "bfloat16", -1),
        (5, (2, 19, 70, 3), "uint8", -1),
        (7, (3, 2, 1), "float16", -3),
        (9, (12, 40, 2), "float32", -1),
        *(
            on_gpu(side, shape, dtype, axis)
            for side in (3, 5, 7, 9, 11, 33)
            for shape, dtype, axis in [
                ((1, 1, 3), "uint8", -1),
                ((45, 300, 3), "uint8", -3),
                ((2, 37, 50, 3), "float32", -1),
                ((20, 130, 5), "uint8", -1),
                ((9, 270, 2), "float64", -3),
            ]
        ),
        on_gpu(35, (9, 8, 1), "uint8", -1),
    ],
    ids=str,
)
def test_it_is_exact(side, shape, dtype, axis, backend, rng):
    image = random_image(rng, shape, dtype)
    with x64_for(dtype):
        got = jaxops.median_blur(np.moveaxis(image, -1, axis), side, channel_axis=axis)
    assert got.dtype == image.dtype
    expected = oracle.median_blur(np.float64(image), side)
    np.testing.assert_array_equal(np.moveaxis(np.float64(got), axis, -1), expected)


@pytest.mark.parametrize("side", [3, 9, *map(on_gpu, [5, 7, 11])])
def test_negatives_and_infinities_sort_and_nan_spreads(side, backend, rng):
    image = np.float32(rng.normal(size=(20, 30, 1)) * 10.0 ** rng.integers(-30, 30, (20, 30, 1)))
    image[:6, :6], image[-6:, :6], image[10, 20] = np.inf, -np.inf, np.nan
    np.testing.assert_array_equal(jaxops.median_blur(image, side), oracle.median_blur(image, side))


def test_pixels_that_tie_share_the_gradient(backend):
    image = np.float32([[0, 5, 1], [5, 9, 0], [8, 5, 7]])[..., None]
    gradient = jax.grad(lambda x: jaxops.median_blur(x, 3)[1, 1, 0])(image)
    np.testing.assert_allclose(gradient, (image == 5) / 3)
