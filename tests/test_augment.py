"""Pipelines: their values against the step-by-step oracle, their plans, and their contract."""

import dataclasses
import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding

import jaxops
from jaxops import augment as A
from tests.cases.augment import MEAN, STD, standard_view
from tests.oracles import augment as oracle
from tests.sharded import COLLECTIVES
from tests.support import assert_close, random_image

KEY = jax.random.key(0)
TOLERANCE = 1e-5  # on the 0..1 scale


def check(view, images, sizes=None, params=None, tolerance=TOLERANCE):
    params = params or view.sample(KEY, images.shape, sizes)
    got, expected = view.apply(params, images), oracle.apply(view, params, images)
    assert_close(
        got, expected.clip(0, 1) * 255 if got.dtype == np.uint8 else expected, tolerance=tolerance
    )
    return got


def add_noise(key, image):
    return image + 0.1 * jax.random.uniform(key, image.shape)


def random_step(rng, size, channels, keeps_size=False):
    """A step, and the size that it leaves. Solarize is not continuous, so it has its own tests."""
    new = size if keeps_size else tuple(rng.integers(1, 70, 2).tolist())
    smaller = (
        size if keeps_size else tuple(rng.integers(np.add(size, 1) // 2, np.add(size, 1)).tolist())
    )
    how = {
        "interpolation": rng.choice(["bilinear", "bicubic", "nearest-exact"]).item(),
        "antialias": rng.random() < 0.6,
    }
    padding = {
        "padding": rng.integers(0, 9, 4),
        "fill": rng.random(rng.choice([1, channels])),
        "padding_mode": rng.choice(["constant", "constant", "edge", "reflect", "symmetric"]).item(),
    }
    steps = [
        (A.RandomResizedCrop(new, (0.3, 1), **how), new),
        (A.Resize(new, **how), new),
        (A.CenterCrop(new), new),
        (A.CenterCrop(smaller), smaller),
        (A.RandomCrop(smaller), smaller),
        (A.RandomCrop(new, pad_if_needed=True, **padding), new),
    ]
    keeping = [
        A.RandomHorizontalFlip(),
        A.RandomVerticalFlip(),
        A.GaussianBlur(rng.choice([1, 3, 9, 23, 35], 2)),
        A.Normalize(rng.random(channels) / 4, 1 + rng.random(channels)),
        add_noise,
    ]
    if channels in (1, 3):
        amounts = [0.4 * (rng.random() < 0.7) for _ in range(4)]
        keeping += [
            A.ColorJitter(*amounts),
            A.ColorJitter(*amounts[:2], 0, 0.1, "tf"),
            A.RandomGrayscale(0.3),
        ]
    if not keeps_size:
        inner = [[random_step(rng, size, channels, True)[0] for _ in range(2)] for _ in range(3)]
        keeping += [A.RandomApply(inner[0]), A.RandomApply(inner[1]), A.Compose(inner[2])]
    steps += [(step, size) for step in keeping]
    return steps[rng.integers(len(steps))]


def random_pipeline(seed):
    rng = np.random.default_rng(seed)
    size, channels = tuple(rng.integers(1, 70, 2).tolist()), rng.choice([3, 3, 3, 1, 4])
    axis, dtype = rng.choice([-1, -3]), rng.choice(["uint8", "uint8", "float32", "bfloat16"])
    images = np.moveaxis(random_image(rng, (5, *size, channels), dtype), -1, axis)
    steps = []
    for _ in range(rng.integers(2, 7)):
        step, size = random_step(rng, size, channels)
        steps.append(step)
    result = rng.choice(["float32", "float32", "float16"])
    return A.Compose(steps, dtype=result, channel_axis=axis), images


@pytest.mark.parametrize("seed", range(150 if jax.default_backend() == "gpu" else 25))
def test_random_pipelines_equal_their_steps_one_by_one(seed, backend):
    if backend == "jnp" and seed >= 25:
        pytest.skip("the further seeds are for the kernels")
    check(*random_pipeline(seed))


@pytest.mark.parametrize(("channel_axis", "dtype"), [(-1, "bfloat16"), (1, "float32")])
def test_the_standard_view(channel_axis, dtype, backend, rng):
    view = standard_view(dtype=dtype, channel_axis=channel_axis)
    images = np.moveaxis(random_image(rng, (12, 256, 256, 3), "uint8"), -1, channel_axis)
    params = view.sample(KEY, images.shape)
    params["steps"][5]["on"] = np.zeros(12, bool)  # Solarize would turn rounding into a jump.
    assert check(view, images, params=params, tolerance=TOLERANCE / min(STD)).dtype == dtype


def test_solarize_is_exact_on_levels_and_runs_on_either_side_of_a_blur(backend, rng):
    levels = np.arange(256, dtype=np.uint8).reshape(1, 16, 16, 1)
    got = A.Compose([A.RandomSolarize(128 / 255, p=1)])(KEY, levels)
    np.testing.assert_array_equal(got, np.where(levels >= 128, 255 - levels, levels))
    view = A.Compose([A.RandomSolarize(0.7), A.GaussianBlur(5), A.RandomSolarize(0.3)])
    check(view, random_image(rng, (8, 9, 10, 4), "uint8"))


@pytest.mark.parametrize(
    "steps",
    [
        [A.RandomResizedCrop((9, 12), interpolation="bicubic"), A.ColorJitter(contrast=0.5)],
        [A.Resize((7, 8)), A.RandomVerticalFlip()],
        [A.Resize(10), A.CenterCrop(9)],
        [A.Compose([A.Resize(10, max_size=14)]), A.RandomCrop(12, 2, padding_mode="reflect")],
        [A.Resize(None, max_size=12), A.CenterCrop(12)],
        [A.CenterCrop((20, 5)), A.RandomCrop(6, 1, fill=0.5)],
        [A.RandomCrop(8, padding_mode="edge"), A.GaussianBlur(5)],
    ],
    ids=lambda steps: "-".join(type(step).__name__ for step in steps),
)
def test_the_padding_of_unequal_photos_never_shows(steps, backend, rng):
    sizes = np.int32([(30, 41), (1, 1), (2, 41), (30, 3), (17, 18), (23, 12)])
    images = random_image(rng, (len(sizes), 30, 41, 3))
    for image, (height, width) in zip(images, sizes, strict=True):
        image[height:] = image[:, width:] = np.nan
    assert np.isfinite(check(A.Compose(steps), images, sizes)).all()


@pytest.mark.parametrize(
    "steps",
    [
        [A.RandomResizedCrop(6)],
        [A.Resize(8), A.RandomCrop(6)],
        [A.RandomCrop(6, padding_mode="edge")],
    ],
    ids=["resized crop", "resize", "crop"],
)
def test_wild_traced_sizes_are_clamped(steps, backend, rng):
    view, images = jax.jit(A.Compose(steps)), random_image(rng, (4, 9, 11, 3))
    got = view(KEY, images, np.int32([(2**31 - 1, 12), (0, 5), (-(2**31), -1), (3, 2**20)]))
    expected = view(KEY, images, np.int32([(9, 11), (1, 1), (1, 1), (3, 11)]))
    np.testing.assert_array_equal(got[::3], expected[::3])
    assert not got[1:3].any()


@pytest.mark.parametrize("level", [77, 192, 255])
def test_a_flat_area_at_solarizes_threshold_is_not_speckled(level, backend):
    steps = [A.Resize((31, 33), "bicubic"), A.GaussianBlur(9), A.RandomSolarize(level / 255, 1)]
    assert (A.Compose(steps)(KEY, np.full((4, 40, 50, 3), level, np.uint8)) == 255 - level).all()


def test_a_corner_far_along_a_resized_photo_survives_apply(backend, rng):
    view, images = A.Compose([A.Resize(128), A.RandomCrop(8)]), random_image(rng, (4, 2, 900, 1))
    sizes = np.int32([(2, 900)] * 4)
    params = view.sample(KEY, images.shape, sizes)
    assert params["steps"][1]["corner"].max() > 2**15
    assert_close(view.apply(params, images), view(KEY, images, sizes))


def test_a_functions_state_is_read_at_each_call():
    gain = {}
    view, image = A.Compose([lambda key, x: x * gain["now"]]), np.ones((2, 2, 1), np.float32)

    def mean_with(value):
        gain["now"] = value
        return view(KEY, image).mean()

    assert [mean_with(1), mean_with(2), *map(jax.grad(mean_with), (3.0, 4.0))] == [1, 2, 1, 1]


def test_edited_parameters(backend, rng):
    view = A.Compose(
        [
            A.RandomCrop(10),
            A.RandomHorizontalFlip(),
            A.RandomResizedCrop(7),
            A.ColorJitter(0.5, 0.5, 0, 0.5),
        ]
    )
    images = random_image(rng, (4, 14, 15, 3), "uint8")
    params = view.sample(KEY, images.shape)
    params["steps"][2]["box"] = [(-3, -4, 20, 20), (10, 0, 5, 5), (2, 2, 0, 4), (5, 5, 2**40, 9)]
    params["steps"][3]["order"] = [(3, 3, 1, 1), (-1, 9, 0, 2), (2, 1, 0, 3), (7, 7, 7, 7)]
    params = jax.tree.map(np.asarray, params, is_leaf=lambda x: isinstance(x, list))
    check(view, images, params=params)

    params["steps"][0]["corner"] = np.int32([(4, 0)] * 4)
    expected = view.apply(params, images)
    params["steps"][0]["corner"] = np.int32([(2**31 - 1, -(2**31))] * 4)
    np.testing.assert_array_equal(view.apply(params, images), expected)


def test_a_batch_draws_what_vmap_draws_and_a_call_is_sample_then_apply(backend, rng):
    view, images = A.Compose([standard_view(9, 5), add_noise]), random_image(rng, (6, 12, 13, 3))
    keys, whole = jax.random.split(KEY, 6), view(KEY, images)
    for same in (
        view(keys, images),
        view(jax.random.PRNGKey(0), images),
        jax.vmap(view)(keys, images),
        view.apply(view.sample(KEY, images.shape), images),
    ):
        assert_close(same, whole, tolerance=TOLERANCE)
    assert len({image.tobytes() for image in np.asarray(view(KEY, images[[0] * 6]))}) == 6


def test_coins_are_fair_and_no_two_draws_are_related():
    steps = standard_view().sample(KEY, (40_000, 256, 256, 3))["steps"]
    coins = [step["on"] for step in steps[1:6]]
    np.testing.assert_allclose(np.mean(coins, 1), [0.5, 0.8, 0.2, 0.5, 0.2], atol=0.01)
    firsts = [x.reshape(len(x), -1)[:, 0] for x in jax.tree.leaves(steps)]
    np.testing.assert_allclose(np.corrcoef(np.float64(firsts)), np.eye(len(firsts)), atol=0.02)


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_one_key_for_a_sharded_batch(kind, rng):
    view, images = standard_view(9, 5), random_image(rng, (8, 12, 13, 3), "uint8")
    sharding = NamedSharding(Mesh(jax.devices("cpu"), ("n",), axis_types=(kind,)), jax.P("n"))
    args = np.uint32([0, 0]), jax.device_put(images, sharding)
    compiled = jax.jit(view).lower(*args).compile()
    assert not re.search(COLLECTIVES, compiled.as_text())
    assert compiled(*args).sharding.is_equivalent_to(sharding, 4)
    assert_close(compiled(*args), view(KEY, images), tolerance=TOLERANCE / min(STD))


@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit], ids=str)
def test_vmap_of_a_pipeline_over_sharded_keys_and_images(kind, rng):
    view = A.Compose([standard_view(9, 5), add_noise])
    args = jax.random.split(KEY, 8), random_image(rng, (8, 12, 13, 3)), rng.integers(3, 13, (8, 2))
    sharding = NamedSharding(Mesh(jax.devices("cpu"), ("n",), axis_types=(kind,)), jax.P("n"))
    placed = jax.device_put(args, sharding)
    compiled = jax.jit(jax.vmap(view)).lower(*placed).compile()
    assert not re.search(COLLECTIVES, compiled.as_text())
    assert compiled(*placed).sharding.is_equivalent_to(sharding, 4)
    assert_close(compiled(*placed), view(*args), tolerance=TOLERANCE / min(STD))


