"""The rows of cheap ops among other ops. Each should be as fast as with the jnp backend."""

from collections.abc import Callable, Iterator
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

import jaxops
from benchmarks.color import MEAN, STD
from benchmarks.one_hot import labels
from benchmarks.row import Row, uniform


def _multiply(x: Array) -> Array:
    return jaxops.scalar.multiply(x, 1.25)


def _brighten(x: Array) -> Array:
    return jaxops.adjust_brightness(x, 1.25, convention="torchvision")


def _cross_entropy(logits: Array, indices: Array) -> Array:
    return -(jaxops.one_hot(indices, logits.shape[-1]) * jax.nn.log_softmax(logits)).sum(-1).mean()


def rows(shrink: int) -> Iterator[Row]:
    def row(name: str, function: Callable[[Array], Array], dtype: str = "float32") -> Row:
        shape = (1024 // shrink, 224, 224, 3)
        return Row(f"in context: {name}", lambda: [uniform(shape, dtype)], function)

    normalize = partial(jaxops.normalize, mean=MEAN, std=STD)
    yield row("multiply between exp and tanh", lambda x: jnp.tanh(_multiply(jnp.exp(x))))
    yield row("multiply after relu", lambda x: _multiply(jax.nn.relu(x)))
    yield row("multiply before a sum", lambda x: _multiply(x).sum((1, 2)))
    yield row("multiply before a cast", lambda x: _multiply(x).astype(jnp.bfloat16))
    yield row("multiply before tanh", lambda x: jnp.tanh(_multiply(x)))
    yield row("multiply, then add", lambda x: jaxops.scalar.add(_multiply(x), 1))
    yield row("multiply in an inner jit", lambda x: jax.jit(_multiply)(jnp.exp(x)))
    yield row("brightness after a flip", lambda x: _brighten(x[:, :, ::-1]), "uint8")
    yield row("solarize after a cast", lambda x: jaxops.solarize(x / 255, 0.5), "uint8")
    yield row("invert after a transpose", lambda x: jaxops.invert(x.transpose(0, 3, 1, 2)))
    yield row("normalize after a crop", lambda x: normalize(x[:, 16:-16, 16:-16]), "uint8")
    yield row("normalize after hue", lambda x: normalize(jaxops.adjust_hue(x, 0.1)), "uint8")
    count = 2**18 // shrink
    yield Row(
        "in context: one_hot into a cross-entropy",
        lambda: [uniform((count, 1000)), labels((count,), 1000)],
        _cross_entropy,
    )
