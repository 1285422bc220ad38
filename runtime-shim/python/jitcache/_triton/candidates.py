"""The kernels that an autotuner is about to time. They are compiled side by side beforehand."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import selectors
import sys
import time
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from .._ahead import workers
from .._ahead.budget import Budget, has_other_ranks
from .._cached import Found, Miss, cached, find
from .._patch import Call
from . import facts, folder, kernel, portable

# Fewer are not worth a server's start.
_FEWEST = 3
_POLL_SECONDS = 0.005
# After these the rest is left to the program: with every slot taken, and with every worker silent.
_SLOT_SECONDS = 3
_WORKER_SECONDS = 300
_MOST_DEATHS = 3


class _Asked(BaseException):
    pass


def _identity(call: Call) -> object:
    return id(call["src"].fn), call["src"].hash(), repr(call.get("options"))


@dataclasses.dataclass
class _Running:
    job: kernel.Compile
    miss: Miss
    worker: workers.Worker
    # Ends the worker and the lease, and gives the slot back.
    held: contextlib.ExitStack


class Candidates:
    def __init__(self, tuner: Any, keywords: dict[str, Any]) -> None:
        self.tuner, self.keywords = tuner, keywords
        # By `_identity`: what has been loaded, and what has only been through the front end.
        self._loaded: dict[object, Any] = {}
        self._described: dict[object, kernel.Compile] = {}
        # How long each took its worker.
        self._seconds: dict[object, float] = {}
        # By the `id` of their configurations.
        self._identities: dict[int, object] = {}
        self._wall_seconds = 0.0

    def can_be_listed(self) -> bool:
        """Whether a run with `warmup` does nothing but compile."""
        function = self.tuner.fn
        while type(function) is import_module("triton.runtime.autotuner").Heuristics:
            function = function.fn
        modes = sys.modules.get("triton.runtime._async_compile")
        mode = getattr(modes, "active_mode", None)
        return (
            isinstance(function, import_module("triton.runtime.jit").JITFunction)
            and not facts.ORIGIN.foreign([type(function), function.run])
            and not (function.pre_run_hooks or facts.knobs().runtime.jit_cache_hook)
            and not (mode.get() if mode and hasattr(mode, "get") else mode)
        )

    def warm_up(self, config: Any) -> Any:
        keywords = {**self.keywords, **config.all_kwargs(), "warmup": True}
        return self.tuner.fn.run(*self.tuner.nargs.values(), **keywords)

    def source(self, config: Any) -> tuple[Any, Call | None]:
        """With the compile that it needs, if this process does not have its kernel yet."""
        calls = []

        def stop(call: Call) -> None:
            calls.append(call)
            raise _Asked

        with contextlib.suppress(_Asked), kernel.diversion.holding(stop):
            return self.warm_up(config).src, None
        return calls[0]["src"], calls[0]

    def ahead_seconds(self, chosen: Any) -> float:
        """What compiling in turn would have added. The chosen kernel has an entry of its own."""
        own = self._seconds.get(self._identities.get(id(chosen)), 0)
        return max(sum(self._seconds.values()) - own - self._wall_seconds, 0)

    def compile(self, call: Call) -> Any:
        """For `kernel.diversion`, while the candidates are timed."""
        identity = _identity(call)
        if identity in self._loaded:
            return self._loaded.pop(identity)
        job = self._described.pop(identity, None) or kernel.Compile(call)
        # An error is now the program's own.
        call.has_proceeded = True
        return cached(kernel.KERNEL, job.describe, job.load, job.build, job.capture)

    def compile_ahead(self, configs: list[Any]) -> None:
        """No worker of this process runs afterwards. The timing meets any failure again."""
        start = time.monotonic()
        with contextlib.suppress(Exception):
            if self._wall_seconds or len(configs) < _FEWEST or folder.is_remote():
                return
            budget = Budget()
            is_worth_it = budget.size >= (1 if has_other_ranks() else 2)
            if is_worth_it and workers.are_possible() and self.can_be_listed():
                try:
                    self._compile(self._jobs(configs), budget)
                finally:
                    self._wall_seconds = time.monotonic() - start

    def _jobs(self, configs: list[Any]) -> Iterator[kernel.Compile]:
        # A candidate's own hook may change the arguments.
        for config in (it for it in configs if not it.pre_hook):
            try:
                call = self.source(config)[1]
            except Exception:
                continue
            if call and _identity(call) not in self._identities.values():
                self._identities[id(config)] = _identity(call)
                job = kernel.Compile(call)
                if job.describe():
                    self._described[_identity(call)] = job
                    yield job

    def _compile(self, jobs: Iterator[kernel.Compile], budget: Budget) -> None:
        """Takes the candidates that nobody has. Those that others have are left for the timing."""
        leased: collections.deque[tuple[kernel.Compile, Miss]] = collections.deque()
        deaths, progress, has_more = 0, time.monotonic(), True
        with contextlib.ExitStack() as at_end, selectors.DefaultSelector() as running:
            while (has_more or leased or running.get_map()) and deaths < _MOST_DEATHS:
                wait = 0.0
                if leased and (slot := budget.take()):
                    each = self._start(*leased.popleft(), at_end.enter_context(slot))
                    running.register(each.worker, selectors.EVENT_READ, each)
                    progress = time.monotonic()
                elif has_more and not leased:
                    job = next(jobs, None)
                    has_more = job is not None
                    if job and (miss := self._look_up(job)):
                        at_end.callback(miss.free)
                        leased.append((job, miss))
                    progress = time.monotonic()
                elif time.monotonic() - progress > (
                    _WORKER_SECONDS if running.get_map() else _SLOT_SECONDS
                ):
                    return
                else:
                    wait = _POLL_SECONDS if leased else 1
                for ready, _ in running.select(wait):
                    running.unregister(ready.fileobj)
                    deaths += not self._finish(ready.data)
                    progress = time.monotonic()

    def _look_up(self, job: kernel.Compile) -> Miss | None:
        found = find(kernel.KERNEL, job.describe, job.load, no_wait=True, ahead=True)
        if isinstance(found, Found):
            found.hit.accept()
            self._keep(job, found.value)
            return None
        if found.will_store:
            return found
        found.free()
        if not found.is_busy:
            raise ConnectionError("nothing is stored")
        return None

    def _start(self, job: kernel.Compile, miss: Miss, held: contextlib.ExitStack) -> _Running:
        source, call = job.given, job.call
        request = source, call["target"], call["options"], job.digest, folder.version
        reach = portable.Reach(source.fn, *source.constants.values())
        worker = workers.Worker(f"{__package__}.worker", portable.dumps(request, reach))
        held.callback(miss.free)
        held.callback(worker.close)
        return _Running(job, miss, worker, held)

    def _finish(self, ended: _Running) -> bool:
        """Whether its worker came to an end of its own."""
        with ended.held:
            try:
                entry = ended.worker.result()
            except Exception:
                return False
            if entry:
                ended.miss.store(lambda: entry)
        # Others who wait for the slot get their chance while this loads.
        if entry:
            self._seconds[_identity(ended.job.call)] = entry.seconds
            self._keep(ended.job, ended.job.load({**entry.parts, **entry.stable}))
        return True

    def _keep(self, job: kernel.Compile, loaded: Any) -> None:
        identity = _identity(job.call)
        self._loaded[identity] = loaded
        del self._described[identity]
