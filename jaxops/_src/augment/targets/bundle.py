"""Takes what a pipeline is given apart into an image and its targets, and checks that they fit."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxops._src.arguments import (
    HostOrDevice,
    Unstated,
    as_array,
    as_real_array,
    concrete,
    dtype_of,
)
from jaxops._src.augment.pipeline.inputs import as_shape
from jaxops._src.augment.targets.bounds import FORMATS
from jaxops._src.augment.targets.strays import (
    check_hides_no_wrapper,
    check_no_bare_targets,
    holds_wrappers,
)
from jaxops._src.augment.targets.wrappers import (
    HOW_TO_PASS_TARGETS,
    Boxes,
    Flow,
    Image,
    Keypoints,
    Mask,
    Video,
    Wrapper,
    is_wrapper,
)
from jaxops._src.geometry.sizes import sides_of

_MOST_TINY_SIDE = 4
_A_HAIR_PAST_THE_EDGE, _FAR_PAST_THE_EDGE = 1.05, 2

# Gives an array that a pipeline takes, or raises. The bool is false for depth and the like.
ImageCheck = Callable[[Any, bool], HostOrDevice]


class Bundle(NamedTuple):
    """All that a pipeline transforms, for a batch or for one image."""

    image: Image | Video
    targets: tuple[Wrapper, ...] = ()

    @property
    def frames(self) -> int | None:
        return self.image.data.shape[-4] if isinstance(self.image, Video) else None

    @property
    def shape(self) -> tuple[int, ...]:
        """The images', or for clips, that of a frame of each."""
        shape = self.image.data.shape
        return shape if self.frames is None else (*shape[:-4], *shape[-3:])

    @property
    def boxes(self) -> list[Boxes]:
        return [target for target in self.targets if isinstance(target, Boxes)]


class Axes(NamedTuple):
    """What a mask or a further image has besides a height and a width."""

    has_frames: bool
    has_channels: bool

    def height_axis(self, channels_first: bool) -> int:
        return self.has_frames + (self.has_channels and channels_first)


def axes_of(
    shape: tuple[int, ...], sides: tuple[int, int], frames: int | None, channels_first: bool
) -> Axes | None:
    """For one image's target, or None if it has another size. Frames win where both would fit."""
    for has_frames in [True, False] if shape[:1] == (frames,) else [False]:
        axes = Axes(has_frames, len(shape) == 3 + has_frames)
        at = axes.height_axis(channels_first)
        if len(shape) - has_frames in (2, 3) and shape[at : at + 2] == sides:
            return axes
    return None


def take_apart(
    inputs: Any,
    check_image: ImageCheck,
    channels_first: bool,
    moves_pixels: bool,
    mask_fill: Any,
) -> tuple[Bundle, Callable[[Bundle], Any]]:
    """Also gives a function that puts results where their inputs were.

    The last three arguments describe the pipeline.
    """
    if not isinstance(inputs, Mapping):
        image = _first_image(inputs, check_image, channels_first)
        return image, lambda result: _like(inputs, result.image)
    if "image" not in inputs:
        raise ValueError(
            f'Compose: a dict must have the images under "image", as in {HOW_TO_PASS_TARGETS}, '
            f"got the keys {list(inputs)!r:.80}"
        )
    image = _first_image(inputs["image"], check_image, channels_first)
    others = {name: value for name, value in inputs.items() if name != "image"}
    if moves_pixels:
        check_no_bare_targets(others, image.shape[:-3], sides_of(image.shape, channels_first))
    # Values with no wrapper stay the objects that they are.
    trees = {name: value for name, value in others.items() if holds_wrappers(value)}
    places, structure = jax.tree.flatten_with_path(list(trees.values()), is_wrapper)
    names = [f"{list(trees)[path[0].idx]!r}{jax.tree_util.keystr(path[1:])}" for path, _ in places]
    for _, leaf in places:
        if isinstance(leaf, Mapping):
            check_hides_no_wrapper(leaf)
    checker = _Checker(image, check_image, channels_first, mask_fill)
    pairs = zip(names, (leaf for _, leaf in places), strict=True)
    targets = tuple(checker.checked(name, leaf) for name, leaf in pairs if is_wrapper(leaf))

    def put_together(result: Bundle) -> dict[Any, Any]:
        moved = iter(result.targets)
        leaves = [next(moved) if is_wrapper(leaf) else leaf for _, leaf in places]
        rebuilt = dict(zip(trees, jax.tree.unflatten(structure, leaves), strict=True))
        return {**inputs, **rebuilt, "image": _like(inputs["image"], result.image)}

    return image._replace(targets=targets), put_together


