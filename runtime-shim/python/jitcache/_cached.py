"""The one lookup sequence. A hook says how to describe, load, build and capture, and no more.

Whatever goes wrong in our own code is a bypass, and the program goes on.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from . import _library
from ._key import Bypass, Key
from ._library import Hit, Parts, Ticket

T = TypeVar("T")

# After these, the framework's own folder could serve other code than a compile makes, or keep a
# dump from appearing.
_PAST_OWN_FOLDER = {"custom-code", "modified-framework", "side-effect"}

# When this process's latest builds began and ended.
_built: collections.deque[tuple[float, float]] = collections.deque(maxlen=4096)


@dataclasses.dataclass
class Entry:
    """What a build leaves."""

    parts: Parts
    # What two real builds agree in. An audit compares those that both have.
    stable: Parts
    # The observed runs of a compiler that made it.
    commands: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    # Whether the builds that took place meanwhile have entries of their own, and save their time.
    holds_builds: bool = False
    # If it is not the time since the lookup.
    seconds: float | None = None
    # How much longer it would have taken, had nothing been compiled ahead.
    ahead_seconds: float = 0


@dataclasses.dataclass
class Found(Generic[T]):
    """A hit that was loaded. It counts once it is accepted."""

    value: T
    hit: Hit


class Miss:
    """The caller builds. Others who want the same wait until this ends."""

    def __init__(self, backend: str, ticket: Ticket | None = None, reason: str = "") -> None:
        self.backend, self.reason = backend, reason
        self._ticket, self._start = ticket, time.monotonic()
        self.will_store = ticket is not None and ticket.will_store()
        # Under `no_wait`: somebody else is building it.
        self.is_busy = ticket is not None and ticket.is_busy()
        # In an audit, the hit that the build is compared with.
        self.audited = ticket.parts() if ticket else {}

    @property
    def may_use_own_folder(self) -> bool:
        """What a framework finds there was made under its own, weaker key, and is never stored."""
        return not self.will_store and self.reason not in _PAST_OWN_FOLDER

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            if self._ticket:
                self._ticket.fail()
            raise
        finally:
            self.free()

    def free(self) -> None:
        """Nothing was built."""
        if self._ticket:
            self._ticket.free()
        self._ticket = None

    def bypass(self, reason: str, detail: str) -> None:
        """The result was found elsewhere, or cannot be shared."""
        if self._ticket and not self.audited:
            self._ticket.bypass(reason, detail)
        self.free()

    def store(self, capture: Callable[[], Entry]) -> bool:
        """Ends the build, and returns whether there is an entry for it now."""
        ticket, end = self._ticket, time.monotonic()
        if ticket is None:
            return False
        try:
            entry = capture() if self.will_store else Entry({}, {})
            for parts, is_stable in ((entry.parts, False), (entry.stable, True)):
                for name, content in parts.items():
                    ticket.add(name, content, is_stable)
            for command in entry.commands:
                ticket.saw_command(command)
            ticket.store(self._seconds(entry, end), entry.ahead_seconds)
            _built.append((self._start, end))
            return self.will_store
        except Exception as error:
            ticket.bypass(*_why(error))
            return False
        finally:
            self.free()

    def _seconds(self, entry: Entry, end: float) -> float:
        if entry.seconds is not None:
            return entry.seconds
        inner = [it for it in list(_built) if it[1] > self._start] if entry.holds_builds else []
        seconds, reached = 0.0, self._start
        for start, stop in sorted([*inner, (end, end)]):
            seconds, reached = seconds + max(start - reached, 0), max(reached, stop)
        return seconds


def _why(error: Exception) -> tuple[str, str]:
    if isinstance(error, Bypass):
        return error.reason, error.detail
    return "python-error", f"{type(error).__name__}: {error}"


def begin_bypass(backend: str, error: Exception) -> Miss:
    """It is counted, with its time, when the miss ends."""
    reason, detail = _why(error)
    return Miss(backend, _library.begin_bypass(backend, reason, detail), reason)


def bypassed(backend: str, error: Exception) -> None:
    begin_bypass(backend, error).free()


@contextlib.contextmanager
def shielded(backend: str) -> Iterator[None]:
    """For our own code outside the sequence."""
    try:
        yield
    except Exception as error:
        bypassed(backend, error)


def find(
    backend: str,
    describe: Callable[[], Key | Iterable[Key] | None],
    load: Callable[[Parts], T],
    fits: Callable[[Parts], bool] = lambda _: True,
    **options: object,
) -> Found[T] | Miss:
    """The first step, for a build that does not fit into one call.

    Several keys are tried in turn, until one has no entry or one that `fits`. With none, there is
    nothing to build. `options` are those of `Question` in `shim/src/python/request.rs`.
    """
    try:
        keys = describe()
        if keys is None:
            return Miss(backend)
        for key in [keys] if isinstance(keys, Key) else keys:
            found = _take(backend, _library.look_up({**key.question(), **options}), load, fits)
            if found:
                return found
        raise Bypass("too-many-variants", "none of the entries for this code fits")
    except Exception as error:
        return begin_bypass(backend, error)


def _take(
    backend: str, answer: Hit | Ticket, load: Callable[[Parts], T], fits: Callable[[Parts], bool]
) -> Found[T] | Miss | None:
    while True:
        try:
            parts = answer.parts()
            if parts and not fits(parts):
                answer.free()
                return None
            if isinstance(answer, Ticket):
                return Miss(backend, answer)
            try:
                return Found(load(parts), answer)
            except (Bypass, OSError, MemoryError):
                # A full disk, for one, is not the entry's fault.
                raise
            except Exception:
                answer = answer.refuse()
        except BaseException:
            answer.free()
            raise


def cached(
    backend: str,
    describe: Callable[[], Key | None],
    load: Callable[[Parts], T],
    build: Callable[[Miss], T],
    capture: Callable[[T], Entry],
    **options: object,
) -> T:
    """What `load` makes of a hit, or else what `build` returns.

    A hit that `load` fails on is removed. `build` may end the miss itself.
    """
    return finish(find(backend, describe, load, **options), build, capture)  # type: ignore[arg-type]


def finish(found: Found[T] | Miss, build: Callable[[Miss], T], capture: Callable[[T], Entry]) -> T:
    """The second step."""
    if isinstance(found, Found):
        found.hit.accept()
        return found.value
    with found.building():
        result = build(found)
        found.store(lambda: capture(result))
    return result
