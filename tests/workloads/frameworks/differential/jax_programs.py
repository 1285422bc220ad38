"""Random programs for JAX on the CPU."""

import hashlib
import os
import random
import re
import subprocess
import sys
import types

import jax
import jax.numpy as jnp
import kinds
import numpy as np
from jax._src import compiler
from kinds import kind, other_values

STEPS = (
    lambda t, x: jnp.sin(t) + x,
    lambda t, x: jnp.tanh(t * x),
    lambda t, x: jax.nn.softmax(t),
    lambda t, x: t - t.mean(0),
    lambda t, x: jnp.where(t > x, t, x / 3),
    lambda t, x: jnp.cumsum(t, 1),
    lambda t, x: t @ x.T @ x,
    lambda t, x: jax.lax.fori_loop(0, 3, lambda _, it: it * x + 1, t),
)
COMPILE = next(it for it in ("backend_compile_and_load", "backend_compile") if it in vars(compiler))


def prepare(folder):
    """No backend starts here: XLA's threads do not survive a fork, and it reads its flags once."""
    os.environ["JAX_PLATFORMS"] = "cpu"
    kinds.count_calls(compiler, COMPILE)


def run(home, program, kind, value, salt, files):
    chance = random.Random(program)
    steps = chance.choices(STEPS, k=chance.randint(1, 4))
    scene = types.SimpleNamespace(last=jnp.cos, options={}, wrap=lambda it: it)
    scene.x = np.linspace(1, 2, 64, dtype=np.float32).reshape(4, 16)
    kinds.apply(kind, scene, value)

    def function(x):
        t = x
        for step in steps:
            t = step(t, x)
        return scene.last(t)

    wrapped = scene.wrap(function)
    wrapped.__name__ = f"program_{salt.replace(' ', '_')}"
    result = jax.jit(wrapped, **scene.options)(scene.x)
    content = hashlib.sha256(np.asarray(result).tobytes()).hexdigest()[:12]
    return {"result": f"{result.dtype} {result.shape} {len(result.devices())} {content}"}


@kind(1, 2, 3, shares="always")
def data(scene, factor):
    scene.x = scene.x * np.float32(factor)


@kind(2.0, 3.0, 2)
def constant(scene, value):
    scene.last = lambda t: t * value


@kind(0, 1, 2)
def closed_over_array(scene, seed):
    """Large, so that its text would be cut short, and different only in the middle."""
    array = np.ones((512, 16), np.float32)
    array[256 + seed] = 5
    scene.last = lambda t: t @ array.T


@kind("float32", "float16", "float64")
def dtype(scene, name):
    jax.config.update("jax_enable_x64", name == "float64")
    scene.x = scene.x.astype(name)


@kind([4, 16], [16, 4], [8, 8])
def shape(scene, sizes):
    scene.x = scene.x.reshape(sizes)


@kind([], [0])
def donation(scene, which):
    scene.options = {"donate_argnums": tuple(which)}


@kind(2, 3)
def derivative_rule(scene, factor):
    scene.last = jax.custom_jvp(lambda t: t)
    scene.last.defjvp(lambda values, slopes: (values[0], slopes[0] * factor))
    scene.wrap = lambda function: jax.grad(lambda x: function(x).sum())


@kind(1, 2, 4)
def devices(scene, count):
    jax.config.update("jax_num_cpu_devices", count)
    mesh = jax.sharding.Mesh(np.array(jax.devices()), "rows")
    rows = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("rows"))
    scene.options = {"in_shardings": rows}


@kind(None, "negate", "cosine", shares=None)
def compiler_pass(scene, operation):
    if operation and hasattr(extend := __import__("jax.extend").extend, "xla"):
        extend.xla.register_hlo_module_transformation(
            lambda module: module.replace(b"\x06cosine", b"\x06" + operation.encode()), name="pass"
        )


@kind(None, "sine", "negate", shares=None)
def patched_compiler(scene, operation):
    real = getattr(compiler, COMPILE)

    def rewrite(backend, module, *rest):
        text = str(module).replace("stablehlo.cosine", f"stablehlo.{operation}")
        return real(backend, type(module).parse(text, module.context), *rest)

    if operation:
        setattr(compiler, COMPILE, rewrite)


@kind(None, "xla_cpu_enable_fast_math", "xla_cpu_enable_fast_min_max")
def compiler_option(scene, name):
    scene.options = {"compiler_options": {name: True} if name else None}


@kind(None, "--xla_dump_to=.", shares=None)
def dump(scene, flag):
    os.environ["XLA_FLAGS"] = flag or ""


def _options():
    values = jax.config.values.items()
    return [None] + [[name, it] for name, value in values for it in other_values(value)]


@kind(_options, shares=None)
def setting(scene, chosen):
    if chosen:
        jax.config.update(*chosen)


def _flags():
    """XLA lists them when it is asked for help. The others are for other devices."""
    command = [sys.executable, "-c", "import jax; jax.devices()"]
    helped = subprocess.run(command, env={**os.environ, "XLA_FLAGS": "--help"}, capture_output=True)
    found = re.findall(r"--(xla_(?!gpu|tpu)\w+)=(true|false|\d+)\s", helped.stderr.decode())
    other = {"true": "false", "false": "true"}
    assert found, helped.stderr
    return [None] + [f"--{name}={other.get(it) or int(it) + 1}" for name, it in found]


@kind(_flags, shares=None)
def xla_setting(scene, flag):
    os.environ["XLA_FLAGS"] = flag or ""
