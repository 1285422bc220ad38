"""TileLang without a GPU. It compiles a kernel, or with `tune` a few whose timings are made up."""

import hashlib
import logging
import os
import sys
import time

import counter
import tilelang
import torch
from tilelang.autotuner import AutoTuner
from tilelang_programs import product, scaling

TARGET = {"kind": "cuda", "arch": os.environ.get("ARCH", "sm_90")}


class Lowerings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if "begins to compile" in record.getMessage():
            counter.compiled("lowering")


def compile_one() -> str:
    """Of the machine code, which lies among the constants of the library that is loaded."""
    if "POSTPROCESS" in os.environ:
        tilelang.register_cuda_postproc(lambda code, _: code.replace("expf(", "sinf("))
    settings = {"tl.enable_fast_math": True} if "FAST" in os.environ else {}
    flags = (
        [f"--pre-include={os.environ['HEADER']}"] if "HEADER" in os.environ else None
    )
    program = product() if "product" in sys.argv else scaling()
    start = time.perf_counter()
    kernel = tilelang.compile(
        program, target=TARGET, pass_configs=settings, compile_flags=flags
    )
    print("seconds", time.perf_counter() - start, file=sys.stderr)
    with open(
        os.path.join(kernel._tilelang_cache_path, "executable.so"), "rb"
    ) as library:
        content = library.read()
    return hashlib.sha256(
        instructions(content[content.index(b"\x7fELF", 1) :])
    ).hexdigest()


def instructions(cubin: bytes) -> bytes:
    def number(at: int, size: int) -> int:
        return int.from_bytes(cubin[at : at + size], "little")

    headers = (number(40, 8) + 64 * at for at in range(number(60, 2)))
    code = [
        (number(it + 24, 8), number(it + 32, 8))
        for it in headers
        if number(it + 8, 8) & 4
    ]
    assert code
    return b"".join(cubin[start : start + size] for start, size in code)


def tune() -> str:
    def benchmark(self, jit_kernel, *args, **kwargs):
        counter.compiled("timing")
        return 1.0 + (
            f"({os.environ.get('BEST', '64')}, 1)" not in jit_kernel.get_kernel_source()
        ), None

    AutoTuner._benchmark_target = benchmark
    torch.cuda.get_device_name = lambda: os.environ.get("GPU", "one")
    tuner = AutoTuner.from_kernel(scaling, [{"block": 32}, {"block": 64}])
    return str(tuner.set_compile_args(target=TARGET).run().config["block"])


logger = logging.getLogger("tilelang")
logger.handlers[:] = [Lowerings()]
result = tune() if "tune" in sys.argv else compile_one()
print("result", result)
