"""Takes a kernel to another process by value, so that none of the program's modules is run there.

What cannot be taken is left out. The worker then fails, or finds that its key is another.
"""

from __future__ import annotations

import io
import marshal
import pickle
import sys
import threading
from collections.abc import Iterator
from importlib import import_module
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from .. import _key
from .facts import ORIGIN

# What a kernel has only for its launches.
_OF_LAUNCHES = {"device_caches", "pre_run_hooks", "launch_metadata", "kernel", "compile"}
_MADE_AGAIN = {"_hash_lock", "__globals__", "used_global_vals"}


def _is_kernel(thing: object) -> bool:
    jit = import_module("triton.runtime.jit")
    return issubclass(type(thing), getattr(jit, "JITCallable", jit.JITFunction))


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names(inner)


def _globals(function: FunctionType) -> dict[str, Any]:
    names = {"__name__", "tl", "triton", *_names(function.__code__)}
    return {it: function.__globals__[it] for it in names if it in function.__globals__}


class Reach:
    """The program's own code that some values lead to."""

    def __init__(self, *roots: object) -> None:
        self.sources: list[str] = []
        # By a module's name, the attributes that may be read.
        self.attributes: dict[str, set[str]] = {}
        self._seen: set[int] = set()
        for root in roots:
            self._visit(root, set())

    def _visit(self, thing: Any, names: set[str]) -> None:
        kind = type(thing)
        if kind is ModuleType and not ORIGIN.is_own_module(thing.__name__):
            known = self.attributes.setdefault(thing.__name__, set())
            new = (names & vars(thing).keys()) - known
            known |= new
            for name in new:
                self._visit(vars(thing)[name], names)
        elif id(thing) not in self._seen:
            self._seen.add(id(thing))
            if _is_kernel(thing):
                if not ORIGIN.is_own_module(thing.fn.__module__):
                    self.sources.append(thing.src)
                    self._visit(thing.fn, names)
            elif kind is FunctionType and not ORIGIN.is_own_file(thing.__code__.co_filename):
                cells = [it.cell_contents for it in thing.__closure__ or ()]
                for each in [*_globals(thing).values(), *cells]:
                    self._visit(each, set(_names(thing.__code__)))
            elif kind.__name__ == "constexpr":
                self._visit(thing.value, names)


def _module(name: str) -> ModuleType:
    return ModuleType(name)


def _function(code: bytes) -> FunctionType:
    loaded = marshal.loads(code)
    cells = tuple(CellType() for _ in loaded.co_freevars)
    return FunctionType(loaded, {"__builtins__": __builtins__}, closure=cells)


def _fill_function(function: FunctionType, state: tuple[Any, ...]) -> None:
    scope, cells, attributes = state
    function.__globals__.update(scope)
    for cell, content in zip(function.__closure__ or (), cells):
        cell.cell_contents = content
    for name, value in attributes.items():
        setattr(function, name, value)


def _fill_kernel(kernel: Any, state: dict[str, Any]) -> None:
    again = {"_hash_lock": threading.RLock(), "__globals__": state["fn"].__globals__}
    vars(kernel).update(state, used_global_vals={}, **again)


def _imported(module: str, name: str) -> object:
    return getattr(import_module(module), name)


class _Pickler(pickle.Pickler):
    reach: Reach

    def reducer_override(self, thing: Any) -> Any:
        kind = type(thing)
        if kind is ModuleType:
            if ORIGIN.is_own_module(thing.__name__):
                return import_module, (thing.__name__,)
            names = self.reach.attributes.get(thing.__name__, ())
            return _module, (thing.__name__,), {it: vars(thing)[it] for it in names}
        if _is_kernel(thing):
            place = thing.fn.__module__, thing.fn.__name__
            if (
                ORIGIN.is_own_module(place[0])
                and vars(sys.modules[place[0]]).get(place[1]) is thing
            ):
                return _imported, place
            dropped = _OF_LAUNCHES | _MADE_AGAIN
            state = {name: it for name, it in vars(thing).items() if name not in dropped}
            return object.__new__, (kind,), state, None, None, _fill_kernel
        if kind is FunctionType and not ORIGIN.is_own_file(thing.__code__.co_filename):
            kept = "__module__ __qualname__ __defaults__ __kwdefaults__ __annotations__ __dict__"
            cells = [it.cell_contents for it in thing.__closure__ or ()]
            filling = _globals(thing), cells, {it: getattr(thing, it) for it in kept.split()}
            return _function, (marshal.dumps(thing.__code__),), filling, None, None, _fill_function
        owner = thing if issubclass(kind, type) else kind
        if _key.is_plain(thing) or ORIGIN.is_own_module(str(owner.__module__)):
            return NotImplemented
        return object, ()


def dumps(value: object, reach: Reach) -> bytes:
    file = io.BytesIO()
    pickler = _Pickler(file)
    pickler.reach = reach
    pickler.dump(value)
    return file.getvalue()
