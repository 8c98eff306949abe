"""The band kernel and shrinking, at the limits of each of their paths."""

import jax
import numpy as np
import pytest

import jaxops
from jaxops import augment as A
from tests.augment.stage.test_paths import (
    H_FLIP,
    JITTER,
    NORMALIZE,
    RGB_AND_GREY,
    SOLARIZE,
    V_FLIP,
    name_of,
    prepared,
    run,
)
from tests.support.pipelines import TOLERANCE, check

pytestmark = pytest.mark.gpu
BYTES = [form for form in RGB_AND_GREY if form[0] == "uint8"]
MAYBE_BLUR = A.RandomApply([A.GaussianBlur(23, (0.1, 2))])
COLORS = [A.RandomApply([JITTER]), MAYBE_BLUR, SOLARIZE, NORMALIZE]


@pytest.mark.parametrize("form", BYTES, ids=name_of)
@pytest.mark.parametrize(
    ("interpolation", "antialias", "sides"),
    [
        ("bilinear", True, (60, 105)),
        ("bilinear", True, (120, 210)),
        ("bilinear", False, (200, 333)),
        ("bilinear", True, (200, 350)),
        ("bicubic", True, (60, 105)),
        ("bicubic", True, (100, 175)),
        ("bicubic", False, (7, 6)),
    ],
)
def test_every_number_of_taps(interpolation, antialias, sides, form, backend, rng):
    crop = A.RandomResizedCrop((40, 70), (0.2, 1), (1.5, 2), interpolation, antialias)
    for last in (COLORS, [A.RandomApply([JITTER]), A.RandomErasing(), NORMALIZE]):
        run([V_FLIP, crop, H_FLIP, V_FLIP, *last], form, sides, rng, batch=16)


@pytest.mark.parametrize("stencil", [A.MotionBlur(9), A.MedianBlur(9), A.GaussianBlur(29, 4)])
@pytest.mark.parametrize(
    ("interpolation", "sides"),
    [("bilinear", (30, 250)), ("bilinear", (110, 800)), ("bicubic", (5, 7))],
)
def test_few_taps_into_a_ring(interpolation, sides, stencil, backend, rng):
    crop = A.RandomResizedCrop((40, 270), (0.2, 1), (5, 9), interpolation)
    run([V_FLIP, crop, H_FLIP, stencil, NORMALIZE], BYTES[0], sides, rng, batch=16)


@pytest.mark.parametrize("form", BYTES, ids=name_of)
@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "symmetric"])
@pytest.mark.parametrize("resizes", [False, True], ids=["cropped", "resized"])
def test_padding(resizes, mode, form, backend, rng):
    crop = A.RandomCrop((45, 50), padding=(21, 30), fill=0.3, padding_mode=mode)
    run([*[A.Resize((25, 33))] * resizes, V_FLIP, crop, *COLORS], form, (29, 41), rng)


@pytest.mark.parametrize("form", BYTES, ids=name_of)
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest-exact"])
def test_boxes_that_reach_outside_the_image(interpolation, form, backend, rng):
    crop = A.RandomResizedCrop((27, 35), interpolation=interpolation)
    view, images, params = prepared([crop, V_FLIP, *COLORS], form, (30, 40), rng)
    params["steps"][0]["box"][:] = [
        (-5, -7, 30, 40),
        (10, 20, 30, 40),
        (-40, -50, 120, 150),
        (-100, 3, 400, 9),
        (50, 50, 10, 10),
        (3, 4, 0, 5),
        (29, 39, 1, 1),
        (0, 0, 27, 35),
    ]
    check(view, images, params=params)


@pytest.mark.parametrize("form", RGB_AND_GREY, ids=name_of)
@pytest.mark.parametrize(
    "size", [(12, 24), (5, 25), (13, 25), (37, 256), (19, 257), (300, 33), (9, 700)]
)
def test_every_reach_of_a_blur(size, form, backend, rng):
    steps = [JITTER, A.GaussianBlur((23, 15), (0.1, 2)), SOLARIZE]
    view, images, params = prepared(steps, form, size, rng, batch=13)
    params["steps"][1]["sigma"][:] = (np.arange(13) + 0.5) / 5.8
    check(view, images, params=params)


