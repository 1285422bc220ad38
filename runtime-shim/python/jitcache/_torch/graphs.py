"""Inductor's compiled graphs, and AOTAutograd's entries, which spare the tracing before them.

torch's own keys stay as they are, so its remote caches and its cache artifacts work as ever.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import pickle
from collections.abc import Callable, Iterator
from typing import Any

from .._cached import Entry, Found, Miss, bypassed, find
from .._key import Bypass, Key
from .._library import Parts
from .._patch import Call, Patcher, Scope
from . import cpp, entries, keys, operators, settings
from .keys import AUTOGRAD, GRAPH
from .modifications import ACCOUNTED, Changes

# A rank that benchmarks waits for its GPU, which may wait for the ranks that wait for its lease.
# This ends that before NCCL's ten minutes are over.
_RANK_DEADLINE_MILLIS = 300_000
# AOTAutograd's entries name a graph by its key and the lines that explain the key. We add one.
_LINE = "jitcache: "
_BUNDLED = "torch bundles its graphs itself, as for precompiling"


@dataclasses.dataclass
class _Build:
    """One trace or compile, from its lookup to torch's saving it."""

    # The hooked call that has its graph and its inputs.
    call: Call | None
    used: set[str] = dataclasses.field(default_factory=set)
    theirs: str = ""
    miss: Miss | None = None
    guards: entries.Guards | None = None
    # Given torch's object and its pickle.
    capture: Callable[[Any, bytes], Entry] | None = None


@dataclasses.dataclass
class _Compile(_Build):
    stack: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)
    lines: list[str] = dataclasses.field(default_factory=list)
    key: Key | None = None

    def share(self) -> None:
        if self.key:
            self.lines.append(_LINE + json.dumps(dataclasses.asdict(self.key)))


@dataclasses.dataclass
class _Trace(_Build):
    compilers: list[Any] = dataclasses.field(default_factory=list)
    # The graphs of a hit, until torch asks for them.
    graphs: dict[str, Found[Any]] = dataclasses.field(default_factory=dict)


_compiling: Scope[_Compile] = Scope()
_tracing: Scope[_Trace] = Scope()
# The build and torch's object for it, while torch writes that to its folder.
_saving: Scope[tuple[_Build, Any]] = Scope()
# AOTAutograd saves an entry once its backward pass is compiled, which may be never. So these hold
# no lease.
_unsaved: dict[str, _Build] = {}
# torch's keys of the entries that the program has loaded from cache artifacts.
_imported: set[str] = set()


def hook_tracer(patcher: Patcher) -> None:
    patcher.wrap("aot_module_simplified", "fw_compiler bw_compiler partition_fn", _trace)


def hook_traced_cache(patcher: Patcher) -> None:
    load = "try_load" if hasattr(patcher.module.AOTAutogradCache, "try_load") else "load"
    patcher.wrap(f"AOTAutogradCache.{load}", "mod args aot_config local", _load_traced)
    patcher.wrap("AOTAutogradCache.save", "key entry", _save_traced)
    patcher.wrap("AOTAutogradCache._write_to_local_cache", "key content", _write, may_have="")


def hook_compiler(patcher: Patcher) -> None:
    patcher.wrap("_compile_fx_inner", "gm example_inputs", _compile)


def hook_compiled_cache(patcher: Patcher) -> None:
    needs = "key local remote_cache evaluate_guards hints"
    patcher.wrap("GuardedCache.find_guarded_entry", f"cls {needs}", _find, may_have="")
    patcher.wrap("FxGraphCache.load_with_key", "key debug_lines", _load_compiled)
    patcher.wrap("FxGraphCache._save_graph", "key compiled_graph", _save_compiled)
    patcher.wrap("FxGraphCache._write_to_local_cache", "key content", _write, may_have="")
    cpp.hook_codecache(patcher)


def _trace(call: Call) -> Any:
    names = ("fw_compiler", "bw_compiler", "inference_compiler", "partition_fn", "pre_grad_passes")
    trace = _Trace(None, compilers=list(map(call.get, names)))
    try:
        with _tracing.holding(trace), _compiling.holding(None), operators.recording(trace.used):
            return call.proceed()
    except BaseException:
        # Dynamo also starts again by an exception.
        _forget(trace.theirs)
        raise
    finally:
        trace.call, trace.compilers = None, []
        if trace.miss and not trace.miss.will_store:
            trace.miss.store(lambda: Entry({}, {}))
        for unused in trace.graphs.values():
            unused.hit.free()


