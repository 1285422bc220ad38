"""Elementwise operations, reductions and a scan, over three types."""

import cupy

for dtype in (cupy.float32, cupy.float64, cupy.int32):
    x = cupy.arange(1, 4097, dtype=dtype).reshape(8, 512)
    results = [
        (x * x + x).sum(axis=1),
        cupy.where(x > 7, x, -x).max(axis=1),
        cupy.linalg.norm(cupy.sin(x), axis=1),
        x.std(axis=1),
        cupy.cumsum(x, axis=1)[:, -1],
    ]
    print([result.tolist() for result in results])
