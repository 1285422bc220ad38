"""Lets a program serialize an executable that came from a hit.

XLA serializes a CPU executable that it has deserialized without its machine code. So these are
answered with the bytes that they were loaded from.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

# By the executable's id. Executables take no weak reference.
_loaded: dict[int, tuple[Any, bytes]] = {}
_sweep_at = 16


def remember(backend: Any, executable: Any, serialized: bytes) -> None:
    global _sweep_at
    _answer(backend.__class__, "serialize_executable")
    _answer(executable.__class__, "serialize")
    if len(_loaded) >= _sweep_at:
        for key, kept in list(_loaded.items()):
            # The tuple's reference, and the argument's.
            if sys.getrefcount(kept[0]) <= 2:
                _loaded.pop(key, None)
        _sweep_at = 16 + 2 * len(_loaded)
    _loaded[id(executable)] = (executable, serialized)


@functools.cache
def _answer(owner: Any, name: str) -> None:
    real = getattr(owner, name, None)

    def serialize(self: Any, *executable: Any) -> Any:
        kept = _loaded.get(id(executable[0] if executable else self))
        return kept[1] if kept else real(self, *executable)  # type: ignore[misc]

    if real:
        setattr(owner, name, serialize)