def _forget(theirs: str) -> None:
    earlier = _unsaved.pop(theirs, None)
    if earlier and earlier.miss:
        earlier.miss.free()


def _load_traced(call: Call) -> Any:
    trace = _tracing.current
    if trace is None:
        return call.proceed()
    trace.call = call
    loaded = call.proceed()
    if not trace.theirs and call["local"] and not _is_bundled():
        why = "torch has no key for the trace, as for an autograd.Function"
        bypassed(AUTOGRAD, Bypass("custom-code", why))
    return loaded


def _compile(call: Call) -> Any:
    job = _Compile(call)
    if ACCOUNTED and settings.at("_functorch.config.bundled_autograd_cache"):
        # vLLM bundles its graphs, and torch then skips their cache. It bundles a hit just as well.
        job.stack.enter_context(
            settings.at("_functorch.config.patch")(bundled_autograd_cache=False)
        )
    with job.stack, _compiling.holding(job), operators.recording(job.used):
        compiled = call.proceed()
        if job.miss:
            job.miss.bypass("not-serializable", "torch could not pickle the compiled graph")
    if not job.theirs and hasattr(compiled, "post_compile"):
        bypassed(GRAPH, _why_torch_did_not_look())
    return compiled


def _why_torch_did_not_look() -> Bypass:
    if settings.at("_inductor.virtualized.V.aot_compilation") is True:
        return Bypass("not-served", "AOTInductor's packages are not cached")
    if _is_bundled():
        return Bypass("not-served", _BUNDLED)
    is_on = settings.at("_inductor.config.fx_graph_cache")
    if not is_on or settings.at("_inductor.config.force_disable_caches"):
        return Bypass("turned-off", "torch's caches are off")
    return Bypass("custom-code", "torch has no key for the graph, as for a pass without uuid()")


def _is_bundled() -> bool:
    names = ("_functorch.config.bundled_autograd_cache", "_dynamo.config.caching_precompile")
    return any(map(settings.at, names))


def _load_compiled(call: Call) -> Any:
    job = _compiling.current
    if job and not job.theirs:
        job.lines = call["debug_lines"]
    return call.proceed()


def _find(call: Call) -> Any:
    job, trace = _compiling.current, _tracing.current
    if call["cls"].__name__ == "AOTAutogradCache":
        if trace and trace.call and not trace.theirs and call["local"]:
            return _answer(call, trace, _find_traced(call, trace, trace.call))
    elif job and job.call and not job.theirs and call["local"]:
        return _answer(call, job, _find_compiled(call, job, job.call))
    elif trace and call["key"] in trace.graphs:
        return _answer(call, _Build(None), trace.graphs.pop(call["key"]))
    return call.proceed()


def _answer(call: Call, build: _Build, found: Found[Any] | Miss) -> Any:
    """What `find_guarded_entry` returns."""
    build.theirs = call["key"]
    if isinstance(found, Found):
        with contextlib.suppress(OSError), _saving.holding((_Build(None), None)):
            call["cls"]._write_to_local_cache(call["key"], found.value[1])
        found.hit.accept()
        return *found.value, {"cache_status_detailed": "hit"}
    build.miss = found
    result = call.proceed(local=found.may_use_own_folder or call["key"] in _imported)
    if result[0] is not None and found.will_store:
        found.bypass("vendor-cache", "torch's remote cache or its cache artifacts answered")
    return result


def _unpickle(parts: Parts) -> tuple[Any, bytes]:
    return pickle.loads(parts["entry"]), parts["entry"]


def _holds(call: Call) -> Callable[[str], Any]:
    return lambda guards: not guards or call["evaluate_guards"](guards, call["hints"])


def _find_compiled(call: Call, job: _Compile, outer: Call) -> Found[Any] | Miss:
    graph, inputs, changes = outer["gm"], list(outer["example_inputs"]), []

    def describe() -> Iterator[Key]:
        key = keys.compiled(graph, inputs, call["key"])
        changes.append(Changes(is_traced=False))
        job.used |= operators.of_nodes(keys.nodes(graph))
        changes[0].check(job.used)
        job.guards, job.key = entries.Guards(inputs), key.with_options(changes[0].bindings)
        is_baked = os.path.isdir(call["cls"]._get_tmp_dir_for_key(call["key"]))
        return entries.variants(dataclasses.replace(job.key, in_own_cache=is_baked))

    def capture(saved: Any, content: bytes) -> Entry:
        # The passes have changed the graph in place.
        used = job.used | operators.of_nodes(keys.nodes(graph))
        return entries.of_compiled(saved, content, used, call["hints"])

    def fits(parts: Parts) -> bool:
        return entries.fits(parts, changes[0], entries.lowerings(), _holds(call))

    deadline = _RANK_DEADLINE_MILLIS if settings.has_other_ranks() else None
    found = find(GRAPH, describe, _unpickle, fits, deadline_millis=deadline)
    if isinstance(found, Found):
        job.share()
    else:
        job.capture = capture
        job.stack.enter_context(found.building())
    return found


