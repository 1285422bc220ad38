"""Compiles a kernel with TileLang, which needs no GPU for that, and prints a hash of its source."""

import hashlib
import sys
import time

import tilelang
import tilelang.language as T


@T.prim_func
def add(a: T.Tensor((1024,), "float32"), b: T.Tensor((1024,), "float32")):
    with T.Kernel(8, threads=128) as block:
        for index in T.Parallel(128):
            b[block * 128 + index] = a[block * 128 + index] + 1.0


start = time.perf_counter()
kernel = tilelang.compile(add, target={"kind": "cuda", "arch": "sm_90"})
print(hashlib.sha256(kernel.get_kernel_source().encode()).hexdigest())
print(time.perf_counter() - start, file=sys.stderr)
