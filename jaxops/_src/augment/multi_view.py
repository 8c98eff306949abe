"""MultiView: several pipelines on the same images."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxops._src.arguments import ArrayLike
from jaxops._src.augment import application, inputs
from jaxops._src.augment.compose import Compose, key_for_each_image
from jaxops._src.augment.options import Options
from jaxops._src.augment.stage_call import MAX_VIEWS
from jaxops._src.augment.targets.bundle import Bundle
from jaxops._src.primitive import map_examples


class MultiView(Options, Sequence[Compose]):
    """A tuple of pipelines that can be called. Each gets its own key, made from the one given.

    Equal views that are a single pass share their launches.
    """

    def __init__(self, views: Iterable[Compose]) -> None:
        self._views = tuple(views) if isinstance(views, Iterable) else ()
        if not self._views or not all(isinstance(view, Compose) for view in self._views):
            raise TypeError(
                f"MultiView: views must be a list of at least one Compose, got {views!r:.80}"
            )

    def __call__(
        self, key: Array | None, images: Any = None, sizes: ArrayLike | None = None
    ) -> tuple[Any, ...]:
        """A result for each view. The arguments are those of a call of a `Compose`."""
        inputs.check_order(key, images)
        results: dict[int, Any] = {}
        for view, places in self._groups():
            bundle, put_together = view._take_apart(images)
            view._check_boxes(bundle.boxes)
            own = view._as_keys(key, bundle.shape), bundle, view._as_sizes(sizes, bundle.shape)
            views = view._compiled(_sample_and_apply, 1)(view, places, *own)
            view._warn_of_values(bundle.image.data)
            results.update(zip(places, map(put_together, views), strict=True))
        return tuple(results[i] for i in range(len(self)))

    def sample(
        self, key: Array | None, shape: Any, sizes: ArrayLike | None = None
    ) -> tuple[Any, ...]:
        """For each view, the parameters that a call would use, for its `apply` and `matrix`."""
        params = []
        for place, view in enumerate(self):
            own_shape, _ = view._shape_and_boxes(shape)
            keys = key_for_each_image(view._as_keys(key, own_shape), own_shape)
            own = map_examples(lambda x, i=place: jax.random.fold_in(x, i), keys.ndim, keys)
            params.append(view.sample(own, shape, sizes))
        return tuple(params)

    def _groups(self) -> Iterator[tuple[Compose, tuple[int, ...]]]:
        """Each distinct view, and as many of its places as one call makes."""
        places: dict[Compose, list[int]] = {}
        for place, view in enumerate(self):
            places.setdefault(view, []).append(place)
        for view, own in places.items():
            for first in range(0, len(own), MAX_VIEWS):
                yield view, tuple(own[first : first + MAX_VIEWS])

    # A subclass of tuple can have no weak reference, and `jax.jit` needs one. So the rest of this
    # class does what a tuple does, down to `isinstance`.

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return tuple

    def __reduce__(self) -> tuple[Any, ...]:
        return MultiView, (self._views,)

    def __repr__(self) -> str:
        return f"MultiView({list(self._views)!r})"

    def __len__(self) -> int:
        return len(self._views)

    def __getitem__(self, index: Any) -> Any:
        found = self._views[index]
        return MultiView(found) if isinstance(found, tuple) and found else found

    def __eq__(self, other: object) -> bool:
        return self._views == other

    def __hash__(self) -> int:
        return hash(self._views)

    def __add__(self, other: Any) -> tuple[Any, ...]:
        return tuple(self) + other

    def __radd__(self, other: Any) -> tuple[Any, ...]:
        return (*other, *self) if isinstance(other, tuple) else NotImplemented

    def __mul__(self, count: int) -> tuple[Any, ...]:
        return tuple(self) * count

    __rmul__ = __mul__


def _unflatten(_: None, leaves: Sequence[Any]) -> Any:
    return MultiView(leaves) if all(isinstance(x, Compose) for x in leaves) else tuple(leaves)


jax.tree_util.register_pytree_node(MultiView, lambda x: (tuple(x), None), _unflatten)


def _sample_and_apply(
    view: Compose, places: tuple[int, ...], key: Array, bundle: Bundle, sizes: Array | None
) -> list[Bundle]:
    def one_image(own: Bundle, key: Array, size: Array | None) -> list[Bundle]:
        def draw(place: Any) -> Any:
            return view._draw_one(jax.random.fold_in(key, place), own.shape, size, own.boxes)

        steps = jax.vmap(draw)(np.array(places, np.uint32))
        return application.apply_views(view, own, size, steps, len(places))

    keys = key_for_each_image(key, bundle.shape)
    return map_examples(one_image, len(bundle.shape) - 3, bundle, keys, sizes)
