"""Geometry and pipelines against torchvision and dm_pix themselves, from the `peers` extra."""

import collections
import dataclasses
import inspect
import itertools

import jax
import numpy as np
import pytest
import scipy.stats
import skimage.data

import jaxops
from jaxops import augment as A
from tests.cases.augment import MEAN, STD, standard_view
from tests.support import assert_close

T = pytest.importorskip("torchvision.transforms.v2")
torch = pytest.importorskip("torch")
F = T.functional

pytestmark = pytest.mark.every_case

KEY = jax.random.key(0)
# torchvision finds its filters' weights in float32, and its grey has 0.2989 of red.
GEOMETRY, COLOUR = 3e-5, 2e-4
AMOUNTS = ("brightness", "contrast", "saturation", "hue")
DRAWS = 3000


@pytest.fixture(scope="module")
def photos():
    whole = skimage.data.astronaut(), skimage.data.coffee(), skimage.data.chelsea()
    return np.stack([photo[20:271, 90:393] for photo in whole] * 3)


def mode(step):
    return T.InterpolationMode(step.interpolation)


def in_torchvision(step, params, x):
    if not params.get("on", True):
        return x
    match step:
        case A.Compose() | A.RandomApply():
            for inner, own in zip(step.transforms, params["steps"], strict=True):
                x = in_torchvision(inner, own, x)
            return x
        case A.RandomResizedCrop():
            box = params["box"].tolist()
            return F.resized_crop(x, *box, step.size, mode(step), step.antialias).clamp(0, 1)
        case A.Resize():
            return T.Resize(step.size, mode(step), step.max_size, step.antialias)(x).clamp(0, 1)
        case A.CenterCrop():
            return T.CenterCrop(step.size)(x)
        case A.RandomCrop():
            fill = list(step.fill) if step.padding_mode == "constant" else None
            padded = F.pad(x, list(step.padding), fill, step.padding_mode)
            return F.crop(padded, *(params["corner"] + step.padding[1::-1]).tolist(), *step.size)
        case A.RandomHorizontalFlip():
            return F.horizontal_flip(x)
        case A.RandomVerticalFlip():
            return F.vertical_flip(x)
        case A.GaussianBlur():
            return F.gaussian_blur(x, list(step.kernel_size), [params["sigma"].item()] * 2)
        case A.ColorJitter():
            for name in (AMOUNTS[turn] for turn in params["order"]):
                x = getattr(F, f"adjust_{name}")(x, params[name].item()) if name in params else x
            return x
        case A.RandomGrayscale():
            return F.rgb_to_grayscale(x, 3)
        case A.RandomSolarize():
            return F.solarize(x, step.threshold)
        case A.Normalize():
            return F.normalize(x, step.mean, step.std)


def both(view, photos):
    view = dataclasses.replace(view, dtype="float32")
    params = jax.device_get(view.sample(KEY, photos.shape))
    theirs = [
        in_torchvision(view, jax.tree.map(lambda x, i=i: x[i], params), image).movedim(0, -1)
        for i, image in enumerate(torch.from_numpy(photos).movedim(-1, 1) / 255)
    ]
    return np.asarray(view.apply(params, photos)), np.stack(theirs)


FILTERS = [*itertools.product(["bilinear", "bicubic"], [True, False]), ("nearest-exact", True)]


@pytest.mark.parametrize(
    "step",
    [
        *(A.RandomResizedCrop((97, 131), interpolation=i, antialias=a) for i, a in FILTERS[:-1]),
        *(A.Resize((97, 401), interpolation=i, antialias=a) for i, a in FILTERS),
        A.Resize(100),
        A.Resize(100, max_size=110),
        A.Resize(None, max_size=110),
        A.CenterCrop((100, 102)),
        A.CenterCrop((254, 100)),
        A.RandomCrop(240, (9, 20, 30, 5), fill=(0.2, 0.4, 1)),
        *(A.RandomCrop(260, 30, padding_mode=m) for m in ("edge", "reflect", "symmetric")),
        A.RandomHorizontalFlip(),
        A.RandomVerticalFlip(),
        A.GaussianBlur(23),
        A.GaussianBlur((3, 41), (2, 9)),
        A.ColorJitter(0.8, 0.8, 0.8, 0.5),
        A.RandomGrayscale(0.5),
        A.RandomSolarize(0.5),
        A.Normalize(MEAN, STD),
    ],
    ids=lambda step: type(step).__name__,
)
def test_each_step(step, photos, backend):
    uses_grey = isinstance(step, A.ColorJitter | A.RandomGrayscale)
    assert_close(*both(A.Compose([step]), photos), tolerance=COLOUR if uses_grey else GEOMETRY)


