"""Inductor's compiled graphs, and AOTAutograd's entries, which spare the tracing before them.

One key of torch's can have several entries, whose guards admit different shapes. Here they are
numbered, and a lookup goes through the numbers until the guards hold or there is no entry.
"""

from __future__ import annotations

import base64
import contextlib
import dataclasses
import json
import pickle
import re
from importlib import import_module
from typing import Any

from .. import _key
from .._api import Hit, Ticket
from .._flow import Job, Unfit, take
from .._patch import Bypass, Call, Patcher, Scope, shielded
from . import cpp, facts

GRAPH, AUTOGRAD = "torch/graph", "torch/autograd"

_MAX_VARIANTS = 32
# A rank that benchmarks waits for its GPU, which may wait for the ranks that wait for its lease.
# This ends that before NCCL's ten minutes are over.
_RANK_DEADLINE_MILLIS = 300_000
# AOTAutograd's entries name a graph by its key and the lines that explain the key. We add one.
_LINE = "jitcache: "


@dataclasses.dataclass
class _Entry(Job):
    """One lookup in one of torch's two caches, and the compile that may follow."""

    key: str | None = None
    # None if the entry must be neither shared nor read from torch's folder.
    build: _key.Build | None = None
    # AOTAutograd's, until its graphs have been found too.
    hit: Hit | None = None
    is_dynamic: bool = False


_compiling: Scope[_Entry] = Scope()
_tracing: Scope[_Entry] = Scope()
_loading: Scope[_Entry] = Scope()
# The entry and torch's object for it, while torch saves what it has really compiled.
_saving: Scope[tuple[_Entry, Any]] = Scope()
# AOTAutograd saves an entry once its backward pass is compiled, which may be never. So these
# tickets hold no lease.
_unsaved: dict[str, _Entry] = {}


def hook_codecache(patcher: Patcher) -> None:
    needs = "key local remote_cache evaluate_guards hints"
    patcher.wrap("GuardedCache.find_guarded_entry", f"cls {needs}", _find, may_have="")
    patcher.wrap("FxGraphCache.load_with_key", "key debug_lines", _load_graph)
    patcher.wrap("FxGraphCache._save_graph", "key compiled_graph", _save_graph)
    patcher.wrap("FxGraphCache._write_to_local_cache", "key content", _write, may_have="")
    patcher.wrap("compiled_fx_graph_hash", "gm example_inputs", _graph_key)
    cpp.hook_codecache(patcher)


def hook_compiler(patcher: Patcher) -> None:
    patcher.wrap("_compile_fx_inner", "gm", _compile)


def hook_autograd(patcher: Patcher) -> None:
    load = "try_load" if hasattr(patcher.module.AOTAutogradCache, "try_load") else "load"
    patcher.wrap(f"AOTAutogradCache.{load}", "mod", _trace)
    patcher.wrap("AOTAutogradCache.save", "key entry", _save_traced)
    patcher.wrap("AOTAutogradCache._write_to_local_cache", "key content", _write, may_have="")
    patcher.wrap("autograd_cache_key", "example_inputs", _traced_key)


def _local_key(theirs: str, build: _key.Build) -> str:
    """In the form of theirs, which becomes a folder's name."""
    return theirs[0] + base64.b32encode(bytes.fromhex(build.local_key())).decode()[:51].lower()


def _compile(call: Call) -> Any:
    entry = _Entry()
    with _compiling.holding(entry), entry.running():
        compiled = call.proceed()
        if entry.ticket:
            entry.ticket.bypass("not-serializable", "torch could not pickle the compiled graph")
        return compiled


def _graph_key(call: Call) -> Any:
    theirs, lines = call.proceed()
    with shielded(GRAPH):
        facts.check_ranks()
        facts.check_lowerings(call["gm"])
        build = facts.describe(GRAPH, call["gm"], list(call["example_inputs"]), theirs)
        key = _local_key(theirs, build)
        if entry := _compiling.current:
            entry.key, entry.build = key, build
        return key, [*lines, _LINE + json.dumps(dataclasses.asdict(build))]
    return theirs, lines


def _load_graph(call: Call) -> Any:
    entry, lines = _compiling.current, call["debug_lines"]
    if entry is None or entry.key != call["key"]:
        entry = None
        with shielded(GRAPH):
            if lines and lines[-1].startswith(_LINE):
                entry = _Entry(call["key"], _key.Build(**json.loads(lines[-1][len(_LINE) :])))
    with _loading.holding(entry):
        loaded = call.proceed()
    traced = _tracing.current
    if loaded[0] is None and traced and traced.hit and traced.key:
        # Its graph is gone, and the new one may get another key.
        with shielded(AUTOGRAD):
            found, traced.hit = traced.hit.refuse(), None
            if isinstance(found, Ticket):
                traced.ticket, _unsaved[traced.key] = found, traced
            else:
                found.discard()
    return loaded


