"""What Triton's backend for AMD's GPUs adds to a kernel's key."""

from __future__ import annotations

import glob
import os
from importlib import import_module

from . import _key
from ._patch import Bypass


def _knobs() -> dict[str, object]:
    return dict(import_module("triton.knobs").amd.knobs)


def check() -> None:
    for name, value in _knobs().items():
        if value and name.startswith(("dump_", "swap_")):
            raise Bypass("side-effect", f"triton.knobs.amd.{name} is set")


def compiler() -> list[str]:
    """The device libraries, and the linker or code generator that some releases keep apart."""
    backend = import_module("triton.backends.amd.compiler")
    folder = glob.escape(os.path.dirname(str(backend.__file__)))
    files = glob.glob(f"{folder}/lib/*.bc")
    for owner, name in (backend.HIPBackend, "path_to_rocm_lld"), (backend, "get_amd_codegen_path"):
        if hasattr(owner, name):
            files.append(str(getattr(owner, name)()))
    return [_key.files("AMD's parts", files)]


def settings() -> list[str]:
    """A program may set a knob without its variable."""
    chosen = {**_knobs(), "enable_asan": import_module("triton.knobs").compilation.enable_asan}
    words = [_key.word(*item) for item in chosen.items() if not item[0].endswith("_path")]
    return _key.variables("AMDGCN_") + sorted(words)
