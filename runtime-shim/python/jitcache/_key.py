"""Keys, and the text that stands for a value in one."""

from __future__ import annotations

import dataclasses
import enum
import functools
import hashlib
import os
import re
import sys
import sysconfig
from collections.abc import Callable, Iterable, Mapping
from importlib import util
from pathlib import Path
from typing import Any

from . import _library


class Bypass(Exception):
    """This build is not cached. The reasons are those of `flow`'s `Reason`."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason, self.detail = reason, detail


@dataclasses.dataclass(frozen=True)
class Key:
    """`why` compares the keys of one backend and name, and shows the lines that differ."""

    backend: str
    name: str
    device: list[str]
    compiler: list[str]
    options: list[str]
    environment: list[str] = dataclasses.field(default_factory=list)
    is_for_this_cpu: bool = False
    # No part of the key. It tells `why` that the library's own folder has a result.
    in_own_cache: bool = dataclasses.field(default=False, repr=False, compare=False)

    def question(self) -> dict[str, Any]:
        fields = dict(vars(self))
        # Earlier key formats spell the name so too, which lets `why` call their entries outdated.
        return {"inputs": [f"1 {fields.pop('name')}"], **fields}

    def digest(self) -> str:
        return digest(repr(self), _library.cpu() if self.is_for_this_cpu else "")

    def with_options(self, *options: str) -> Key:
        return dataclasses.replace(self, options=[*self.options, *options])


def digest(*facts: str | bytes) -> str:
    hasher = hashlib.sha256()
    for fact in facts:
        data = fact.encode(errors="backslashreplace") if isinstance(fact, str) else fact
        hasher.update(b"%d:%b" % (len(data), data))
    return hasher.hexdigest()[:32]


_PLAIN = frozenset({type(None), bool, int, float, complex, str, bytes, type(...)})


def is_plain(value: object) -> bool:
    """Whether its text says all about it, and is the same in every process."""
    return type(value) in _PLAIN


def text(value: object, of_other: Callable[[Any], str]) -> str:
    """Of a plain value or a collection. `of_other` has to spell anything else, or to refuse it."""
    if is_plain(value):
        return repr(value)
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, slice):
        return "slice" + text((value.start, value.stop, value.step), of_other)
    if isinstance(value, (list, tuple)):
        return f"[{','.join(text(it, of_other) for it in value)}]"
    if isinstance(value, (set, frozenset)):
        return f"{{{','.join(sorted(text(it, of_other) for it in value))}}}"
    if isinstance(value, Mapping):
        return "dict" + text(list(value.items()), of_other)
    return of_other(value)


def setting(name: str, value: str) -> str:
    """A key's lines are stored as text, so a value that could be a secret is hashed."""
    return f"{name}={value}" if len(value) <= 8 else f"{name}#{digest(value)}"


def variables(prefixes: str, harmless: str) -> list[str]:
    """Both are regular expressions: for the start of a name, and for the whole of one."""
    names = [name for name in list(os.environ) if re.match(prefixes, name)]
    counted = (name for name in sorted(names) if not re.fullmatch(harmless, name))
    return [setting(name, os.environ.get(name, "")) for name in counted]


def files(label: str, paths: Iterable[str]) -> str:
    """A line that identifies programs or libraries, wherever they are."""
    identities = sorted(_library.identify_file(path) for path in paths)
    if not identities:
        raise Bypass("unknown-compiler", f"{label} was not found")
    return f"{label} #{digest(*identities)}"


@functools.cache
def package(name: str) -> str:
    """A line that identifies the Python sources of a package or a lone module, wherever it is."""
    if name in sys.modules:
        folders, file = (getattr(sys.modules[name], it, None) for it in ("__path__", "__file__"))
    else:
        spec = util.find_spec(name)
        folders, file = (spec.submodule_search_locations, spec.origin) if spec else (None, None)
    if not (folders or file):
        raise Bypass("custom-code", f"{name} has no sources")
    facts: list[str | bytes] = [] if folders else [Path(str(file)).read_bytes()]
    for root in folders or ():
        for folder, inner, names in os.walk(root, followlinks=True):
            inner[:] = sorted(set(inner) - {"__pycache__", "include"})
            for source in sorted(it for it in names if it.endswith(".py")):
                facts += [source, Path(folder, source).read_bytes()]
    return f"{name} #{digest(*facts)}"


@functools.cache
def python() -> list[str]:
    """What a pickle or an extension module depends on."""
    abi = sysconfig.get_config_var("SOABI")
    return [
        "Python {}.{}.{} {}".format(*sys.version_info[:3], abi),
        str(os.confstr("CS_GNU_LIBC_VERSION")),
    ]
