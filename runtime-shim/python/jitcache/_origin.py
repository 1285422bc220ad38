"""Whose code a function runs: a framework's own, or that of the program or of another library.

`functools.wraps` copies names, so a function is judged by its file, and by what it closes over.
"""

from __future__ import annotations

import ast
import dataclasses
import dis
import functools
import inspect
import os
import sys
import sysconfig
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from importlib import util
from pathlib import Path
from typing import Any, cast

from . import _key

_STANDARD = os.path.join(sysconfig.get_path("stdlib"), "")
_CACHED = type(functools.cache(id))


class Origin:
    def __init__(self, packages: str) -> None:
        """The framework's package, and those that it is made of."""
        self._packages = {*packages.split(), "jitcache", "pybind11_builtins", "nanobind"}
        self.is_own_file = functools.cache(self._is_own_file)
        self.is_own_module = functools.cache(self._is_own_module)

    def foreign(self, thing: Any, known: set[int] | None = None) -> str | None:
        """Where some code is that `thing` may run, and that is not the framework's.

        `known` gathers the identities of what is own, for a caller who keeps all that alive.
        """
        seen, waiting = set() if known is None else known, [thing]
        added = []
        while waiting:
            piece = waiting.pop()
            if id(piece) not in seen:
                seen.add(id(piece))
                added.append(id(piece))
                if place := self._place(piece):
                    seen.difference_update(added)
                    return place
                waiting += _held(piece)
        return None

    def _place(self, piece: Any) -> str | None:
        kind = type(piece)
        if kind is types.FunctionType:
            code = piece.__code__
            if code.co_filename[:1] == "<":
                is_own = self._is_own_generated(piece)
            else:
                is_own = self.is_own_file(code.co_filename)
            return None if is_own else f"{code.co_filename}:{code.co_firstlineno}"
        if _is_compiled(kind) or issubclass(kind, type):
            module = piece.__module__ or "builtins"
            # A mock runs whatever it was given.
            is_mock = module == "unittest.mock" and hasattr(piece, "side_effect")
            if is_mock or not self.is_own_module(str(module)):
                return f"{module}.{piece.__name__}"
        return None

    def _is_own_file(self, path: str) -> bool:
        files = (getattr(sys.modules.get(it), "__file__", None) for it in self._packages)
        starts = tuple(it.removesuffix("__init__.py") for it in files if it)
        return path.startswith(starts) or _is_standard(path)

    def _is_own_module(self, name: str) -> bool:
        package = name.partition(".")[0]
        if package in self._packages or package in sys.builtin_module_names:
            return True
        return _is_standard(getattr(sys.modules.get(package), "__file__", None) or "")

    def _is_own_generated(self, function: types.FunctionType) -> bool:
        """Of one that `exec` has made, as it makes the methods of a data class."""
        module = function.__globals__.get("__name__")
        if module is None:
            # Inductor's handlers, each of which only passes its name on.
            if function.__code__.co_names == ("_default",):
                return True
            wrapped = getattr(function, "__wrapped__", None)
            is_wrapper = any(it is wrapped for it in function.__globals__.values())
            return is_wrapper and not self.foreign(wrapped)
        return module.startswith("namedtuple_") or self.is_own_module(module)


def _is_compiled(kind: type) -> bool:
    return (
        issubclass(kind, types.BuiltinFunctionType) or kind.__name__ == "cython_function_or_method"
    )


def _is_standard(path: str) -> bool:
    rest = path.removeprefix(_STANDARD)
    return rest != path and not rest.startswith(("site-packages", "dist-packages"))


def _cells(function: types.FunctionType) -> list[Any]:
    contents = []
    for cell in function.__closure__ or ():
        try:
            contents.append(cell.cell_contents)
        except ValueError:
            continue
    return contents


def _held(piece: Any) -> Sequence[Any]:
    # A proxy may run code to say what its `__class__` is, so `isinstance` is not asked.
    kind = type(piece)
    if kind is types.FunctionType:
        if piece.__closure__ or piece.__defaults__:
            return [*_cells(piece), *(piece.__defaults__ or ())]
        return ()
    return _opener(cast(Hashable, kind))(piece)


