"""The timings of Triton's autotuner."""

from __future__ import annotations

import json
import time
from importlib import import_module
from typing import Any

from .. import _key
from .._cached import Entry, Miss, cached
from .._key import Bypass, Key
from .._library import Parts
from .._patch import Call, Patcher
from . import facts, folder, kernel

AUTOTUNE = "triton/autotune"

# Benchmarks run the user's kernel, which may wait for the very ranks that wait for its timings.
_DEADLINE_MILLIS = 15_000
# The kernels whose timings we waited for in vain.
_tuned_together: set[str] = set()


def hook(patcher: Patcher) -> None:
    patcher.wrap("Autotuner.check_disk_cache", "self tuning_key bench_fn", _tune)


def _tune(call: Call) -> Any:
    job = _Tuning(call)
    return cached(
        AUTOTUNE,
        job.describe,
        job.load,
        job.build,
        job.capture,
        deadline_millis=_DEADLINE_MILLIS,
        no_lease=job.name in _tuned_together,
    )


class _Tuning:
    def __init__(self, call: Call) -> None:
        self.call, self.name = call, str(getattr(call["self"].base_fn, "__name__", ""))
        self.digest, self.timings, self.asked_at = "", "", 0.0

    def describe(self) -> Key | None:
        theirs = folder.key_of(lambda: self.call.proceed(bench_fn=lambda: None))
        if theirs is None:
            return None
        driver = import_module("triton.runtime.driver").driver.active
        target = driver.get_current_target()
        if target.backend not in kernel.TARGETS:
            raise Bypass("unknown-device", str(target.backend))
        folder.check_writable()
        if facts.knobs().autotuning.print:
            raise Bypass("side-effect", "triton.knobs.autotuning.print is set")
        gpu = driver.get_device_interface().get_device_name(driver.get_current_device())
        options = [f"key={self.call['tuning_key']}", f"key#{theirs[:32]}"]
        key = Key(
            AUTOTUNE, self.name, [gpu], facts.compiler(target.arch), options, facts.settings()
        )
        self.digest, self.asked_at = key.digest(), time.monotonic()
        return key

    def load(self, parts: Parts) -> Any:
        def manager(call: Call) -> Any:
            found = folder.local(call, self.digest)
            found.get_file = lambda name: found.put(parts["timings"], name)
            return found

        with folder.managed_by(manager):
            return self.call.proceed()

    def build(self, miss: Miss) -> Any:
        has_waited = self.digest and time.monotonic() - self.asked_at >= 1
        if has_waited and self.name not in _tuned_together:
            # Or each rank in turn would hold up the rest.
            miss.free()
            _tuned_together.add(self.name)
            return _tune(self.call)

        def manager(call: Call) -> Any:
            is_remote = folder.is_remote()
            found = call.proceed() if is_remote else call.proceed(key=self.digest or call["key"])
            put = found.put

            def note(data: str, *args: Any, **kwargs: Any) -> Any:
                self.timings = data
                return put(data, *args, **kwargs)

            found.put = note
            if not (miss.may_use_own_folder or is_remote):
                found.get_file = lambda _: None
            return found

        with folder.managed_by(manager):
            result = self.call.proceed()
        if miss.will_store and not self.timings:
            miss.bypass("vendor-cache", "Triton's remote cache answered")
        return result

    def capture(self, _: Any) -> Entry:
        """No two runs have the same timings. Any choice among the same candidates is right."""
        timed = json.loads(self.timings)["configs_timings"]
        candidates = _key.digest(*sorted(json.dumps(it, sort_keys=True) for it, _ in timed))
        parts, stable = {"timings": self.timings.encode()}, {"candidates": candidates.encode()}
        return Entry(parts, stable, holds_builds=True)
