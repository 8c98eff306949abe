"""DetectionMixUp and CopyPaste, which lay a partner over an image, top left corner on corner."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxops._src.arguments import LAST_AXIS, compute_dtype
from jaxops._src.augment.combining import bit_rows
from jaxops._src.augment.combining.entries import Entries, has_instances
from jaxops._src.augment.combining.groups import Combining, Group, joined, only_where
from jaxops._src.augment.mixing.mixes import beta_quantiles
from jaxops._src.augment.mixing.primitive import mix_p
from jaxops._src.augment.program.program import Crop, where
from jaxops._src.augment.steps import checks
from jaxops._src.augment.steps.draws import Draws
from jaxops._src.augment.steps.variables import Variable
from jaxops._src.augment.targets.bounds import Bounds
from jaxops._src.augment.targets.geometry import Course, Move
from jaxops._src.augment.targets.points import bounds_in, boxes_like, moved_boxes, moved_keypoints
from jaxops._src.augment.targets.wrappers import Boxes, Image, Keypoints, Mask, Wrapper
from jaxops._src.geometry.sizes import is_within
from jaxops._src.geometry.window import pair


class _InPairs(Combining):
    def _takes_partner(self, params: Any, group: Group) -> Array:
        return params["on"] & group.is_real.all()

    def _overlap(self, group: Group) -> Array | None:
        """`[H, W]`: the pixels that both images have, if not all."""
        return is_within(
            None if group.sizes is None else self._sizes(group).min(0), self._sides(group)
        )

    def _per_pixel(self, flags: Array, like: Array) -> Array:
        """`[2, H, W]`, with any axis that `like` has for channels."""
        return jnp.expand_dims(flags, 1 if self._channels_first else 3) if like.ndim == 4 else flags

    def _members_of(self, points: Any, group: Group) -> Any:
        """Each result's own boxes or keypoints and its partner's, cut to the result's size."""

        def on_result(own: Any, size: Array, new_size: Array) -> Any:
            course = Course([Move(Crop(), (pair([0, 0]),), size, new_size)], size, new_size)
            return (
                moved_boxes(own, course) if isinstance(own, Boxes) else moved_keypoints(own, course)
            )

        sizes = self._sizes(group)
        members, their_sizes = self._members((points, sizes))
        return jax.vmap(jax.vmap(on_result, (0, 0, None)))(members, their_sizes, sizes)

    def _joined_masks(self, own: Array, masks: Array, is_taken: Array, group: Group) -> Array:
        """`own`, followed by those of the partner's `masks` that `is_taken`, `[2, B]`, marks."""
        is_taken = jnp.expand_dims(is_taken, (2, 3) if self._channels_first else (1, 2))
        if (overlap := self._overlap(group)) is not None:
            is_taken &= self._per_pixel(overlap[None], own)
        partners = jnp.where(is_taken, masks[::-1], jnp.zeros((), own.dtype))
        return jnp.concatenate([own, partners], 1 if self._channels_first else 3)


@dataclasses.dataclass(frozen=True)
class DetectionMixUp(_InPairs):
    """Blends each image with its partner, and keeps the objects of both.

    Images 0 and 1 are partners, then 2 and 3, and so on. The result has twice the rows of boxes,
    keypoints, instance masks and `per_item`, with its own first. Each image keeps its size.

    Its parameters are `on` and `weight`: how much of itself an image keeps.

    Attributes:
        alpha: The weight is drawn from Beta(alpha, alpha).
        p: The probability.
        per_item: The names of the entries with a row for each object. By default, "labels".
        channel_axis: -1 for channels last, and -3 or 1 for channels first.
    """

    alpha: float = 32.0
    p: float | Variable = 1.0
    _: dataclasses.KW_ONLY
    per_item: Any = None
    channel_axis: int = LAST_AXIS

    _words = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(alpha=checks.number(self._name, "alpha", self.alpha, 1e-9))

    def _check_targets(self, entries: Entries) -> None:
        for target in entries.targets:
            is_picture = isinstance(target, Image) and target.color
            if not (is_picture or has_instances(target) or isinstance(target, Boxes | Keypoints)):
                raise TypeError(
                    f"DetectionMixUp: a blended pixel has two values of a {target._name}. Leave "
                    "it out of the batch. Instance masks, with a channel for each object, do work."
                )

    def _draw(self, draws: Draws, targets: Sequence[Wrapper]) -> dict[str, Array]:
        return {"weight": draws.rows(beta_quantiles(self.alpha).astype(np.float32), 1)[0]}

    def _combined(self, params: Any, group: Group) -> list[Wrapper]:
        on, overlap = self._takes_partner(params, group), self._overlap(group)

        def combined(target: Wrapper) -> Wrapper:
            data = target.data
            if isinstance(target, Boxes | Keypoints):
                is_kept = jnp.stack([jnp.ones_like(on), on], 1)
                return jax.vmap(joined)(only_where(self._members_of(target, group), is_kept))
            if isinstance(target, Mask):
                return Mask(self._joined_masks(data, data, on[:, None], group), target.fill)
            weights = jnp.where(on, params["weight"], 1).astype(compute_dtype(data.dtype))
            no_boxes = jnp.zeros((2, 4), jnp.int32)
            (blend,) = mix_p(
                data, weights, no_boxes, batch_rank=0, channels_first=self._channels_first
            )
            return Image(
                blend
                if overlap is None
                else jnp.where(self._per_pixel(overlap[None], data), blend, data)
            )

        return list(map(combined, group.targets))


