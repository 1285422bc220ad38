"""Triton without a GPU. Each argument names a thing to build; a line tells what came of it."""

import hashlib
import os
import sys
import time
import types
from pathlib import Path

import counter
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

TARGET = GPUTarget("cuda", 90, 32)

constants = types.ModuleType("constants")
constants.SCALE = tl.constexpr(float(os.environ.get("SCALE", "2")))


@triton.jit
def scale(pointer, BLOCK: tl.constexpr):
    places = pointer + tl.arange(0, BLOCK)
    tl.device_assert(tl.program_id(0) == 0, "there is one block")
    tl.store(places, tl.load(places) * constants.SCALE)


@triton.jit
def faulty(pointer, BLOCK: tl.constexpr):
    tl.static_assert(BLOCK == 0, "the kernel is at fault")


def build(function: triton.JITFunction) -> str:
    block = int(os.environ.get("BLOCK", "128"))
    source = ASTSource(function, {"pointer": "*fp32", "BLOCK": "constexpr"}, {"BLOCK": block})
    compiled = triton.compile(source, target=TARGET, options={"debug": True})
    assert compiled.src is source
    return hashlib.sha256(compiled.asm["sass"].encode()).hexdigest()


def kernel() -> str:
    return build(scale)


def amd() -> str:
    """Its assembler is inside Triton, so a stage of the backend is counted."""
    from triton.backends.amd.compiler import HIPBackend

    counter.count_calls(HIPBackend, "make_hsaco", "hsaco")
    HIPBackend.make_hsaco = staticmethod(HIPBackend.make_hsaco)
    if "KNOB" in os.environ:
        triton.knobs.amd.use_buffer_ops = not triton.knobs.amd.use_buffer_ops
    signature = {"pointer": "*fp32", "BLOCK": "constexpr"}
    source = ASTSource(scale, signature, {"BLOCK": 128}, {(0,): [["tt.pointer_range", 32]]})
    compiled = triton.compile(source, target=GPUTarget("hip", os.environ.get("GPU", "gfx942"), 64))
    return hashlib.sha256(compiled.asm["hsaco"]).hexdigest()


def remote() -> str:
    """With a remote cache of the user's, which is the folder REMOTE."""
    uploads = []

    class Folder(triton.runtime.cache.RemoteCacheBackend):
        def __init__(self, key: str) -> None:
            self.path = Path(os.environ["REMOTE"], key)

        def get(self, names: list[str]) -> dict[str, bytes]:
            return {it: (self.path / it).read_bytes() for it in names if (self.path / it).exists()}

        def put(self, name: str, data: bytes) -> None:
            self.path.mkdir(parents=True, exist_ok=True)
            uploads.append((self.path / name).write_bytes(data))

    triton.knobs.cache.manager_class = triton.runtime.cache.RemoteCacheManager
    triton.knobs.cache.remote_manager_class = Folder
    return f"{kernel()} {len(uploads)} uploads"


def error() -> str:
    try:
        return build(faulty)
    except triton.CompilationError as raised:
        return type(raised).__name__


def launcher() -> str:
    source = """#include <Python.h>
    static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "launcher", "it was loaded", -1};
    PyMODINIT_FUNC PyInit_launcher(void) { return PyModule_Create(&module); }"""
    return triton.runtime.build.compile_module_from_src(source, "launcher").__doc__


def autotuning(size: str = "size") -> str:
    """The driver and the timings are made up. The autotuner and its file are real."""
    gpu = types.SimpleNamespace(get_device_name=lambda _: os.environ.get("GPU", "one"))
    driver = types.SimpleNamespace(get_current_target=lambda: TARGET, get_current_device=lambda: 0)
    driver.get_device_interface = lambda: gpu
    triton.runtime.driver.set_active(driver)
    configs = [triton.Config({"BLOCK": block}) for block in (64, 128)]
    tuner = triton.autotune(configs, key=[], do_bench=print, cache_results=True)(scale)

    def benchmark() -> None:
        counter.compiled(f"benchmark of {size}")
        # As a kernel that talks to other ranks does.
        ranks, log = int(os.environ.get("RANKS", "0")), Path(os.environ["COUNTER_LOG"])
        while log.read_text().count(size) < ranks:
            time.sleep(0.05)
        best = configs[gpu.get_device_name(0) == "one"]
        tuner.configs_timings = {config: [1.0 + (config is not best)] for config in configs}
        tuner.cache[(size,)] = best

    tuner.check_disk_cache((size,), configs, benchmark)
    return str(tuner.cache[(size,)].kwargs)


def tuning_twice() -> str:
    return autotuning("small") + autotuning("large")


if __name__ == "__main__":
    import triton.runtime.build

    for name in sys.argv[1:]:
        print(name, globals()[name]())
