"""Which kernels the planner chooses. It needs the extension, but no GPU."""

import itertools
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
from jaxops import augment as A
from jaxops._src.augment.stage.call import kernel_plan
from jaxops._src.augment.stage.parameters import Field
from jaxops._src.augment.stage.parts.points import Points
from jaxops._src.augment.stage.parts.read import Read, Route
from jaxops._src.augment.stage.parts.stencils import Medians, Stencil
from jaxops._src.augment.stage.spec import StageSpec
from jaxops._src.color.adjustments import Adjustment
from jaxops._src.geometry.filters import NEAREST, Filter
from tests.cases.augment import standard_view
from tests.support.common import need
from tests.support.pipelines import draw_colors, kernel_of, knots_of

INSTANCES = Path(__file__).parents[3] / "xla_kernels" / "image" / "band"
CROP, NORMALIZE = A.RandomResizedCrop(224), A.Normalize(0.5, 0.2)
CUBIC = A.RandomResizedCrop(224, interpolation="bicubic")
TURN, CONTRAST = A.RandomRotation(30, "bilinear"), A.ColorJitter(contrast=0.4)
PHOTO = 256, 256, 3
STREAM, FEW_TAPS = "band(few taps, RGB, stream)", "band(few taps, RGB, write)"


@pytest.fixture(autouse=True)
def _names_kernels():
    need("_jaxops_kernels")
    with jaxops.use_backend("cuda"):
        yield


def kernels_of(steps, shape=PHOTO, dtype="uint8", **options):
    (line,) = A.Compose(steps, **options).explain(shape, dtype).splitlines()
    return re.split(r", (?![^(]*\))", line.partition(". Kernels: ")[2])


@pytest.mark.parametrize(
    ("steps", "shape", "dtype", "kernels"),
    [
        ([CROP, NORMALIZE], PHOTO, "uint8", [STREAM]),
        (
            [CROP, A.RandomBrightnessContrast(), NORMALIZE, A.RandomErasing()],
            PHOTO,
            "uint8",
            [STREAM],
        ),
        ([CROP, A.RandomPosterize(3), A.ColorJitter(0.4)], PHOTO, "uint8", [FEW_TAPS]),
        ([CROP, A.GaussianNoise()], PHOTO, "uint8", [FEW_TAPS]),
        ([CROP, A.MotionBlur()], PHOTO, "uint8", ["band(few taps, RGB, ring stencil)", STREAM]),
        ([A.RandomResizedCrop(223)], PHOTO, "uint8", [FEW_TAPS]),
        ([CROP], (256, 256, 4), "uint8", ["band(few taps, RGBA, write)"]),
        ([CROP], PHOTO, "float32", ["band(many taps, RGB, write)"]),
        ([CROP], (256, 256, 13), "uint16", ["band(many taps, 4 values, write)"]),
        ([A.RandomCrop(32, 4)], (32, 32, 3), "uint8", ["band(copy, RGB, write)"]),
        ([CROP], (1500, 2000, 3), "uint8", [STREAM, "shrink"]),
        ([CROP, TURN], PHOTO, "uint8", [STREAM, "tile(cache of uint16, RGB)"]),
        (
            [CROP, A.ElasticTransform()],
            PHOTO,
            "uint8",
            [STREAM, "displaced tile(cache of uint16, RGB)"],
        ),
        ([A.MedianBlur()], PHOTO, "uint8", ["band(copy, RGB, median)", "band(copy, RGB, write)"]),
        (
            [A.JPEG(50)],
            PHOTO,
            "uint8",
            [*["band(copy, RGB, write)"] * 2, "JPEG", "band(copy, RGB, write)"],
        ),
        *[
            ([CROP, A.RandomRotation(30), steep], PHOTO, "uint8", [STREAM, "tile(no cache, RGB)"])
            for steep in (A.ToneCurve(knots_of(5)), A.RandomGamma(), A.HueSaturationValue())
        ],
        ([TURN, A.CenterCrop(9)], PHOTO, "uint8", ["tile(bytes to bytes, RGB)"]),
        (
            [A.RandomChoice([A.RandomGrayscale(), TURN])],
            PHOTO,
            "uint8",
            ["band(copy, RGB, write)", "tile(cache of bytes, RGB)"],
        ),
        ([CROP, A.RandAugment()], PHOTO, "uint8", [STREAM, "policy"]),
        (
            [A.RandomEqualize(1)],
            PHOTO,
            "uint8",
            ["band(copy, RGB, write)"] * 2 + ["equalize", "band(copy, RGB, write)"],
        ),
        ([A.Filter(kernel_of(3, 3))], PHOTO, "uint8", ["band(copy, RGB, ring stencil)"]),
        (
            [CUBIC, CONTRAST],
            PHOTO,
            "uint8",
            [STREAM, "band(copy of resized, RGB, sum)", "band(copy of resized, RGB, write)"],
        ),
    ],
)
def test_the_kernels_of_common_stages(steps, shape, dtype, kernels):
    assert kernels_of(steps, shape, dtype) == kernels


