"""A pipeline with given parameters, one step at a time, in float64 NumPy."""

import inspect

import jax
import numpy as np

from jaxops import augment as A
from tests.oracles import color, geometry


def _resized_size(step, height, width):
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


def _crop(x, corner, size, mode="constant", fill=0):
    widths = [
        (max(-at, 0), max(at + new - old, 0))
        for at, new, old in zip(corner, size, x.shape[:2], strict=True)
    ]
    padded = np.pad(x, [*widths, (0, 0)], mode)
    if mode == "constant":
        padded = np.where(np.pad(np.ones_like(x), [*widths, (0, 0)]), padded, fill)
    return padded[max(corner[0], 0) :, max(corner[1], 0) :][: size[0], : size[1]]


class _Walk:
    def __init__(self, is_bytes, channel_axis):
        self.clips, self.channel_axis = is_bytes, channel_axis

    def resize(self, x, box, size, step):
        x = geometry.resized_crop(x, box, size, step.interpolation, step.antialias)
        return x.clip(0, 1) if self.clips and step.interpolation == "bicubic" else x

    def jitter(self, x, step, params):
        functions = [color.brightness, color.contrast, color.saturation]
        for turn in dict.fromkeys(params["order"].tolist()):
            name = dict(enumerate(["brightness", "contrast", "saturation", "hue"])).get(turn)
            if name in params:
                if turn < 2 or (turn == 2 and x.shape[-1] == 3):
                    x = functions[turn](x, params[name], step.convention)
                elif x.shape[-1] == 3:  # HSV needs positive values, and hue keeps the extremes.
                    x = color.hue(x - x.min() + 1, params[name]) + x.min() - 1
                x = x.clip(0, 1)
        return x

    def run(self, step, params, x, on=True):
        """Steps that are off are walked too: they count in whether bicubic clips."""
        on = on and params.get("on", True)
        if isinstance(step, A.Compose | A.RandomApply):
            for inner, own in zip(step.transforms, params["steps"], strict=True):
                x = self.run(inner, own, x, on)
            return x
        self.clips &= not (isinstance(step, A.Normalize) or inspect.isfunction(step))
        return self.one_step(step, params, x) if on else x

    def one_step(self, step, params, x):
        match step:
            case A.RandomResizedCrop():
                return self.resize(x, params["box"], step.size, step)
            case A.Resize():
                return self.resize(x, (0, 0, *x.shape[:2]), _resized_size(step, *x.shape[:2]), step)
            case A.CenterCrop():
                spare = np.subtract(x.shape[:2], step.size).tolist()
                return _crop(x, [round(n / 2) if n >= 0 else int(n / 2) for n in spare], step.size)
            case A.RandomCrop():
                return _crop(x, params["corner"].tolist(), step.size, step.padding_mode, step.fill)
            case A.RandomHorizontalFlip():
                return x[:, ::-1]
            case A.RandomVerticalFlip():
                return x[::-1]
            case A.GaussianBlur():
                return geometry.gaussian_blur(x, params["sigma"], step.kernel_size)
            case A.ColorJitter():
                return self.jitter(x, step, params)
            case A.RandomGrayscale():
                return np.broadcast_to(color.grayscale(x), x.shape)
            case A.RandomSolarize():
                return color.solarize(x, step.threshold)
            case A.Normalize():
                return color.normalize(x, step.mean, step.std)
        image = jax.numpy.float32(np.moveaxis(x, -1, self.channel_axis))
        result = step(jax.random.wrap_key_data(params["key"]), image)
        return np.moveaxis(np.float64(result), self.channel_axis, -1)


def apply(view, params, images):
    """On the 0..1 scale, whatever the dtypes."""
    params, is_bytes = jax.device_get(params), images.dtype == np.uint8
    if images.ndim == 4:
        of_images = (jax.tree.map(lambda x, i=i: x[i], params) for i in range(len(images)))
        return np.stack([apply(view, *pair) for pair in zip(of_images, images, strict=True)])
    x = np.moveaxis(np.asarray(images, np.float64), view.channel_axis, -1) / (
        255 if is_bytes else 1
    )
    if params["sizes"] is not None:
        x = x[: params["sizes"][0], : params["sizes"][1]]
    return np.moveaxis(
        _Walk(is_bytes, view.channel_axis).run(view, params, x), -1, view.channel_axis
    )
