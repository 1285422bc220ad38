"""Compiles kernels with CuTe DSL, which needs no GPU for that, and prints a hash of their code."""

import hashlib
import os
import sys
import time

import counter
import cutlass
import cutlass.cute as cute
from cutlass.base_dsl.diagnostics import CompilerDiagnosticSession
from cutlass.cute.runtime import make_fake_compact_tensor

SCALE = float(os.environ.get("SCALE", "2"))
DTYPE = getattr(cutlass, os.environ.get("DTYPE", "Float32"))


@cute.kernel
def softmax(source: cute.Tensor, result: cute.Tensor):
    row, _, _ = cute.arch.thread_idx()
    values = source[row, None].load().to(cutlass.Float32) * SCALE
    powers = cute.math.exp(values - values.reduce(cute.ReductionOp.MAX, -1e30, 0))
    total = powers.reduce(cute.ReductionOp.ADD, 0.0, 0)
    result[row, None].store((powers / total).to(result.element_type))


@cute.jit
def launch(source: cute.Tensor, result: cute.Tensor):
    softmax(source, result).launch(grid=(1, 1, 1), block=(32, 1, 1))


counter.count_calls(CompilerDiagnosticSession, "enable", "passes")
start, code = time.perf_counter(), hashlib.sha256()
for width in map(int, sys.argv[1:] or ["16"]):
    tensors = [
        make_fake_compact_tensor(DTYPE, (32, width), stride_order=(1, 0)) for _ in "ab"
    ]
    compiled = cute.compile(launch, *tensors, options=os.environ.get("OPTIONS", ""))
    code.update(str(compiled.ir_module).encode())
print("result", code.hexdigest())
print("seconds", time.perf_counter() - start, file=sys.stderr)
