"""torch.compile on the CPU. Each argument names a case, which must agree with eager execution."""

import os
import sys
import types
import warnings
from collections.abc import Callable
from pathlib import Path

import counter
import torch
from torch._inductor import compile_fx

# A compile warns of its own deprecated calls, and a hit does not.
warnings.simplefilter("ignore", FutureWarning)
counter.count_calls(compile_fx, "fx_codegen_and_compile", "graph")
if "COUNTER_NO_HEADERS" in os.environ:
    torch._inductor.config.cpp_cache_precompile_headers = False

constants = types.ModuleType("constants")
constants.SCALE = float(os.environ.get("SCALE", "2"))
SIZE = int(os.environ.get("SIZE", "8"))


def compare(function: Callable, size: int = 8, training: bool = False, **settings: object) -> str:
    results = []
    for each in (function, torch.compile(function, **settings)):
        x = torch.linspace(0, 1, size, requires_grad=training)
        y = each(x)
        if training:
            y.sum().backward()
        results.append([y.detach(), *([x.grad] if training else [])])
    torch.testing.assert_close(*results)
    return str([it[-2:].tolist() for it in results[1]])


def training() -> str:
    return compare(lambda x: x.sin() * constants.SCALE, training=True)


@torch.library.custom_op("workload::same", mutates_args=())
def same(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


same.register_fake(torch.empty_like)
same.register_autograd(lambda _, gradient: gradient * constants.SCALE)


def operator() -> str:
    return compare(lambda x: same(x), training=True)


def guards() -> str:
    """A diagonal guards on which side is the shorter, after the key was made."""
    x = torch.linspace(0, 1, SIZE * 12).view(SIZE, 12).clone()
    result = torch.compile(lambda x: x.diagonal() + 1, dynamic=True)(x)
    torch.testing.assert_close(result, x.diagonal() + 1)
    return str(result[-2:].tolist())


def setting() -> str:
    """With contraction the product is not rounded, and the rounding error shows."""
    x = torch.full((8,), 1 + 2**-12)
    return str(torch.compile(lambda x: x * x - 1)(x)[0].item())


def vectors() -> str:
    from torch._inductor.cpu_vec_isa import pick_vec_isa

    return str(bool(pick_vec_isa()))


def product() -> str:
    """It needs no C++. LOAD and SAVE name a file of cache artifacts."""
    if "LOAD" in os.environ:
        torch.compiler.load_cache_artifacts(Path(os.environ["LOAD"]).read_bytes())
    result = torch.compile(lambda x: x @ x)(torch.ones(2, 2))
    if "SAVE" in os.environ:
        Path(os.environ["SAVE"]).write_bytes(torch.compiler.save_cache_artifacts()[0])
    precompiles = getattr(torch._dynamo.config, "caching_precompile", False)
    return f"{result.tolist()} precompiles {precompiles}"


def ahead_of_time() -> str:
    x, package = torch.ones(4), os.path.join(os.environ["HOME"], "model.pt2")
    exported = torch.export.export(torch.nn.Tanh(), (x,))
    torch._inductor.aoti_compile_and_package(exported, package_path=package)
    return str(torch._inductor.aoti_load_package(package)(x).tolist())


def autotuning() -> str:
    """Its kernels need a GPU, so this drives the autotuner's cache alone."""
    from torch._inductor.runtime.autotune_cache import AutotuneCache
    from torch._inductor.runtime.runtime_utils import cache_dir
    from triton import Config

    configs = [Config({"XBLOCK": block}) for block in (64, 128)]
    # As in a graph's entry, the path is that of another user's folder.
    folder = os.path.join(os.environ["HOME"], "elsewhere")
    cache = AutotuneCache.create({}, os.path.join(folder, "ab", "cabc.py"), "hash")
    best = cache.read_best({}, configs)
    if best is None:
        counter.compiled("benchmark")
        cache.save(best := configs[1], 10**6)
        is_moved = os.path.isdir(os.path.join(cache_dir(), "ab")) and not os.path.exists(folder)
        assert is_moved or "JITCACHE_SKIP" in os.environ
    return str(best.kwargs)


def ranks() -> str:
    """Under torchrun."""
    from torch.distributed import _functional_collectives as collectives

    torch.distributed.init_process_group("gloo")
    group = torch.distributed.group.WORLD
    weights, x = torch.ones(2, requires_grad=True), torch.full((2,), 1.0 + group.rank())
    step = torch.compile(lambda x: collectives.all_reduce(x, "sum", group) * weights)
    step(x).sum().backward()
    torch.distributed.destroy_process_group()
    return str(weights.grad.tolist())


def together() -> str:
    config = torch._functorch.config
    newer = "_sync_decision_cross_ranks"
    setattr(config, newer if hasattr(config, newer) else "_broadcast_rank0_decision", True)
    return ranks()


def model() -> str:
    from transformers import AutoModel

    encoder = AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval()
    words = torch.tensor([[101, 7592, 2088, 102]])
    with torch.no_grad():
        eager, compiled = (it(words).last_hidden_state for it in (encoder, torch.compile(encoder)))
    torch.testing.assert_close(eager, compiled, atol=1e-4, rtol=1e-4)
    return str(compiled[0, 0, :4].tolist())


for name in sys.argv[1:]:
    print(f"{name} {globals()[name]()}\n", end="")
