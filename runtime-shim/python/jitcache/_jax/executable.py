"""JAX's executables.

JAX's own cache needs a folder, and keeps only long compiles of process 0. Every compile is kept
here, so that nobody who waited wakes to no entry.
"""

from __future__ import annotations

import contextlib
import dataclasses
import threading
from importlib import import_module
from typing import Any

from .._cached import Entry, Found, Miss, bypassed, find
from .._key import Bypass
from .._library import Parts
from .._patch import Call, Patcher, Scope
from . import audit, facts, loaded
from .facts import BACKEND


@dataclasses.dataclass
class _Compile:
    call: Call
    stack: contextlib.ExitStack
    is_looked_up: bool = False
    miss: Miss | None = None


_compiling: Scope[_Compile] = Scope()


def hook(patcher: Patcher) -> None:
    needs = "backend computation compile_options host_callbacks"
    patcher.wrap("compile_or_get_cached", needs, _compile)
    patcher.wrap("_cache_read", "cache_key compile_options backend executable_devices", _read)
    patcher.wrap("_cache_write", "backend executable", _write)
    facts.watch_transformations()


def hook_backends(patcher: Patcher) -> None:
    patcher.wrap("_init_backend", "platform", _start_backend)


def _start_backend(call: Call) -> Any:
    """A new node hashes the libraries while the program traces. XLA has threads by now anyway."""
    backend = call.proceed()
    if call["platform"] in ("cpu", "cuda"):
        with contextlib.suppress(Exception):
            facts.note_start()
            hashing = threading.Thread(target=facts.hash_libraries, args=[call["platform"]])
            hashing.daemon = True
            hashing.start()
    return backend


def _compile(call: Call) -> Any:
    with contextlib.ExitStack() as stack, _compiling.holding(job := _Compile(call, stack)):
        executable = call.proceed()
    if not job.is_looked_up:
        is_on = import_module("jax._src.config").enable_compilation_cache.value
        why = Bypass("turned-off", "jax_enable_compilation_cache is false")
        bypassed(BACKEND, Bypass("not-served", "JAX made no key for it") if is_on else why)
    return executable


def _read(call: Call) -> Any:
    job = _compiling.current
    if job is None:
        return call.proceed()
    job.is_looked_up = True

    def load(parts: Parts) -> Any:
        devices, options = call["executable_devices"], call["compile_options"]
        executable = call["backend"].deserialize_executable(parts["executable"], devices, options)
        if call["backend"].platform == "cpu":
            loaded.remember(call["backend"], executable, parts["executable"])
        return executable

    found = find(BACKEND, lambda: facts.describe(job.call, call["cache_key"]), load)
    if isinstance(found, Found):
        found.hit.accept()
        return found.value, 0
    job.miss = found
    job.stack.enter_context(found.building())
    is_remote = "://" in (import_module("jax._src.config").compilation_cache_dir.value or "")
    if not (found.may_use_own_folder or is_remote):
        return None, None
    theirs = call.proceed()
    if theirs[0] is not None and found.will_store:
        found.bypass("vendor-cache", "JAX's remote cache answered")
    return theirs


def _write(call: Call) -> Any:
    def capture() -> Entry:
        executable, backend = call["executable"], call["backend"]
        # Older releases ask the backend.
        serialize = getattr(type(executable), "serialize", None) or backend.serialize_executable
        stable = audit.stable(executable.hlo_modules()[0].to_string(), backend.platform)
        return Entry({"executable": serialize(executable)}, stable)

    job = _compiling.current
    if job and job.miss:
        job.miss.store(capture)
    return call.proceed()