def _find_traced(call: Call, trace: _Trace, outer: Call) -> Found[Any] | Miss:
    if ACCOUNTED and _is_bundled():
        # What torch's folder has must not get into the entry of vLLM's model.
        return Miss(AUTOGRAD, reason="custom-code")
    graph, inputs = outer["mod"], list(outer["args"])
    changes: list[Changes] = []
    table, used = outer["aot_config"].decompositions or {}, trace.used

    def describe() -> Iterator[Key]:
        if _is_bundled():
            raise Bypass("not-served", _BUNDLED)
        key = keys.traced(graph, inputs, trace.compilers, call["key"])
        changes.append(Changes(is_traced=True))
        used.update(operators.of_nodes(keys.nodes(graph)))
        changes[0].check(used)
        trace.guards = entries.Guards(inputs)
        is_baked = os.path.isdir(call["cls"]._get_tmp_dir_for_key(call["key"]))
        key = dataclasses.replace(key, in_own_cache=is_baked)
        return entries.variants(key.with_options(changes[0].bindings))

    def load(parts: Parts) -> tuple[Any, bytes]:
        loaded = _unpickle(parts)
        for theirs, key, guards in _graphs_of(loaded[0]):
            found = find(
                GRAPH,
                lambda key=key: entries.variants(key),  # type: ignore[misc]
                _unpickle,
                lambda it, same=guards.__eq__: entries.fits(  # type: ignore[misc]
                    it, changes[0].of_compiler(), entries.lowerings(), same
                ),
                no_lease=True,
            )
            if isinstance(found, Miss):
                found.free()
                if found.reason:
                    raise Bypass(found.reason, "a compiled graph of this trace is not shared")
                raise LookupError("its graph is gone")
            trace.graphs[theirs] = found
        return loaded

    def capture(saved: Any, content: bytes) -> Entry:
        list(_graphs_of(saved))
        return entries.of_traced(saved, content, used, table)

    _forget(call["key"])
    found = find(
        AUTOGRAD,
        describe,
        load,
        lambda parts: entries.fits(parts, changes[0], table, _holds(call)),
        no_lease=True,
    )
    if isinstance(found, Miss):
        trace.capture, _unsaved[call["key"]] = capture, trace
    return found


def _graphs_of(traced: Any) -> Iterator[tuple[str, Key, str]]:
    """For its forward and its backward pass: torch's key, ours, and the guards."""
    for graph in filter(None, (traced.compiled_fw, traced.compiled_bw)):
        theirs, lines = graph.fx_graph_cache_info
        if not (lines and lines[-1].startswith(_LINE)):
            raise Bypass("uncached-input", "a compiled graph of this trace is not shared")
        yield theirs, Key(**json.loads(lines[-1][len(_LINE) :])), graph.fx_graph_guard_expr or ""


def _save_compiled(call: Call) -> Any:
    job = _compiling.current
    is_ours = job is not None and job.theirs == call["key"]
    with _saving.holding((job if job and is_ours else _Build(None), call["compiled_graph"])):
        return call.proceed()


def _save_traced(call: Call) -> Any:
    trace = _unsaved.pop(call["key"], None) or _Build(None)
    with _saving.holding((trace, call["entry"])), (trace.miss or Miss(AUTOGRAD)).building():
        return call.proceed()


def _write(call: Call) -> Any:
    if _saving.current is None:
        _imported.add(call["key"])
        return call.proceed()
    build, saved = _saving.current

    def capture() -> Entry:
        assert build.guards and build.capture
        build.guards.check()
        return build.capture(saved, call["content"])

    if build.miss:
        if build.miss.store(capture) and isinstance(build, _Compile):
            build.share()
        if not build.miss.will_store and not build.miss.may_use_own_folder:
            # It would never be read, and each run would add one.
            return None
    return call.proceed()
