"""torch.compile's other ways on a GPU, each compared with eager execution."""

import torch
import triton
import triton.language as tl


@triton.jit
def double(source, target, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + places, 2 * tl.load(source + places))


def with_a_kernel(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    double[(x.numel() // 128,)](x, y, BLOCK=128)
    return y.cos()


torch.manual_seed(0)
x = torch.rand(256, 256, device="cuda")
for function, settings in [
    (with_a_kernel, {}),
    (lambda x: x.softmax(-1).exp().sum(0), {"dynamic": True}),
    (lambda x: x.sin() + 1, {"mode": "reduce-overhead"}),
    (lambda x: (x @ x).relu().mean(-1), {"mode": "max-autotune-no-cudagraphs"}),
]:
    compiled = torch.compile(function, **settings)
    for _ in range(3):
        torch.testing.assert_close(result := compiled(x), function(x), rtol=1e-3, atol=1e-3)
    print(result.sum().item())
