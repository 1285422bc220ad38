"""An autotuned matrix product. Without a GPU, its configurations are compiled and not run."""

import hashlib
import sys

import triton
import triton.language as tl

CONFIGS = [
    triton.Config({"ROWS": rows, "COLUMNS": columns, "DEPTH": 32}, num_warps=warps, num_stages=3)
    for rows, columns in [(64, 64), (64, 128), (128, 64), (128, 128)]
    for warps in (4, 8)
]


@triton.jit
def product(a, b, c, size, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, size, DEPTH):
        inner = start + tl.arange(0, DEPTH)
        left = tl.load(a + rows * size + inner[None, :])
        total += tl.dot(left, tl.load(b + inner[:, None] * size + columns))
    tl.store(c + rows * size + columns, total)


if sys.argv[1] == "gpu":
    import torch

    torch.manual_seed(0)
    tuned = triton.autotune(CONFIGS, key=["size"], cache_results=True)(product)
    for size in (1024, 2048):
        # Small integers, so that every configuration gives the same sums.
        a, b = torch.randint(-4, 5, (2, size, size), device="cuda").half()
        c = torch.empty(size, size, device="cuda")
        tuned[lambda it, size=size: (size // it["ROWS"], size // it["COLUMNS"])](a, b, c, size)
        assert torch.equal(c.double(), a.double() @ b.double())
        print(c.double().sum().item())
elif sys.argv[1] == "cpu":
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    for config in CONFIGS:
        signature = {"a": "*fp16", "b": "*fp16", "c": "*fp32", "size": "i32"}
        source = ASTSource(
            product, signature | dict.fromkeys(config.kwargs, "constexpr"), config.kwargs
        )
        options = {"num_warps": config.num_warps, "num_stages": config.num_stages}
        ptx = triton.compile(source, GPUTarget("cuda", 90, 32), options).asm["ptx"]
        print(int(hashlib.sha256(ptx.encode()).hexdigest()[:12], 16))
