"""Random programs for torch.compile on the CPU."""

import contextlib
import hashlib
import os
import random
import re
import shutil

import kinds
import torch
import torch_changes
from torch._inductor import compile_fx, config
from torch._inductor.graph import GraphLowering
from torch.nn import functional

STEPS = (
    lambda t, y: t.sin() + y,
    lambda t, y: (t * y).tanh(),
    lambda t, y: functional.gelu(t) - y,
    lambda t, y: t.softmax(-1),
    lambda t, y: t - t.mean(0, keepdim=True),
    lambda t, y: torch.where(t > y, t, y * 0.5),
    lambda t, y: t.cumsum(1),
    lambda t, y: t @ y.T @ y,
    lambda t, y: functional.layer_norm(t, t.shape[-1:]),
)


class Scene:
    """The program is `last(steps(x, y), x, y, number)`. It is called once with each of `calls`."""

    def __init__(self, steps):
        self.steps, self.last = steps, lambda t, x, y, number: t
        self.calls, self.options = [self.inputs()], {}
        self.modes = contextlib.ExitStack()
        self.compares_code = True

    def inputs(self, shape=(4, 8), seed=0, number=1):
        chance = torch.Generator().manual_seed(seed)
        return [*(torch.rand(shape, generator=chance) + 1 for _ in "xy"), number]

    def program(self):
        steps, last = self.steps, self.last

        def program(x, y, number):
            t = x
            for step in steps:
                t = step(t, y)
            return last(t, x, y, number)

        return torch.compile(program, **self.options)


def prepare(folder):
    """Has the server pay for the patterns and the precompiled header."""
    global LIBRARIES
    LIBRARIES = folder / "inductor"
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(LIBRARIES)
    torch.set_num_threads(1)
    config.compile_threads = 1
    config.cpp.vec_isa_ok = True
    # A new constant, so that this is compiled under jitcache too. Autograd's threads must not start.
    constant = random.random()
    torch.compile(lambda x: x * constant)(torch.ones(32))
    torch._dynamo.reset()
    kinds.count_calls(compile_fx, "fx_codegen_and_compile")


def describe(value):
    if not isinstance(value, torch.Tensor):
        return str(value)
    value = torch_changes.unwrap(value).detach()
    content = hashlib.sha256(str(value.tolist()).encode()).hexdigest()[:12]
    return f"{value.dtype} {list(value.shape)} {value.stride()} {content}"


def run(home, program, kind, value, salt, files):
    # After a fork, autograd's threads would race to renew torch's thread pool, and abort.
    torch.set_num_threads(1)
    torch.compiler.config.cache_key_tag = salt
    torch._dynamo.config.debug_dir_root = str(home / "work")
    if "JITCACHE_LIBRARY" in os.environ:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(home / "inductor")
    else:
        # Only the C++ libraries stay, which are named after their whole source and command.
        for cache in ("fxgraph", "aotautograd"):
            shutil.rmtree(LIBRARIES / cache, ignore_errors=True)
        # One call would be served what an earlier one has left. An artifact is made of that.
        config.fx_graph_cache = torch._functorch.config.enable_autograd_cache = kind == "standalone"
    chance = random.Random(program)
    scene, codes, results = Scene(chance.choices(STEPS, k=chance.randint(1, 3))), [], []
    GraphLowering.save_output_code = codes.append
    kinds.apply(kind, scene, value)
    with scene.modes:
        compiled = scene.program()
        for inputs in scene.calls:
            result = compiled(*inputs)
            if result.requires_grad:
                result.sum().backward()
            gradients = [it.grad for it in inputs[:2] if it.is_leaf]
            results.append(list(map(describe, [result, *inputs, *gradients])))
    # Comments hold paths and counters, and the benchmark at the end has the first call's sizes.
    code = "".join(re.split("def (get_args|benchmark_compiled_module)", it)[0] for it in codes)
    code = re.sub(r"(?m)^\s*(#\s|//).*\n", "", code) if scene.compares_code else ""
    return {"results": results, "code": hashlib.sha256(code.encode()).hexdigest()[:12]}
