"""Inductor's C++ libraries, and its probes of what the CPU and the compiler can do."""

from __future__ import annotations

import contextlib
import contextvars
import copy
import os
import re
import shlex
import sys
import tempfile
import threading
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from .. import _key
from .._api import Ticket
from .._flow import Job, take
from .._patch import Bypass, Call, Patcher, Scope, shielded
from . import facts

LIBRARY, PROBE = "torch/cpp", "torch/probe"

_preparing: Scope[bool] = Scope()
_probing: Scope[bool] = Scope()
_precompiling = threading.Lock()
# torch asks for each library twice: on its pool, and before loading it.
_ready: set[str] = set()


def hook_builder(patcher: Patcher) -> None:
    patcher.wrap("CppBuilder.get_command_line", "self", _command_line, may_have="")
    patcher.wrap("CppBuilder.build", "self", _build_probe, may_have="")


def hook_codecache(patcher: Patcher) -> None:
    patcher.wrap("CppCodeCache.load_async", "", _prepare)
    patcher.wrap("_precompile_header", "", _precompile)
    patcher.wrap("_worker_compile_cpp", "lock_path cpp_builders", _build, may_have="")


def hook_probes(patcher: Patcher) -> None:
    patcher.wrap("VecISA.check_build", "self code", _probe, may_have="")
    patcher.wrap("_get_isa_dry_compile_fingerprint", "", _probe_key)


def _machine(compiler: str) -> str:
    return _key.digest(*facts.installation(), *_key.host_compiler(compiler, "cc1plus"), *_key.cpu())


def _prepare(call: Call) -> Any:
    with _preparing.holding(True):
        return call.proceed()


def _command_line(call: Call) -> Any:
    """torch names a library after the command for a source `i`, which only says -march=native."""
    theirs, builder = call.proceed(), call["self"]
    with shielded(LIBRARY):
        if _preparing.current and builder._sources_args == "i":
            return f"{theirs} {_machine(builder._compiler)}"
    return theirs


class _Header:
    """A precompiled header that is put off until a miss. To torch it looks like none."""

    def __init__(self, call: Call) -> None:
        # torch keeps its settings in the context, and libraries are built on other threads.
        self.call, self.context = call, contextvars.copy_context()

    def __bool__(self) -> bool:
        return False

    def build(self) -> str:
        with _precompiling:
            return str(self.context.run(self.call.proceed))


def _precompile(call: Call) -> Any:
    return _Header(call) if _preparing.current else call.proceed()


def _build(call: Call) -> Any:
    if call["cpp_builders"][-1]._precompiling:
        return call.proceed()
    return _share(call["cpp_builders"], lambda builders: call.proceed(cpp_builders=builders))


def _build_probe(call: Call) -> Any:
    if not _probing.current:
        return call.proceed()
    return _share([call["self"]], lambda builders: call.proceed(self=builders[0]))


def _share(builders: list[Any], run: Callable[[list[Any]], None]) -> None:
    job, target = Job(), builders[-1].get_target_file_path()
    if target in _ready and os.path.exists(target):
        return

    def restore(parts: dict[str, bytes]) -> None:
        if not os.path.exists(target):
            with tempfile.TemporaryDirectory(dir=os.path.dirname(target)) as scratch:
                Path(scratch, "library").write_bytes(parts["library"])
                os.replace(Path(scratch, "library"), target)

    with shielded(LIBRARY):
        found = take(_describe(builders).lookup(), restore)
        if not isinstance(found, Ticket):
            _ready.add(target)
            return
        job.ticket = found
    with job.running():
        if job.must_compile() or not os.path.exists(target):
            _compile(builders, run, job)
    _ready.add(target)


