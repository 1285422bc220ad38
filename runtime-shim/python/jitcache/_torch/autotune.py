"""The configurations that Inductor's autotuner chose for its Triton kernels."""

from __future__ import annotations

import functools
import glob
import json
import os
from importlib import import_module
from pathlib import Path
from typing import Any

from .. import _key
from .._api import Ticket
from .._flow import take
from .._patch import Call, Patcher, shielded

BACKEND = "torch/autotune"


def hook(patcher: Patcher) -> None:
    patcher.wrap("AutotuneCache._read", "self", _read, may_have="")
    patcher.wrap("AutotuneCache.save", "self", _save)


@functools.cache
def _models() -> str:
    """Not from CUDA, which a forked compile worker must not start."""
    files = map(Path, glob.glob("/proc/driver/nvidia/gpus/*/information"))
    return "\n".join(sorted({" ".join(it.read_text().partition("\n")[0].split()) for it in files}))


def _describe(cache: Any) -> _key.Build:
    store, path = cache.local_cache
    # A graph's entry brings the path that this file had where the graph was compiled.
    folder = import_module("torch._inductor.runtime.runtime_utils").cache_dir()
    cache.local_cache = (store, os.path.join(folder, *Path(path).parts[-2:]))
    # The file's name is a hash of torch's sources and of the kernel's, which describe the GPU.
    options = [f"configurations#{cache.configs_hash}"]
    return _key.Build(BACKEND, os.path.basename(path), _models() or "GPU", ["Inductor"], options)


def _read(call: Call) -> Any:
    with shielded(BACKEND):
        if call["self"].local_cache:
            found = _describe(call["self"]).lookup(no_lease=True)
            best = take(found, lambda parts: dict(json.loads(parts["best"])))
            if not isinstance(best, Ticket):
                return best
            # The benchmarks run later, and often in another process.
            will_store = best.will_store()
            best.free()
            if will_store:
                return None
    return call.proceed()


class _Recorder:
    """Stands for torch's local store while it saves."""

    def __init__(self, store: Any) -> None:
        self.store, self.best = store, None

    def put(self, path: str, best: Any) -> None:
        self.best = best
        self.store.put(path, best)


def _save(call: Call) -> Any:
    cache, build = call["self"], None
    with shielded(BACKEND):
        build = _describe(cache) if cache.local_cache else None
    if build is None:
        return call.proceed()
    store, path = cache.local_cache
    recorder = _Recorder(store)
    cache.local_cache = (recorder, path)
    try:
        result = call.proceed()
    finally:
        cache.local_cache = (store, path)
    with shielded(BACKEND):
        best: Any = recorder.best
        # Coordinate descent improves on the choice that was saved just before.
        found = build.lookup(no_lease=True, replace=bool(best.get("found_by_coordesc")))
        if isinstance(found, Ticket):
            found.store({"best": json.dumps(best).encode()}, seconds=best["time_taken_ms"] / 1000)
        else:
            found.discard()
    return result
