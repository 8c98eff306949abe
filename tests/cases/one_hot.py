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


def _cross_entropy_case():
    def arguments(rng, batch):
        logits = np.float32(3 * rng.standard_normal((batch, 7, 5)))
        return logits, rng.integers(-1, 8, (batch, 5), np.int32), np.float32(rng.random())

    return Case(
        "cross_entropy",
        lambda x, i, share: jaxops.one_hot_cross_entropy(x, i, axis=1, label_smoothing=share),
        partial(oracle.cross_entropy, axis=1),
        arguments,
        "jaxops_one_hot_cross_entropy",
        batch_axes=(0, 0),
        differentiable=(0, 2),
    )


CASES = [
    _case(7, -1, "int32"),
    _case(21, 0, "uint8"),
    _case(4, 2, "float32"),
    _cross_entropy_case(),
]


def _refusal(words, dtype="int32", error=ValueError, **arguments):
    function = partial(jaxops.one_hot, **{"depth": 3, **arguments})
    return refusal(function, f"one_hot: {words}", (2, 5), dtype, error)


def _loss_refusal(words, shape=(2, 5), dtype="float32", error=ValueError, **arguments):
    function = partial(jaxops.one_hot_cross_entropy, **{"indices": [0, 1], **arguments})
    return refusal(function, f"one_hot_cross_entropy: {words}", shape, dtype, error)


REFUSALS = [
    _loss_refusal("logits float32 got int32", dtype="int32", error=TypeError),
    _loss_refusal("indices (2,) (2, 5) got (2, 5)", indices=np.zeros((2, 5))),
    _loss_refusal("axis -2 to 1 got 2", axis=2),
    _loss_refusal("logits from 1 classes got 0", (2, 0)),
    _loss_refusal("label_smoothing 0 to 1 got 1.5", label_smoothing=1.5),
    _loss_refusal("label_smoothing scalar got shape (2,)", label_smoothing=[0, 0]),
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
