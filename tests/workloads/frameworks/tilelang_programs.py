"""A matrix product and a small kernel in TileLang."""

import os

import tilelang.language as T

SCALE = float(os.environ.get("SCALE", "2"))


def product(block: int = 64):
    @T.prim_func
    def multiply(
        a: T.Tensor((256, 256), "float16"),
        b: T.Tensor((256, 256), "float16"),
        c: T.Tensor((256, 256), "float32"),
    ):
        with T.Kernel(256 // block, 256 // block, threads=128) as (column, row):
            left, right = (
                T.alloc_shared((block, 32), "float16"),
                T.alloc_shared((32, block), "float16"),
            )
            total = T.alloc_fragment((block, block), "float32")
            T.clear(total)
            for step in T.Pipelined(8, num_stages=2):
                T.copy(a[row * block, step * 32], left)
                T.copy(b[step * 32, column * block], right)
                T.gemm(left, right, total)
            for x, y in T.Parallel(block, block):
                c[row * block + x, column * block + y] = total[x, y] * SCALE

    return multiply


def scaling(block: int = 64):
    function = "chosen" if "HEADER" in os.environ else "expf"

    @T.prim_func
    def scale(a: T.Tensor((1024,), "float32")):
        with T.Kernel(1024 // block, threads=block) as at:
            for index in T.Parallel(block):
                a[at * block + index] = T.call_extern("float32", function, a[at * block + index]) * SCALE

    return scale