def _compile(builders: list[Any], run: Callable[[list[Any]], None], job: Job) -> None:
    """Into a new folder, so that nothing is taken from torch's, and nobody loads half a file."""
    target = builders[-1].get_target_file_path()
    with contextlib.ExitStack() as cleanup:
        moved = None
        with shielded(LIBRARY):
            scratch = cleanup.enter_context(
                tempfile.TemporaryDirectory(dir=os.path.dirname(target))
            )
            outputs = [builder.get_target_file_path() for builder in builders]
            paths = {path: os.path.join(scratch, os.path.basename(path)) for path in outputs}
            moved = [_redirected(builder, paths) for builder in builders]
        if moved is None:
            return run(builders)
        run(moved)
        if job.ticket:
            with shielded(LIBRARY):
                job.ticket.store({"library": Path(paths[target]).read_bytes()})
        os.replace(paths[target], target)


def _redirected(builder: Any, paths: dict[str, str]) -> Any:
    builder = copy.copy(builder)
    for name in ("_target_file", "_output", "_sources_args"):
        for old, new in paths.items():
            setattr(builder, name, getattr(builder, name).replace(old, new))
    header = builder._build_option.precompiled_header
    if isinstance(header, _Header):
        builder._include_dirs_args = f"-include {header.build()} {builder._include_dirs_args}"
    return builder


def _describe(builders: list[Any]) -> _key.Build:
    torch = os.path.dirname(str(sys.modules["torch"].__file__))
    roots = {torch: "torch", sys.prefix: "python", sys.base_prefix: "python"}
    outputs = {it.get_target_file_path(): f"output{at}" for at, it in enumerate(builders)}
    options = []
    for builder in builders:
        names = dict(outputs)
        folders = builder._build_option.get_include_dirs()
        for path in set(builder._sources_args.split()) - set(outputs):
            source = Path(path).read_bytes()
            _key.check_includes(source, folders, roots)
            names[path] = f"source#{_key.digest(source)}"
        for word in shlex.split(builder.get_command_line())[1:]:
            options.append(names.get(word) or _portable(word, roots))
    compiler = facts.installation() + _key.host_compiler(builders[0]._compiler, "cc1plus")
    name = " ".join(it for it in options if it.startswith("source#"))
    return _key.Build(LIBRARY, name, "CPU", compiler, options, is_for_this_cpu=True)


def _portable(word: str, roots: dict[str, str]) -> str:
    """Where torch and Python lie changes no code. Their versions are in the key."""
    if word.endswith((".o", ".a", ".h")) or word.startswith("@"):
        raise Bypass("foreign-library", word)
    for root, name in roots.items():
        word = re.sub(rf"^(-[IL]){re.escape(root)}(?=/|$)", rf"\1<{name}>", word)
    return word


def instruction_set() -> str:
    """What the probes have made torch choose. Vector code is right only for its own width."""
    return str(import_module("torch._inductor.cpu_vec_isa").pick_vec_isa())


def _probe_key(call: Call) -> Any:
    theirs = call.proceed()
    with shielded(PROBE):
        return f"{theirs} {_machine(_probe_compiler())}"
    return theirs


def _probe_compiler() -> str:
    return str(import_module("torch._inductor.cpp_builder").get_cpp_compiler())


def _probe(call: Call) -> Any:
    """Even with a warm folder, torch starts another Python for each probe in each process."""
    job = Job()
    with shielded(PROBE):
        isa = call["self"]
        build = _key.Build(
            PROBE,
            name=f"{isa} {_key.digest(call['code'])}",
            device="CPU",
            compiler=facts.installation() + facts.cpp_compiler(),
            options=[*isa.build_arch_flags().split(), *isa.build_macro()],
            is_for_this_cpu=True,
        )
        found = take(build.lookup(), lambda parts: parts["passed"])
        if not isinstance(found, Ticket):
            return True
        job.ticket = found
    with _probing.holding(True), job.running():
        passed = call.proceed()
        # A failure may be this machine's own trouble, so only the probe's library is shared.
        if passed and job.ticket:
            with shielded(PROBE):
                job.ticket.store({}, stable={"passed": b"yes"})
        return passed