def checked_target(
    name: str, target: Wrapper, shape: tuple[int, ...], channels_first: bool, mask_fill: Any
) -> Any:
    """A mask, boxes or keypoints for images of that shape."""
    images = Bundle(Image(jax.ShapeDtypeStruct(shape, np.uint8)))
    return _Checker(images, lambda x, _: x, channels_first, mask_fill).checked(name, target)


def _like(given: Any, result: Image | Video) -> Any:
    return result if is_wrapper(given) else result.data


def _first_image(given: Any, check_image: ImageCheck, channels_first: bool) -> Bundle:
    if isinstance(given, Video):
        bundle = Bundle(_checked_video("Video", given, check_image))
    elif isinstance(given, Image) and given.color:
        bundle = Bundle(Image(check_image(given.data, True)))
    elif not holds_wrappers(given):
        bundle = Bundle(Image(check_image(given, True)))
    else:
        raise TypeError(
            f"Compose: targets go in a dict beside their images, as in {HOW_TO_PASS_TARGETS}, got "
            f"{type(given).__name__} in place of the images"
        )
    as_shape(bundle.shape, channels_first)
    return bundle


def _checked_video(name: str, video: Video, check_image: ImageCheck) -> Video:
    data = check_image(video.data, True)
    if data.ndim not in (4, 5):
        raise ValueError(
            f"Compose: {name} must have shape [N, T, H, W, C] or [T, H, W, C], or with channels "
            f"first [N, T, C, H, W], got {data.shape}"
        )
    return Video(data)


@dataclasses.dataclass(frozen=True)
class _Checker:
    image: Bundle
    check_image: ImageCheck
    channels_first: bool
    mask_fill: Any

    def checked(self, name: str, target: Wrapper) -> Wrapper:
        name = f"{type(target).__name__} {name}"
        match target:
            case Mask():
                data = self._on_pixels(name, as_array("Compose", name, target.data), False)
                is_open = isinstance(target.fill, Unstated) and data.dtype != np.bool_
                fill = self.mask_fill if is_open and self.mask_fill is not None else target.fill
                _check_mask_values(name, data, fill)
                return Mask(data, fill)
            case Image(data, color):
                return Image(self._on_pixels(name, self.check_image(data, color), color), color)
            case Flow():
                data = self._on_pixels(name, as_real_array("Compose", name, target.data), True)
                if data.shape[-3 if self.channels_first else -1] != 2:
                    raise self._wrong_shape(name, "two channels, x and y", data)
                return Flow(data)
            case Video():
                video = _checked_video(name, target, self.check_image)
                shape, first = Bundle(video).shape, self.image.shape
                if shape[:-3] != first[:-3] or self._sides(shape) != self._sides(first):
                    raise self._wrong_shape(name, "frames of the image's size", video.data)
                return video
            case Boxes():
                data, valid = self._rows(
                    name, target.data, FORMATS[target.format], "valid", target.valid
                )
                target = dataclasses.replace(target, data=data, valid=valid)
                check_units("Compose", name, target, self._sides(self.image.shape))
                return target
        data, visible = self._rows(name, target.data, 2, "visible", target.visible)
        if any(second >= data.shape[-2] for _, second in target.flip_pairs):
            raise ValueError(
                f"Compose: flip_pairs of {name} must be indices of its {data.shape[-2]} points, "
                f"got {target.flip_pairs!r:.80}"
            )
        target = dataclasses.replace(target, data=data, visible=visible)
        check_units("Compose", name, target, self._sides(self.image.shape))
        return target

    def _sides(self, shape: tuple[int, ...]) -> tuple[int, int]:
        return sides_of(shape, self.channels_first)

    def _wrong_shape(self, name: str, expected: str, data: HostOrDevice) -> ValueError:
        return ValueError(
            f"Compose: for images of shape {self.image.image.data.shape}, {name} must have "
            f"{expected}, got shape {data.shape}"
        )

    def _on_pixels(self, name: str, data: HostOrDevice, needs_channels: bool) -> HostOrDevice:
        batch, sides = self.image.shape[:-3], self._sides(self.image.shape)
        axes = axes_of(data.shape[len(batch) :], sides, self.image.frames, self.channels_first)
        if data.shape[: len(batch)] != batch or axes is None or needs_channels > axes.has_channels:
            with_channels = (*batch, "K", *sides) if self.channels_first else (*batch, *sides, "K")
            shapes = [with_channels] if needs_channels else [(*batch, *sides), with_channels]
            listed = " or ".join(f"[{', '.join(map(str, shape))}]" for shape in shapes)
            advice = "Resize or pad it to the image's size first, as collate does for a batch"
            raise ValueError(f"{self._wrong_shape(name, f'shape {listed}', data)}. {advice}.")
        return data

    def _rows(self, name: str, given: Any, width: int, field: str, flags: Any) -> tuple[Any, Any]:
        data, batch = as_real_array("Compose", name, given), self.image.shape[:-3]
        if data.shape == (*batch, 0):  # An empty list has no second axis.
            data = data.reshape(*batch, 0, width)
        if data.shape[: len(batch)] != batch or data.shape[len(batch) + 1 :][-1:] != (width,):
            expected = ", ".join(map(str, (*batch, "..., K" if width == 2 else "B", width)))
            raise self._wrong_shape(name, f"shape [{expected}]", data)
        if flags is not None:
            flags = as_array("Compose", f"{field} of {name}", flags)
            if flags.shape != data.shape[:-1]:
                raise ValueError(
                    f"Compose: {field} of {name} must have shape {data.shape[:-1]}, got "
                    f"{flags.shape}"
                )
        return data, flags


