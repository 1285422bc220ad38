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

from . import _library
from ._cached import bypassed
from ._frameworks import Framework

T = TypeVar("T")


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
        self.real, self.arguments, self.has_proceeded = real, arguments, False

    def __getitem__(self, name: str) -> Any:
        return self.arguments.arguments[name]

    def get(self, name: str) -> Any:
        return self.arguments.arguments.get(name)

    def proceed(self, /, **changed: Any) -> Any:
        arguments = {**self.arguments.arguments, **changed}
        bound = inspect.BoundArguments(self.arguments.signature, arguments)
        self.has_proceeded = True
        return self.real(*bound.args, **bound.kwargs)


class Patcher:
    def __init__(self, framework: Framework, module: ModuleType) -> None:
        self.framework, self.module, self.name = framework, module, module.__name__

    def wrap(
        self,
        path: str,
        needs: str,
        hook: Callable[[Call], Any],
        may_have: str | None = None,
        only_if: Callable[[Any], bool] | None = None,
    ) -> None:
        """Sends the calls of a function or method to `hook`.

        It must have the parameters in `needs`. Where a further one might change the output,
        `may_have` lists those that we know. `only_if` is asked of a method's object, and is quick.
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
            if not framework.left_alone and (only_if is None or only_if(args[0])):
                with contextlib.suppress(TypeError):
                    call = Call(real, signature.bind(*args, **kwargs))
            if call is not None:
                try:
                    return hook(call)
                except Exception as error:
                    if call.has_proceeded:
                        raise
                    # As when a new release lacks something that the hook reads.
                    bypassed(framework.name, error)
            return real(*args, **kwargs)

        for method in ("cache_clear", "cache_info"):
            if hasattr(real, method):
                setattr(wrapper, method, getattr(real, method))
        is_method = isinstance(stored, (classmethod, staticmethod))
        setattr(owner, name, type(stored)(wrapper) if is_method else wrapper)
        if not classes:
            self._rebind(name, real, wrapper)

    def intercept(self, library: str, names: str, hook: Callable[..., Any]) -> None:
        """Sends this module's calls of a library's functions to `hook`, after the real function."""
        real, framework = getattr(self.module, library), self.framework

        class Intercepted:
            def __getattr__(self, name: str) -> Any:
                found = getattr(real, name)
                is_hooked = name in names.split() and not framework.left_alone
                return functools.partial(hook, found) if is_hooked else found

        setattr(self.module, library, Intercepted())

    def _rebind(self, name: str, real: object, wrapper: object) -> None:
        """Modules that were imported before the hook have their own names for the function."""
        for where, module in list(sys.modules.items()):
            if where.partition(".")[0] == self.framework.package and type(module) is ModuleType:
                if vars(module).get(name) is real:
                    setattr(module, name, wrapper)


def install(framework: Framework, module: ModuleType) -> None:
    if framework.left_alone:
        return
    try:
        enabled = _library.is_enabled(framework.name)
    except (OSError, AttributeError, KeyError, ValueError) as error:
        framework.left_alone = f"libjitcache.so cannot be used: {error}"
        return
    if not enabled:
        framework.left_alone = "it is turned off"
        return
    version = ""
    try:
        version = version_of(framework)
        check_version(framework, version)
        ours, _, function = framework.hooks[module.__name__].rpartition(".")
        getattr(import_module(f"{__package__}.{ours}"), function)(Patcher(framework, module))
    except Exception as error:
        framework.left_alone = f"{framework.name} {version} is left alone: {error}"
        _library.bypass(framework.name, "unsupported-release", framework.left_alone)


def check_version(framework: Framework, version: str) -> None:
    if tuple(map(int, re.findall(r"\d+", version))) < framework.oldest:
        raise ValueError(f"the oldest known release is {'.'.join(map(str, framework.oldest))}")


def version_of(framework: Framework) -> str:
    module, _, name = framework.version_in.rpartition(".")
    return str(getattr(import_module(module), name))
