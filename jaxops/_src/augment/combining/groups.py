"""What Mosaic, DetectionMixUp and CopyPaste share: each makes an image of a few in its batch.

The batch is cut into *groups* of neighbours, which stay sharded. A result's *members* are its own
image and then the others of its group.
"""

import abc
import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxops._src.arguments import ArrayLike, is_concrete
from jaxops._src.augment.combining.entries import Entries
from jaxops._src.augment.pipeline import inputs
from jaxops._src.augment.pipeline.keys import key_of_shard, random_words
from jaxops._src.augment.steps import checks
from jaxops._src.augment.steps.draws import Draws
from jaxops._src.augment.steps.options import Options
from jaxops._src.augment.steps.variables import Values, Variable, uses_of, values_of
from jaxops._src.augment.targets.wrappers import Boxes, Keypoints, Wrapper
from jaxops._src.geometry.sizes import sides_of
from jaxops._src.primitive import map_examples, with_automatic_axes


class Group(NamedTuple):
    """Each array has a first axis for the images.

    Attributes:
        targets: The images, and then all that follows them.
        items: The arrays that have a row for each object.
        sizes: The images' own, or None.
        is_real: False for an image that only pads its batch.
    """

    targets: Sequence[Wrapper]
    items: Sequence[Array]
    sizes: Array | None
    is_real: Array


class Combining(Options):
    p: float | Variable
    per_item: Any
    channel_axis: int

    _takes_batches = True
    _group_size = 2
    _stride = 1  # from one image that has a result to the next
    _words = 1

    def __post_init__(self) -> None:
        names = [self.per_item] if isinstance(self.per_item, str) else self.per_item
        self._set(
            p=checks.probability(self._name, "p", self.p),
            per_item=None if names is None else tuple(names),
            channel_axis=checks.channel_axis(self._name, self.channel_axis),
        )

    def __call__(
        self,
        key: Array,
        batch: Mapping[str, Any],
        sizes: ArrayLike | None = None,
        *,
        variables: Mapping[str, ArrayLike] | None = None,
    ) -> dict[str, Any]:
        """Gives a dict like `batch`, in which each image has the objects of several.

        Args:
            key: A PRNG key, or one for each image.
            batch: A dict with uint8 or float images under "image", and their targets.
            sizes: Each image's true height and width, if they are padded at the bottom and right.
            variables: The value of `p` by its name, if `p` is a `Variable`.
        """
        entries = self._entries(batch)
        drawn = self._drawn(key, entries, batch, sizes, variables)
        return self._applied(entries, drawn.pop("sizes"), drawn)

    def sample(
        self,
        key: Array,
        batch: Mapping[str, Any],
        sizes: ArrayLike | None = None,
        *,
        variables: Mapping[str, ArrayLike] | None = None,
    ) -> dict[str, Any]:
        """Draws the parameters that a call would use. Each array has a row for every image."""
        return self._drawn(key, self._entries(batch), batch, sizes, variables)

    def apply(self, params: Any, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Runs with parameters from `sample`, which may have been edited."""
        entries = self._entries(batch)
        images = entries.targets[0].data
        values = {self.p.name: 0.0} if isinstance(self.p, Variable) else {}
        key = jax.random.key(0, impl="threefry2x32")
        like = jax.eval_shape(functools.partial(_sample, self), key, entries.targets, values)
        if not isinstance(params, dict) or set(params) != {"sizes", *like}:
            raise TypeError(f"{self._name}: params must come from sample, got {params!r:.80}")
        with entries.errors_named():
            sizes = inputs.as_sizes(params["sizes"], images.shape, self._channels_first)
            drawn = inputs.as_params({name: params[name] for name in like}, like, "params")
        return self._applied(entries, sizes, drawn)

    def _drawn(
        self, key: Array, entries: Entries, batch: Any, sizes: Any, variables: Any
    ) -> dict[str, Any]:
        images = entries.targets[0].data
        if sizes is None:
            inputs.check_not_padded(self._name, batch, images, self._channels_first)
        with entries.errors_named():
            keys = key_of_shard(self._name, inputs.as_keys(key, images.shape, self._name), images)
            sizes = inputs.as_sizes(sizes, images.shape, self._channels_first)
        values = values_of(self._name, uses_of(self, "p", 0, 1), variables)
        return {"sizes": sizes, **_sample(self, keys, entries.targets, values)}

    def _applied(self, entries: Entries, sizes: Any, drawn: Any) -> dict[str, Any]:
        is_real = np.ones((), bool) if entries.is_real is None else entries.is_real
        results = _apply(self, drawn, Group(entries.targets, entries.items, sizes, is_real))  # type: ignore[arg-type]
        return entries.rebuilt(results.targets, results.items, results.is_real, self._stride)

    @property
    def _channels_first(self) -> bool:
        return self.channel_axis == -3

    def _entries(self, batch: Any) -> Entries:
        entries = Entries(self._name, batch, self.per_item, self.channel_axis)
        self._check_count(entries.targets[0].data)
        self._check_targets(entries)
        return entries

    def _check_count(self, images: Any) -> None:
        op, count, size = self._name, images.shape[0], self._group_size
        if (count != 0 and count < size) or count % self._stride:
            wanted = f"at least {size}" if self._stride == 1 else f"a multiple of {size}"
            raise ValueError(f"{op}: the batch must have {wanted} images, got {count}")
        if not isinstance(images, Array):
            return
        if (own := _rows_of_a_shard(images)) != count and own % size:
            raise ValueError(
                f"{op}: it joins {size} images of one shard, so each shard must have a multiple of "
                f"{size}, got {own}. Use a larger batch, or fewer shards."
            )

    def _check_targets(self, entries: Entries) -> None:
        """Raises for one that it can't combine."""

    def _sides(self, group: Group) -> tuple[int, int]:
        return sides_of(group.targets[0].data.shape, self._channels_first)

    def _sizes(self, group: Group) -> Array:
        sides = np.array([self._sides(group)], np.int32)
        if group.sizes is None:
            return jnp.broadcast_to(sides, (self._group_size, 2))
        return jnp.clip(group.sizes, 1, sides)

    def _members(self, arrays: Any) -> Any:
        """From a first axis of images to one of results and one of their members."""
        size = self._group_size
        places = (np.arange(0, size, self._stride)[:, None] + np.arange(size)) % size
        return jax.tree.map(lambda x: jnp.asarray(x)[places], arrays)

    @abc.abstractmethod
    def _draw(self, draws: Draws, targets: Sequence[Wrapper]) -> dict[str, Array]:
        """For one image, whose targets these are."""

    def _word_count(self, targets: Sequence[Wrapper]) -> int:
        return self._words

    @abc.abstractmethod
    def _combined(self, params: Any, group: Group) -> list[Wrapper]:
        """The targets of one group's results. `params` has a row for each result."""


def _rows_of_a_shard(images: Array) -> int:
    """Inside `shard_map`, the shape is a shard's already."""
    if is_concrete(images):
        return images.sharding.shard_shape(images.shape)[0]
    sharding = jax.typeof(images).sharding
    axes = jax.tree.leaves(tuple(sharding.spec)[:1])
    return images.shape[0] // math.prod(sharding.mesh.shape[axis] for axis in axes)


def joined(members: Boxes | Keypoints) -> Any:
    """From one result's members, each with its own rows, to one list of rows."""
    if isinstance(members, Keypoints) and members.data.ndim == 3 and members.flip_pairs:
        return members  # Each has one skeleton, and the pairs count within that.
    return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), members)


