"""Random Triton kernels, which are compiled and not run, and host modules."""

import hashlib
import inspect
import os
import random
import runpy
import subprocess
import sys
import types
from pathlib import Path

import kinds
import triton
import triton.language as tl
from kinds import kind, other_values
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia.compiler import CUDABackend
from triton.compiler import ASTSource
from triton.runtime import build

STEPS = (
    "t * t + x",
    "tl.exp(t.to(tl.float32)).to(t.dtype)",
    "t - tl.sum(t, 0)",
    "tl.where(t > x, t, x * 3)",
    "tl.cumsum(t, 0)",
    "t / (x + 7)",
)
KERNEL = """
import triton, triton.language as tl

@triton.jit
def helper(t):
    return {helper}

@triton.jit
def kernel_{salt}(pointer, size, BLOCK: tl.constexpr):
    places = tl.arange(0, BLOCK)
    x = tl.load(pointer + places, places < size)
    t = x
    {steps}
    tl.store(pointer + places, tl.abs(helper(t)) * constants.SCALE, places < size)
"""
MODULE = """#include <Python.h>
{start}
static struct PyModuleDef about = {{PyModuleDef_HEAD_INIT, "host", "{salt}"}};
PyMODINIT_FUNC PyInit_host(void) {{
  PyObject *module = PyModule_Create(&about);
  PyModule_AddIntConstant(module, "value", VALUE);
  return module;
}}
"""


def prepare(folder):
    def count(event, arguments):
        if event == "subprocess.Popen" and {"-o", "-shared"} <= set(arguments[1]):
            kinds.COMPILES.append("gcc")

    sys.addaudithook(count)
    kinds.count_calls(CUDABackend, "make_cubin")
    os.environ["TRITON_DEFAULT_FP_FUSION"] = "1"
    # It takes Triton half a second to hash itself.
    module = triton.runtime.cache
    (module if hasattr(module, "triton_key") else triton.compiler.compiler).triton_key()


def run(home, program, kind, value, salt, files):
    os.environ |= {"TRITON_CACHE_DIR": str(home / "triton"), "TRITON_DUMP_DIR": str(home / "work")}
    scene = types.SimpleNamespace(helper="t", scale=2.0, block=128, dtype="fp32", architecture=90)
    scene.options, scene.attributes, scene.host, scene.files = {}, {}, None, Path(files)
    kinds.apply(kind, scene, value)
    salt = salt.replace(" ", "_")
    if scene.host:
        source = MODULE.format(start=scene.host.pop("start"), salt=salt)
        return {"value": build.compile_module_from_src(source, "host", **scene.host).value}
    chance, path = random.Random(program), home / "kernel.py"
    steps = "\n    ".join(f"t = {it}" for it in chance.choices(STEPS, k=chance.randint(1, 3)))
    path.write_text(KERNEL.format(helper=scene.helper, steps=steps, salt=salt))
    constants = types.ModuleType("constants")
    constants.SCALE = tl.constexpr(scene.scale)
    kernel = runpy.run_path(str(path), {"constants": constants})[f"kernel_{salt}"]
    signature = {"pointer": f"*{scene.dtype}", "size": "i32", "BLOCK": "constexpr"}
    source = ASTSource(kernel, signature, {"BLOCK": scene.block}, scene.attributes)
    compiled = triton.compile(source, GPUTarget("cuda", scene.architecture, 32), scene.options)
    (home / "cubin").write_bytes(compiled.asm["cubin"])
    dump = ["readelf", f"--hex-dump=.text.kernel_{salt}", home / "cubin"]
    code = subprocess.run(dump, capture_output=True, check=True).stdout.partition(b":\n")[2]
    assert code
    return {"code": hashlib.sha256(code).hexdigest()[:12], "shared": compiled.metadata.shared}


@kind(2.0, 3.0, 5)
def constant_of_a_module(scene, value):
    scene.scale = value


@kind("t", "t + 1", "-t * 2")
def helper(scene, body):
    scene.helper = body


