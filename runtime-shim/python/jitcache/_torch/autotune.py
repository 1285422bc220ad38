"""The configurations that Inductor's autotuner chose for its Triton kernels."""

from __future__ import annotations

import contextlib
import functools
import glob
import json
import os
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

from .._cached import Entry, Found, find
from .._key import Key
from .._patch import Call, Patcher, Scope

BACKEND = "torch/autotune"

_SOUND = b"among these candidates"

# The call that has the candidates.
_choosing: Scope[Call] = Scope()
# The files that the program has loaded from cache artifacts.
_imported: set[str] = set()


def hook(patcher: Patcher) -> None:
    patcher.wrap("AutotuneCache.read_best", "self configs", _choose)
    patcher.wrap("AutotuneCache._read", "self", _read, may_have="")
    patcher.wrap("AutotuneCache.save", "self", _save)
    patcher.wrap("AutotuneCacheArtifact.populate_cache", "self", _import)


@functools.cache
def _models() -> list[str]:
    """Not from CUDA, which a forked compile worker must not start."""
    files = map(Path, glob.glob("/proc/driver/nvidia/gpus/*/information"))
    return sorted({" ".join(it.read_text().partition("\n")[0].split()) for it in files})


def _describe(cache: Any) -> Key | None:
    if not cache.local_cache:
        return None
    store, path = cache.local_cache
    # A graph's entry brings the path that this file had where the graph was compiled.
    folder = import_module("torch._inductor.runtime.runtime_utils").cache_dir()
    cache.local_cache = (store, os.path.join(folder, *Path(path).parts[-2:]))
    # The file's name is a hash of torch's sources and of the kernel's, which describe the GPU.
    options = [f"configurations#{cache.configs_hash}"]
    return Key(BACKEND, os.path.basename(path), _models(), ["Inductor"], options)


class _Store:
    """Stands for torch's local store."""

    def __init__(self, real: Any, best: Any) -> None:
        self.real, self.best = real, best

    def get(self, _: str) -> Any:
        return self.best

    def put(self, path: str, best: Any) -> None:
        self.best = best
        self.real.put(path, best)


@contextlib.contextmanager
def _holding(cache: Any, best: Any) -> Iterator[_Store]:
    real, path = cache.local_cache
    cache.local_cache = (store := _Store(real, best), path)
    try:
        yield store
    finally:
        cache.local_cache = (real, path)


def _import(call: Call) -> Any:
    _imported.add(os.path.basename(call["self"].key))
    return call.proceed()


def _choose(call: Call) -> Any:
    with _choosing.holding(call):
        return call.proceed()


def _read(call: Call) -> Any:
    """The benchmarks run later, and often in another process. So nobody waits for them."""
    cache = call["self"]
    found = find(
        BACKEND, lambda: _describe(cache), lambda it: dict(json.loads(it["best"])), no_lease=True
    )
    if isinstance(found, Found):
        found.hit.accept()
        best = found.value
    else:
        if found.audited and (choosing := _choosing.current):
            found.store(lambda: _judged(choosing, found.audited["best"]))
        found.free()
        if found.may_use_own_folder or os.path.basename(cache.local_cache[1]) in _imported:
            return call.proceed()
        best = None
    with _holding(cache, best):
        return call.proceed()


def _judged(call: Call, best: bytes) -> Entry:
    """Timings differ from run to run. Any choice that was made among these candidates is right."""
    chosen, candidates = json.loads(best), call["configs"]
    is_for_these = chosen.get("configs_hash") == call["self"].configs_hash
    is_whole = any(chosen.keys() >= it.kwargs.keys() for it in candidates)
    return Entry({"best": best}, {"choice": _SOUND if is_for_these and is_whole else b"another"})


def _save(call: Call) -> Any:
    cache = call["self"]
    with contextlib.suppress(Exception):
        _describe(cache)
    if not cache.local_cache:
        return call.proceed()
    with _holding(cache, None) as store:
        result = call.proceed()
    # Coordinate descent improves on the choice that was saved just before.
    is_better = bool(store.best and store.best.get("found_by_coordesc"))
    found = find(BACKEND, lambda: _describe(cache), bool, no_lease=True, replace=is_better)
    if isinstance(found, Found):
        found.hit.free()
    elif found.audited:
        found.free()
    else:
        found.store(
            lambda: Entry(
                {"best": json.dumps(store.best).encode()},
                {"choice": _SOUND},
                seconds=store.best["time_taken_ms"] / 1000,
            )
        )
    return result
