"""Shares what Python's GPU frameworks compile, between processes, containers and nodes.

`jitcache run -- python train.py` needs nothing from here. In a notebook, call `enable()`.
"""

# Every Python that starts under jitcache runs this file, so it imports nothing that takes time.
import os
import sys

from ._frameworks import OWNERS

__all__ = ["enable"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# The path of libjitcache.so. jitcache is on where this is set.
_LIBRARY = "JITCACHE_LIBRARY"


def enable() -> bool:
    """Turns jitcache on for this process and the Pythons that it starts.

    It starts the user's daemon if none runs. Call it before the first compile; the frameworks may
    have been imported. If jitcache cannot be turned on, it warns and returns False.
    """
    if not os.environ.get(_LIBRARY):
        from ._command import adopt_environment

        if not adopt_environment():
            return False
    _start()
    return True


def _start() -> None:
    if os.environ.get(_LIBRARY) and _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
        for name in OWNERS:
            if name in sys.modules:
                _hook(name, sys.modules[name])


def _hook(name: str, module: "ModuleType") -> None:
    try:
        from ._patch import install
    except Exception:  # As in a Python that was built without ctypes.
        return
    install(OWNERS[name], module)


class _Finder:
    """Finds nothing itself. It has each module in `OWNERS` hooked as its import ends."""

    def __init__(self) -> None:
        self.finding: set[str] = set()

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "ModuleSpec | None":
        if name == "pyopencl":
            from ._pyopencl import restore_its_cache_without_a_daemon

            restore_its_cache_without_a_daemon()
        if name not in OWNERS or name in self.finding:
            return None
        self.finding.add(name)
        try:
            for finder in sys.meta_path:
                spec = (
                    finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                )
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec)  # type: ignore[assignment]
                    return spec
            return None
        finally:
            self.finding.remove(name)


class _Loader:
    def __init__(self, spec: "Any") -> None:
        self.spec, self.real = spec, spec.loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "real"), name)

    def exec_module(self, module: "ModuleType") -> None:
        self.spec.loader = module.__loader__ = self.real
        self.real.exec_module(module)
        _hook(self.spec.name, module)


_finder = _Finder()
