"""JAX on the CPU. Each argument names a program to run; a line tells what came of it."""

import os
import sys
import time
from pathlib import Path

import counter
import jax
import jax.numpy as jnp
import numpy as np
from jax._src import compiler
from jax.experimental import serialize_executable

name = "backend_compile_and_load"
counter.count_calls(compiler, name if hasattr(compiler, name) else "backend_compile", "xla")

SCALE = float(os.environ.get("SCALE", "2"))
INPUT = np.arange(int(os.environ.get("SIZE", "4")), dtype=np.float32)


def gradient() -> object:
    def loss(x: jax.Array) -> jax.Array:
        return jnp.sum(jnp.tanh(x) * SCALE)

    value, slopes = jax.jit(jax.value_and_grad(loss))(INPUT)
    return np.asarray(value).tolist(), np.asarray(slopes).tolist()


def serialized() -> object:
    """After enough others to make jitcache forget those that are no longer in use."""
    kept = jax.jit(lambda x: jnp.cos(x).sum()).lower(INPUT).compile()
    for step in range(20):
        jax.jit(lambda x, step=step: x + step)(INPUT)
    again = serialize_executable.deserialize_and_load(*serialize_executable.serialize(kept))
    return float(again(INPUT))


def callback() -> object:
    def scaled(x: jax.Array) -> jax.Array:
        return jax.pure_callback(lambda x: np.asarray(x) * np.float32(SCALE), x, x)

    return np.asarray(jax.jit(scaled)(INPUT)).tolist()


def hashed() -> object:
    """Whether the node gets to know a library, with no compile."""
    jax.devices()
    end = time.monotonic() + 30
    while time.monotonic() < end:
        if list(Path(os.environ["XDG_RUNTIME_DIR"]).glob("jitcache/hashes/*")):
            return True
        time.sleep(0.01)
    return False


for name in sys.argv[1:]:
    print(name, globals()[name]())