@kind(128, 256, 1024)
def block(scene, size):
    scene.block = size


@kind("fp32", "fp16", "fp64")
def dtype(scene, name):
    scene.dtype = name


@kind(None, 16)
def alignment(scene, bytes):
    scene.block = 1024
    scene.attributes = {(at,): [["tt.divisibility", bytes]] for at in (0, 1) if bytes}


@kind({}, {"num_warps": 2}, {"enable_fp_fusion": False}, {"maxnreg": 24}, {"debug": True})
def option(scene, options):
    scene.options = options


@kind(90, 80, 86)
def architecture(scene, number):
    scene.architecture = number


@kind(None, "floor", "ceil")
def patched_language(scene, name):
    if name:
        tl.abs = getattr(tl, name)


def rewriting(stage, operation):
    return lambda *args, **kwargs: stage(*args, **kwargs).replace("abs.f32", f"{operation}.f32")


@kind(None, "neg", "mov", shares=None)
def patched_stage(scene, operation):
    if operation:
        CUDABackend.make_ptx = rewriting(CUDABackend.make_ptx, operation)


@kind("neg", "mov", None, shares=None)
def stage_hook(scene, operation):
    def change(backend=None, stages=None, *_):
        # Newer releases first ask for a key.
        if stages is None:
            return "key", "hash"
        stages["ptx"] = rewriting(stages["ptx"], operation)

    if operation:
        triton.knobs.runtime.add_stages_inspection_hook = change


@kind(
    None,
    *("TRITON_DUMP_PTXAS_LOG", "NVPTX_ENABLE_DUMP", "MLIR_ENABLE_DUMP", "TRITON_KERNEL_DUMP"),
    *("LLVM_IR_ENABLE_DUMP", "MLIR_ENABLE_TIMING", "DISABLE_LLVM_OPT", "DISABLE_PTXAS_OPT"),
    shares=None,
)
def variable(scene, name):
    os.environ |= {name: "1"} if name else {}


def _knobs():
    groups = [it for it in vars(triton.knobs).items() if hasattr(type(it[1]), "knob_descriptors")]
    return [None] + [
        [group, name, value]
        for group, found in groups
        for name, knob in found.knob_descriptors.items()
        if "bool" in type(knob).__name__ or "int" in type(knob).__name__
        for value in other_values(getattr(found, name))
    ]


@kind(_knobs, shares=None)
def setting(scene, chosen):
    if chosen:
        setattr(getattr(triton.knobs, chosen[0]), *chosen[1:])


@kind(2, 3)
def header_named_by_a_macro(scene, value):
    (scene.files / "value.h").write_text(f"#define VALUE {value}\n")
    start = '#define HEADER "value.h"\n#include HEADER'
    scene.host = {"start": start, "include_dirs": [str(scene.files)]}


@kind(2, 3)
def static_library(scene, value):
    (scene.files / "value.c").write_text(f"int value(void) {{ return {value}; }}\n")
    script = "gcc -fPIC -c value.c && ar rcsD libvalue.a value.o"
    subprocess.run(script, shell=True, cwd=scene.files, check=True)
    start = "int value(void);\n#define VALUE value()"
    scene.host = {"start": start, "library_dirs": [str(scene.files)], "libraries": ["value"]}


@kind(["-DFIRST=7", "-DSECOND"], ["-DFIRST=7 -DSECOND"], ["-DFIRST=8"])
def flags(scene, words):
    if "ccflags" in inspect.signature(build.compile_module_from_src).parameters:
        scene.host = {"start": "enum { DSECOND = 5 };\n#define VALUE FIRST", "ccflags": words}


@kind(2, 3)
def search_path(scene, value):
    folder = scene.files / f"include{value}"
    folder.mkdir(exist_ok=True)
    (folder / "found.h").write_text(f"#define VALUE {value}\n")
    os.environ["CPATH"] = str(folder)
    scene.host = {"start": "#include <found.h>"}