def check_units(op: str, name: str, target: Boxes | Keypoints, sides: tuple[int, int]) -> None:
    """Refuses concrete shares of the sides that would be taken for pixels, and the reverse."""
    is_boxes = isinstance(target, Boxes)
    flags = getattr(target, "valid" if is_boxes else "visible")
    data, counts = concrete(target.data), True if flags is None else concrete(flags)
    if data is None or counts is None or max(sides) <= _MOST_TINY_SIDE:
        return
    values = data[np.broadcast_to(np.asarray(counts, bool), data.shape[:-1])].astype(float)
    values = values[np.isfinite(values).all(-1), : data.shape[-1] // 2 * 2]  # without an angle
    if getattr(target, "normalized", False):
        if values.size and np.median(values.max(-1)) > _FAR_PAST_THE_EDGE:
            raise ValueError(
                f"{op}: {name} has normalized=True, but reaches {values.max():.4g}. For pixels, "
                "leave that out."
            )
    # The first pixel's own corners and centre are no sign of shares.
    elif (values % (1 if is_boxes else 0.5)).any() and values.max() <= _A_HAIR_PAST_THE_EDGE:
        remedy = "pass normalized=True" if is_boxes else "multiply them by the width and height"
        raise ValueError(
            f"{op}: {name} is taken to be in pixels, but lies wholly within the first one. If its "
            f"numbers are shares of the image's sides, {remedy}."
        )


def check_mask_fill(op: str, name: str, dtype: np.dtype, fill: Any) -> None:
    if jnp.issubdtype(dtype, jnp.floating):
        return
    if dtype != np.bool_ and not jnp.issubdtype(dtype, jnp.integer):
        raise TypeError(f"{op}: {name} must have an integer, bool or float dtype, got {dtype}")
    least, most = (0, 1) if dtype == np.bool_ else (jnp.iinfo(dtype).min, jnp.iinfo(dtype).max)
    if not least <= fill <= most or fill % 1:
        raise ValueError(
            f"{op}: the fill of {name} must be a whole number from {least} to {most}, as its dtype "
            f"is {dtype}, got {fill}. Use another fill, or a wider dtype."
        )


def _check_mask_values(name: str, data: HostOrDevice, fill: Any) -> None:
    dtype = dtype_of(data)
    check_mask_fill("Compose", name, dtype, fill)
    if dtype != data.dtype and dtype.kind in "iu" and (data.astype(dtype) != data).any():
        raise ValueError(
            f"Compose: {name} has values that {dtype} can't hold, and JAX would narrow its "
            f"{data.dtype} to that. Renumber them, or turn jax_enable_x64 on."
        )
