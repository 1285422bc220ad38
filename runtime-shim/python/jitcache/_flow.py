"""The step that all hooks share: take a hit if it can be used, and else a ticket."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

from ._api import Hit, Ticket

T = TypeVar("T")


class Unfit(Exception):
    """The entry is sound, but not for this call."""


def take(
    found: Hit | Ticket,
    load: Callable[[dict[str, bytes]], T],
    keep: Callable[[Hit], None] = Hit.accept,
) -> T | Ticket:
    """What `load` makes of a hit's parts. A hit that it fails on is removed, and becomes a miss."""
    while isinstance(found, Hit):
        try:
            loaded = load(found.parts())
        except BaseException as error:
            # A full disk, for one, is not the entry's fault.
            is_sound = isinstance(error, (Unfit, OSError, MemoryError))
            if is_sound or not isinstance(error, Exception):
                found.discard()
                raise
            found = found.refuse()
        else:
            keep(found)
            return loaded
    return found


class Job:
    """One hooked call. No lease outlasts it."""

    ticket: Ticket | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            if self.ticket:
                self.ticket.fail()
            raise
        finally:
            if self.ticket:
                self.ticket.free()

    def must_compile(self) -> bool:
        """Whether to pass over the framework's own cache, whose entries we never store."""
        return self.ticket is not None and self.ticket.will_store()
