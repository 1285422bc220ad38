"""Puts hooks into a framework, or leaves a release alone that is not as we know it."""

from __future__ import annotations

import contextlib
import functools
import inspect
import re
import sys
import threading
from collections.abc import Callable, Iterator
from importlib import import_module
from types import ModuleType
from typing import Any, Generic, TypeVar

from . import _api

T = TypeVar("T")

OLDEST = {"triton": (3, 4), "torch": (2, 8), "jax": (0, 6), "warp": (1, 20)}

# The frameworks whose hooks do nothing, each with the reason.
left_alone: dict[str, str] = {}


class Bypass(Exception):
    """This build is not cached."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail


@contextlib.contextmanager
def shielded(backend: str) -> Iterator[None]:
    """Around our own code: whatever goes wrong in it is a bypass, and the program goes on."""
    try:
        yield
    except Bypass as bypass:
        _api.bypass(backend, bypass.reason, bypass.detail)
    except Exception as error:
        _api.bypass(backend, "python-error", f"{type(error).__name__}: {error}")


class Scope(threading.local, Generic[T]):
    """What a hook tells the hooks that run below it, on its thread."""

    current: T | None = None

    @contextlib.contextmanager
    def holding(self, value: T | None) -> Iterator[None]:
        outer, self.current = self.current, value
        try:
            yield
        finally:
            self.current = outer


class Call:
    """One call of a hooked function. Its arguments are read and set by name."""

    def __init__(self, real: Callable[..., Any], arguments: inspect.BoundArguments) -> None:
        self.real, self.arguments = real, arguments

    def __getitem__(self, name: str) -> Any:
        return self.arguments.arguments[name]

    def get(self, name: str) -> Any:
        return self.arguments.arguments.get(name)

    def proceed(self, /, **changed: Any) -> Any:
        arguments = {**self.arguments.arguments, **changed}
        bound = inspect.BoundArguments(self.arguments.signature, arguments)
        return self.real(*bound.args, **bound.kwargs)


class Patcher:
    def __init__(self, framework: str, module: ModuleType) -> None:
        self.framework, self.module = framework, module

    def wrap(
        self, path: str, needs: str, hook: Callable[[Call], Any], may_have: str | None = None
    ) -> None:
        """Sends the calls of a function or method to `hook`.

        It must have the parameters in `needs`. Where a further one might change the output,
        `may_have` lists those that we know.
        """
        *classes, name = path.split(".")
        owner = functools.reduce(getattr, classes, self.module)
        stored, real = inspect.getattr_static(owner, name), getattr(owner, name)
        # Subclasses must stay the `cls` of their calls.
        real = stored.__func__ if isinstance(stored, classmethod) else real
        signature = inspect.signature(real)
        given, needed = set(signature.parameters), set(needs.split())
        if needed - given or (may_have is not None and given - needed - set(may_have.split())):
            raise TypeError(f"{path} takes ({', '.join(signature.parameters)})")
        framework = self.framework

        @functools.wraps(real)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            call = None
            if framework not in left_alone:
                with contextlib.suppress(TypeError):
                    call = Call(real, signature.bind(*args, **kwargs))
            return real(*args, **kwargs) if call is None else hook(call)

        for method in ("cache_clear", "cache_info"):
            if hasattr(real, method):
                setattr(wrapper, method, getattr(real, method))
        is_method = isinstance(stored, (classmethod, staticmethod))
        setattr(owner, name, type(stored)(wrapper) if is_method else wrapper)
        if not classes:
            self._rebind(name, real, wrapper)

    def _rebind(self, name: str, real: object, wrapper: object) -> None:
        """Modules that were imported before the hook have their own names for the function."""
        for where, module in list(sys.modules.items()):
            if where.partition(".")[0] == self.framework and type(module) is ModuleType:
                if vars(module).get(name) is real:
                    setattr(module, name, wrapper)


def install(name: str, module: ModuleType, hook: str) -> None:
    framework = name.partition(".")[0]
    if framework in left_alone:
        return
    try:
        enabled = _api.is_enabled(framework)
    except (OSError, AttributeError, KeyError) as error:
        left_alone[framework] = f"libjitcache.so cannot be used: {error}"
        return
    if not enabled:
        left_alone[framework] = "it is turned off"
        return
    version = ""
    try:
        version = version_of(framework)
        check_version(framework, version)
        ours, _, function = hook.rpartition(".")
        getattr(import_module(f"{__package__}.{ours}"), function)(Patcher(framework, module))
    except Exception as error:
        left_alone[framework] = f"{framework} {version} is left alone: {error}"
        _api.bypass(framework, "unsupported-release", left_alone[framework])


def check_version(framework: str, version: str) -> None:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST[framework]:
        raise ValueError("the oldest known release is {}.{}".format(*OLDEST[framework]))


def version_of(framework: str) -> str:
    # These import their compilers before they have a version of their own.
    if framework == "warp":
        return str(import_module("warp.config").version)
    return str(import_module("jax.version" if framework == "jax" else framework).__version__)
