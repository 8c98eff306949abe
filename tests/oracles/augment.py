"""A pipeline with given parameters, one step at a time, in float64 NumPy."""

from fractions import Fraction

import jax
import numpy as np
from scipy.special import ndtri

import jaxops
from jaxops import augment as A
from tests.oracles import color, fields, geometry, noise, policy, tone, warp

LEVELS = {"uint8": 255, "uint16": 65535}
POLICIES = (
    A.RandAugment | A.TimmRandAugment | A.TrivialAugmentWide | A.AutoAugment | A.TimmAutoAugment
)
BLENDS = A.AugMix | A.TimmAugMix
TURNS = A.Transpose | A.RandomRotate90 | A.D4
WARPS = A.RandomAffine | A.RandomRotation | A.RandomPerspective | A.Warp


def resized_size(step, height, width):
    if isinstance(step.size, tuple):
        return step.size
    short, long = sorted((height, width))
    if step.size is None:
        short, long = step.max_size * short // long, step.max_size
    else:
        short, long = step.size, step.size * long // short
        if step.max_size and long > step.max_size:
            short, long = step.max_size * short // long, step.max_size
    return (max(short, 1), long) if height <= width else (long, max(short, 1))


def crop(x, corner, size, mode="constant", fill=0):
    widths = [
        (max(-at, 0), max(at + new - old, 0))
        for at, new, old in zip(corner, size, x.shape[:2], strict=True)
    ]
    padded = np.pad(x, [*widths, (0, 0)], mode)
    if mode == "constant":
        padded = np.where(np.pad(np.ones_like(x), [*widths, (0, 0)]), padded, fill)
    return padded[max(corner[0], 0) :, max(corner[1], 0) :][: size[0], : size[1]]


