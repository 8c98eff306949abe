"""An op's derivative in its images, as two linear ops that are each other's transpose.

On a GPU each is made of kernels. Elsewhere, and for derivatives in anything else, the op's jnp
implementation is differentiated. Both run the op again as far as they need to, so a gradient keeps
nothing but the op's operands.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
from jax import Array
from jax.interpreters import ad, mlir

from jaxops._src.backend import Backend, lowers_to_kernel, use_backend
from jaxops._src.primitive import Op, lower_examples, tangents_of

# From one example's vectors and then its operands, to vectors.
Linear = Callable[..., Sequence[Array]]


class _Composite(Op):
    """Its first `vectors` operands are those that it is linear in."""

    def __init__(self, name: str, target: str, in_jnp: Linear, on_kernels: Linear | None) -> None:
        def reference(*operands: Array, vectors: int, **static: Any) -> Sequence[Array]:
            return in_jnp(operands[:vectors], *operands[vectors:], **static)

        def result_types(*operands: Any, results: Any, **static: Any) -> Any:
            return [jax.ShapeDtypeStruct(*each) for each in results]

        super().__init__(
            name,
            reference=lambda *operands, results, **static: reference(*operands, **static),
            result_types=result_types,
            kernel_call=None,
            jvp=self._second_order,
            transpose=self._transpose,
        )
        self._target, self._on_kernels = target, on_kernels
        self.transposed = self

    def of(
        self,
        vectors: Sequence[Array],
        primals: Sequence[Array],
        like: Sequence[Any],
        /,
        **params: Any,
    ) -> list[Array]:
        """Its results have the types of the arrays in `like`."""
        results = tuple((x.shape[params["batch_rank"] :], x.dtype) for x in like)
        params |= {"vectors": len(vectors), "results": results}
        return self(*vectors, *primals, **params)

    def _full_operands(self, static: dict[str, Any]) -> int:
        return static["vectors"]

    def _second_order(
        self, operands: Sequence[Array], tangents: Sequence[Any], **params: Any
    ) -> Sequence[Any]:
        count = params["vectors"]
        return _sum_of_parts(
            tangents,
            range(count),
            lambda moved: self(*moved, *operands[count:], **params),
            lambda others: self.reference_tangents(operands, others, **params),
        )

    def _transpose(self, cotangents: Sequence[Any], *operands: Any, **params: Any) -> list[Any]:
        vectors, primals = operands[: params["vectors"]], operands[params["vectors"] :]
        like = [x.aval if ad.is_undefined_primal(x) else x for x in vectors]
        whole = [ad.instantiate_zeros(x) for x in cotangents]
        results = self.transposed.of(whole, primals, like, **params)
        wanted = map(ad.is_undefined_primal, vectors)
        kept = [x if is_wanted else None for x, is_wanted in zip(results, wanted, strict=True)]
        return kept + [None] * len(primals)

    def _lower(
        self,
        on_cuda: bool,
        ctx: mlir.LoweringRuleContext,
        *operands: Any,
        backend: Backend,
        **params: Any,
    ) -> Any:
        # An export names the custom calls that it allows, and those of released programs can't
        # name these. It also leaves them free to change.
        if (
            self._on_kernels is None
            or ctx.module_context.lowering_parameters.for_export
            or not lowers_to_kernel(self._target, backend, on_cuda=on_cuda)
        ):
            return super()._lower(on_cuda, ctx, *operands, backend="jnp", **params)
        on_kernels = self._on_kernels

        def run(*operands: Array, vectors: int, results: Any, **static: Any) -> Sequence[Array]:
            with use_backend("cuda"):
                return on_kernels(operands[:vectors], *operands[vectors:], **static)

        return lower_examples(run, ctx, operands, **params)


class Linearization(NamedTuple):
    """The functions see one example, and get the op's static parameters as keywords.

    Attributes:
        reference: The jnp implementation to differentiate.
        push: From the images' tangents and the operands to the results' tangents, by kernels.
            None leaves that to jnp.
        pull: From the results' cotangents and the operands to the images' cotangents.
        has_kernels: From the operands' types, whether those two can be used.
        images: From the number of operands, which of them are images.
    """

    reference: Callable[..., Sequence[Array]]
    push: Linear | None
    pull: Linear
    has_kernels: Callable[..., bool]
    images: Callable[[int], Sequence[int]] = lambda _: (0,)

    def jvp_rule(self, name: str, result_types: Callable[..., Any]) -> Callable[..., Any]:
        """For the op of that name."""
        push = _Composite(f"{name}_jvp", f"jaxops_{name}", self._push_in_jnp, self.push)
        pull = _Composite(f"{name}_vjp", f"jaxops_{name}", self._pull_in_jnp, self.pull)
        push.transposed, pull.transposed = pull, push

        def rule(
            primals: Sequence[Array],
            tangents: Sequence[Any],
            *,
            batch_rank: int,
            backend: Backend,
            **static: Any,
        ) -> Sequence[Any]:
            def in_jnp(moved: Sequence[Any]) -> Sequence[Any]:
                return tangents_of(self.reference, primals, moved, batch_rank=batch_rank, **static)

            cores = [jax.ShapeDtypeStruct(x.shape[batch_rank:], x.dtype) for x in primals]
            if backend == "jnp" or not self.has_kernels(*cores, backend=backend, **static):
                return in_jnp(tangents)
            results = tuple((x.shape, x.dtype) for x in result_types(*cores, **static))

            def pushed(moved: Sequence[Array]) -> Sequence[Array]:
                params = {"vectors": len(moved), "results": results, **static}
                return push(*moved, *primals, batch_rank=batch_rank, backend=backend, **params)

            return _sum_of_parts(tangents, self.images(len(primals)), pushed, in_jnp)

        return rule

    def _in_images(
        self, primals: Sequence[Array], static: dict[str, Any]
    ) -> tuple[Callable[..., list[Array]], list[Array]]:
        places = self.images(len(primals))

        def function(images: Sequence[Array]) -> list[Array]:
            moved = dict(zip(places, images, strict=True))
            return list(self.reference(*(moved.get(i, x) for i, x in enumerate(primals)), **static))

        return function, [primals[i] for i in places]

    def _push_in_jnp(self, tangents: Sequence[Array], *primals: Array, **static: Any) -> Any:
        function, images = self._in_images(primals, static)
        return jax.jvp(function, (images,), (list(tangents),))[1]

    def _pull_in_jnp(self, cotangents: Sequence[Array], *primals: Array, **static: Any) -> Any:
        function, images = self._in_images(primals, static)
        return jax.vjp(function, images)[1](list(cotangents))[0]


def _sum_of_parts(
    tangents: Sequence[Any],
    places: Sequence[int],
    of_those: Callable[[list[Array]], Sequence[Array]],
    of_others: Callable[[list[Any]], Sequence[Any]],
) -> Sequence[Any]:
    """The results' tangents from those at `places`, plus those from all the others."""
    moving = {i for i, x in enumerate(tangents) if not isinstance(x, ad.Zero)}
    if not moving & set(places):
        return of_others(list(tangents))
    own = of_those([ad.instantiate_zeros(tangents[i]) for i in places])
    if moving <= set(places):
        return own
    still = {i: ad.Zero(jax.typeof(tangents[i])) for i in moving & set(places)}
    rest = of_others([still.get(i, x) for i, x in enumerate(tangents)])
    return [a + b for a, b in zip(own, rest, strict=True)]
