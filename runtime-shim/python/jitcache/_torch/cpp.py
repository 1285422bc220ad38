"""Inductor's C++ libraries, and its probes of what the CPU and the compiler can do."""

from __future__ import annotations

import contextvars
import copy
import os
import re
import shlex
import threading
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from .. import _host, _key, _library
from .._cached import Entry, Miss, cached, shielded
from .._key import Key
from .._patch import Call, Patcher, Scope
from . import settings

LIBRARY, PROBE = "torch/cpp", "torch/probe"

_preparing: Scope[bool] = Scope()
# The name of the probe that is running.
_probing: Scope[str] = Scope()
# The observed run of the preprocessor, while torch precompiles a header.
_precompiling: Scope[list[_host.Run]] = Scope()
_precompiled: dict[str, tuple[str, _host.Run]] = {}
_one_header_at_a_time = threading.Lock()
# torch asks for each library twice: on its pool, and before loading it.
_ready: set[str] = set()


def hook_builder(patcher: Patcher) -> None:
    patcher.wrap("CppBuilder.get_command_line", "self", _command_line, may_have="")
    patcher.wrap("CppBuilder.build", "self", _build, may_have="")


def hook_codecache(patcher: Patcher) -> None:
    patcher.wrap("CppCodeCache.load_async", "", _prepare)
    patcher.wrap("_precompile_header", "", _precompile)
    patcher.wrap("_worker_compile_cpp", "lock_path cpp_builders", _build_all, may_have="")


def hook_probes(patcher: Patcher) -> None:
    patcher.wrap("VecISA.check_build", "self code", _probe, may_have="")
    patcher.wrap("_get_isa_dry_compile_fingerprint", "", lambda call: _on_this_cpu(call.proceed()))
    patcher.intercept("subprocess", "run check_call", _load_probe)


def instruction_set() -> str:
    """What the probes have made torch choose. Vector code is right only for its own width."""
    return str(import_module("torch._inductor.cpu_vec_isa").pick_vec_isa())


def _on_this_cpu(theirs: str) -> str:
    """torch names a library after its command, which only says -march=native. Homes are shared."""
    return f"{theirs} {_key.digest(_library.cpu())}"


def _prepare(call: Call) -> Any:
    with _preparing.holding(True):
        return call.proceed()


def _command_line(call: Call) -> Any:
    is_for_a_name = _preparing.current and getattr(call["self"], "_sources_args", "") == "i"
    return _on_this_cpu(call.proceed()) if is_for_a_name else call.proceed()


class _Header:
    """A precompiled header that is put off until a miss. To torch it looks like none."""

    def __init__(self, call: Call) -> None:
        # torch keeps its settings in the context, and libraries are built on other threads.
        self.call, self.context = call, contextvars.copy_context()

    def __bool__(self) -> bool:
        return False

    def build(self, is_observed: bool) -> str:
        runs: list[_host.Run] = []
        with _one_header_at_a_time, _probing.holding(None):
            with _precompiling.holding(runs if is_observed else None):
                path = str(self.context.run(self.call.proceed))
            _precompiled.update((path, (path, run)) for run in runs)
        return path

    def observed(self) -> tuple[str, _host.Run] | None:
        return _precompiled.get(self.build(is_observed=True))


def _precompile(call: Call) -> Any:
    return _Header(call) if _preparing.current else call.proceed()


def _build_all(call: Call) -> Any:
    """torch would skip what its folder has."""
    builders = call["cpp_builders"]
    if builders[-1]._precompiling:
        return call.proceed()
    target = builders[-1].get_target_file_path()
    if target not in _ready or not os.path.exists(target):
        for builder in builders:
            _share(builder, lambda it: call.proceed(cpp_builders=(it,)))
        _ready.add(target)


def _build(call: Call) -> Any:
    builder, runs = call["self"], _precompiling.current
    if runs is not None and builder._build_option.get_preprocessing():
        # torch names the precompiled header after this run's output, which now has macros too.
        with shielded(LIBRARY):
            arguments = [*shlex.split(builder.get_command_line()), "-dD"]
            folder = os.path.dirname(builder.get_target_file_path())
            return runs.append(_host.observe(arguments, folder))
    if _probing.current:
        with _probing.holding(None):
            return _share(builder, lambda it: call.proceed(self=it))
    return call.proceed()


def _share(builder: Any, build: Callable[[Any], None]) -> None:
    header, command = builder._build_option.precompiled_header, None
    is_put_off, target = isinstance(header, _Header), builder.get_target_file_path()

    def otherwise(miss: Miss) -> None:
        if not miss.may_use_own_folder:
            Path(target).unlink(missing_ok=True)
        whole = copy.copy(builder)
        if is_put_off and not os.path.exists(target):
            whole._include_dirs_args = f"-include {header.build(False)} {whole._include_dirs_args}"
        build(whole)

    with shielded(LIBRARY):
        folder = import_module("torch._inductor.runtime.runtime_utils").cache_dir()
        sources = builder._sources_args.split()
        names = {it: f"source#{_key.digest(Path(it).read_bytes())}" for it in sources}
        arguments = shlex.split(builder.get_command_line())
        name = " ".join(names.values())
        command = _host.Command(LIBRARY, name, arguments, target, folder, names, is_apart=True)
    if command is None:
        return otherwise(Miss(LIBRARY))
    _host.run(command, otherwise, header.observed if is_put_off else lambda: None)


def _probe(call: Call) -> Any:
    with _probing.holding(f"{call['self']} {_key.digest(call['code'])}"):
        return call.proceed()


def _load_probe(real: Callable[..., Any], arguments: list[str], **options: Any) -> Any:
    """Even with a warm folder, torch starts another Python for each probe in each process.

    That raises if the probe fails, which may be this node's own trouble. So only a pass is shared.
    """
    name = _probing.current or ""
    path = name and re.search(r'LoadLibrary\("(.*)"\)', str(arguments[-1]))
    if not path or not (real.__name__ == "check_call" or options.get("check")):
        return real(arguments, **options)

    def describe() -> Key:
        library = [f"library#{_key.digest(Path(path[1]).read_bytes())}"]
        return Key(PROBE, name, [], settings.installation(), library, is_for_this_cpu=True)

    return cached(
        PROBE,
        describe,
        load=lambda parts: parts["passed"],
        build=lambda _: real(arguments, **options),
        capture=lambda _: Entry({}, {"passed": b"yes"}),
    )
