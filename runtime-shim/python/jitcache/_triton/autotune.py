"""The timings of Triton's autotuner. They are shared whether or not Triton is set to keep them."""

from __future__ import annotations

import dataclasses
import json
import re
import sys
import time
from importlib import import_module
from typing import Any

from .. import _key, _origin
from .._ahead.budget import has_other_ranks
from .._cached import Entry, Found, Miss, find, finish
from .._contention import Contention
from .._key import Bypass, Key
from .._library import Parts
from .._patch import Call, Patcher, Scope
from . import facts, folder, kernel, portable
from .candidates import Candidates

AUTOTUNE = "triton/autotune"

# Benchmarks run the user's kernel, which may wait for the very ranks that wait for its timings.
_DEADLINE_MILLIS = 15_000
# The kernels whose timings we waited for in vain.
_tuned_together: set[str] = set()
# All the ways in which a kernel can wait for another's.
_MAY_WAIT = re.compile(r"^\s*while\b|inline_asm|extern|shmem|symm|barrier\w*\(\w", re.MULTILINE)

# As `cache_results`, it has Triton call `check_disk_cache` once, though the program did not ask.
_FOR_US = object()


@dataclasses.dataclass
class _Launch:
    candidates: Candidates
    # Whether the program has asked Triton to keep timings.
    keeps_timings: bool


_launch: Scope[_Launch] = Scope()


def hook(patcher: Patcher) -> None:
    patcher.wrap("Autotuner.check_disk_cache", "self tuning_key configs bench_fn", _tune)
    patcher.wrap("Autotuner.prune_configs", "self kwargs", _prune)


def _prune(call: Call) -> Any:
    """`run` calls this just before it tunes. A hook on `run` would slow every launch."""
    configs, tuner = call.proceed(), call["self"]
    caller = sys._getframe(2).f_code
    is_run = caller.co_name == "run" and facts.ORIGIN.is_own_file(caller.co_filename)
    if is_run and not facts.ORIGIN.foreign(
        [tuner.check_disk_cache.__func__, tuner._bench.__func__]
    ):
        keeps_timings = tuner.cache_results not in (False, None, _FOR_US)
        _launch.current = _Launch(Candidates(tuner, call["kwargs"]), keeps_timings)
        tuner.cache_results = tuner.cache_results or _FOR_US
    return configs


def _tune(call: Call) -> Any:
    launch, _launch.current = _launch.current, None
    if call["self"].cache_results is _FOR_US:
        call["self"].cache_results = False
    job = _Tuning(call, launch)
    found = job.find(no_wait=True)
    if isinstance(found, Miss) and found.is_busy:
        found.free()
        job.compile_ahead()
        asked_at = time.monotonic()
        found = job.find()
        if isinstance(found, Miss) and time.monotonic() - asked_at >= 1:
            # Or each rank in turn would hold up the rest.
            found.free()
            _tuned_together.add(job.name)
            found = job.find()
    return finish(found, job.build, job.capture)


def _size(value: Any) -> str:
    """Triton takes a choice for the sizes that come first in a process, and we for similar ones."""
    count = value.numel() if hasattr(value, "numel") else value
    return str(count.bit_length()) if type(count) is int else ""


def _check_fit(compiled: Any) -> None:
    """Raises if the GPU cannot run a shared choice. The kernel is then tuned afresh."""
    try:
        _ = compiled.run
    except Exception:
        # Or Triton 3.4 would not check again, and would launch it.
        compiled.module = None
        raise


