"""Two training steps of a transformer under JAX."""

import sys

import jax
import jax.numpy as jnp
import numpy as np

LAYERS, WIDTH, LENGTH = (8, 256, 128) if sys.argv[1] == "gpu" else (8, 64, 32)
WORDS, HEADS = 512, 4

random = np.random.default_rng(0)


def matrix(rows: int, columns: int) -> np.ndarray:
    return (random.normal(size=(rows, columns)) / rows**0.5).astype(np.float32)


def normal(x: jax.Array) -> jax.Array:
    return (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5)


def loss_of(weights: dict, words: jax.Array) -> jax.Array:
    x = weights["words"][words[:, :-1]]
    for mix, out, up, down in weights["layers"]:
        heads = (normal(x) @ mix).reshape(*x.shape[:2], 3, HEADS, -1)
        seen = jax.nn.dot_product_attention(*jnp.moveaxis(heads, 2, 0), is_causal=True)
        x = x + seen.reshape(x.shape) @ out
        x = x + jax.nn.gelu(normal(x) @ up) @ down
    chances = jax.nn.log_softmax(normal(x) @ weights["words"].T)
    return -jnp.take_along_axis(chances, words[:, 1:, None], -1).mean()


@jax.jit
def step(weights: dict, words: jax.Array) -> tuple:
    loss, gradients = jax.value_and_grad(loss_of)(weights, words)
    return loss, gradients, jax.tree.map(lambda it, slope: it - 0.1 * slope, weights, gradients)


shapes = [(WIDTH, 3 * WIDTH), (WIDTH, WIDTH), (WIDTH, 4 * WIDTH), (4 * WIDTH, WIDTH)]
layers = [[matrix(*shape) for shape in shapes] for _ in range(LAYERS)]
weights = jax.device_put({"words": matrix(WORDS, WIDTH), "layers": layers})
words = random.integers(WORDS, size=(8, LENGTH + 1), dtype=np.int32)
for _ in range(2):
    loss, gradients, weights = step(weights, words)
    print(float(loss), *(np.linalg.norm(it) for it in jax.tree.leaves(gradients)))