@pytest.mark.parametrize(
    "view",
    [standard_view(), A.recipes.imagenet_eval(), A.recipes.cifar(), *A.recipes.dino()[1:3]],
    ids=["standard", "imagenet_eval", "cifar", "dino global", "dino local"],
)
def test_whole_chains(view, photos, backend):
    assert_close(*both(view, photos), tolerance=COLOUR / min(STD))


def test_boxes_across_the_edges(photos, backend):
    for box in [(-20, -30, 100, 400), (200, 250, 90, 90)]:
        theirs = F.resized_crop(torch.from_numpy(photos).movedim(-1, 1) / 255, *box, (64, 80))
        ours = jaxops.resized_crop(np.float32(photos / 255), box, (64, 80))
        assert_close(ours, theirs.movedim(1, -1), tolerance=GEOMETRY)


def test_dm_pixs_blur(photos, backend):
    pix, x = pytest.importorskip("dm_pix"), np.float32(photos / 255)
    with jax.default_matmul_precision("highest"):
        theirs = pix.gaussian_blur(x, 1.7, 9)
    assert_close(jaxops.gaussian_blur(x, 1.7, kernel_size=9, padding="zeros"), theirs)


@pytest.mark.parametrize("name", sorted(set(A.__all__) - {"Compose", "recipes"}))
def test_arguments_and_defaults_are_torchvisions(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters for module in (A, T))
    assert list(ours)[: len(theirs)] == list(theirs)
    for argument in theirs.values():
        assert ours[argument.name].default == getattr(argument.default, "value", argument.default)


def drawn(name, size, *args, padded=False, **options):
    """Our parameters as a dict of arrays, and torchvision's as a list of dicts."""
    shape, sizes = ((400, 400), np.tile(size, (DRAWS, 1))) if padded else (size, None)
    view = A.Compose([getattr(A, name)(*args, **options)])
    (ours,) = jax.device_get(view.sample(KEY, (DRAWS, *shape, 3), sizes)["steps"])
    torch.manual_seed(0)
    step, image = getattr(T, name)(*args, **options), torch.zeros(3, *size)
    return ours, [step.make_params([image]) for _ in range(DRAWS)]


def assert_alike(ours, theirs):
    assert scipy.stats.ks_2samp(ours, theirs, method="asymp").pvalue > 1e-3


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize(
    ("size", "options"),
    [
        ((256, 256), {}),
        ((7, 5), {}),
        ((40, 330), {}),  # Half of these take the fallback, a share that shows the number of tries.
        ((400, 20), {}),
        ((300, 200), {"scale": (0.7, 1.6), "ratio": (0.3, 5)}),
    ],
)
def test_the_distribution_of_boxes(size, options, padded):
    ours, theirs = drawn("RandomResizedCrop", size, 32, padded=padded, **options)
    boxes = (
        ours["box"],
        np.array([[p[k] for k in ("top", "left", "height", "width")] for p in theirs]),
    )
    for measure in [*(lambda b, i=i: b[i] for i in range(4)), lambda b: b[2] / b[3]]:
        assert_alike(*(measure(b.T) for b in boxes))
    assert_alike(*(b[:, 2] * b[:, 3] for b in boxes))


@pytest.mark.parametrize("options", [{}, {"padding": (1, 2, 3, 4)}])
def test_the_distribution_of_corners(options):
    ours, theirs = drawn("RandomCrop", (9, 30), 20, pad_if_needed=True, **options)
    assert_alike(ours["corner"][:, 0], [p["top"] - p["padding"][1] for p in theirs])
    assert_alike(ours["corner"][:, 1], [p["left"] - p["padding"][0] for p in theirs])


def test_the_distributions_of_jitter_and_sigma():
    ours, theirs = drawn("ColorJitter", (4, 4), 1.5, (0.5, 0.7), 0.2, 0.1)
    for name in AMOUNTS:
        assert_alike(ours[name], [p[f"{name}_factor"] for p in theirs])
    orders = collections.Counter(map(tuple, ours["order"].tolist()))
    assert set(orders) == set(itertools.permutations(range(4)))
    assert scipy.stats.chisquare(list(orders.values())).pvalue > 1e-3
    ours, theirs = drawn("GaussianBlur", (4, 4), 3)
    assert_alike(ours["sigma"], [p["sigma"][0] for p in theirs])
