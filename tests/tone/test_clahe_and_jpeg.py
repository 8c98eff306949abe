"""clahe and jpeg_round_trip, beyond the contract."""

import jax
import numpy as np
import pytest
import skimage.data

import jaxops
from jaxops._src.tone.clahe import _levels_per_pixel
from tests.oracles import tone as oracle
from tests.support.common import assert_close, on_gpu, random_image, x64_for

QUALITIES = np.array([1, 10, 49, 50, 75, 100])


def pictures(rng, shape):
    """A photo, noise, and noise of only black and white, twice each."""
    photo = np.tile(skimage.data.astronaut(), 2)[: shape[0], 100:][:, : shape[1], : shape[2]]
    noise = random_image(rng, shape, "uint8")
    return np.stack([photo, noise, noise // 128 * 255] * 2)


@pytest.mark.parametrize(
    "shape",
    [
        (33, 47, 3),
        (6, 4, 3),
        (9, 20, 2),
        *map(on_gpu, [(1, 1, 3), (5, 5, 3), (18, 300, 3), (224, 224, 3), (40, 257, 1), (7, 9, 4)]),
    ],
    ids=str,
)
def test_jpeg_equals_pillow(shape, backend, rng):
    images = pictures(rng, shape)
    for qualities in (QUALITIES, np.roll(QUALITIES, 1), np.roll(QUALITIES, 2)):
        expected = oracle.jpeg_round_trip(images / 255, qualities) * 255
        np.testing.assert_array_equal(jaxops.jpeg_round_trip(images, qualities), expected.round())


@pytest.mark.parametrize(
    ("shape", "grid"),
    [
        ((40, 64, 1), (8, 4)),
        ((5, 3, 2), (8, 8)),  # A tile is one pixel.
        on_gpu((1, 1, 1), (256, 3)),
        on_gpu((40, 67, 4), (8, 4)),
        on_gpu((300, 200, 1), (1, 1)),
        on_gpu((131, 270, 2), (3, 2)),
        on_gpu((260, 290, 5), (32, 25)),  # A block takes several tiles.
    ],
    ids=str,
)
def test_clahe_of_each_channel(shape, grid, backend, rng):
    images, limits = pictures(rng, shape), np.float32([4, 0, 1, 40, 1e-9, 1e30])
    expected = 255 * oracle.clahe(images / 255, limits, grid)
    assert_close(jaxops.clahe(images, limits, grid), expected, tolerance=6e-4)


def test_a_traced_tile_area_rounds_as_a_static_one(backend):
    areas = np.float32([*range(1, 5000), 2**20 + 1, 3 * 2**26 + 16])
    np.testing.assert_array_equal(jax.jit(_levels_per_pixel)(areas), 255 / areas)


@pytest.mark.gpu
@pytest.mark.parametrize("op", [jaxops.clahe, jaxops.jpeg_round_trip])
def test_a_large_batch_gets_what_a_small_one_does(op, backend, rng):
    images = pictures(rng, (70, 97, 3))
    many = op(np.concatenate([images] * 201), 9)
    np.testing.assert_array_equal(many, np.concatenate([op(images, 9)] * 201))


@pytest.mark.parametrize("dtype", ["float32", *map(on_gpu, ["float16", "bfloat16", "float64"])])
@pytest.mark.parametrize("op", [jaxops.clahe, jaxops.jpeg_round_trip])
def test_floats_in_planes_get_the_same_levels_on_any_backend(op, dtype, backend, rng):
    image = pictures(rng, (21, 35, 3))[0] // 2  # bfloat16 holds those
    with jax.default_device(jax.devices("cpu")[0]), jaxops.use_backend("jnp"):
        expected = np.asarray(op(image, 7))
    with x64_for(dtype):
        planes = jax.numpy.asarray(np.moveaxis(image / 255, -1, 0), dtype)
        assert_close(np.moveaxis(op(planes, 7, channel_axis=-3), 0, -1), expected / 255)


@pytest.mark.parametrize(
    ("op", "meant"), [(jaxops.clahe, [0, 0, 0, 0]), (jaxops.jpeg_round_trip, [1, 1, 100, 1])]
)
def test_wild_traced_amounts_and_the_gradient(op, meant, backend, rng):
    images, wild = random_image(rng, (4, 9, 9, 1)), np.float32([np.nan, -np.inf, np.inf, -3])
    got, pull = jax.vjp(jax.jit(op), images, wild)
    np.testing.assert_array_equal(got, op(images, meant))
    of_images, of_amounts = pull(images)
    np.testing.assert_array_equal(of_images, images)
    assert not of_amounts.any()