def test_gradients_in_a_float_image(backend, rng):
    view, images = standard_view((7, 8), 5), 0.3 + 0.3 * random_image(rng, (6, 9, 10, 3))
    params, direction = (
        view.sample(KEY, images.shape),
        np.float32(rng.standard_normal(images.shape)),
    )
    ahead, behind = (
        oracle.apply(view, params, images + h * np.float64(direction)) for h in (1e-7, -1e-7)
    )
    slope, weights = (ahead - behind) / 2e-7, np.float32(rng.standard_normal(ahead.shape))
    forward = jax.jvp(lambda x: view(KEY, x), (images,), (direction,))[1]
    gradient = jax.grad(lambda x: (view(KEY, x) * weights).sum())(images)
    np.testing.assert_allclose(forward, slope, atol=1e-3)
    np.testing.assert_allclose((gradient * direction).sum(), (slope * weights).sum(), atol=1e-2)


def test_dtypes(backend, rng):
    flip, image = A.RandomHorizontalFlip(1), random_image(rng, (4, 5, 3), "uint8")
    np.testing.assert_array_equal(A.Compose([flip])(KEY, image), image[:, ::-1])
    np.testing.assert_array_equal(A.Compose([])(KEY, image), image)
    assert_close(A.Compose([], dtype="float16")(KEY, image), image / 255)
    assert A.Compose([A.Compose([A.Normalize(0, 1)])])(KEY, image).dtype == np.float32
    assert A.Compose([flip, add_noise])(KEY, image).dtype == np.uint8
    with jax.enable_x64(True):
        got = A.Compose([standard_view(4, 3), flip], dtype="float64")(KEY, image / 255)
    assert got.dtype == np.float64
    assert_close(np.float32(got), standard_view(4, 3)(KEY, image)[:, ::-1], tolerance=1e-4)


