"""A model as vLLM compiles it ahead of time: the traced `forward`, with all its graphs."""

from __future__ import annotations

import dataclasses
import os
import sys
import tempfile
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from .. import _key
from .._cached import Entry, Found, Miss, find
from .._key import Bypass, Key
from .._library import Parts
from .._patch import Call, Patcher, Scope
from .._torch import cpp, entries, keys, modifications, operators, settings
from . import facts, guards

MODEL = "vllm/model"

_MAX_VARIANTS = 32
# As for a graph of torch's.
_RANK_DEADLINE_MILLIS = 300_000


@dataclasses.dataclass
class _Build:
    model: Any
    miss: Miss
    scope: guards.Scope | None
    guards: list[Any] = dataclasses.field(default_factory=list)


# From the lookup to the compile, which vLLM starts next.
_missed: Scope[_Build] = Scope()
_compiling: Scope[_Build] = Scope()


def hook(patcher: Patcher) -> None:
    patcher.wrap("_try_load_aot_compiled_fn", "model aot_compilation_path", _load, may_have="")
    patcher.wrap("TorchCompileWithNoGuardsWrapper.aot_compile", "self", _compile)
    dynamo = Patcher(patcher.framework, import_module("torch._dynamo.convert_frame"))
    dynamo.wrap("GraphCaptureOutput.build_guards", "self", _note_guards)
    folder = os.path.dirname(str(sys.modules["vllm"].__file__))
    modifications.ACCOUNTED[os.path.join(folder, "")] = facts.compiler


def _check(model: Any) -> None:
    variables, config = import_module("vllm.envs"), model.compilation_config
    if not variables.VLLM_USE_MEGA_AOT_ARTIFACT or variables.VLLM_FORCE_AOT_LOAD or model.compiled:
        raise Bypass("not-served", "vLLM is set to load its model in another way")
    if config.backend not in ("", "inductor") or settings.at("_inductor.config.freezing"):
        raise Bypass("custom-code", "the model is compiled by another backend, or with its weights")
    if model.vllm_config.compile_debug_dump_path():
        raise Bypass("side-effect", "vLLM is set to dump its compiles")
    if not import_module("vllm.compilation.compiler_interface").is_compile_cache_enabled(
        config.inductor_compile_config
    ):
        raise Bypass("turned-off", "torch's caches are off")


def _describe(model: Any, path: Path) -> Key:
    _check(model)
    torch, config = sys.modules["torch"], model.vllm_config
    devices = {it.device for it in model.parameters()}
    device, compiler, environment = keys.platform(devices)
    described = config.model_config.hf_config.to_dict() if config.model_config else {}
    passes = _key.text(
        config.compilation_config.inductor_compile_config,
        lambda it: settings.identity(it, "a pass of vLLM"),
    )
    options = [
        f"vLLM's own key#{path.parent.parent.name[:32]}",
        path.parent.name,
        f"dtype={getattr(config.model_config, 'dtype', None)}",
        *(
            _key.setting(f"config.{name}", _key.text(it, str))
            for name, it in sorted(described.items())
        ),
        f"passes#{_key.digest(passes)}",
        f"grad={torch.is_grad_enabled()}",
        *keys.modes(),
        *settings.configuration(is_traced=True),
    ]
    return Key(
        MODEL,
        type(model).__name__,
        [*device, *sorted(map(str, devices))],
        [*facts.compiler(), *compiler],
        options,
        environment + keys.ranks(),
        is_for_this_cpu=True,
        in_own_cache=path.exists(),
    )


def _load(call: Call) -> Any:
    model, path = call["model"], Path(call["aot_compilation_path"])
    # A hook on the model's `__call__` would be traced, and would slow every step.
    caller = sys._getframe(2).f_locals
    scopes: list[guards.Scope] = []
    changes: list[modifications.Changes] = []
    differences: list[str] = []

    def describe() -> Iterator[Key]:
        key = _describe(model, path)
        scopes.append(guards.Scope(model.forward, caller["args"], caller["kwargs"]))
        changes.append(modifications.Changes(is_traced=True))
        # Each miss of an entry's guards names the next key.
        for _ in range(_MAX_VARIANTS):
            yield dataclasses.replace(key, options=[*differences, *key.options])

    def fits(parts: Parts) -> bool:
        changes[0].check(set(parts["operators"].decode().split()))
        difference = scopes[0].difference(parts)
        differences.extend(filter(None, [difference]))
        return difference is None

    def load(parts: Parts) -> Any:
        if any(it.device.type == "cpu" for it in model.parameters()):
            # vLLM loads in threads, whose probes of the CPU would race and change the flags.
            cpp.instruction_set()
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            file = Path(scratch, path.name)
            file.write_bytes(parts["model"])
            if (loaded := call.proceed(aot_compilation_path=str(file))) is None:
                raise ValueError("vLLM cannot load it")
            file.replace(path)
        return loaded

    deadline = _RANK_DEADLINE_MILLIS if settings.has_other_ranks() else None
    found = find(MODEL, describe, load, fits, deadline_millis=deadline)
    if isinstance(found, Found):
        found.hit.accept()
        return found.value
    if found.may_use_own_folder and (loaded := call.proceed()) is not None:
        found.free()
        return loaded
    _missed.current = _Build(model, found, scopes[0] if scopes else None)
    return None


def _note_guards(call: Call) -> Any:
    if _compiling.current:
        _compiling.current.guards += call["self"].output_graph.guards
    return call.proceed()


def _compile(call: Call) -> Any:
    build, _missed.current = _missed.current, None
    if build is None or build.model is not call["self"]:
        return call.proceed()
    used: set[str] = set()
    try:
        with _compiling.holding(build), operators.recording(used):
            compiled = call.proceed()
    except BaseException:
        with build.miss.building():
            raise

    def save(*args: Any, **kwargs: Any) -> Any:
        """vLLM saves it next. Its file is not read back, since another replica may replace that."""
        del compiled.save_compiled_function
        with build.miss.building():
            saved = compiled.save_compiled_function(*args, **kwargs)
            build.miss.store(lambda: _capture(build, compiled, saved.serialized_data, used))
        return saved

    compiled.save_compiled_function = save
    return compiled


def _capture(build: _Build, compiled: Any, content: bytes, used: set[str]) -> Entry:
    assert build.scope and build.guards
    function = compiled._artifacts.compiled_fn
    every = keys.nodes(function.graph_module)
    own = tuple(modifications.ACCOUNTED)
    for node in (it for it in every if it.op == "call_function"):
        if (code := operators.ORIGIN.foreign(node.target)) and not code.startswith(own):
            raise Bypass("custom-code", f"the graph calls {code}")
    used |= operators.of_nodes(every)
    modifications.Changes(is_traced=True).check(used)
    parts = {"model": content, "operators": " ".join(sorted(used)).encode()}
    graphs = (it.code for it in function.graph_module.modules() if hasattr(it, "graph"))
    stable = {"traced graph": entries.bare("".join(graphs))}
    return Entry({**parts, **build.scope.record(build.guards)}, stable, holds_builds=True)
