"""A gradient, which XLA compiles for the GPU."""

import jax
import jax.numpy as jnp

gradient = jax.jit(jax.grad(lambda x: (jnp.tanh(x) * x).sum()))
result = gradient(jnp.linspace(-1, 1, 16))
print(next(iter(result.devices())).platform, result.tolist())
