from functools import partial

import jax.numpy as jnp
import numpy as np

import jaxops
from tests.cases.case import Case, refusal
from tests.oracles import one_hot as oracle


def _case(depth, axis, index_dtype):
    def arguments(rng, batch):
        return rng.integers(-1, depth + 1, (batch, 5, 3)).astype(index_dtype), *np.float32(
            rng.random(2)
        )

    def function(indices, on, off):
        dtype = jnp.result_type(on)
        return jaxops.one_hot(indices, depth, axis=axis, on_value=on, off_value=off, dtype=dtype)

    return Case(
        f"one_hot-{index_dtype}-axis{axis}",
        function,
        lambda indices, on, off: oracle.one_hot(indices, depth, axis, on, off),
        arguments,
        "jaxops_one_hot",
        result_batch_axis=int(axis == 0),
        differentiable=(1, 2),
        dtype="float32",
    )


CASES = [_case(7, -1, "int32"), _case(21, 0, "uint8"), _case(4, 2, "float32")]


def _refusal(words, dtype="int32", error=ValueError, **arguments):
    function = partial(jaxops.one_hot, **{"depth": 3, **arguments})
    return refusal(function, f"one_hot: {words}", (2, 5), dtype, error)


REFUSALS = [
    _refusal("indices integers got complex64", "complex64", TypeError),
    _refusal("depth from 0 got -1", depth=-1),
    _refusal("depth 2147483647 got 2147483648", depth=2**31),
    _refusal("depth int got 3.0", error=TypeError, depth=3.0),
    _refusal("axis -3 to 2 (2, 5) got 3", axis=3),
    _refusal("on_value real got complex", error=TypeError, on_value=1j),
    _refusal("on_value scalar got shape (2,)", on_value=[1, 2]),
    refusal(
        partial(jaxops.one_hot, dtype="uint8"),
        "one_hot: off_value uint8 got -1",
        (2,),
        depth=3,
        off_value=-1,
    ),
    refusal(
        partial(jaxops.one_hot, dtype="int32"),
        "one_hot: on_value int32 got 0.9",
        (2,),
        depth=3,
        on_value=0.9,
    ),
    refusal(
        partial(jaxops.one_hot, dtype="real"),
        "one_hot: dtype got 'real'",
        (2,),
        "int32",
        TypeError,
        depth=3,
    ),
]
