"""What TileLang's keys leave out."""

from __future__ import annotations

import functools
import glob
import os
import re
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from .. import _key
from .._key import Bypass
from .._origin import Origin
from .._patch import Patcher
from .._survey import Survey

ORIGIN = Origin("tilelang tvm tvm_ffi torch z3 numpy cloudpickle")

_COMPILER = Survey(
    ORIGIN,
    r"tilelang\.(engine|backend|transform|cuda|tileop|intrinsics|layout|contrib|jit|cache)(\..*)?",
    counted=r".*\.(lower|compile_cuda)",
)
_VARIABLES = "TILELANG_|TL_|TVM_"
_HARMLESS_VARIABLES = (
    r"TILELANG_((CACHE|TMP)_DIRS?|PRINT_ON_COMPILATION|COMPILE_TIMEOUT_SECONDS|AUTO_TUNING_\w+)"
    r"|TVM_FFI_(CACHE_DIR|CUDA_ARCH_LIST)"
)
_SIDE_EFFECT = re.compile(
    r"dump|debug|diff|trace|profile|diagnostics|verbose|visual|print|output_dir|temp_files", re.I
)

# By the name of a callback of TVM's, where the program's own code for it is.
_callbacks: dict[str, str] = {}


def watch_callbacks(patcher: Patcher) -> None:
    def register(real: Callable[..., Any], name: str, function: Any, *rest: Any) -> Any:
        if re.match(r"tilelang|tl\.|target\.|tirx?\.", name) and (code := ORIGIN.foreign(function)):
            _callbacks[name] = code
        return real(name, function, *rest)

    registry = Patcher(patcher.framework, import_module("tvm_ffi.registry"))
    registry.intercept("core", "_register_global_func", register)


def root() -> str:
    return os.path.dirname(str(sys.modules["tilelang"].__file__))


@functools.cache
def installation() -> list[str]:
    ffi = os.path.dirname(str(sys.modules["tvm_ffi"].__file__))
    folders = [*import_module("tilelang.env").TL_LIBS, os.path.join(ffi, "lib")]
    libraries = [it for folder in folders for it in glob.glob(f"{glob.escape(folder)}/libt*.so")]
    return [
        f"TileLang {sys.modules['tilelang'].__version__}",
        *map(_key.package, ("tilelang", "tvm_ffi")),
        _key.files("its libraries", libraries),
        *_key.python(),
    ]


def check(pass_configs: dict[Any, Any] | None) -> None:
    for name, value in (pass_configs or {}).items():
        if value and _SIDE_EFFECT.search(str(getattr(name, "value", name))):
            raise Bypass("side-effect", f"{getattr(name, 'value', name)} is set")
    for name, code in _callbacks.items():
        raise Bypass("custom-code", f"{name} runs {code}")
    if import_module("tvm_ffi").get_global_func("tilelang_callback_cuda_postproc", True):
        raise Bypass("custom-code", "a callback edits the CUDA source")
    _COMPILER.check()


def variables() -> list[str]:
    """TileLang sets some itself, to places in its package."""
    lines = []
    for name, value in sorted(os.environ.items()):
        if re.match(_VARIABLES, name) and not re.fullmatch(_HARMLESS_VARIABLES, name):
            if _SIDE_EFFECT.search(name) and value.lower() not in ("", "0", "false", "off"):
                raise Bypass("side-effect", f"{name} is set")
            places = dict.fromkeys(value.replace(root(), "").split(":"))
            lines.append(_key.setting(name, ":".join(places)))
    return lines