class _Tuning:
    def __init__(self, call: Call, launch: _Launch | None) -> None:
        self.call, self.tuner, self.configs = call, call["self"], list(call["configs"])
        self.name = str(getattr(self.tuner.base_fn, "__name__", ""))
        self.candidates = launch.candidates if launch else None
        self.keeps_timings = not launch or launch.keeps_timings
        self.digest = ""
        # From the start of the timing on.
        self.contention: Contention | None = None

    def find(self, **options: bool) -> Found[bool] | Miss:
        return find(
            AUTOTUNE,
            self.describe,
            self.load,
            deadline_millis=_DEADLINE_MILLIS,
            no_lease=self.name in _tuned_together,
            **options,  # type: ignore[arg-type]
        )

    def describe(self) -> Key | None:
        # Triton keeps nothing for a candidate with a hook, or under an empty key.
        theirs = folder.key_of(lambda: self.call.proceed(bench_fn=lambda: None))
        if theirs is None or len(self.configs) < 2:
            return None
        driver = import_module("triton.runtime.driver").driver.active
        target = driver.get_current_target()
        if target.backend not in kernel.TARGETS:
            raise Bypass("unknown-device", str(target.backend))
        folder.check_writable()
        if facts.knobs().autotuning.print or getattr(facts.knobs().autotuning, "listener", None):
            raise Bypass("side-effect", "Triton is set to tell of its autotuning")
        gpu = driver.get_device_interface().get_device_name(driver.get_current_device())
        options = [f"key={self.call['tuning_key']}", f"key#{theirs[:32]}", *self._launch_facts()]
        compiler = facts.compiler(target.arch)
        key = Key(AUTOTUNE, self.name, [gpu], compiler, options, facts.settings())
        self.digest = key.digest()
        return key

    def _launch_facts(self) -> list[str]:
        """What Triton's key takes to stay the same within one process."""
        tuner, candidates = self.tuner, self.candidates
        if candidates and candidates.keywords.get("warmup"):
            raise Bypass("not-served", "a warm-up launches nothing that could be timed")
        if not (candidates and candidates.can_be_listed()):
            if self.keeps_timings:
                return []
            raise Bypass("custom-code", "the kernel is launched through a wrapper or a hook")
        source = candidates.source(self.configs[0])[0]
        hooks = [tuner._do_bench, tuner.pre_hook, tuner.post_hook]
        if has_other_ranks() and not self.keeps_timings:
            sources = portable.Reach(source.fn, *source.constants.values()).sources
            if facts.ORIGIN.foreign(hooks) or any(map(_MAY_WAIT.search, sources)):
                raise Bypass("ranks-compile-together", "timing it may involve the other ranks")
        arguments = {**tuner.nargs, **candidates.keywords}
        sizes = [_size(arguments.get(name)) for name in tuner.arg_names]
        method = _key.digest(_origin.name(hooks), repr((tuner.num_warmups, tuner.num_reps)))
        return [
            f"arguments#{source.hash()[:32]}",
            f"log2(sizes)={','.join(sizes)}",
            f"timer#{method}",
        ]

    def load(self, parts: Parts) -> bool:
        """It leaves the tuner and the arguments as a benchmark does."""
        tuner, timed = self.tuner, json.loads(parts["timings"])
        timings = {config: timed[at] for at, config in enumerate(self.configs)}
        best = min(timings, key=timings.__getitem__)
        if self.candidates:
            if self.candidates.can_be_listed():
                _check_fit(self.candidates.warm_up(best))
            arguments = {**tuner.nargs, **self.candidates.keywords, **best.all_kwargs()}
            tuner.pre_hook(arguments, reset_only=True)
        tuner.cache[self.call["tuning_key"]] = best
        tuner.configs_timings, tuner.bench_time = timings, 0.0
        return True

    def compile_ahead(self) -> None:
        if self.candidates:
            self.candidates.compile_ahead(self.configs)

    def build(self, miss: Miss) -> bool:
        def benchmark() -> None:
            self.compile_ahead()
            compile = self.candidates.compile if self.candidates else None
            self.contention = Contention()
            with kernel.diversion.holding(compile), folder.managed_by(None):
                self.call["bench_fn"]()

        def manager(call: Call) -> Any:
            is_remote = folder.is_remote()
            found = call.proceed() if is_remote else call.proceed(key=self.digest or call["key"])
            if not (miss.may_use_own_folder or is_remote):
                found.get_file = lambda _: None
            return found

        if self.keeps_timings:
            with folder.managed_by(manager):
                self.call.proceed(bench_fn=benchmark)
        else:
            self.call.has_proceeded = True
            benchmark()
        if miss.will_store and not self.contention:
            miss.bypass("vendor-cache", "Triton's remote cache answered")
        return not self.contention

    def capture(self, _: bool) -> Entry:
        """No two runs have the same timings. Any choice among the same candidates is right."""
        assert self.contention
        self.contention.check()
        timings = [self.tuner.configs_timings[config] for config in self.configs]
        parts = {"timings": json.dumps(timings, default=float).encode()}
        stable = {"candidates": _key.digest(*map(str, self.configs)).encode()}
        chosen = self.tuner.cache[self.call["tuning_key"]]
        ahead = self.candidates.ahead_seconds(chosen) if self.candidates else 0
        return Entry(parts, stable, holds_builds=True, ahead_seconds=ahead)
