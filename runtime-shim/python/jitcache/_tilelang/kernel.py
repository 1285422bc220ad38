"""TileLang's kernels. An entry is the folder that TileLang's own cache would have.

It also has the call of nvcc that made it. A hit repeats that call, which is itself a hit as a
command, and so learns whether the toolkit and the headers still give the same instructions.
"""

from __future__ import annotations

import contextlib
import json
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from .. import _elf, _key
from .._cached import Entry, Found, Miss, find
from .._key import Bypass, Key
from .._library import Parts
from .._patch import Call, Patcher, Scope
from . import facts

KERNEL = "tilelang/kernel"

_NVCC, _INSTRUCTIONS, _FILE = "nvcc", "instructions", "cached "
_MAX_VARIANTS = 8


class _Job:
    def __init__(self, call: Call, at_end: contextlib.ExitStack) -> None:
        self.call, self.at_end = call, at_end
        self.miss: Miss | None = None
        # The arguments of each call of nvcc, and its result.
        self.compiles: list[tuple[dict[str, Any], bytes]] = []


_job: Scope[_Job] = Scope()


def hook(patcher: Patcher) -> None:
    others = "out_idx args target target_host execution_backend compile_flags backend_context"
    patcher.wrap("KernelCache.cached", "self func verbose pass_configs", _cached, may_have=others)
    patcher.wrap("KernelCache._load_kernel_from_disk", "self key", _load)
    patcher.wrap("KernelCache._save_kernel_to_disk", "self key", _save)
    nvcc, binaries = (
        Patcher(patcher.framework, import_module(f"tilelang.{it}"))
        for it in ("contrib.nvcc", "cache.cuda_binary_cache")
    )
    needs = "code target_format arch options"
    nvcc.wrap("compile_cuda", needs, _run_nvcc, may_have="path_target verbose")
    binaries.wrap("CUDABinaryCache.load", "key", _load_binary)
    facts.watch_callbacks(patcher)


def _cached(call: Call) -> Any:
    with contextlib.ExitStack() as at_end, _job.holding(_Job(call, at_end)):
        return call.proceed()


def _folder(cache: Any, key: str) -> Path:
    return Path((getattr(cache, "_get_write_cache_path", None) or cache._get_cache_path)(key))


def _places() -> dict[str, str]:
    return {
        facts.root(): "\0tilelang",
        import_module("tilelang.contrib.nvcc").find_cuda_path(): "\0cuda",
    }


def _code(binary: bytes) -> bytes:
    return _elf.instructions(binary) if binary.startswith(b"\x7fELF") else binary


def _describe(call: Call, job: _Job) -> Iterator[Key]:
    outer, context = job.call, call.get("backend_context")
    target = context.target if context else call["target"]
    if type(call["self"]).__name__ != "TVMFFIKernelCache" or not str(target).count("cuda"):
        raise Bypass("not-served", "only kernels for CUDA that are run through TVM-FFI are cached")
    if outer["verbose"]:
        raise Bypass("side-effect", "verbose is set")
    facts.check(outer.get("pass_configs"))
    host = shutil.which(import_module("tilelang.contrib.cc").get_cplus_compiler() or "c++")
    compiler = [*facts.installation(), _key.files("the host's compiler", filter(None, [host]))]
    settings = [
        f"{getattr(name, 'value', name)}={it}"
        for name, it in (outer.get("pass_configs") or {}).items()
    ]
    key = Key(
        KERNEL,
        str(dict(outer["func"].attrs or {}).get("global_symbol", "")),
        [str(dict(getattr(target, "attrs", {})).get("arch", target))],
        compiler,
        [*settings, f"program#{call['key'][:32]}"],
        facts.variables(),
        in_own_cache=_folder(call["self"], call["key"]).exists(),
    )
    yield key
    for number in range(1, _MAX_VARIANTS):
        yield key.with_options(f"other-toolkit-or-headers={number}")


def _fits(parts: Parts) -> bool:
    arguments = json.loads(parts[_NVCC])
    for place, mark in _places().items():
        arguments["options"] = [it.replace(mark, place) for it in arguments["options"]]
    try:
        with _job.holding(None):
            binary = import_module("tilelang.contrib.nvcc").compile_cuda(**arguments)
    except RuntimeError:
        return False
    return _key.digest(_code(bytes(binary))).encode() == parts[_INSTRUCTIONS]


def _load(call: Call) -> Any:
    job = _job.current
    if job is None:
        return call.proceed()

    def load(parts: Parts) -> Any:
        files = {it.removeprefix(_FILE): parts[it] for it in parts if it.startswith(_FILE)}
        if any("/" in name for name in files):
            raise ValueError("a part's name is a path")
        # A library is loaded once for each path, so that has to follow from its content.
        key = _key.digest(*files.values())
        folder = _folder(call["self"], key)
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            scratch = Path(tempfile.mkdtemp(dir=folder.parent))
            for name, content in files.items():
                (scratch / name).write_bytes(content)
            _move(scratch, folder)
        if (kernel := call.proceed(key=key)) is None:
            raise ValueError("TileLang cannot load it")
        return kernel

    found = find(KERNEL, lambda: _describe(call, job), load, _fits)
    if isinstance(found, Found):
        found.hit.accept()
        return found.value
    job.miss = found
    job.at_end.enter_context(found.building())
    return call.proceed() if found.may_use_own_folder else None


def _move(scratch: Path, folder: Path) -> None:
    """One that is there already stays."""
    try:
        scratch.rename(folder)
    except OSError:
        shutil.rmtree(scratch, ignore_errors=True)


def _load_binary(call: Call) -> Any:
    """This cache of TileLang's knows nothing of headers."""
    miss = _job.current and _job.current.miss
    return None if miss and not miss.may_use_own_folder else call.proceed()


def _run_nvcc(call: Call) -> Any:
    binary = call.proceed()
    if _job.current:
        names = ("code", "target_format", "arch", "options")
        _job.current.compiles.append(({it: call.get(it) for it in names}, bytes(binary)))
    return binary


def _save(call: Call) -> Any:
    job = _job.current
    if not (job and job.miss and job.miss.will_store):
        return call.proceed()
    # Under its own key, TileLang would keep an older folder.
    fresh = uuid.uuid4().hex
    call.proceed(key=fresh)
    folder = _folder(call["self"], fresh)

    def capture() -> Entry:
        if len(job.compiles) != 1:
            raise Bypass("not-served", "the kernel was not compiled by one run of nvcc")
        arguments, binary = job.compiles[0]
        for place, mark in _places().items():
            arguments["options"] = [it.replace(place, mark) for it in arguments["options"]]
        parts = {_FILE + it.name: it.read_bytes() for it in sorted(folder.iterdir())}
        parts[_NVCC] = json.dumps(arguments).encode()
        stable = {_INSTRUCTIONS: _key.digest(_code(binary)).encode()}
        return Entry(parts, stable)

    job.miss.store(capture)
    _move(folder, _folder(call["self"], call["key"]))
    return None