def turned(step, params, x):
    if isinstance(step, A.RandomRotate90):
        return np.rot90(x, params["factor"])
    element = "t" if isinstance(step, A.Transpose) else step.elements[params["element"]]
    if element.startswith("r"):
        return np.rot90(x, int(element[1:]) // 90)
    x = x[:: -1 if "v" in element else 1, :: -1 if "h" in element else 1]
    return x.swapaxes(0, 1) if "t" in element else x


def letterboxed(step, size):
    """The size that the image gets, and the corner of the result on that."""
    ratio = min(Fraction(new, old) for new, old in zip(step.size, size, strict=True))
    new = [max(round(side * (ratio if step.scale_up else min(ratio, 1))), 1) for side in size]
    return new, [-((a - b) // 2) * step.center for a, b in zip(step.size, new, strict=True)]


def corner_of(step, size):
    """Of a crop that draws nothing."""
    spare, place = np.subtract(size, step.size).tolist(), getattr(step, "place", "center")
    if place == "center":
        return [round(n / 2) if n >= 0 else int(n / 2) for n in spare]
    return [spare[0] * ("bottom" in place), spare[1] * ("right" in place)]


def in_turn(step, params):
    """A container's steps with their parameters, and whether each is taken."""
    if isinstance(step, A.OneOf):
        return [(step._steps()[0], params["steps"][0], True)]
    steps = step.transforms
    if isinstance(step, A.RandomOrder):
        return [(steps[i], params["steps"][i], True) for i in params["order"]]
    if getattr(step, "replace", False):
        steps = [each for each in steps for _ in range(step.n)]
    return list(zip(steps, params["steps"], params.get("chosen", [True] * len(steps)), strict=True))


def _tone_curve(x, knots):
    curves = np.broadcast_to(knots, (x.shape[-1], knots.shape[-1]))
    places = np.linspace(0, 1, knots.shape[-1])
    return np.stack([np.interp(x[..., c], places, curve) for c, curve in enumerate(curves)], -1)


def _is_function(step):
    return isinstance(step, A.Photometric) or not type(step).__module__.startswith("jaxops")


def _leaves_unit_range(step):
    if isinstance(step, A.RandomErasing | A.Cutout):
        return step.value == "random" or not all(0 <= x <= 1 for x in step.value)
    if isinstance(step, A.TimmRandomErasing):
        return step.mode != "const"
    if isinstance(step, A.GaussianNoise):
        return not step.clip
    return isinstance(
        step, A.Normalize | A.ColorMatrix | A.ToneCurve | A.Filter | A.MotionBlur
    ) or _is_function(step)


class _Walk:
    def __init__(self, has_levels, channel_axis, before_warp):
        self.clips, self.channel_axis, self.before_warp = has_levels, channel_axis, before_warp

    def clipped(self, x, step):
        return x.clip(0, 1) if self.clips and step.interpolation == "bicubic" else x

    def resize(self, x, box, size, step):
        x = geometry.resized_crop(x, box, size, step.interpolation, step.antialias)
        return self.clipped(x, step)

    def warp(self, x, step, params):
        self.before_warp(step, params, x.shape[:2])
        return self.clipped(
            warp.warp(x, params["matrix"], step.fill, None, step.interpolation, step.padding_mode),
            step,
        )

    def displace(self, x, step, params):
        self.before_warp(step, params, size := x.shape[:2])
        points = fields.sources(step, params, warp.centres(size)[:2], size)
        return self.clipped(
            warp.read_at(x, points, step.interpolation, step.fill, step.padding_mode), step
        )

    def blend(self, x, step, params):
        chains = (
            {name: rows[i] for name, rows in params.items() if name != "weights"}
            for i in range(len(params["op"]))
        )
        images = [tone.levels_of(x) / 255, *(self.policy(x, step, own) for own in chains)]
        return np.tensordot(np.float64(params["weights"]), images, 1)

    def distort(self, x, params):
        names = np.array(["brightness", "contrast", "saturation", "hue"])
        order = np.array([0, 1, 2, 3] if params["contrast_before"] else [0, 2, 3, 1])
        amounts = {name: params[name] for name in names[params["used"][:4]]}
        x = self.jitter(x, A.ColorJitter(), {**amounts, "order": order})
        return x[..., params["permutation"]] if params["used"][4] else x

    def choice(self, x, step, params, on):
        """Any branch counts in whether later steps clip, and none in whether another does."""
        before, after, result = self.clips, True, x
        for i, (inner, own) in enumerate(zip(step.transforms, params["steps"], strict=True)):
            self.clips = before
            branch = self.run(inner, own, x, on and i == params["index"])
            result = branch if i == params["index"] else result
            after &= self.clips
        self.clips = after
        return result

    def policy(self, x, step, params):
        self.before_warp(step, params, x.shape[:2])
        return policy.run(step, params, tone.levels_of(x)) / 255

    def jitter(self, x, step, params):
        functions = [color.brightness, color.contrast, color.saturation]
        for turn in dict.fromkeys(params["order"].tolist()):
            name = dict(enumerate(["brightness", "contrast", "saturation", "hue"])).get(turn)
            if name in params:
                if turn == 1 and step.convention != "tf" and x.shape[-1] not in (1, 3):
                    x = x.mean() + float(params[name]) * (x - x.mean())
                elif turn < 2 or (turn == 2 and x.shape[-1] == 3):
                    x = functions[turn](x, params[name], step.convention)
                elif x.shape[-1] == 3:  # HSV needs positive values, and hue keeps the extremes.
                    x = color.hue(x - x.min() + 1, params[name]) + x.min() - 1
                x = x.clip(0, 1)
        return x

    def hole_fill(self, x, step, params, index):
        kind = getattr(step, "mode", None) or step.fill
        if kind == "random":
            shape = np.moveaxis(x, -1, self.channel_axis).shape
            return np.moveaxis(noise.fractions(params["key"], shape), self.channel_axis, -1)
        if kind == "pixel":
            return noise.normal(params["key"] ^ noise.scrambled(index), x.shape)
        if kind not in ("rand", "random_uniform"):
            return 0 if kind == "const" else kind
        shares = noise.fractions(params["key"], (len(params["holes"]), x.shape[-1]))[index]
        return ndtri((np.floor(shares * 4096) + 0.5) / 4096) if kind == "rand" else shares

    def run(self, step, params, x, on=True):
        """Steps that are off are walked too: they count in whether bicubic clips."""
        on = on and (isinstance(step, POLICIES | BLENDS) or params.get("on", True))
        if isinstance(step, A.RandomOrder):  # At each turn, any step may have come first.
            self.clips &= not any(map(_leaves_unit_range, step._nested()))
        if isinstance(step, A.Compose | A.RandomApply | A.SomeOf | A.RandomOrder):
            for inner, own, is_taken in in_turn(step, params):
                x = self.run(inner, own, x, on and is_taken)
            return x
        if isinstance(step, A.RandomChoice):
            return self.choice(x, step, params, on)
        if isinstance(step, POLICIES):
            return self.policy(x, step, params) if on else x
        if _leaves_unit_range(step):
            self.clips = False
        return self.one_step(step, params, x) if on else x

    def one_step(self, step, params, x):
        if isinstance(step, WARPS):
            return self.warp(x, step, params)
        if isinstance(step, fields.STEPS):
            return self.displace(x, step, params)
        if isinstance(step, TURNS):
            return turned(step, params, x)
        if isinstance(step, BLENDS):
            return self.blend(x, step, params)
        match step:
            case A.RandomResizedCrop():
                return self.resize(x, params["box"], step.size, step)
            case A.Resize():
                return self.resize(x, (0, 0, *x.shape[:2]), resized_size(step, *x.shape[:2]), step)
            case A.ScaleJitter() | A.RandomResize() | A.RandomShortestSize() | A.ResizeKeepRatio():
                return self.resize(x, (0, 0, *x.shape[:2]), params["size"].tolist(), step)
            case A.RandomSizeCrop() | A.RandomIoUCrop() | A.RandomZoomOut():
                corner, size = params["box"].reshape(2, 2).tolist()
                return crop(x, corner, size, fill=getattr(step, "fill", 0))
            case A.Letterbox():
                size, corner = letterboxed(step, x.shape[:2])
                x = self.resize(x, (0, 0, *x.shape[:2]), size, step)
                return crop(x, corner, step.size, fill=step.fill)
            case A.FixedSizeCrop():
                return crop(x, params["corner"].tolist(), step.size, fill=step.fill)
            case A.SanitizeBoundingBoxes() | A.Identity():
                return x
            case A.CenterCrop():
                return crop(
                    x, corner_of(step, x.shape[:2]), step.size, step.padding_mode, step.fill
                )
            case A.PlacedCrop():
                x = {"horizontal": x[:, ::-1], "vertical": x[::-1], None: x}[step.flip]
                return crop(x, corner_of(step, x.shape[:2]), step.size)
            case A.TrimBorder():
                size = np.maximum(np.subtract(x.shape[:2], 2 * step.border_size), 1)
                return crop(x, (x.shape[:2] - size) // 2, size)
            case A.MedianBlur():
                return geometry.median_blur(x, int(params["kernel_size"]))
            case A.JPEG():
                return tone.jpeg_round_trip(x, params["quality"])
            case A.CLAHE():  # It has oracles of its own, which round differently.
                with jax.default_device(jax.devices("cpu")[0]), jaxops.use_backend("jnp"):
                    levels = np.uint8(tone.levels_of(x))
                    how = params["clip_limit"], step.tile_grid_size
                    return np.float64(jaxops.clahe(levels, *how, channel_axis=-1)) / 255
            case A.RandomBrightnessContrast():
                beta = params["beta"] * (1 if step.brightness_by_max else x.mean())
                return (params["alpha"] * x + beta).clip(0, 1)
            case A.HueSaturationValue() if x.shape[-1] == 1:
                return (x + params["val_shift"] / 255).clip(0, 1)
            case A.HueSaturationValue():
                x = color.hue(x - x.min() + 1, params["hue_shift"] / 180) + x.min() - 1
                return color.shift_hsv(x, 0, params["sat_shift"] / 255, params["val_shift"] / 255)
            case A.RandomChannelPermutation():
                return x[..., params["permutation"]]
            case A.RandomPhotometricDistort():
                return self.distort(x, params)
            case A.CoarseDropout() | A.TimmRandomErasing():
                for i, hole in enumerate(params["holes"]):
                    x = np.where(
                        noise.is_in_box(hole, x.shape), self.hole_fill(x, step, params, i), x
                    )
                return x
            case A.RandomCrop():
                return crop(x, params["corner"].tolist(), step.size, step.padding_mode, step.fill)
            case A.Pad():
                left, top, right, bottom = step.padding
                size = top + x.shape[0] + bottom, left + x.shape[1] + right
                return crop(x, (-top, -left), size, step.padding_mode, step.fill)
            case A.RandomHorizontalFlip():
                return x[:, ::-1]
            case A.RandomVerticalFlip():
                return x[::-1]
            case A.GaussianBlur():
                return geometry.gaussian_blur(x, params["sigma"], step.kernel_size)
            case A.Filter() | A.MotionBlur():
                return geometry.filter2d(x, params["kernel"])
            case A.RandomGamma():
                return x.clip(0) ** float(params["gamma"])
            case A.ColorJitter():
                return self.jitter(x, step, params)
            case A.RandomGrayscale():
                return np.broadcast_to(color.grayscale(x), x.shape)
            case A.Grayscale():
                return np.broadcast_to(color.grayscale(x), (*x.shape[:2], step.num_output_channels))
            case A.RandomInvert():
                return 1 - x
            case A.RandomPosterize():
                return tone.posterize(x, step.bits)
            case A.RandomEqualize():
                return tone.equalize(x)
            case A.RandomAutocontrast():
                return tone.autocontrast(x, slack=1e-5)
            case A.RandomAdjustSharpness():
                return tone.adjust_sharpness(x, step.sharpness_factor)
            case A.GaussianNoise():
                x = x + step.mean + step.sigma * noise.normal(params["key"], x.shape)
                return x.clip(0, 1) if step.clip else x
            case A.RandomErasing() | A.Cutout():
                value = noise.normal(params["key"], x.shape) if "key" in params else step.value
                return np.where(noise.is_in_box(params["box"], x.shape), value, x)
            case A.RandomSolarize():
                return color.solarize(x, step.threshold)
            case A.Normalize():
                return color.normalize(x, step.mean, step.std)
            case A.ColorMatrix():
                return x @ params["matrix"][:, :3].T + params["matrix"][:, 3]
            case A.ToneCurve():
                return _tone_curve(x, params["knots"])
        image = jax.numpy.asarray(np.moveaxis(x, -1, self.channel_axis))
        result = getattr(step, "function", step)(jax.random.wrap_key_data(params["key"]), image)
        return np.moveaxis(np.float64(result), self.channel_axis, -1)


def apply(view, params, images, before_warp=lambda step, params, size: None):
    """On the 0..1 scale, whatever the dtypes and the `value_range`."""
    params = jax.device_get(params)
    if images.ndim == 4:
        of_images = (jax.tree.map(lambda x, i=i: x[i, ...], params) for i in range(len(images)))
        pairs = zip(of_images, images, strict=True)
        return np.stack([apply(view, *pair, before_warp) for pair in pairs])
    low, high = view.value_range or (0, {**LEVELS, "int16": 32767}.get(images.dtype.name, 1))
    x = (np.moveaxis(np.asarray(images, np.float64), view.channel_axis, -1) - low) / (high - low)
    if params["sizes"] is not None:
        x = x[: params["sizes"][0], : params["sizes"][1]]
    walk = _Walk(
        images.dtype.name in LEVELS and not view.value_range, view.channel_axis, before_warp
    )
    return np.moveaxis(walk.run(view, params, x), -1, view.channel_axis)


def _normalizes(step):
    return isinstance(step, A.Normalize) or any(map(_normalizes, getattr(step, "transforms", ())))


def result_format(view, dtype):
    """The result's dtype for a source of `dtype`, and the values that stand for 0 and 1 in it."""
    result = np.dtype(view.dtype or (np.float32 if _normalizes(view) else dtype))
    if result.name in LEVELS:
        return result, (0, LEVELS[result.name])
    return result, (0, 1) if _normalizes(view) else view.value_range or (0, 1)