@pytest.mark.parametrize(
    "step",
    [
        A.RandomErasing(),
        A.GaussianNoise(),
        A.ToneCurve(knots_of(5)),
        A.ColorMatrix(draw_colors),
        A.RandomGamma(),
    ],
    ids=lambda step: type(step).__name__,
)
def test_no_point_op_takes_a_stage_to_another_reader_or_stencil(step):
    assert kernels_of([CROP, step]) == [STREAM if isinstance(step, A.RandomErasing) else FEW_TAPS]
    works = "sum", "sliding stencil", "write"
    view = A.Compose([CROP, CONTRAST, A.GaussianBlur(23), step])
    assert kernels_of([view]) == [f"band(few taps, RGB, {work})" for work in works]


def test_a_zoom_out_counts_in_the_taps():
    steps = [A.RandomZoomOut(), A.Resize((300, 300))]
    assert kernels_of(steps[1:], (640, 640, 3)) == [STREAM]
    assert len(kernels_of(steps, (640, 640, 3))) == 2


def test_a_letterbox_knows_its_taps_whatever_the_sizes():
    view = A.Compose([A.Letterbox(640), NORMALIZE])
    assert view.explain((900, 900, 3), sizes=True).endswith(f"Kernels: {STREAM}")


@pytest.mark.parametrize("sizes", [False, True])
@pytest.mark.parametrize(
    ("resize", "has_few_taps"),
    [
        (A.RandomResize(256, 900), True),
        (A.RandomResize(64, 900), False),
        (A.RandomResize(64, 900, antialias=False), True),
        (A.RandomShortestSize((256, 900)), True),
        (A.RandomShortestSize((100, 110), 111), False),
    ],
)
def test_a_drawn_resize_that_never_shrinks_much_takes_one_launch(resize, has_few_taps, sizes):
    view = A.Compose([resize, A.FixedSizeCrop(224)])
    assert view.explain((480, 1280, 3), sizes=sizes).endswith(f"Kernels: {STREAM}") == has_few_taps


@pytest.mark.parametrize("first", [[], [A.RandomResize(480, 800)]])
def test_the_shorter_side_counts_in_the_taps_after_a_turn(first):
    view = A.Compose([*first, A.RandomRotate90(), A.Resize((80, 256))])
    assert "shrink" in view.explain((480, 640, 3))


def test_explain_names_no_kernel_where_none_runs():
    with jaxops.use_backend("jnp"):
        assert "Kernels" not in standard_view().explain(PHOTO)


def every_stage():
    """Operands and specs, over all that the choice of a band kernel depends on."""
    filters = [(NEAREST, 0), *((Filter("bilinear", True), taps) for taps in (0, 3, 7, 11, 20))]
    filters.append((Filter("bicubic", True), 5))
    contrast = Points("before", ((Adjustment("contrast_per_channel"),),))
    stencils = [(), (Stencil((3, 3), True),), (Stencil((16, 2), True),), (Stencil((1, 1), False),)]
    stencils.append((Medians((2, 2), False, ((2, 2),)),))
    fields = [("window", False, 0, (20,)), ("before0", True, 0, ())]
    fields += [
        ("order_before", False, 20, (1,)),
        ("sigma", True, 0, ()),
        ("weights", True, 0, (9,)),
    ]
    vectors = jax.ShapeDtypeStruct((21,), np.int32), jax.ShapeDtypeStruct((9,), np.float32)
    for dtype, channels, first, width, (how, taps), has_mean, stencil in itertools.product(
        ["uint8", "float32"], [1, 2, 3, 4], [False, True], [5, 100], filters, [0, 1], stencils
    ):
        if has_mean and channels not in (1, 3):
            continue
        read = Read((9, width), (Route(0, how, True),), most_taps=taps, stays_in_unit_range=True)
        parts = (*[contrast] * has_mean, *stencil)
        layout = tuple(itertools.starmap(Field, fields))
        if stencil and isinstance(stencil[0], Medians):
            layout = (*layout[:-1], Field("weights", True, 0, ()))
        spec = StageSpec(read, parts, read.size, channels, False, first, layout)
        shape = (channels, 20, width) if first else (20, width, channels)
        yield (jax.ShapeDtypeStruct(shape, dtype), *vectors), spec


def test_the_band_kernels_that_are_chosen_are_those_that_are_compiled():
    """The planner raises for one that is missing. Only single ops, not stages, take float64."""
    plans = (kernel_plan(*each, np.dtype(np.float32)) for each in every_stage())
    chosen = {name for plan in plans for name in plan.kernels if name.startswith("band")}
    text = "".join(path.read_text() for path in INSTANCES.iterdir())
    lists = [x for x in re.findall(r"instances<([^>]*)>", text) if "Double" not in x]
    assert len(chosen) == sum(x.count(",") - 1 for x in lists)


def test_the_workspace_holds_only_what_the_kernels_need():
    def workspace(*steps):
        images = jax.ShapeDtypeStruct((1, *PHOTO), jnp.uint8)
        traced = jax.jit(A.Compose(steps, dtype="bfloat16")).trace(jax.random.key(0), images)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
        found = re.search(r"jaxops_augment_pass.*xbf16>, tensor<1x(\d+)xf32>", text)
        return 4 * int(found[1]) if found else 0

    assert workspace(CROP) == 0
    assert workspace(CROP, CONTRAST) == 3 * 4 * (224 // 8) * (224 // 32)
    assert workspace(CROP, TURN) == 224 * 224 * 8 + 16