def test_a_function_may_change_the_shape(backend, rng):
    def first_channel(key, image):
        assert (image.shape, image.dtype) == ((3, 6, 7), np.float32)
        return image[:1, ::2]

    view = A.Compose(
        [first_channel, A.RandomCrop((3, 2)), A.ColorJitter(0.3, 0.3, 0.3)], channel_axis=1
    )
    assert check(view, random_image(rng, (2, 3, 6, 7), "uint8")).shape == (2, 1, 3, 2)


JITTER, BLUR, FLIP = A.ColorJitter(0.1, 0.1, 0.1, 0.1), A.GaussianBlur(5), A.RandomVerticalFlip()


@pytest.mark.parametrize(
    ("steps", "launches"),
    [
        ([standard_view()], 1),
        (
            [FLIP, A.CenterCrop(200), A.Resize(100), FLIP, A.RandomCrop(99, 4), JITTER, BLUR, FLIP],
            1,
        ),
        ([A.Normalize(0, 1), A.RandomGrayscale(), A.CenterCrop(9)], 1),
        ([JITTER, A.CenterCrop(9)], 2),
        ([JITTER, JITTER], 2),
        ([BLUR, JITTER], 2),
        ([BLUR, A.ColorJitter(0.1, 0, 0.1, 0.1)], 1),
        ([BLUR, BLUR, A.Resize(9), A.Resize(8)], 4),
        ([A.RandomGrayscale()] * 9, 2),
        ([FLIP, add_noise, FLIP], 3),
        ([FLIP, A.GaussianBlur(35)], 2),
    ],
)
def test_the_plan_has_the_fewest_launches(steps, launches):
    assert len(A.Compose(steps).explain((8, 256, 256, 3), "uint8").splitlines()) == launches