@pytest.mark.parametrize("form", [BYTES[0], BYTES[-1]], ids=name_of)
def test_wide_blurs_that_go_first_in_a_large_batch(form, backend, rng):
    steps = [A.RandomResizedCrop((8, 26)), *COLORS, ERASING]
    view, images, params = prepared(steps, form, (9, 28), rng, batch=32)
    expected = check(view, images, params=params)
    many = jax.tree.map(lambda x: np.concatenate([x] * 200), (params, images))
    np.testing.assert_array_equal(jax.jit(view.apply)(*many), np.concatenate([expected] * 200))


@pytest.mark.parametrize("size", [(60, 90), (17, 25), (4, 70), (1, 1)], ids=str)
@pytest.mark.parametrize("least", [30, 9])
def test_a_size_smaller_than_its_step_would_draw(least, size, backend, rng):
    steps = [A.RandomResize(least, 80), A.FixedSizeCrop((24, 40)), NORMALIZE]
    view, images, params = prepared(steps, BYTES[0], (60, 90), rng)
    params["steps"][0]["size"][:] = size
    check(view, images, params=params)


@pytest.mark.parametrize("form", BYTES[:2], ids=name_of)
@pytest.mark.parametrize("sides", [(189, 608), (600, 603), (400, 368)], ids=str)
@pytest.mark.parametrize(
    "then",
    [[NORMALIZE], COLORS, [A.Pad(9, 0.5), A.RandomRotation(20, "bilinear")]],
    ids=["plain", "intermediate", "warp"],
)
@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_shrinking_on_the_tensor_cores(interpolation, then, sides, form, backend, rng):
    crop = A.RandomResizedCrop((70, 67), interpolation=interpolation)
    view, images, params = prepared([V_FLIP, H_FLIP, crop, V_FLIP, *then], form, sides, rng)
    whole = 0, 0, *sides
    params["steps"][2]["box"][[0, 1, 2, 3, -1]] = [
        whole,
        (-20, 300, 150, 500),
        (-200, -700, 600, 2000),
        (7, 1, 10, 360),
        whole,
    ]
    check(view, images, params=params)


@pytest.mark.parametrize("form", BYTES[:2], ids=name_of)
@pytest.mark.parametrize("scale", [(0.1, 0.4), (0.4, 3)], ids=str)
def test_tall_bands_that_keep_their_rows_or_take_turns(scale, form, backend, rng):
    """Only a large batch has bands of more than a patch."""
    steps = [A.ScaleJitter(96, scale), A.FixedSizeCrop((125, 40), 0.3), V_FLIP, NORMALIZE]
    view, images, params = prepared(steps, form, (100, 60), rng)
    expected = check(view, images, params=params)
    many = jax.tree.map(lambda x: np.concatenate([x] * 1024), (params, images))
    np.testing.assert_array_equal(jax.jit(view.apply)(*many)[-len(images) :], expected)


RESULTS = ["float32", "bfloat16", "float16", "uint8"]
STREAMED = {
    "result": [],
    "resized once": [A.RandomApply([JITTER])],
    "warp": [A.RandomRotation(20, "bilinear")],
    "policy": [A.TrivialAugmentWide()],
}


@pytest.mark.parametrize("axis", [-1, -3])
@pytest.mark.parametrize("mode", ["constant", "reflect"])
@pytest.mark.parametrize(
    ("then", "result"),
    [*(("result", x) for x in RESULTS), *((x, "float32") for x in [*STREAMED][1:])],
)
def test_rows_that_are_streamed(then, result, mode, axis, backend, rng):
    """With every number of taps, boxes outside the image, and padding that is most of it."""
    crop = A.RandomResizedCrop((21, 60), interpolation="bicubic")
    steps = [
        V_FLIP,
        crop,
        A.Pad((3, 9, 5, 20), (0.2, 0.5, 1), mode),
        H_FLIP,
        V_FLIP,
        *STREAMED[then],
    ]
    steps += [A.RandomApply([NORMALIZE], 0.7)] * (result != "uint8")
    form = "uint8", 3, axis, result, None
    view, images, params = prepared(steps, form, (50, 150), rng, batch=16)
    with jaxops.use_backend("cuda"):
        assert "stream" in view.explain(images.shape)
    boxes = [(0, 1, 5 * k, 15 * k - 1) for k in range(1, 11)]
    boxes += [(-5, -7, 30, 40), (-40, -50, 220, 500), (60, 50, 10, 10), (3, 4, 0, 5)]
    params["steps"][1]["box"][: len(boxes)] = boxes
    if then == "policy":
        params["steps"][5]["op"][:] = 0  # the identity, so that a tie is off by just one level
    check(view, images, params=params, tolerance=TOLERANCE + (then == "policy") / 255)


