"""NVIDIA Warp, whose library has NVRTC inside. Its compile is observed as NVRTC's own is."""

from __future__ import annotations

import os
import shutil
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

from . import _key, _library
from ._cached import bypassed, shielded
from ._key import Bypass, Key
from ._patch import Call, Patcher

MODULE = "warp/module"

_SETTINGS = "config optimization_level verify_fp fast_math fuse_fp lineinfo arch_suffix"
_OTHERS = "pch_dir compile_time_trace llvm_cuda ltoirs fatbins extra_include_dirs"


def hook(patcher: Patcher) -> None:
    needs = "cu_path arch output_path use_precompiled_headers"
    patcher.wrap("build_cuda", needs, _build, may_have=f"{_SETTINGS} {_OTHERS}")
    patcher.wrap("build_cpu", "", _build_for_cpu)


def _build_for_cpu(call: Call) -> Any:
    bypassed(MODULE, Bypass("not-served", "Warp's modules for the CPU are not cached"))
    return call.proceed()


def _check(call: Call) -> None:
    config = import_module("warp.config")
    is_loud = config.log_level <= import_module("warp._src.logger").LOG_DEBUG
    if is_loud or {"WARP_DEBUG", "WARP_DUMP_LTOIR"} & set(os.environ):
        raise Bypass("side-effect", "Warp is set to tell of its compiles")
    if not all(map(os.path.isabs, call.get("extra_include_dirs") or ())):
        raise Bypass("unknown-input", "Warp refuses a relative folder of headers")
    for name in filter(call.get, ("compile_time_trace", "llvm_cuda")):
        raise Bypass("side-effect", f"{name} is set")


def _words(call: Call, home: str) -> list[str]:
    settings = {name: call.get(name) for name in _SETTINGS.split()}
    settings["output"] = Path(call["output_path"]).suffix
    # Debug information holds paths, and LTO IR cannot be searched for them.
    if call.get("lineinfo") or call.get("config") == "debug" or settings["output"] == ".ltoir":
        settings["paths"] = _key.digest(home, os.getcwd(), os.environ.get("PWD", ""))
    linked = [_key.digest(*call.get(name) or ()) for name in ("ltoirs", "fatbins")]
    settings["linked"] = _key.digest(*linked)
    return [f"{name}={value!r}" for name, value in settings.items()]


def _build(call: Call) -> Any:
    raised: list[BaseException] = []

    def compile_copy(is_observed: bool) -> int:
        # Headers that come precompiled from an earlier module are not seen to be read.
        changed = {"use_precompiled_headers": False} if is_observed else {}
        try:
            call.proceed(cu_path=str(source), output_path=str(output), **changed)
        except BaseException as error:
            raised.append(error)
        return len(raised)

    with shielded(MODULE):
        _check(call)
        home = import_module("warp._src.build").warp_home
        searched = ["-I" + os.path.realpath(it) for it in call.get("extra_include_dirs") or ()]
        # The compiler gets the text that the key holds, whatever becomes of Warp's file.
        with tempfile.TemporaryDirectory(prefix="jitcache-warp-") as folder:
            source, output = (
                Path(folder, Path(call[it]).name) for it in ("cu_path", "output_path")
            )
            source.write_bytes(Path(call["cu_path"]).read_bytes())
            compiler = [_key.digest(Path(home, "_src/build.py").read_bytes())]
            key = Key(MODULE, source.name, [f"sm_{call['arch']}"], compiler, _words(call, home))
            inputs = [source.read_bytes().decode(), source.name, *searched]
            library = import_module("warp._src.context").runtime.core._name
            status = _library.enclosed_nvrtc(
                {**key.question(), "inputs": inputs}, [library, home, str(output)], compile_copy
            )
            if status == 0:
                shutil.copyfile(output, call["output_path"])
                return None
    if raised:
        raise raised[0]
    return call.proceed()