@dataclasses.dataclass(frozen=True)
class CopyPaste(_InPairs):
    """Pastes some of its partner's objects over each image. It needs instance masks.

    Images 0 and 1 are partners, then 2 and 3, and so on. The result has twice the rows of boxes,
    keypoints, instance masks and `per_item`, with its own first. An object that is covered loses
    those pixels, its box shrinks to the rest, and with none left it turns invalid.

    Its parameters are `on`, and `chosen`, with a bool for each of the image's own objects: whether
    its partner gets that one. As in torchvision, n objects are drawn n times.

    Attributes:
        p: The probability.
        per_item: The names of the entries with a row for each object. By default, "labels".
        channel_axis: -1 for channels last, and -3 or 1 for channels first.
    """

    p: float | Variable = 1.0
    _: dataclasses.KW_ONLY
    per_item: Any = None
    channel_axis: int = LAST_AXIS

    def _check_targets(self, entries: Entries) -> None:
        if not any(map(has_instances, entries.targets)):
            shape = "[N, B, H, W]" if self._channels_first else "[N, H, W, B]"
            raise ValueError(
                f"CopyPaste: the batch needs instance masks, as a Mask of shape {shape}"
            )
        if len(counts := set(entries.object_counts)) > 1:
            raise ValueError(
                f"CopyPaste: all targets must list the same objects, got {sorted(counts)} rows"
            )

    def _object_count(self, targets: Sequence[Wrapper]) -> int:
        masks = next(x for x in targets if has_instances(x, targets[0].data.ndim))
        return masks.data.shape[-3 if self._channels_first else -1]

    def _word_count(self, targets: Sequence[Wrapper]) -> int:
        return 1 + self._object_count(targets)

    def _draw(self, draws: Draws, targets: Sequence[Wrapper]) -> dict[str, Array]:
        flags = [x.valid for x in targets if isinstance(x, Boxes) and x.valid is not None]
        valid = flags[0].astype(bool) if flags else jnp.ones(self._object_count(targets), bool)
        picks = draws.below(jnp.full(len(valid), jnp.maximum(valid.sum(), 1)))
        ranks = jnp.cumsum(valid, dtype=jnp.int32) - 1
        return {"chosen": valid & ((ranks[:, None] == picks[None]) & valid[None]).any(1)}

    def _combined(self, params: Any, group: Group) -> list[Wrapper]:
        on, overlap = self._takes_partner(params, group), self._overlap(group)
        masks: Any = next(filter(has_instances, group.targets))
        objects = (masks.data != 0) & (masks.data != np.array(masks.fill, masks.data.dtype))
        objects = jnp.moveaxis(objects, 1, 3) if self._channels_first else objects
        if overlap is not None:
            are_own: Any = jax.vmap(is_within, (0, None))(self._sizes(group), self._sides(group))
            objects &= are_own[..., None]
        objects, height = jax.vmap(bit_rows.packed)(objects), objects.shape[1]
        # A box may still be valid where a crop has left nothing of its mask.
        is_taken = on[:, None] & (params["chosen"] & objects.any((1, 2)))[::-1]
        pasted = bit_rows.union(jnp.where(is_taken[:, None, None], objects[::-1], 0), 3)
        is_pasted = jax.vmap(bit_rows.unpacked, (0, None))(pasted, height)
        is_pasted = is_pasted if overlap is None else is_pasted & overlap[None]

        def combined(target: Any) -> Wrapper:
            data = target.data
            if isinstance(target, Boxes):
                members = self._members_of(target, group)
                members = jax.vmap(_tightened, (0, 0, 0, 0, 0, None))(
                    members, self._sizes(group), objects, objects[::-1], is_pasted, overlap
                )
                return jax.vmap(joined)(
                    only_where(members, jnp.stack([jnp.ones_like(is_taken), is_taken], 1))
                )
            if isinstance(target, Keypoints):
                return jax.vmap(_keypoints)(self._members_of(target, group), is_pasted, is_taken)
            covered = self._per_pixel(is_pasted, data)
            if not has_instances(target):
                return dataclasses.replace(target, data=jnp.where(covered, data[::-1], data))
            own = jnp.where(covered, jnp.zeros((), data.dtype), data)
            # The partner's padding is not pasted.
            bare = jnp.where(data == np.array(target.fill, data.dtype), jnp.zeros_like(data), data)
            return dataclasses.replace(target, data=self._joined_masks(own, bare, is_taken, group))

        return list(map(combined, group.targets))


