"""The share of a ViT-S/16's training step that DeiT's recipe takes, with its mixing."""

from functools import partial

import jax
import jax.numpy as jnp
import optax
from flax import linen as nn
from flax.training.train_state import TrainState
from jax import Array

from benchmarks.row import uniform
from benchmarks.supervised import CLASSES, deit_with_mixing
from benchmarks.timing import seconds_per_call

BATCH = 256
WIDTH, DEPTH, HEADS, PATCH = 384, 12, 6, 16
Dense, Norm = partial(nn.Dense, dtype=jnp.bfloat16), partial(nn.LayerNorm, dtype=jnp.bfloat16)


class Block(nn.Module):
    @nn.compact
    def __call__(self, x: Array, _: None) -> tuple[Array, None]:
        heads = Dense(3 * WIDTH)(Norm()(x)).reshape(*x.shape[:2], 3, HEADS, -1)
        on_gpu = jax.default_backend() == "gpu"
        seen = jax.nn.dot_product_attention(
            *jnp.unstack(heads, axis=2), implementation="cudnn" if on_gpu else None
        )
        x += Dense(WIDTH)(seen.reshape(x.shape))
        return x + Dense(WIDTH)(nn.gelu(Dense(4 * WIDTH)(Norm()(x)))), None


class ViT(nn.Module):
    """It pools its patches, and has no class token."""

    @nn.compact
    def __call__(self, images: Array) -> Array:
        count, side = len(images), images.shape[1] // PATCH
        patches = images.reshape(count, side, PATCH, side, -1).swapaxes(2, 3)
        x = Dense(WIDTH)(patches.reshape(count, side * side, -1))
        x += self.param("places", nn.initializers.normal(0.02), x.shape[1:]).astype(x.dtype)
        blocks = nn.scan(
            Block, {"params": 0}, split_rngs={"params": True}, length=DEPTH, unroll=DEPTH
        )
        return Dense(CLASSES)(Norm()(blocks()(x, None)[0]).mean(1)).astype(jnp.float32)


def step(state: TrainState, images: Array, targets: Array) -> TrainState:
    def loss(params: optax.Params) -> Array:
        return optax.softmax_cross_entropy(state.apply_fn(params, images), targets).mean()

    return state.apply_gradients(grads=jax.grad(loss)(state.params))


def new_state() -> TrainState:
    model = ViT()
    params = jax.jit(model.init)(jax.random.key(0), jnp.zeros((1, 224, 224, 3), jnp.bfloat16))
    state = TrainState.create(apply_fn=model.apply, params=params, tx=optax.adamw(1e-3))
    return state.replace(step=jnp.int32(0))


def main() -> None:
    key, state, recipe = jax.random.key(0), new_state(), jax.jit(deit_with_mixing)
    raw = key, uniform((BATCH, 256, 256, 3), "uint8"), jnp.arange(BATCH)
    batch = recipe(*raw)
    augmenting = seconds_per_call(partial(recipe, *raw))
    training = seconds_per_call(partial(jax.jit(step), state, *batch), least_calls=5)
    print(
        f"{jax.devices()[0].device_kind}, batch {BATCH}: the recipe takes {augmenting * 1e3:.3f} ms"
    )
    print(
        f"and the step {training * 1e3:.1f} ms: {augmenting / (augmenting + training):.2%} of both."
    )


if __name__ == "__main__":
    main()
