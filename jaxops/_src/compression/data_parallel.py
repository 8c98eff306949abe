"""Data-parallel training in which each worker runs the optimiser and sends its update."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding

from jaxops._src.arguments import FLOAT_DTYPES
from jaxops._src.compression.codecs import Bitmap, Threshold
from jaxops._src.compression.mean import headroom, mean_from_sum, mean_of_rows, mean_over_workers
from jaxops._src.compression.message import MAX_ELEMENTS

Tree: TypeAlias = Any
Metrics: TypeAlias = dict[str, Any]

# An update that has waited too long is stale. So every few steps, the residual is clipped.
_CLIP_EVERY = 5
_CLIP_AT_THRESHOLDS = 5


class DataParallelState(NamedTuple):
    """What `DataParallel` carries from step to step.

    With a codec, every array has a first axis with an entry for each worker.

    Attributes:
        step: How many steps were taken. Skipped ones don't count.
        optimizer: The optimiser's state.
        residual: The updates not yet sent, in float32, flattened in the order of the parameters'
            leaves. None with no codec.
        threshold: That of the last message. None with no codec.
    """

    step: Array
    optimizer: Tree
    residual: Array | None
    threshold: Array | None


class DataParallel:
    """Trains replicated parameters on a batch that is split over a mesh axis.

    With a codec, each worker runs the optimiser on its own gradient and adds the update to its
    residual. It sends what the codec takes from that, and all workers apply the mean of the
    messages. If any worker's gradient or update is not finite, all of them skip the step.

    Args:
        optimizer: An optax transformation. With a codec, its updates must be steps, not the way
            from the parameters to a target, as those of `cocob` and `mechanize` are.
        codec: `Bitmap()`, `Threshold(density)`, or None to average whole gradients.
        mesh: The devices. Each place along `axis_name` is a worker.
        axis_name: The axis that the batch is split over.

    Attributes:
        state_spec: The state's `PartitionSpec`, for a `shard_map` of your own.
    """

    def __init__(
        self,
        optimizer: Any,
        codec: Bitmap | Threshold | None,
        mesh: Mesh,
        axis_name: str = "workers",
    ) -> None:
        import optax  # An optional extra: whoever has an optimiser has it.

        if not all(callable(getattr(optimizer, name, None)) for name in ("init", "update")):
            raise TypeError(
                f"DataParallel: optimizer must be an optax transformation, such as "
                f"optax.adam(1e-3), got {optimizer!r:.80}"
            )
        if not isinstance(codec, Bitmap | Threshold | None):
            raise TypeError(
                f"DataParallel: codec must be Bitmap(), Threshold(density) or None, "
                f"got {codec!r:.80}"
            )
        if not isinstance(mesh, Mesh):
            raise TypeError(f"DataParallel: mesh must be a jax.sharding.Mesh, got {mesh!r:.80}")
        if axis_name not in mesh.axis_names:
            raise ValueError(
                f"DataParallel: axis_name must be one of the mesh's axes, {mesh.axis_names}, "
                f"got {axis_name!r}"
            )
        # MultiSteps passes extra arguments on, but lacks the type that tells optax so.
        if isinstance(getattr(optimizer.update, "__self__", None), optax.MultiSteps):
            optimizer = optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)
        self._optimizer = optax.with_extra_args_support(optimizer)
        self._codec = codec
        self._mesh = mesh
        self._axis = axis_name
        self._workers = mesh.shape[axis_name]
        self.state_spec = jax.P() if codec is None else jax.P(axis_name)

    def init(self, params: Tree) -> DataParallelState:
        """The state before the first step, placed on the mesh. Call it outside `shard_map`."""
        size = self._checked_size(params)

        def on_worker(params: Tree) -> DataParallelState:
            state = DataParallelState(jnp.int32(0), self._optimizer.init(params), None, None)
            if self._codec is None:
                return state
            zeros = jnp.zeros(size, jnp.float32)
            return _with_worker_axis(state._replace(residual=zeros, threshold=jnp.float32(0)))

        return jax.jit(self._on_workers(on_worker, (jax.P(),), self.state_spec))(params)

    def train_step(
        self, loss_fn: Callable[..., Any], has_aux: bool = False
    ) -> Callable[[Tree, DataParallelState, Tree], tuple[Tree, DataParallelState, Metrics]]:
        """Makes `step(params, state, batch) -> (params, state, metrics)`, to be jitted.

        Every array of `batch` is split over the workers on its first axis. `metrics` has `loss`,
        `threshold` and `density` (means over the workers), `bytes_sent` (by one) and `finite`.

        Args:
            loss_fn: From the parameters and one worker's part of the batch to its mean loss.
            has_aux: Whether `loss_fn` returns `(loss, aux)`. Then `metrics["aux"]` has the workers'
                mean of each scalar in `aux`, and each larger array stacked by worker.
        """

        def on_worker(params: Tree, state: DataParallelState, batch: Tree) -> Any:
            def loss_and_aux(params: Tree) -> tuple[Array, Tree]:
                return loss_fn(params, batch) if has_aux else (loss_fn(params, batch), None)

            def own_loss(params: Tree) -> Array:
                return loss_and_aux(params)[0]

            (loss, aux), grads = jax.value_and_grad(loss_and_aux, has_aux=True)(params)
            mean_loss = mean_over_workers(loss, self._axis)
            # What line searches and the like ask for: the objective that their gradient is of.
            objective = (
                {"value": mean_loss, "value_fn": _mean_over(self._axis, own_loss)}
                if self._codec is None
                else {"value": loss, "value_fn": own_loss}
            )
            updates, state, metrics = self._update(grads, state, params, objective)
            params = jax.tree.map(lambda p, u: (p + u).astype(p.dtype), params, updates)
            return params, state, {"loss": mean_loss, **metrics}, _with_worker_axis(aux)

        whole, split = jax.P(), jax.P(self._axis)
        mapped = self._on_workers(
            on_worker, (whole, self.state_spec, split), (whole, self.state_spec, whole, split)
        )

        def step(
            params: Tree, state: DataParallelState, batch: Tree
        ) -> tuple[Tree, DataParallelState, Metrics]:
            self._check_state(state, params, self._workers)
            self._check_batch(batch)
            params, state, metrics, aux = mapped(params, state, batch)
            if has_aux:
                metrics["aux"] = jax.tree.map(_mean_if_scalars, aux)
            return params, state, metrics

        return step

    def value_and_grad(
        self, loss_fn: Callable[..., Any], has_aux: bool = False
    ) -> Callable[..., Any]:
        """Like `jax.value_and_grad`, for use inside `shard_map`.

        The loss is the workers' mean. The gradient and `aux` are this worker's own, where
        `jax.grad` would send the whole gradient over the link to sum it.
        """

        def function(params: Tree, *args: Any, **kwargs: Any) -> tuple[Any, Tree]:
            own = self._as_varying(params)
            value, grads = jax.value_and_grad(loss_fn, has_aux=has_aux)(own, *args, **kwargs)
            loss = mean_over_workers(value[0] if has_aux else value, self._axis)
            return ((loss, value[1]) if has_aux else loss), grads

        return function

    def update(
        self,
        grads: Tree,
        state: DataParallelState,
        params: Tree,
        *,
        with_metrics: bool = False,
        **extra_args: Any,
    ) -> Any:
        """Like an optax transformation's `update`, for use inside `shard_map`.

        Args:
            grads: This worker's own, from `value_and_grad`.
            state: This worker's part: map it with `state_spec`.
            params: The replicated parameters.
            with_metrics: Whether to return the metrics of `train_step`, but for `loss`, as well.
            extra_args: For the optimiser.

        Returns:
            `(updates, state)`. The updates are the same on every worker, for `optax.apply_updates`.
        """
        self._check_state(state, params, 1)
        updates, state, metrics = self._update(grads, state, params, extra_args)
        return (updates, state, metrics) if with_metrics else (updates, state)

    def _update(
        self, grads: Tree, state: DataParallelState, params: Tree, extra_args: dict[str, Any]
    ) -> tuple[Tree, DataParallelState, Metrics]:
        if self._codec is not None:
            own = jax.tree.map(lambda x: x[0], state)
            updates, own, metrics = self._compressed_update(grads, own, params, extra_args)
            return updates, _with_worker_axis(own), metrics

        grads = mean_over_workers(grads, self._axis)
        updates, optimizer = self._optimizer.update(
            grads, state.optimizer, params, **{"grad": grads, **extra_args}
        )
        finite = _all_finite((grads, updates))
        stepped = state._replace(step=state.step + 1, optimizer=optimizer)
        updates = jax.tree.map(lambda x: jnp.where(finite, x, 0), updates)
        metrics = _metrics(jnp.float32(0), jnp.float32(1), grads, finite)
        return updates, _select(finite, stepped, state), metrics

    def _compressed_update(
        self, grads: Tree, state: Any, params: Tree, extra_args: dict[str, Any]
    ) -> tuple[Tree, DataParallelState, Metrics]:
        assert self._codec is not None
        updates, optimizer = self._optimizer.update(
            grads, state.optimizer, self._as_varying(params), **{"grad": grads, **extra_args}
        )
        updates = [x.astype(jnp.float32).ravel() for x in jax.tree.leaves(updates)]
        finite = lax.pmin(_all_finite((grads, updates)).astype(jnp.int32), self._axis) > 0

        clips = (state.step % _CLIP_EVERY == 0) & (state.threshold > 0)
        limit = jnp.where(clips, _CLIP_AT_THRESHOLDS * state.threshold, jnp.inf)
        pending = jnp.clip(state.residual, -limit, limit) + _concatenate(updates)
        # A skipped step sends an empty message, which leaves the residual as it was.
        message, residual, count = self._codec._encode(
            jnp.where(finite, pending, state.residual), state.step, finite
        )
        messages = lax.all_gather(message, self._axis, to="invarying")
        mean = _mean_of_messages(self._codec, messages, residual.size)

        threshold = lax.bitcast_convert_type(message[2], jnp.float32)
        stepped = DataParallelState(state.step + 1, optimizer, None, threshold)
        state = _select(finite, stepped, state._replace(residual=None))._replace(residual=residual)
        threshold, density = mean_over_workers(
            (threshold, jnp.float32(count) / mean.size), self._axis
        )
        metrics = _metrics(threshold, density, message, finite)
        return _like(params, mean), state, metrics

    def _as_varying(self, params: Tree) -> Tree:
        def cast(x: Array) -> Array:
            varies = self._axis in jax.typeof(x).manual_axis_type.varying
            return x if varies else lax.pcast(x, self._axis, to="varying")

        return jax.tree.map(cast, params)

    def _on_workers(
        self, function: Callable[..., Any], in_specs: tuple[Any, ...], out_specs: Any
    ) -> Callable[..., Any]:
        # Unchecked, so that a loss or an optimiser needs no `pcast` in its loops and branches.
        mapped = jax.shard_map(
            lambda *args: function(*jax.tree.map(_remade_if_empty, args)),
            mesh=self._mesh,
            in_specs=in_specs,
            out_specs=out_specs,
            check_vma=False,
        )

        def place(tree: Tree, spec: Any) -> Tree:
            explicit = jax.P(*(axis for axis in spec if axis in self._mesh.explicit_axes))
            return jax.sharding.reshard(tree, NamedSharding(self._mesh, explicit))

        if not self._mesh.explicit_axes:
            return mapped
        return lambda *args: mapped(*map(place, args, in_specs))

    def _checked_size(self, params: Tree) -> int:
        for path, leaf in jax.tree.leaves_with_path(params):
            dtype = getattr(leaf, "dtype", np.dtype(float) if isinstance(leaf, float) else None)
            if dtype is None or dtype not in FLOAT_DTYPES:
                raise TypeError(
                    f"DataParallel: params{jax.tree_util.keystr(path)} must be an array of "
                    f"floats, got {type(leaf).__name__ if dtype is None else dtype}"
                )
        size = sum(np.size(leaf) for leaf in jax.tree.leaves(params))
        if size == 0:
            raise ValueError("DataParallel: params must have at least one element, got none")
        if self._codec is not None and size > MAX_ELEMENTS:
            raise ValueError(
                f"DataParallel: params must have at most {MAX_ELEMENTS} elements, which is all "
                f"that a message can count, got {size}"
            )
        return size

    def _check_state(self, state: DataParallelState, params: Tree, workers: int) -> None:
        if not isinstance(state, DataParallelState):
            raise TypeError(f"DataParallel: state must come from init, got {type(state).__name__}")
        size = self._checked_size(params)
        expected = None if self._codec is None else (workers, size)
        got = None if state.residual is None else state.residual.shape
        if got != expected:
            raise ValueError(
                f"DataParallel: state.residual must have shape {expected}, got {got}. A state "
                "fits one model and number of workers, and inside shard_map needs `state_spec`."
            )

    def _check_batch(self, batch: Tree) -> None:
        for path, leaf in jax.tree.leaves_with_path(batch):
            if not jnp.shape(leaf) or jnp.shape(leaf)[0] % self._workers:
                raise ValueError(
                    f"DataParallel: batch{jax.tree_util.keystr(path)} must have a first axis that "
                    f"{self._workers} workers can share equally, got shape {jnp.shape(leaf)}"
                )


def _with_worker_axis(tree: Tree) -> Tree:
    return jax.tree.map(lambda x: jnp.asarray(x)[None], tree)


def _mean_if_scalars(by_worker: Array) -> Array:
    is_key = jnp.issubdtype(by_worker.dtype, jax.dtypes.prng_key)
    if is_key or by_worker.ndim > 1:
        return by_worker
    is_float = jnp.issubdtype(by_worker.dtype, jnp.floating)
    return mean_of_rows(by_worker) if is_float else by_worker.mean()


def _mean_of_messages(codec: Bitmap | Threshold, messages: Array, size: int) -> Array:
    workers, thresholds = len(messages), messages[:, 2].view(jnp.float32)
    scale = headroom(thresholds.max(), workers)
    messages = messages.at[:, 2].set((thresholds * scale).view(jnp.int32))
    return mean_from_sum(codec._decode(messages, jnp.zeros(size, jnp.float32)), workers, scale)


def _select(condition: Array, chosen: Tree, otherwise: Tree) -> Tree:
    return jax.tree.map(functools.partial(jnp.where, condition), chosen, otherwise)


def _all_finite(tree: Tree) -> Array:
    return jnp.stack([jnp.isfinite(x).all() for x in jax.tree.leaves(tree)]).all()


def _concatenate(parts: list[Array]) -> Array:
    def unfused(parts: list[Array]) -> Array:
        """Fused with its neighbours, a concatenation is many times slower on a CPU."""
        return lax.optimization_barrier(jnp.concatenate(lax.optimization_barrier(parts)))

    return lax.platform_dependent(parts, cpu=unfused, default=jnp.concatenate)


def _like(params: Tree, flat: Array) -> Tree:
    leaves, structure = jax.tree.flatten(params)
    parts = lax.split(flat, [leaf.size for leaf in leaves])
    return jax.tree.unflatten(
        structure,
        [
            part.reshape(leaf.shape).astype(leaf.dtype)
            for part, leaf in zip(parts, leaves, strict=True)
        ],
    )


def _metrics(threshold: Array, density: Array, sent: Tree, finite: Array) -> Metrics:
    size = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(sent))
    bytes_sent = jnp.int32(size) if size < 2**31 else jnp.float32(size)
    return {"threshold": threshold, "density": density, "bytes_sent": bytes_sent, "finite": finite}


def _remade_if_empty(x: Any) -> Any:
    """jaxlib 0.11.2 crashes while compiling a `shard_map` that uses an empty argument."""
    return x if jnp.size(x) else jnp.zeros(x.shape, x.dtype)


def _mean_over(axis: str, loss: Callable[[Tree], Array]) -> Callable[[Tree], Array]:
    """The workers' mean loss, with their mean gradient as its own."""

    @jax.custom_jvp
    def mean(params: Tree) -> Array:
        return mean_over_workers(loss(params), axis)

    @mean.defjvp
    def _(primals: tuple[Tree], tangents: tuple[Tree]) -> tuple[Array, Array]:
        value, grads = mean_over_workers(jax.value_and_grad(loss)(*primals), axis)
        slopes = jax.tree.leaves(jax.tree.map(jnp.vdot, grads, *tangents))
        return value, jnp.stack([slope.astype(value.dtype) for slope in slopes]).sum()

    return mean
