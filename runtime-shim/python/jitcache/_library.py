"""libjitcache.so. It declares its own functions, in `shim/src/python/mod.rs`."""

from __future__ import annotations

import _thread
import ctypes
import functools
import itertools
import json
import os
import sys
import types
from collections.abc import Callable
from ctypes import byref, c_bool, c_int, c_size_t, c_void_p
from typing import Any, TypeVar

from . import _LIBRARY

T = TypeVar("T")
Parts = dict[str, bytes]


@functools.cache
def _declarations() -> Any:
    declare = ctypes.CDLL(os.environ[_LIBRARY]).jitcache_private_python
    declare.restype = ctypes.c_char_p
    return json.loads(declare())


@functools.cache
def _call() -> Any:
    functions = {}
    for name, declared in _declarations()["functions"].items():
        kinds: list[Any] = [getattr(ctypes, kind, None) for kind in declared["types"]]
        functions[name] = ctypes.CFUNCTYPE(*kinds)(declared["address"])
    return types.SimpleNamespace(**functions)


def _text(text: str) -> bytes:
    return text.replace("\0", "\\0").encode(errors="backslashreplace")


def _reason(name: str) -> bytes:
    if name not in _declarations()["reasons"]:
        raise ValueError(f"{name} is no reason for a bypass")
    return name.encode()


def _json(value: object) -> bytes:
    """Bytes, which are paths, become lists of numbers."""
    return json.dumps(value, default=list, ensure_ascii=False).encode(errors="backslashreplace")


def _check(status: int, subject: str) -> None:
    if status != 0:
        raise OSError(f"{subject}: {_call().last_error().decode()}")


def _parts(part: Callable[..., bool], owner: int | None) -> Parts:
    name, content = (c_size_t * 2)(), (c_size_t * 2)()
    places = itertools.takewhile(lambda at: part(owner, at, name, content), itertools.count())
    return {ctypes.string_at(*name).decode(): ctypes.string_at(*content) for _ in places}


def _interruptibly(wait: Callable[[], T], abandon: Callable[[T], object]) -> T:
    """Waits on a thread of its own, since Python handles no signal during a foreign call."""
    done, claim = _thread.allocate_lock(), _thread.allocate_lock()
    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            results.append(wait())
        except BaseException as error:
            errors.append(error)
        done.release()
        settle()

    def settle() -> None:
        # Both threads come here after an interrupt, and the second frees the result.
        if not claim.acquire(blocking=False) and results:
            abandon(results[0])

    done.acquire()
    try:
        _thread.start_new_thread(run, ())
    except RuntimeError:  # Python is ending, or may start no more threads.
        return wait()
    try:
        while not done.acquire(timeout=0.1):
            # Ctrl-C has ended the main thread, which now waits for this one.
            if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt):
                if not sys.modules["threading"].main_thread().is_alive():
                    raise KeyboardInterrupt
    except BaseException:
        settle()
        raise
    if errors:
        raise errors[0]
    return results[0]


class _Handle:
    """Ending it twice does nothing."""

    def __init__(self, address: int) -> None:
        self._address: int | None = address

    def _take(self) -> int | None:
        address, self._address = self._address, None
        return address


class Hit(_Handle):
    def parts(self) -> Parts:
        return _parts(_call().hit_part, self._address)

    def accept(self) -> None:
        _call().hit_free(self._take())

    def free(self) -> None:
        """It is sound, and was not used."""
        _call().hit_discard(self._take())

    def refuse(self) -> Hit | Ticket:
        """It cannot be used. This looks again, and a new result replaces it."""
        return _answer(_call().hit_refuse, self._take())


class Ticket(_Handle):
    def will_store(self) -> bool:
        return bool(_call().ticket_will_store(self._address))

    def parts(self) -> Parts:
        """Those of the hit that an audit compares this build with."""
        return _parts(_call().ticket_audited_part, self._address)

    def add(self, name: str, content: bytes, is_stable: bool) -> None:
        added = (name.encode(), content, len(content), is_stable)
        _check(_call().ticket_add_part(self._address, *added), name)

    def saw_command(self, ran: dict[str, Any]) -> None:
        _check(_call().ticket_saw_command(self._address, _json(ran)), "the compiler's log")

    def is_busy(self) -> bool:
        return bool(_call().ticket_is_busy(self._address))

    def store(self, seconds: float, ahead_seconds: float) -> None:
        _call().ticket_set_ahead_micros(self._address, int(ahead_seconds * 1e6))
        _call().ticket_set_build_micros(self._address, int(seconds * 1e6))
        _call().ticket_store(self._take())

    def bypass(self, reason: str, detail: str) -> None:
        why = _reason(reason), _text(detail)
        _call().ticket_bypass(self._take(), *why)

    def fail(self) -> None:
        _call().ticket_fail(self._take())

    def free(self) -> None:
        """Nothing was built."""
        _call().ticket_free(self._take())


def _answer(function: Any, argument: object, may_wait: bool = True) -> Hit | Ticket:
    def ask() -> Hit | Ticket:
        hit, ticket = c_void_p(), c_void_p()
        _check(function(argument, byref(hit), byref(ticket)), "the lookup")
        return Hit(hit.value) if hit.value else Ticket(ticket.value or 0)

    return _interruptibly(ask, lambda it: it.free()) if may_wait else ask()


def look_up(question: dict[str, Any]) -> Hit | Ticket:
    asked = _json({**question, "thread": _thread.get_native_id()})
    may_wait = not (question.get("no_lease") or question.get("no_wait"))
    return _answer(_call().look_up, asked, may_wait)


def enclosed_nvrtc(
    question: dict[str, Any], paths: list[str], compile: Callable[[bool], int]
) -> int:
    """As `compile` in `shim/src/python/nvrtc.rs`."""
    given = _json(question), _json(list(map(os.fsencode, paths)))
    callback = ctypes.CFUNCTYPE(c_int, c_bool)(compile)
    return int(_interruptibly(lambda: _call().enclosed_nvrtc(*given, callback), bool))


def is_enabled(backend: str) -> bool:
    return bool(_call().is_enabled(_text(backend)))


def begin_bypass(backend: str, reason: str, detail: str) -> Ticket:
    """It is counted, with its time, when the ticket ends."""
    return Ticket(_call().begin_bypass(_text(backend), _reason(reason), _text(detail)))


def bypass(backend: str, reason: str, detail: str) -> None:
    begin_bypass(backend, reason, detail).free()


def identify_file(path: str) -> bytes:
    """Its build id, or else the hash of its content, which the node remembers."""
    digest = ctypes.create_string_buffer(32)
    _check(_call().identify_file(os.fsencode(path), digest), path)
    return digest.raw


def cpu() -> str:
    return str(_call().cpu().decode())
