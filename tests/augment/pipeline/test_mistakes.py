"""Users' mistakes: an error for what can't work, or would run and be wrong."""

import dataclasses
import pickle
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
from jaxops import augment as A
from tests.cases.augment import MEAN, STD
from tests.support.pipelines import KEY, add_noise, draw_colors, knots_of

JITTER, BLUR, FLIP = A.ColorJitter(0.1, 0.1, 0.1, 0.1), A.GaussianBlur(5), A.RandomVerticalFlip()
NORMALIZE, BRIGHTEN = A.Normalize(MEAN, STD), A.ColorJitter(0.1)
VIEW, IMAGES = A.Compose([FLIP]), np.zeros((2, 8, 9, 3), np.uint8)
FLOATS_TO_255 = np.full(IMAGES.shape, 200, np.float32)
SIGNED = np.linspace(-1, 1, IMAGES.size, dtype=np.float32).reshape(IMAGES.shape)
PADDED_WITH_255 = np.pad(
    np.ones((2, 3, 4, 3), np.float32), [(0, 0), (0, 5), (0, 5), (0, 0)], constant_values=255
)
TORCHVISIONS_RESIZE = type(
    "Resize", (), {"__module__": "torchvision.transforms.v2._geometry", "__call__": print}
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def pattern(words):
    return ".*".join(map(re.escape, words.split()))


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
        ("Resize one number own size before the end", _call(A.Resize(4), BLUR, sizes=SIZES)),
        ("CenterCrop only some", _call(A.RandomApply([A.CenterCrop(4)]), sizes=SIZES)),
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
        ("ColorJitter: 1 or 3 got 9 channel_axis", _call(JITTER, shape=(7, 8, 9))),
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
        ("Compose: write view(key, images)", lambda: VIEW(IMAGES)),
        ("Compose: key comes first view(key, images)", lambda: VIEW(IMAGES, KEY)),
        ("Compose: key comes first", lambda: VIEW(IMAGES, jax.random.PRNGKey(0))),
        ("third argument is sizes masks Mask(masks)", lambda: VIEW(KEY, IMAGES, IMAGES[..., 0])),
        ("third argument is sizes masks", lambda: VIEW(KEY, IMAGES[0], IMAGES[0, ..., 0])),
        ("Compose: key RandomVerticalFlip draws got None", lambda: VIEW(None, IMAGES)),
        ("<lambda>: takes (key, image) lambda key, image:", _call(lambda image: image)),
        ("transforms[0] torchvision's Resize jaxops.augment", _call(TORCHVISIONS_RESIZE())),
        ("transforms[0] torchvision's Resize", lambda: A.RandomChoice([TORCHVISIONS_RESIZE])),
        ("Compose: image uint8, uint16 got int32 value_range", lambda: VIEW(KEY, np.int32(IMAGES))),
        ("Compose: value_range float got uint8", _call(value_range=(-1, 1))),
        ("Compose: value_range empty", _call(value_range=(1, 1))),
        ("Compose: value_range (low, high) got (1, 0)", _call(value_range=(1, 0))),
        (
            "Compose: value_range=(-1.0, 1.0) set that here",
            _call(A.Compose([], value_range=(-1, 1))),
        ),
        (
            "Pad: fill 0..1 uint16 Divide 65535",
            lambda: A.Compose([A.Pad(1, 9)])(None, np.uint16(IMAGES)),
        ),
        (
            "Normalize: mean 0..1 value_range got (128.0,)",
            lambda: A.Compose([A.Normalize(128, 1)], value_range=(0, 255))(
                None, np.float32(IMAGES)
            ),
        ),
        ("Pad: padding from 0 got -1", lambda: A.Pad(-1)),
        ("Pad: padding_mode 'symmetric' got 'wrap'", lambda: A.Pad(1, padding_mode="wrap")),
        ("Pad: result 32768 got (32776, 32777)", _call(A.Pad(2**14))),
        ("Pad: fill each channel got 2", _call(A.Pad(1, (0, 1)))),
        ("RandomRotation: expand=True Pad", lambda: A.RandomRotation(9, expand=True)),
        ("RandomRotation: degrees at least 0 got -9", lambda: A.RandomRotation(-9)),
        ("RandomRotation: center (x, y) got 3", lambda: A.RandomRotation(9, center=3)),
        ("RandomRotation: interpolation 'bicubic' got 'area'", lambda: A.RandomRotation(9, "area")),
        ("RandomRotation: fill 0..1 255 Divide", _call(A.RandomRotation(9, fill=255))),
        ("RandomAffine: fill each channel got 4", _call(A.RandomAffine(9, fill=[0] * 4))),
        ("RandomAffine: translate 0 to 1 got 8", lambda: A.RandomAffine(9, (8, 8))),
        ("RandomAffine: scale positive", lambda: A.RandomAffine(9, scale=(0, 1))),
        ("RandomAffine: shear 1, 2 or 4", lambda: A.RandomAffine(9, shear=(1, 2, 3))),
        ("RandomPerspective: distortion_scale 0 to 1 got 2", lambda: A.RandomPerspective(2)),
        ("RandomChoice: at least one", lambda: A.RandomChoice([])),
        ("RandomChoice: p each of the 2 got [1]", lambda: A.RandomChoice([FLIP, BLUR], [1])),
        ("RandomChoice: p not all zero", lambda: A.RandomChoice([FLIP], [0])),
        ("RandomChoice: p at least 0 got -1", lambda: A.RandomChoice([FLIP, BLUR], [-1, 2])),
        (
            "RandomChoice: one shape GaussianBlur (8, 9, 3) CenterCrop (4, 4, 3)",
            _call(A.RandomChoice([BLUR, A.CenterCrop(4)])),
        ),
        (
            "sizes own size before the end of a branch",
            _call(A.RandomChoice([A.CenterCrop(4), BLUR]), sizes=SIZES),
        ),
        (
            "Resize one number the end of a branch",
            _call(A.RandomChoice([A.Resize(4)]), sizes=SIZES),
        ),
        (
            "Resize one number before RandomChoice. each branch",
            _call(A.Resize(20), A.RandomChoice([A.CenterCrop(4)]), sizes=SIZES),
        ),
        (
            "RandomRotation: degrees traced apply",
            lambda: jax.jit(lambda x: A.RandomRotation((0, x)))(9.0),
        ),
        (
            "RandomAffine: shear traced apply",
            lambda: jax.jit(lambda x: A.RandomAffine(0, shear=(0, x)))(9.0),
        ),
        ("Warp: draw function (key, (height, width)) got array", lambda: A.Warp(np.eye(3))),
        ("Warp: draw take (key, (height, width))", _call(A.Warp(lambda key: np.eye(3)))),
        ("Warp: draw (2, 3) or (3, 3) got (2, 2)", _call(A.Warp(lambda key, size: np.eye(2)))),
        ("ColorMatrix: draw take (key)", _call(A.ColorMatrix(lambda: np.eye(3, 4)))),
        ("ColorMatrix: draw (3, 4) got (3, 3)", _call(A.ColorMatrix(lambda key: np.eye(3)))),
        ("ColorMatrix: 3 channels got 1", _call(A.ColorMatrix(draw_colors), shape=(8, 9, 1))),
        ("ToneCurve: draw from 2 to 256 got (1,)", _call(A.ToneCurve(lambda key: [1]))),
        ("ToneCurve: draw from 2 to 256 got (257,)", _call(A.ToneCurve(knots_of(257)))),
        ("ToneCurve: each channel got 2", _call(A.ToneCurve(knots_of(2, 5)))),
        ("ToneCurve: result of draw", _call(A.ToneCurve(lambda key: None))),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_named(words, call):
    with pytest.raises((ValueError, TypeError), match=pattern(words)):
        call()


def test_a_functions_own_type_error_is_left_as_it_is():
    with pytest.raises(TypeError, match=r"^object of type 'int' has no len"):
        _call(lambda key, image: len(3))()


def _traced(*steps, shape=IMAGES.shape, dtype="uint8", **options):
    images = jax.ShapeDtypeStruct(shape, dtype)
    return lambda: jax.eval_shape(A.Compose(steps, **options), KEY, images)


def _sampled_for(shape, step):
    view = A.Compose([A.Compose([step])])
    return lambda: view.apply(view.sample(KEY, shape), IMAGES)


def _on(images, *steps, sizes=None, **options):
    return lambda: A.Compose(steps, **options)(KEY, images, sizes)


def _ids(value):
    return value if isinstance(value, str) else ""


@pytest.mark.parametrize(
    ("words", "call"),
    [
        (
            "ColorJitter: 0..1 after Normalize -2.12 to 2.64 Move Normalize",
            _traced(NORMALIZE, JITTER),
        ),
        (
            "RandomSolarize: after Normalize",
            _traced(A.RandomApply([NORMALIZE]), FLIP, A.RandomSolarize(0.5)),
        ),
        (
            "ToneCurve: after Normalize",
            _traced(NORMALIZE, A.RandomChoice([FLIP, A.ToneCurve(knots_of(2))])),
        ),
        (
            "Compose: (2, 3, 224, 224) 224 channels channel_axis=-3",
            _traced(A.RandomCrop(2), FLIP, shape=(2, 3, 224, 224)),
        ),
        ("Compose: 32 channels channel_axis=-3", _traced(FLIP, shape=(2, 1, 32, 32))),
        ("Compose: (128, 28, 28) images[..., None]", _traced(FLIP, shape=(128, 28, 28))),
        ("Compose: (32, 32, 32) images[..., None]", _traced(FLIP, shape=(32, 32, 32))),
        ("Compose: (2, 13, 48, 64) channel_axis=-3", _traced(FLIP, shape=(2, 13, 48, 64))),
        ("MixUp: 32 channels", lambda: A.MixUp(1, 2)(KEY, np.ones((2, 3, 32, 32)), [0, 1])),
        ("adjust_contrast: 32 channels", lambda: jaxops.adjust_contrast(np.ones((3, 32, 32)), 2)),
        ("MixUp: labels below 1000 got 1500 -1", lambda: A.MixUp(1, 1000)(KEY, IMAGES, [0, 1500])),
        ("Compose: (4, 40, 48) 48 channels masks", _traced(FLIP, shape=(4, 40, 48))),
        (
            "warp: 40 channels channel_axis=-3",
            lambda: jax.eval_shape(jaxops.warp, np.ones((3, 30, 40)), np.eye(3)),
        ),
        (
            "ColorJitter: span 200 value_range=(0, 255)",
            lambda: A.Compose([BRIGHTEN])(KEY, FLOATS_TO_255),
        ),
        ("ColorJitter: span 200", lambda: A.Compose([BRIGHTEN])(KEY, jnp.asarray(FLOATS_TO_255))),
        (
            "color_jitter: span 200 value_range",
            lambda: jaxops.color_jitter(FLOATS_TO_255, 0, 1, 1, 0, convention="tf"),
        ),
        ("ColorJitter: span -1 value_range=(-1, 1)", _on(SIGNED, BRIGHTEN)),
        (
            "ColorJitter: span 0 to 200",
            _on(FLOATS_TO_255 * np.arange(2)[:, None, None, None], BRIGHTEN),
        ),
        ("ColorJitter: span 200", _on({"image": IMAGES, "more": A.Image(FLOATS_TO_255)}, BRIGHTEN)),
        ("equalize: span -1", lambda: jaxops.equalize(SIGNED)),
        ("Normalize: span 200 value_range=(0, 255)", _on(FLOATS_TO_255, A.Normalize(0.45, 0.23))),
        ("normalize: span 200", lambda: jaxops.normalize(FLOATS_TO_255, MEAN, STD)),
        ("dtype=uint8: span 200 value_range", _on(FLOATS_TO_255, FLIP, dtype="uint8")),
        ("value_range is (-1.0, 1.0) span 200", _on(FLOATS_TO_255, BRIGHTEN, value_range=(-1, 1))),
        ("FixedSizeCrop's corners another shape", _sampled_for((2, 90, 90, 3), A.FixedSizeCrop(4))),
        ("RandomErasing's boxes another shape", _sampled_for((2, 90, 90, 3), A.RandomErasing())),
        (
            "RandomResizedCrop's boxes (8, 9) another shape",
            _sampled_for((2, 90, 90, 3), A.RandomResizedCrop(4)),
        ),
        (
            "RandomCrop's corners (8, 9) another shape",
            _sampled_for((2, 90, 90, 3), A.RandomCrop(4)),
        ),
    ],
    ids=_ids,
)
def test_what_would_run_and_be_wrong_is_refused(words, call):
    with pytest.raises(ValueError, match=pattern(words)):
        call()


@pytest.mark.parametrize(
    ("why", "call"),
    [
        ("200 bands", _traced(FLIP, shape=(2, 9, 9, 200))),
        ("one image of 200 bands", _traced(FLIP, shape=(9, 9, 200))),
        ("13 bands", _traced(FLIP, shape=(64, 64, 13))),
        ("28 bands, and said so", _traced(FLIP, shape=(128, 28, 28), channel_axis=-1)),
        ("0..255 with its own statistics", _on(FLOATS_TO_255, A.Normalize(128, 58))),
        ("padding", _on(PADDED_WITH_255, A.CenterCrop(3), BRIGHTEN, sizes=[(3, 4)] * 2)),
        (
            "padding on the device",
            _on(jnp.asarray(PADDED_WITH_255), A.CenterCrop(3), BRIGHTEN, sizes=[(3, 4)] * 2),
        ),
        ("a tiny RGB image", _traced(FLIP, shape=(2, 1, 5, 3))),
        ("channels first, and said so", _traced(FLIP, shape=(2, 3, 224, 224), channel_axis=1)),
        ("Normalize last", _traced(BRIGHTEN, NORMALIZE)),
        ("steps that don't clip", _traced(NORMALIZE, BLUR, A.RandomGrayscale(), A.ColorJitter())),
        ("Normalize in another branch", _traced(A.RandomChoice([NORMALIZE, BRIGHTEN]))),
        ("Normalize undone", _traced(A.Normalize(0.5, 0.5), A.Normalize(-1, 2), BRIGHTEN)),
        ("a function between", _traced(NORMALIZE, add_noise, BRIGHTEN)),
        ("0..255 only moved", lambda: VIEW(KEY, FLOATS_TO_255)),
        (
            "0..255 scaled first",
            lambda: A.Compose([A.Normalize(0, 255), BRIGHTEN])(KEY, FLOATS_TO_255),
        ),
        (
            "0..255, and said so",
            lambda: A.Compose([BRIGHTEN], value_range=(0, 255))(KEY, FLOATS_TO_255),
        ),
        ("some overshoot", lambda: A.Compose([BRIGHTEN])(KEY, FLOATS_TO_255 / 150)),
        ("parameters that fit", _sampled_for(IMAGES.shape, A.RandomResizedCrop(4))),
    ],
    ids=_ids,
)
def test_what_may_be_right_runs(why, call):
    assert call().ndim >= 3, why


def test_twelve_bits_may_be_stretched_before_a_jitter():
    view = A.Compose([A.Normalize(0, 4095 / 65535), A.ColorJitter(0.4)])
    assert jax.eval_shape(view, KEY, np.zeros((8, 9, 3), np.uint16)).dtype == np.float32


def test_a_copy_of_a_pipeline_still_knows_that_no_axis_was_named():
    for view in (pickle.loads(pickle.dumps(VIEW)), dataclasses.replace(VIEW, dtype="float32")):
        with pytest.raises(ValueError, match="channel_axis=-3"):
            view(KEY, np.zeros((3, 32, 32), np.uint8))


def test_a_recipe_on_grey_images_names_its_mean():
    with pytest.raises(ValueError, match=r"Normalize: mean must have one value.*\(H, W, 1\)"):
        A.recipes.deit(8)(KEY, np.zeros((9, 9, 1), np.uint8), (9, 7))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: A.RandomCrop(56, 56), r"write RandomCrop\(\(56, 56\)\).*pass it by name"),
        (lambda: A.RandomCrop(256, 128), r"write RandomCrop\(\(256, 128\)\)"),
        (lambda: A.Resize(height=8, width=8), r"size=\(height, width\)"),
        (lambda: A.RandomRotation(30, border_mode=4), "takes padding_mode"),
        (lambda: A.ToFloat, r"value_range=\(0, max_value\)"),
        (lambda: A.recipes.rt_detr((32, 48)), "rt_detr: size must be"),
        (lambda: A.Resize(480, 360), r"write Resize\(\(480, 360\)\)"),
        (lambda: A.ColorJitter(0.2, p=0.5), r"write RandomApply\(\[step\], p\)"),
        (lambda: A.RandomCrop(8, fill_mask=255), r"Mask\(masks, fill=255\)"),
        (lambda: A.HorizontalFlip, "write RandomHorizontalFlip"),
        (lambda: A.RandomAffine(9, (-0.1, 0.1)), "translate is no range"),
        (lambda: A.RandAugment(2, lambda step: 9), r"write Variable\('magnitude'\)"),
        (lambda: jax.jit(lambda p: A.RandomInvert(p))(0.5), r"write Variable\('p'\)"),
        (lambda: A.Compose([])(np.ones((1, 4, 4, 3)), [[4, 4]]), "the key comes first"),
        (lambda: A.preview(A.Compose([]), "cat.jpg"), "read_image"),
    ],
)
def test_what_other_libraries_users_write_gets_advice(call, words):
    with pytest.raises((TypeError, ValueError, AttributeError), match=words):
        call()


def test_a_wide_padding_can_be_named():
    assert A.RandomCrop(32, padding=32).padding == (32,) * 4 != A.RandomCrop(32, 4).padding