def test_explain():
    view = A.Compose([A.Resize(9), A.CenterCrop(8), JITTER, add_noise, FLIP], dtype="bfloat16")
    assert view.explain((20, 30, 3), sizes=True).splitlines() == [
        "1. pass, after summing for contrast -> float32[8, 8, 3]: Resize, CenterCrop, ColorJitter",
        "2. function -> float32[8, 8, 3]: add_noise",
        "3. pass -> bfloat16[8, 8, 3]: RandomVerticalFlip",
    ]


def test_a_pipeline_is_a_value():
    view = A.Compose(
        [standard_view(), add_noise, A.RandomCrop([9], [1, 2]), A.Resize(5)], dtype="float16"
    )
    stored = pickle.dumps(view)
    assert pickle.loads(stored) == view and hash(pickle.loads(stored)) == hash(view)
    assert b"_src" not in stored
    assert dataclasses.replace(view) == view != dataclasses.replace(view, dtype=None)
    assert A.Compose([], dtype="float64") != A.Compose([])
    assert A.RandomSolarize(np.array(0.5), jnp.float32(1)) == A.RandomSolarize(0.5, 1)
    assert A.Normalize(np.array(MEAN), list(STD)) == A.Normalize(MEAN, STD)
    with pytest.raises(dataclasses.FrozenInstanceError):
        view.dtype = None


