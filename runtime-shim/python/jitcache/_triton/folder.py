"""Triton's own cache, through which it loads whatever it builds."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable
from importlib import import_module
from typing import Any

from .._cached import Entry, cached
from .._key import Bypass, Key
from .._patch import Call, Patcher, Scope
from . import facts

VERSION = "triton/version"

# Answers the next request for a manager, which is the one for a hooked call's own result.
_next: Scope[Callable[[Call], Any]] = Scope()
# The hash of Triton itself, once it is known.
version: list[str] = []


def hook(patcher: Patcher) -> None:
    patcher.wrap("get_cache_manager", "key", _manager, may_have="")
    hook_version(patcher)


def hook_version(patcher: Patcher) -> None:
    """The function has moved between releases."""
    if getattr(getattr(patcher.module, "triton_key", None), "__module__", "") == patcher.name:
        patcher.wrap("triton_key", "", _hash_installation, may_have="")


def _hash_installation(call: Call) -> str:
    """Triton hashes its library of 400 MB in every process. We know that by its build id."""
    if not version:
        value = cached(
            VERSION,
            lambda: Key(VERSION, "triton_key", [], [facts.installation()], []),
            load=lambda parts: parts["hash"].decode(),
            build=lambda _: str(call.proceed()),
            capture=lambda value: Entry({}, {"hash": value.encode()}),
        )
        version.append(value)
    return version[0]


def _manager(call: Call) -> Any:
    answer, _next.current = _next.current, None
    return answer(call) if answer else call.proceed()


managed_by = _next.holding


class _Asked(BaseException):
    pass


def key_of(run: Callable[[], object]) -> str | None:
    """Triton's own key. `run` is stopped when it asks for that folder."""
    keys = []

    def stop(call: Call) -> None:
        keys.append(call["key"])
        raise _Asked

    with contextlib.suppress(_Asked), managed_by(stop):
        run()
    return keys[0] if keys else None


@functools.cache
def _module() -> Any:
    return import_module("triton.runtime.cache")


def is_remote() -> bool:
    """Whether the user has a cache of their own. It keeps Triton's keys, and answers our misses."""
    chosen = facts.knobs().cache.manager_class
    return chosen is not None and not issubclass(chosen, _module().FileCacheManager)


def local(call: Call, key: str) -> Any:
    """A manager that uploads nothing."""
    if is_remote():
        return _module().FileCacheManager(_module()._base32(key))
    return call.proceed(key=key)


def has(key: str) -> bool:
    return os.path.isdir(os.path.join(facts.knobs().cache.dir, _module()._base32(key)))


def check_writable() -> None:
    """Otherwise only what is there under Triton's own keys can be used."""
    folder = facts.knobs().cache.dir
    if os.path.isdir(folder) and not os.access(folder, os.W_OK):
        raise Bypass("read-only-folder", folder)
