"""The choices of FlashInfer's autotuner: an entry for each operation and range of shapes.

A hit is handed over as FlashInfer's own result is. So FlashInfer still checks the tactic, and ranks
that tune together still agree on whether to tune.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import sys
from typing import Any

from . import _key
from ._ahead.budget import has_other_ranks
from ._cached import Entry, Found, Miss, find
from ._contention import Contention
from ._key import Bypass, Key
from ._library import Parts
from ._patch import Call, Patcher, Scope

AUTOTUNE = "flashinfer/autotune"

_HARMLESS_VARIABLES = r"FLASHINFER_(\w+_(DIR|BASE)|LOG\w+|JIT_VERBOSE|NVCC_THREADS)"


@dataclasses.dataclass
class _Choosing:
    # Ends the tuning of one range of shapes.
    ending: contextlib.ExitStack
    miss: Miss | None = None
    contention: Contention = dataclasses.field(default_factory=Contention)


_choosing: Scope[_Choosing] = Scope()


def _module() -> Any:
    return sys.modules["flashinfer.autotuner.autotuner"]


def _is_tuning(tuner: Any) -> bool:
    return bool(tuner.is_tuning_mode)


def hook(patcher: Patcher) -> None:
    needs = "self custom_op runners input_shapes tuning_config inputs"
    needs += " profiling_candidates validation_profile"
    patcher.wrap("AutoTuner.choose_one", "self", _choose, only_if=_is_tuning)
    patcher.wrap("AutoTuner.search_cache", needs, _search, only_if=_is_tuning)
    needs = "self key profile tuning_config tactic selection profiling_candidates"
    patcher.wrap("AutoTuner._cache_profile_result", needs, _keep, may_have="")


def _choose(call: Call) -> Any:
    with contextlib.ExitStack() as ending, _choosing.holding(_Choosing(ending)):
        return call.proceed()


def _their_keys(call: Call) -> list[Any]:
    shared = call["input_shapes"], call["tuning_config"]
    return [
        call["self"]._get_cache_key(
            call["custom_op"], it, *shared, it.get_cache_key_extras(call["inputs"])
        )
        for it in call["runners"]
    ]


def _describe(call: Call) -> Key:
    facts = _module()._collect_metadata()
    gpu = facts.pop("gpu")
    if gpu == "unknown":
        raise Bypass("unknown-device", "FlashInfer finds no GPU")
    owners = {"flashinfer", *(type(it).__module__.partition(".")[0] for it in call["runners"])}
    types = [str(getattr(it, "dtype", type(it).__name__)) for it in call["inputs"]]
    group, candidates = _module()._tune_process_group, call.get("profiling_candidates")
    options = [
        *(it.file_key for it in _their_keys(call)),
        f"types={','.join(types)}",
        f"timer={call['self']._profiling_policy(call['tuning_config'])}",
        f"candidates#{_key.digest(repr(candidates and candidates.file_keys))}",
        f"ranks={group.size() if group else 1}",
    ]
    compiler = [*(f"{name} {it}" for name, it in facts.items()), *map(_key.package, sorted(owners))]
    variables = _key.variables("FLASHINFER_", _HARMLESS_VARIABLES)
    return Key(AUTOTUNE, call["custom_op"], [gpu], compiler, options, variables)


def _search(call: Call) -> Any:
    job, known = _choosing.current, call.proceed()
    if job:
        job.ending.close()
        job.miss = None
    if known[0] or job is None or call.get("validation_profile") is None:
        return known

    def load(parts: Parts) -> Any:
        runner, tactic, selection = json.loads(parts["choice"])
        (key, *_) = (it for it in _their_keys(call) if it.file_key == runner)
        with _choosing.holding(None):
            call["self"]._cache_profile_result(
                key,
                call["validation_profile"],
                call["tuning_config"],
                _module()._json_to_tactic(tactic),
                selection,
                profiling_candidates=call.get("profiling_candidates"),
            )
        if not (checked := call.proceed())[0]:
            raise ValueError("FlashInfer refuses the tactic")
        return checked

    # A rank must not wait for one that waits for it in a collective.
    is_alone = not (has_other_ranks() or _module()._tune_process_group)
    found = find(AUTOTUNE, lambda: _describe(call), load, no_lease=not is_alone)
    if isinstance(found, Found):
        found.hit.accept()
        return found.value
    job.miss, job.contention = found, Contention()
    job.ending.enter_context(found.building())
    return known


def _keep(call: Call) -> Any:
    job, kept = _choosing.current, call.proceed()
    if job and job.miss:

        def capture() -> Entry:
            job.contention.check()
            tactic = _module()._tactic_to_json(call["tactic"])
            choice = json.dumps([call["key"].file_key, tactic, call["selection"]])
            stable = {"operation": call["key"].custom_op.encode()}
            return Entry({"choice": choice.encode()}, stable, holds_builds=True)

        job.miss.store(capture)
    return kept
