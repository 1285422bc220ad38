"""The choice of TileLang's autotuner. On a hit it is left one candidate, which it still checks."""

from __future__ import annotations

import contextlib
import dataclasses
from importlib import import_module
from typing import Any

from .. import _key
from .._cached import Entry, Found, Miss, find
from .._key import Key
from .._patch import Call, Patcher, Scope
from . import facts

AUTOTUNE = "tilelang/autotune"


@dataclasses.dataclass
class _Tuning:
    at_end: contextlib.ExitStack
    configs: list[Any] = dataclasses.field(default_factory=list)
    found: Found[Any] | Miss | None = None


_tuning: Scope[_Tuning] = Scope()


def hook(patcher: Patcher) -> None:
    patcher.wrap("AutoTuner.run", "self", _run)
    patcher.wrap("AutoTuner._load_result_from_disk", "self key", _load)


def _run(call: Call) -> Any:
    with contextlib.ExitStack() as at_end:
        job = _Tuning(at_end)
        try:
            with _tuning.holding(job):
                result = call.proceed()
        except RuntimeError:
            if not isinstance(job.found, Found):
                raise
            result = None
        finally:
            call["self"].configs = job.configs or call["self"].configs
        if isinstance(job.found, Miss):
            job.found.store(lambda: _capture(job.configs, result.config))
        elif job.found and result:
            job.found.hit.accept()
    # The shared choice has failed here, so all are tried.
    return result or call.proceed()


def _capture(configs: list[Any], chosen: dict[str, Any]) -> Entry:
    """The result has the choice's arguments, and its settings under another name."""
    fitting = [
        at
        for at, it in enumerate(configs)
        if all(it.get(name) == chosen[name] for name in it.keys() & chosen.keys())
    ]
    stable = {"candidates": _key.digest(repr(configs)).encode()}
    return Entry({"choices": " ".join(map(str, fitting)).encode()}, stable, holds_builds=True)


def _load(call: Call) -> Any:
    job, tuner = _tuning.current, call["self"]
    if job is None:
        return call.proceed()

    def describe() -> Key:
        facts.check(tuner.compile_args.pass_configs)
        gpu = import_module("torch").cuda.get_device_name()
        options = [f"tuning#{call['key'][:32]}"]
        name = getattr(tuner.fn, "__name__", "")
        return Key(AUTOTUNE, name, [gpu], facts.installation(), options, facts.variables())

    job.configs = tuner.configs
    job.found = find(
        AUTOTUNE, describe, lambda parts: [job.configs[int(it)] for it in parts["choices"].split()]
    )
    if isinstance(job.found, Found):
        job.at_end.callback(job.found.hit.free)
        tuner.configs = job.found.value
        return None
    job.at_end.enter_context(job.found.building())
    return call.proceed() if job.found.may_use_own_folder else None
