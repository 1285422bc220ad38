"""Finds the code that others have put into a framework's modules, classes and tables."""

from __future__ import annotations

import dataclasses
import re
import sys
import types
from collections.abc import Iterator
from operator import is_
from typing import Any

from . import _key, _origin
from ._key import Bypass
from ._origin import Origin

_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType, types.MethodDescriptorType)
_NUMBERS = {bool, int, float}
_NO_CODE = {str, type(None), types.ModuleType, types.GetSetDescriptorType}


@dataclasses.dataclass
class Modification:
    # A module, a class or a table, and the name or key in it.
    owner: str
    key: Any
    # Where the code is.
    code: str
    value: Any = None

    def __str__(self) -> str:
        place = f".{self.key}" if isinstance(self.key, str) else f"[{self.key}]"
        return f"{self.owner}{place} runs {self.code}"

    def bypass(self) -> Bypass:
        return Bypass("modified-framework", str(self))


@dataclasses.dataclass
class Findings:
    modifications: list[Modification]
    # A hash of the constants, and of the functions that go by another name than their own. It
    # differs once one of the framework's functions stands in for another.
    bindings: str


@dataclasses.dataclass
class _Namespace:
    """A module, a class or a table, as it was last seen."""

    values: list[Any]
    modifications: list[Modification] = dataclasses.field(default_factory=list)
    bindings: list[str] = dataclasses.field(default_factory=list)
    inner: list[tuple[str, Any]] = dataclasses.field(default_factory=list)


class Survey:
    """It looks again only where something was replaced since the last time."""

    def __init__(
        self,
        origin: Origin,
        modules: str,
        *,
        tables: str = "",
        pinned: str = "",
        harmless: str = "",
        counted: str = "",
    ) -> None:
        """Each is a regular expression for whole names.

        Of the `modules`, those in `tables` also have lists and dictionaries that count. Those in
        `pinned` are always loaded, so their bindings can go into a key. What is `harmless` reaches
        no code. A function in `counted` may have a wrapper that only passes the call on.
        """
        self._origin = origin
        self._modules, self._tables, self._pinned, self._harmless, self._counted = (
            re.compile(it).fullmatch for it in (modules, tables, pinned, harmless, counted)
        )
        self._known: set[str] = set()
        self._watched: list[str] = []
        self._seen: dict[str, _Namespace] = {}

    def check(self) -> str:
        """Refuses any modification, and returns the bindings."""
        findings = self.findings()
        for modification in findings.modifications:
            raise modification.bypass()
        return findings.bindings

    def findings(self) -> Findings:
        modifications: list[Modification] = []
        bindings: list[str] = []
        own: set[int] = set()
        for module in self._loaded():
            waiting, is_pinned = [module], bool(self._pinned(module[0]))
            while waiting:
                name, owner = waiting.pop()
                seen, now = self._seen.get(name), _values(owner)
                if not (seen and len(now) == len(seen.values) and all(map(is_, now, seen.values))):
                    seen = self._seen[name] = self._look(name, owner, is_pinned, own)
                modifications += seen.modifications
                bindings += seen.bindings
                waiting += seen.inner
        return Findings(modifications, _key.digest("\n".join(sorted(bindings))))

    def _loaded(self) -> Iterator[tuple[str, Any]]:
        modules = sys.modules.copy()
        new = modules.keys() - self._known
        self._watched = sorted({*self._watched, *filter(self._modules, new)})
        self._known |= new
        for name in self._watched:
            if type(modules.get(name)) is types.ModuleType:
                yield name, modules[name]

    def _look(self, name: str, owner: Any, is_pinned: bool, own: set[int]) -> _Namespace:
        items = _items(owner)
        seen = _Namespace([it for _, it in items])
        is_module, is_table = type(owner) is types.ModuleType, _is_table(owner)
        for key, value in items:
            kind = type(value)
            if kind in _NUMBERS:
                if is_pinned and str(key).isupper():
                    seen.bindings.append(f"{name}.{key} {value}")
            elif kind in _NO_CODE:
                continue
            elif issubclass(kind, (dict, list, set)) and not is_table:
                if is_module and key[:2] != "__" and self._tables(name):
                    if not self._harmless(f"{name}.{key}"):
                        seen.inner.append((f"{name}.{key}", value))
            elif id(value) not in own and self._origin.foreign(value, own):
                code = self._foreign(f"{name}.{key}", value)
                is_source = is_module and getattr(owner, "__file__", "").endswith(".py")
                if code and not (is_source and _origin.is_imported(owner, key)):
                    seen.modifications.append(Modification(name, key, code, value))
            elif is_module and issubclass(kind, type):
                if value.__module__ == name:
                    seen.inner.append((f"{name}.{key}", value))
            elif is_pinned and not is_table:
                value = _unbound(value)
                if type(value) in _FUNCTIONS and value.__name__ != key:
                    if not self._harmless(f"{name}.{key}"):
                        seen.bindings.append(f"{name}.{key} {value.__name__}")
        return seen

    def _foreign(self, place: str, value: Any) -> str | None:
        if self._harmless(place):
            return None
        inner = self._counted(place) and _origin.passes_on_to(_unbound(value))
        return self._foreign(place, inner) if inner else self._origin.foreign(value)


def _unbound(value: Any) -> Any:
    return value.__func__ if type(value) in (staticmethod, classmethod) else value


def _is_table(owner: Any) -> bool:
    return not isinstance(owner, (type, types.ModuleType))


def _values(owner: Any) -> list[Any]:
    if isinstance(owner, (type, types.ModuleType)):
        return list(vars(owner).values())
    return list(owner.values() if isinstance(owner, dict) else owner)


def _items(owner: Any) -> list[tuple[Any, Any]]:
    owner = owner if _is_table(owner) else vars(owner)
    return list(enumerate(list(owner)) if isinstance(owner, (list, set)) else owner.items())