@functools.lru_cache(maxsize=4096)
def _opener(kind: Any) -> Callable[[Any], Sequence[Any]]:
    """Gives the code that an object of this kind holds."""
    if issubclass(kind, functools.partial):
        return lambda it: [it.func, *it.args, *it.keywords.values()]
    if kind in (types.MethodType, staticmethod, classmethod):
        return lambda it: [it.__func__]
    if kind is property:
        return lambda it: [it.fget, it.fset]
    if kind in (functools.cached_property, functools.partialmethod):
        return lambda it: [it.func]
    if kind is _CACHED:
        return lambda it: [it.__wrapped__]
    if kind in (list, tuple):
        return list
    if _is_compiled(kind) or issubclass(kind, type):
        return lambda _: ()
    if dataclasses.is_dataclass(kind):
        return lambda it: [kind, *filter(callable, getattr(it, "__dict__", {}).values())]
    return lambda it: [kind] if callable(it) else ()


def _pieces(thing: object) -> Iterator[Any]:
    """`thing`, and all code that it holds."""
    seen, waiting = set(), [thing]
    while waiting:
        piece = waiting.pop()
        if id(piece) not in seen:
            seen.add(id(piece))
            yield piece
            waiting += _held(piece)


def name(thing: object) -> str:
    """Tells one of a framework's own functions from another, in the same words in each process."""
    words = []
    for piece in _pieces(thing):
        if type(piece) is types.FunctionType:
            code = piece.__code__
            plain = [it for it in _cells(piece) if _key.is_plain(it)]
            words.append(f"{code.co_name}:{code.co_firstlineno}{plain}")
        elif issubclass(type(piece), (type, types.BuiltinFunctionType)):
            words.append(piece.__name__)
    return " ".join(words)


def packages(thing: object, origin: Origin) -> Iterator[str]:
    """Of the functions that `thing` holds, or that an object which it holds has for attributes."""
    for piece in _pieces(thing):
        for each in [piece, *getattr(piece, "__dict__", {}).values()]:
            if type(each) is types.FunctionType and not origin.is_own_file(
                each.__code__.co_filename
            ):
                yield str(each.__globals__["__name__"]).partition(".")[0]


def is_imported(module: types.ModuleType, name: str) -> bool:
    """Whether a module's own source has given it that object, as it may an optional library's."""
    source = ast.parse(Path(str(module.__file__)).read_bytes())
    for node in (it for it in ast.walk(source) if isinstance(it, ast.ImportFrom)):
        for alias in (it for it in node.names if (it.asname or it.name) == name):
            where = util.resolve_name("." * node.level + (node.module or ""), module.__package__)
            if getattr(sys.modules.get(where), alias.name, None) is getattr(module, name):
                return True
    return False


def passes_on_to(function: object) -> object:
    """The function that a wrapper ends by calling with its own arguments, as a counter does."""
    if type(function) is not types.FunctionType:
        return None
    code, kinds = function.__code__, inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    if code.co_argcount or code.co_kwonlyargcount or code.co_flags & kinds != kinds:
        return None
    unseen = ("PUSH_NULL", "BUILD_MAP", "DICT_MERGE")
    steps = [it for it in dis.get_instructions(code) if it.opname not in unseen]
    before, last = steps[:-5], [(it.opname.removesuffix("_BORROW"), it.argval) for it in steps[-5:]]
    arguments = code.co_varnames[:2]
    ending = ["LOAD_DEREF", "LOAD_FAST", "LOAD_FAST", "CALL_FUNCTION_EX", "RETURN_VALUE"]
    if [it[0] for it in last] != ending or (last[1][1], last[2][1]) != arguments:
        return None
    changing = ("STORE_ATTR", "RETURN", "LOAD_FAST", "STORE_FAST", "STORE_DEREF")
    if code.co_cellvars or any(it.opname.startswith(changing) for it in before):
        return None
    cells = dict(zip(code.co_freevars, function.__closure__ or ()))
    return cells[last[0][1]].cell_contents