def only_where(points: Any, is_kept: Array) -> Any:
    """Makes other boxes invalid, or keypoints invisible. `is_kept` has the first of their axes."""
    field = "valid" if isinstance(points, Boxes) else "visible"
    flags = getattr(points, field)
    is_kept = jnp.expand_dims(is_kept, range(is_kept.ndim, flags.ndim))
    return dataclasses.replace(points, **{field: jnp.where(is_kept, flags, jnp.zeros_like(flags))})


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _sample(op: Combining, key: Array, targets: Sequence[Wrapper], values: Values) -> Any:
    def draw(words: Array, own: Sequence[Wrapper], its_values: Values) -> dict[str, Array]:
        draws = Draws(words, its_values)
        return {"on": draws.coin(op.p), **op._draw(draws, own)}

    batch = targets[0].data.shape[:1]
    each = {name: jnp.broadcast_to(x, batch) for name, x in values.items()}
    return map_examples(draw, 1, random_words(key, batch, op._word_count(targets)), targets, each)


@functools.partial(jax.jit, static_argnums=0, inline=True)
def _apply(op: Combining, params: Any, batch: Group) -> Group:
    count, size = batch.targets[0].data.shape[0], op._group_size
    left_over = count % size

    def grouped(x: Array) -> Array:
        """The images that are left over make a last group with those before them."""
        x = jnp.concatenate([x[:-left_over], x[-size:]]) if left_over else x
        return x.reshape(x.shape[0] // size, size, *x.shape[1:])

    def ungrouped(x: Array) -> Array:
        x = jax.lax.collapse(x, 0, 2)
        return jnp.concatenate([x[:-size], x[-left_over:]]) if left_over else x

    def of_group(own: Any, group: Group) -> Group:
        targets = op._combined(jax.tree.map(lambda x: x[:: op._stride], own), group)
        items = [jax.lax.collapse(x, 1, 3) for x in op._members(group.items)]
        members = group.is_real.reshape(-1, op._stride)
        is_real = jnp.where(own["on"][:: op._stride], members.any(1), members[:, 0])
        return Group(targets, items, None, is_real)

    def of_batch(params: Any, batch: Group) -> Group:
        batch = batch._replace(is_real=jnp.broadcast_to(batch.is_real, (count,)))
        return jax.tree.map(ungrouped, jax.vmap(of_group)(*jax.tree.map(grouped, (params, batch))))

    return with_automatic_axes(of_batch, 1, batch.targets)(params, batch)