LINES, BRIGHTNESS = A.RandomBrightnessContrast(0.6, 1, p=0.8), A.ColorJitter(0.9)
HOLES = A.CoarseDropout((1, 4), (0.1, 0.7), (0.1, 0.7), 0.4, p=0.8)
ERASING = A.RandomErasing(0.8, value="random")


@pytest.mark.parametrize(
    ("steps", "axis", "result"),
    [
        ([LINES, NORMALIZE], -1, "bfloat16"),
        ([BRIGHTNESS, LINES, A.RandomChoice([LINES, A.Normalize(0.2, 0.3)])], -3, "float32"),
        ([HOLES, LINES, A.RandomApply([NORMALIZE]), ERASING], -1, "float32"),
        ([ERASING, HOLES, NORMALIZE], -3, "float16"),
        ([LINES, HOLES], -1, "uint8"),
        ([HOLES, A.RandomPosterize(8), A.RandomPosterize(3)], -1, "uint8"),
    ],
)
@pytest.mark.parametrize("padding", [0, (2, 30)], ids=str)
def test_point_ops_on_rows_that_are_streamed(padding, steps, axis, result, backend, rng):
    rounds = isinstance(steps[-1], A.RandomPosterize)
    steps = [A.RandomResizedCrop((43, 72)), A.Pad(padding, 0.4), *steps]
    view, images, params = prepared(steps, ("uint8", 3, axis, result, None), (50, 90), rng, 16)
    if rounds:  # A resized value may lie on a tie.
        params["steps"][0]["box"][:] = 2, 5, 43, 72
    with jaxops.use_backend("cuda"):
        assert "stream" in view.explain(images.shape)
    expected = check(view, images, params=params)
    many = jax.tree.map(lambda x: np.concatenate([x] * 256), (params, images))
    np.testing.assert_array_equal(jax.jit(view.apply)(*many)[-len(images) :], expected)


@pytest.mark.parametrize("form", RGB_AND_GREY[:4], ids=name_of)
@pytest.mark.parametrize("slides", [False, True])
@pytest.mark.parametrize("size", [(21, 45), (11, 268)], ids=str)
def test_point_ops_that_know_their_place_after_a_blur(size, slides, form, backend, rng):
    noise, first = A.GaussianNoise(sigma=0.05), [A.RandomResizedCrop(size)] * slides
    run([*first, A.GaussianBlur(7, (0.5, 2)), HOLES, noise, NORMALIZE, ERASING], form, size, rng)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "between",
    [[], [A.GaussianBlur(3, 1)], [A.RandomRotation(20, "bilinear")]],
    ids=["nothing", "blur", "warp"],
)
def test_no_clip_hides_a_nan_whatever_comes_before_it(between, channels, backend, rng):
    steps = [BRIGHTNESS, LINES, SOLARIZE, LINES, *between, BRIGHTNESS, A.RandomGamma(), LINES]
    view, images, params = prepared(steps, ("float32", channels, -1, None, None), (20, 70), rng)
    images[:, 9, 31, 0] = np.nan
    with jaxops.use_backend("jnp"):
        expected = np.asarray(jax.jit(view.apply)(params, images))
    assert np.isnan(expected).any((1, 2, 3)).sum() > len(images) / 2
    np.testing.assert_allclose(jax.jit(view.apply)(params, images), expected, atol=1e-3)