def _tightened(
    members: Boxes,
    size: Array,
    own: Array,
    partners: Array,
    is_pasted: Array,
    overlap: Array | None,
) -> Boxes:
    """One result's boxes. `own` and `partners` have the objects' pixels, as bit rows."""
    bounds = bounds_in(members, size)
    first, second = (jax.tree.map(lambda x, i=i: x[i], bounds) for i in range(2))
    halves = (
        _without(first, own, is_pasted),
        second if overlap is None else _without(second, partners, ~overlap),
    )
    return boxes_like(members, jax.tree.map(lambda *both: jnp.stack(both), *halves), size)


def _without(bounds: Bounds, objects: Array, is_hidden: Array) -> Bounds:
    """The boxes of the objects that lose pixels shrink to the others."""
    hidden, (height, width) = bit_rows.packed(is_hidden)[..., None], is_hidden.shape
    left = objects & ~hidden
    y, x = (jnp.arange(side, dtype=bounds.low.dtype) + 0.5 for side in (height, width))
    reach: Any
    if bounds.axis is None:
        in_rows = bit_rows.unpacked(bit_rows.union(left, 1), height)
        lines, reach = [(x[:, None], left.any(0)), (y[:, None], in_rows)], 0.5
    else:
        left = bit_rows.unpacked(left, height)
        (cos, sin), x, y = bounds.axis.T[:, None, None], x[None, :, None], y[:, None, None]
        lines = [(x * cos + y * sin, left), (y * cos - x * sin, left)]
        reach = abs(bounds.axis).sum(1, keepdims=True) / 2  # of a pixel's corners

    def ends(reduce: Any, start: float) -> Array:
        return jnp.stack(
            [reduce(jnp.where(has, at, start), tuple(range(has.ndim - 1))) for at, has in lines], 1
        )

    high = jnp.clip(ends(jnp.max, -np.inf) + reach, bounds.low, bounds.high)
    low = jnp.clip(ends(jnp.min, np.inf) - reach, bounds.low, high)
    is_hit = (objects & hidden).any((0, 1))
    low, high = where(is_hit[:, None], (low, high), (bounds.low, bounds.high))
    return bounds._replace(low=low, high=high, valid=bounds.valid & (low < high).all(1))


def _keypoints(members: Keypoints, is_pasted: Array, is_taken: Array) -> Keypoints:
    """One result's. Points that belong to no listed object come along if their pixel does."""
    places = jnp.floor(members.data + 0.5 * (members.origin == "center")).astype(jnp.int32)
    own, partners = is_pasted.at[places[..., 1], places[..., 0]].get(
        mode="clip", wrap_negative_indices=False
    )
    if members.data.ndim > 3:
        partners = lax.broadcast_in_dim(is_taken, partners.shape, (0,))
    return joined(only_where(members, jnp.stack([~own, partners])))
