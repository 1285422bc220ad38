"""Triton's kernels."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable
from importlib import import_module
from typing import Any

from .. import _elf, _key
from .._cached import Entry, Miss, cached
from .._key import Bypass, Key
from .._library import Parts
from .._patch import Call, Patcher, Scope
from . import facts, folder

KERNEL = "triton/kernel"

# The backends that we know, and what each calls an architecture.
TARGETS = {"cuda": "sm_{}", "hip": "{}"}

_INSTRUCTIONS = "instructions"

# Answers this thread's compiles in place of `served`.
diversion: Scope[Callable[[Call], Any]] = Scope()


def hook(patcher: Patcher) -> None:
    patcher.wrap("compile", "src target options", _compile, may_have="_env_vars")
    folder.hook_version(patcher)


def _compile(call: Call) -> Any:
    return (diversion.current or served)(call)


def served(call: Call) -> Any:
    job = Compile(call)
    return cached(KERNEL, job.describe, job.load, job.build, job.capture)


class Compile:
    def __init__(self, call: Call) -> None:
        self.call, self.given, self.source = call, call["src"], call["src"]
        self.key: Key | None = None
        self.digest = ""
        self.written: Parts = {}
        self.group: list[str] = []

    def describe(self) -> Key | None:
        """Runs the front end, since Triton's key misses what a kernel reads as `module.NAME`."""
        if self.key:
            return self.key
        triton, source = import_module("triton.compiler.compiler"), self.given
        target = self.call.get("target") or triton.driver.active.get_current_target()
        given = dict(self.call.get("options") or {})
        _check(source, target, given)
        compiler, environment = facts.compiler(target.arch), facts.settings()
        backend = triton.make_backend(target)
        for part in (type(backend), type(source), source.make_ir):
            if code := facts.ORIGIN.foreign(part):
                raise Bypass("custom-code", f"the kernel is compiled by {code}")
        options = backend.parse_options({**given, **source.parse_options()})
        theirs = folder.key_of(self.call.proceed)
        context = triton.ir.context()
        triton.ir.load_dialects(context)
        backend.load_dialects(context)
        arguments = [options, backend.get_codegen_implementation(options), backend.get_module_map()]
        if "target" in source.make_ir.__code__.co_varnames[:2]:
            arguments.insert(0, target)
        try:
            module = source.make_ir(*arguments, context)
        except Exception:
            # The kernel is at fault, and Triton will say so in its own way.
            return None
        # This copy spares Triton a second run of the front end.
        self.source = copy.copy(source)
        self.source.make_ir = lambda *_, context=context: module
        code = f"{source.name}#{_key.digest(str(theirs), module.str_nodebug())}"
        device = TARGETS[target.backend].format(target.arch)
        words = [*_arguments(source, vars(options)), code]
        is_baked = folder.has(str(theirs))
        self.key = Key(
            KERNEL, source.name, [device], compiler, words, environment, in_own_cache=is_baked
        )
        self.digest = self.key.digest()
        return self.key

    def _proceed(self, manager: Any, has_our_key: bool) -> Any:
        """Triton loads a kernel from its folder, where no other may be put meanwhile."""
        source = self.source
        if has_our_key and self.digest:
            source = copy.copy(source)
            source.hash = lambda: self.digest
        with folder.managed_by(manager):
            kernel = self.call.proceed(src=source)
        if kernel.src is source:
            kernel.src = self.given
        return kernel

    def load(self, parts: Parts) -> Any:
        del parts[_INSTRUCTIONS]
        if any("/" in name for name in parts):
            raise ValueError("a part's name is a path")

        def manager(call: Call) -> Any:
            def restore(group: str) -> dict[str, str]:
                json.loads(parts[group])
                paths = {name: found.put(content, name) for name, content in parts.items()}
                found.put_group(group, paths)
                return paths

            found = folder.local(call, call["key"])
            found.get_group = restore
            return found

        return self._proceed(manager, has_our_key=True)

    def build(self, miss: Miss) -> Any:
        is_remote = folder.is_remote()

        def manager(call: Call) -> Any:
            found = call.proceed()
            put, put_group = found.put, found.put_group

            def put_file(data: Any, filename: str, *args: Any, **kwargs: Any) -> Any:
                # Not read back from the folder, where another process may have replaced it.
                data = data if isinstance(data, bytes) else str(data)
                is_text = isinstance(data, str)
                self.written[filename] = data.encode(errors="replace") if is_text else data
                return put(data, filename, *args, **kwargs)

            def note_group(name: str, paths: dict[str, str]) -> Any:
                self.group = list(paths)
                return put_group(name, paths)

            if miss.will_store:
                found.put, found.put_group = put_file, note_group
            if not (miss.may_use_own_folder or is_remote):
                found.get_group = lambda _: None
            return found

        kernel = self._proceed(manager, has_our_key=not is_remote)
        if miss.will_store and not self.group:
            miss.bypass("vendor-cache", "Triton's remote cache answered")
        return kernel

    def capture(self, _: Any) -> Entry:
        parts = {name: self.written[name] for name in self.group}
        (code,) = (parts[name] for name in parts if name.endswith((".cubin", ".hsaco")))
        return Entry(parts, {_INSTRUCTIONS: _elf.instructions(code)})


def _check(source: Any, target: Any, options: dict[str, Any]) -> None:
    if target.backend not in TARGETS:
        raise Bypass("unknown-device", str(target.backend))
    if not hasattr(source, "fn"):
        raise Bypass("not-a-kernel", "the source is a file of IR")
    folder.check_writable()
    for name in filter(options.get, ("ir_override", "instrumentation_mode")):
        raise Bypass("side-effect", f"{name} is set")


def _arguments(source: Any, options: dict[str, Any]) -> list[str]:
    """Only for `why`. Triton's key holds them too."""
    names = source.fn.arg_names
    values = {**source.signature, **{names[at[0]]: it for at, it in source.constants.items()}}
    return [f"{name}={it}" for name, it in {**values, **options}.items() if _key.is_plain(it)]