def _trace(call: Call) -> Any:
    entry = _Entry()
    try:
        with _tracing.holding(entry):
            return call.proceed()
    finally:
        if entry.hit:
            entry.hit.accept()


def _traced_key(call: Call) -> Any:
    theirs, lines = call.proceed()
    entry = _tracing.current or _Entry()
    with shielded(AUTOGRAD):
        facts.check_ranks()
        module, inputs = call.get("gm") or call["mod"], list(call["example_inputs"])
        graph = module if hasattr(module, "graph") else module.gm
        build = facts.describe(AUTOGRAD, graph, inputs, theirs)
        entry.key = _local_key(theirs, build)
        if foreign := facts.foreign_code(graph, inputs):
            raise Bypass("custom-code", f"{foreign} is traced anew; its graphs are still cached")
        entry.build = build
    return entry.key or theirs, lines


def _find(call: Call) -> Any:
    is_traced = call["cls"].__name__ == "AOTAutogradCache"
    entry = (_tracing if is_traced else _loading).current
    if entry is None or entry.key != call["key"] or not call["local"]:
        return call.proceed()
    if is_traced:
        earlier = _unsaved.pop(call["key"], None)
        if earlier and earlier.ticket:
            earlier.ticket.free()
    if entry.build is None:
        _unsaved[call["key"]] = entry
        return call.proceed(local=False, remote_cache=None)
    will_compile = is_traced or entry is _compiling.current
    with shielded(entry.build.backend):
        found = _search(call, entry, entry.build, no_lease=is_traced or not will_compile)
        if not isinstance(found, Ticket):
            return found
        if not will_compile:
            found.free()
        else:
            entry.ticket, entry.is_dynamic = found, bool(call["hints"])
            if is_traced:
                _unsaved[call["key"]] = entry
    result = call.proceed(local=not entry.must_compile())
    if result[0] is not None and entry.ticket:
        entry.ticket.free()
    return result


def _search(call: Call, entry: _Entry, build: _key.Build, no_lease: bool) -> Any:
    """What `find_guarded_entry` returns for a hit, or a ticket."""
    deadline = _RANK_DEADLINE_MILLIS if facts.has_other_ranks() else 0

    def fits(parts: dict[str, bytes]) -> bool:
        if "vectors" in parts and parts["vectors"].decode() != cpp.instruction_set():
            return False
        guards = parts["guards"].decode()
        return not guards or bool(call["evaluate_guards"](guards, call["hints"]))

    def load(parts: dict[str, bytes]) -> Any:
        if not fits(parts):
            raise Unfit
        loaded = pickle.loads(parts["entry"])
        call["cls"]._write_to_local_cache(call["key"], parts["entry"])
        return loaded, parts["entry"], {"cache_status_detailed": "hit"}

    def keep(hit: Hit) -> None:
        entry.hit = hit

    for number in range(_MAX_VARIANTS):
        options = [f"failed-shape-guards={number}"] if number else []
        variant = dataclasses.replace(build, options=options + build.options)
        found = variant.lookup(no_lease=no_lease, deadline_millis=deadline)
        with contextlib.suppress(Unfit):
            return take(found, load, keep if build.backend == AUTOGRAD else Hit.accept)
    raise Bypass("too-many-variants", f"the shapes fail the guards of {_MAX_VARIANTS} entries")


def _save_graph(call: Call) -> Any:
    entry = _compiling.current
    is_ours = entry is not None and entry.key == call["key"]
    with _saving.holding((entry, call["compiled_graph"]) if entry and is_ours else None):
        return call.proceed()


def _save_traced(call: Call) -> Any:
    entry = _unsaved.pop(call["key"], None)
    with _saving.holding((entry, call["entry"]) if entry else None), (entry or Job()).running():
        return call.proceed()


def _write(call: Call) -> Any:
    if _saving.current:
        entry, saved = _saving.current
        if entry.build is None:
            # It would never be read, and each run would add one.
            return None
        if entry.ticket:
            with shielded(entry.build.backend):
                _store(entry, entry.ticket, saved, call["content"])
    return call.proceed()


def _store(entry: _Entry, ticket: Ticket, saved: Any, content: bytes) -> None:
    # Comments hold paths, and number the graphs in the order of this process.
    code = re.sub(r"(?m)^\s*(#\s|//).*\n", "", getattr(saved, "source_code", ""))
    folder = import_module("torch._inductor.runtime.runtime_utils").cache_dir()
    if folder in code:
        return ticket.bypass("holds-a-path", f"the compiled graph loads files from {folder}")
    config = import_module("torch._inductor.config")
    # The sizes first seen, and benchmarks, rightly change the code.
    varies = entry.is_dynamic or config.max_autotune or config.max_autotune_gemm
    stable = {"code": _key.digest(code).encode()} if code and not varies else {}
    parts = {"entry": content, "guards": (saved.guards_expr or "").encode()}
    if "at::vec" in code:
        parts["vectors"] = cpp.instruction_set().encode()
    ticket.store(parts, stable=stable, holds_builds=True)