@pytest.mark.parametrize("name", A.recipes.__all__)
def test_each_recipe_is_one_pass(name):
    views = getattr(A.recipes, name)(dtype=jnp.bfloat16, channel_axis=1)
    views = views if isinstance(views, tuple) else (views,)
    assert len(views) == {"simclr": 2, "byol": 2, "moco_v3": 2, "dino": 10}.get(name, 1)
    for i, view in enumerate(views[:3]):
        side = 32 if name == "cifar" else 96 if i == 2 else 224
        (line,) = view.explain((3, 300, 400), sizes=True).splitlines()
        assert f"bfloat16[3, {side}, {side}]" in line


def _call(*steps, shape=(2, 8, 9, 3), key=KEY, sizes=None, **options):
    return lambda: A.Compose(steps, **options)(key, np.zeros(shape, np.uint8), sizes)


def _apply(**changes):
    view, images = A.Compose([A.RandomResizedCrop(4)]), np.zeros((2, 8, 9, 3), np.uint8)
    return lambda: view.apply({**view.sample(KEY, images.shape), **changes}, images)


SIZES = [(8, 9), (3, 4)]


@pytest.mark.parametrize(
    ("words", "call"),
    [
        (
            "RandomApply: keep CenterCrop (8, 9, 3) (4, 4, 3)",
            _call(A.RandomApply([A.Compose([A.CenterCrop(4)])])),
        ),
        ("sizes begin crop got RandomVerticalFlip", _call(FLIP, A.CenterCrop(4), sizes=SIZES)),
        ("sizes begin crop got Resize then GaussianBlur", _call(A.Resize(4), BLUR, sizes=SIZES)),
        ("sizes begin crop got RandomApply", _call(A.RandomApply([A.CenterCrop(4)]), sizes=SIZES)),
        (
            "RandomResizedCrop: sizes Resize(int)",
            _call(A.Resize(4), A.RandomResizedCrop(4), sizes=SIZES),
        ),
        ("sizes (2, 2) got shape (2,)", _call(A.CenterCrop(4), sizes=(8, 9))),
        ("sizes from 1 (8, 9) got [9 8]", _call(A.CenterCrop(4), sizes=[(1, 1), (9, 8)])),
        ("RandomSolarize: threshold 0..1 got 128 Divide", lambda: A.RandomSolarize(128)),
        ("Normalize: mean 0..1 123 Divide", _call(A.Normalize(123, 1))),
        ("RandomCrop: fill 0..1 255 Divide", _call(A.RandomCrop(4, 1, fill=255))),
        ("ColorJitter: brightness 0..1 32 Divide", _call(A.ColorJitter(32, convention="tf"))),
        ("Normalize: std each channel got 2", _call(A.Normalize(0, (1, 1)))),
        ("Normalize: std zero", lambda: A.Normalize(0, (1, 0))),
        ("Normalize: mean finite nan", lambda: A.Normalize(np.nan, 1)),
        ("ColorJitter: 1 or 3 got 9 channel_axis", _call(JITTER, shape=(3, 8, 9))),
        ("ColorJitter: hue 0.5 got 0.6", lambda: A.ColorJitter(hue=0.6)),
        ("ColorJitter: contrast (low, high) got (2, 1)", lambda: A.ColorJitter(contrast=(2, 1))),
        ("RandomCrop: size (9, 9) (8, 9) pad_if_needed", _call(A.RandomCrop(9))),
        ("RandomCrop: padding 1, 2 or 4", lambda: A.RandomCrop(9, (1, 2, 3))),
        ("RandomApply: p 0 to 1 got 50", lambda: A.RandomApply([FLIP], 50)),
        ("RandomGrayscale: p number", lambda: A.RandomGrayscale("1")),
        ("Resize: 'nearest-exact'", lambda: A.Resize(4, "nearest")),
        ("Resize: max_size got 4 size 4", lambda: A.Resize(4, max_size=4)),
        ("Resize: result 32768 got (300, 36000)", _call(A.Resize(300), shape=(1, 120, 3))),
        ("GaussianBlur: kernel_size odd got 4", lambda: A.GaussianBlur((3, 4))),
        (
            "Compose: transforms[1] instance got <class",
            lambda: A.Compose([FLIP, A.RandomGrayscale]),
        ),
        ("RandomVerticalFlip: Compose([step])", lambda: FLIP(KEY, np.zeros((2, 2, 3)))),
        ("ColorJitter: brightness traced apply", lambda: jax.jit(lambda x: A.ColorJitter(x))(0.5)),
        ("Normalize: mean traced apply", lambda: jax.jit(lambda x: A.Normalize([x], 1))(0.5)),
        ("sizes from 1 got [40000", _call(A.CenterCrop(4), sizes=[(1, 1), (40_000, 8)])),
        ("Compose: transforms list", lambda: A.Compose(FLIP)),
        ("Compose: dtype after Normalize uint8", _call(A.Normalize(0, 1), dtype="uint8")),
        ("Compose: dtype got int32", _call(dtype="int32")),
        ("Compose: channel_axis got -2", _call(channel_axis=-2)),
        ("Compose: channels first channel_axis=-3", _call(A.Compose([], channel_axis=1))),
        ("Compose: images [N, H, W, C] got (8, 9)", _call(shape=(8, 9))),
        ("Compose: images got (2, 0, 9, 3)", _call(shape=(2, 0, 9, 3))),
        ("Compose: key PRNG got 0", _call(key=0)),
        ("Compose: key each image got shape (3,)", _call(key=jax.random.split(KEY, 3))),
        ("<lambda>: floats got bool", _call(lambda key, image: image > 0)),
        ("<lambda>: one image (8, 9)", _call(lambda key, image: image[..., 0])),
        ("Compose: params this pipeline's", _apply(steps=({},))),
        ("['box'] shape (2, 4) got (4,)", _apply(steps=({"box": [0, 0, 2, 2]},))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_named(words, call):
    with pytest.raises((ValueError, TypeError), match=".*".join(map(re.escape, words.split()))):
        call()


@pytest.mark.gpu
def test_a_gpu_draws_the_cpus_bits(rng):
    view, sizes = standard_view(), rng.integers(1, 4000, (100_000, 2))
    drawn = []
    for platform in ("gpu", "cpu"):
        key = jax.device_put(KEY, jax.devices(platform)[0])
        drawn.append(jax.device_get(view.sample(key, (len(sizes), 4000, 4000, 3), sizes)))
    jax.tree.map(np.testing.assert_array_equal, *drawn)


@pytest.mark.gpu
def test_the_kernels_equal_jnp_on_a_large_photo(rng):
    view = A.Compose([A.Resize(1500), JITTER, A.GaussianBlur(33, 4)], dtype="float32")
    image, results = random_image(rng, (3001, 4003, 3), "uint8"), []
    for backend in ("cuda", "jnp"):
        with jaxops.use_backend(backend):
            results.append(view(KEY, image))
    assert_close(*results, tolerance=TOLERANCE)
