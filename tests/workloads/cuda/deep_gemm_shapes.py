"""Multiplies matrices of 12 shapes with DeepGEMM, which compiles a kernel for each.

It prints a hash of the results, and to standard error the seconds that the products took.
"""

import hashlib
import sys
import time

import deep_gemm
import torch

torch.manual_seed(0)
shapes = [(m, n, k) for m in (64, 512, 4096) for n in (2048, 7168) for k in (512, 4096)]
kind = {"device": "cuda", "dtype": torch.bfloat16}
each = [[torch.randn(size, **kind) for size in ((m, k), (n, k), (m, n))] for m, n, k in shapes]
torch.cuda.synchronize()
start = time.perf_counter()
for a, b, product in each:
    deep_gemm.bf16_gemm_nt(a, b, product, compiled_dims="nk")
torch.cuda.synchronize()
print(time.perf_counter() - start, file=sys.stderr)
results = hashlib.sha256()
for _, _, product in each:
    results.update(product.view(torch.int16).cpu().numpy().tobytes())
print(results.hexdigest())
