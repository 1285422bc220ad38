"""What Triton's key for a kernel leaves out."""

from __future__ import annotations

import functools
import glob
import os
import re
import shutil
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from .. import _key
from .._key import Bypass
from .._origin import Origin
from .._survey import Survey

ORIGIN = Origin("triton")

# The front end is not here: it is run, and its IR is in the key.
_COMPILER = Survey(
    ORIGIN,
    r"triton\.(compiler\.compiler|backends\.(\w+\.)?compiler|_C\.libtriton\..*)",
    counted=r".*Backend\.make_\w+",
)

# Places, and what happens after a compile. The tools are identified by their content.
_HARMLESS_KNOBS = re.compile(
    r"(build|cache|redis|proton|autotuning)\..*|compilation\.(listener|front_end_debugging)"
    r"|runtime\.(launch_\w+_hook|kernel_\w*load_\w*hook|jit_\w+_hook)"
    r"|nvidia\.(cuobjdump|nvdisasm|ptxas|ptxas_blackwell)|(nvidia|amd)\.lib\w+_path"
)
_HARMLESS_VARIABLES = (
    r"TRITON_(HOME|(CACHE|DUMP|OVERRIDE)_DIR|CACHE_(MANAGER|AUTOTUNING)|PRINT_AUTOTUNING"
    r"|REMOTE_CACHE_BACKEND|REDIS_\w+|FRONT_END_DEBUGGING"
    r"|(PTXAS(_BLACKWELL)?|CUOBJDUMP|NVDISASM|LIB(DEVICE|CUDA|HIP)|HIP_LLD|CUDA(C?RT)"
    r"|CUPTI_(LIB|INCLUDE))_PATH)"
)
_VARIABLES = "TRITON_|PTXAS_|FINALIZER_|AMDGCN_|NVPTX_|MLIR_|LLVM_(IR|ENABLE|PASS|EXTRACT)"
# Every other setting is in the key. With one of these, a hit would lack what was asked for.
_SIDE_EFFECT = re.compile(
    r"dump(?!_ir_extract)|timing|diagnostics|reproducer|llvm_debug|plugin|swap_|instrumentation"
    r"|always_compile|use_ir_loc|(compilation\.|kernel_)override",
    re.IGNORECASE,
)


def knobs() -> Any:
    return import_module("triton.knobs")


@functools.cache
def installation() -> str:
    library = _key.files("", [str(import_module("triton._C.libtriton").__file__)])
    content = _key.digest(_key.package("triton"), library)
    return f"triton {sys.modules['triton'].__version__} #{content}"


def compiler(architecture: int | str) -> list[str]:
    """What turns a kernel into machine code. NVIDIA's architectures are numbers."""
    tools = _amd() if isinstance(architecture, str) else _nvidia(architecture)
    _COMPILER.check()
    return [installation(), *tools]


def _nvidia(architecture: int) -> list[str]:
    choose = import_module("triton.backends.nvidia.compiler").get_ptxas
    ptxas = choose(architecture) if choose.__code__.co_argcount else choose()
    tools = [_key.files(f"ptxas {ptxas.version}", [shutil.which(ptxas.path) or ptxas.path])]
    other = knobs().nvidia.libdevice_path
    return tools + ([_key.files("libdevice", [other])] if other else [])


def _amd() -> list[str]:
    """The device libraries, and the linker or code generator that some releases keep apart."""
    backend = import_module("triton.backends.amd.compiler")
    folder = glob.escape(os.path.dirname(str(backend.__file__)))
    files = glob.glob(f"{folder}/lib/*.bc")
    for owner, name in (backend.HIPBackend, "path_to_rocm_lld"), (backend, "get_amd_codegen_path"):
        if hasattr(owner, name):
            files.append(str(getattr(owner, name)()))
    return [_key.files("AMD's parts", files)]


def _knob_values() -> Iterator[tuple[str, Any]]:
    for group, owner in list(vars(knobs()).items()):
        if isinstance(owner, knobs().base_knobs):
            names = {*vars(type(owner)), *vars(owner)}
            for name in sorted(it for it in names if not it.startswith("_")):
                if not _HARMLESS_KNOBS.fullmatch(f"{group}.{name}"):
                    yield f"{group}.{name}", getattr(owner, name)


def settings() -> list[str]:
    """Every knob and variable, but for the harmless. A program may set either without the other."""
    lines = []
    for name, value in _knob_values():

        def of_other(thing: object, name: str = name) -> str:
            if code := ORIGIN.foreign(thing):
                raise Bypass("custom-code", f"triton.knobs.{name} runs {code}")
            return type(thing).__name__

        if value and _SIDE_EFFECT.search(name):
            raise Bypass("side-effect", f"triton.knobs.{name} is set")
        if value is not None and value is not False:
            lines.append(_key.setting(name, _key.text(value, of_other)))
    variables = _key.variables(_VARIABLES, _HARMLESS_VARIABLES)
    for line in variables:
        name = re.split("[=#]", line)[0]
        if _SIDE_EFFECT.search(name) and line not in (f"{name}=", f"{name}=0"):
            raise Bypass("side-effect", f"{name} is set")
    return lines + variables
