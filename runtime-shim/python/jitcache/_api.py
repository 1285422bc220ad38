"""libjitcache.so's lookup and tickets. The only module that knows jitcache.h."""

from __future__ import annotations

import collections
import ctypes
import functools
import os
import time
from collections.abc import Callable
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from typing import Any

from . import _LIBRARY


class _Bytes(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_size_t))

    @classmethod
    def of(cls, content: bytes) -> _Bytes:
        """The caller keeps `content` alive."""
        return cls(ctypes.cast(c_char_p(content), c_void_p), len(content))


class _Description(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("backend", c_char_p),
        ("device", c_char_p),
        ("device_is_host_cpu", c_bool),
        ("compiler", c_char_p),
        ("compiler_files", c_void_p),
        ("compiler_file_count", c_size_t),
        ("inputs", POINTER(_Bytes)),
        ("input_count", c_size_t),
        ("compile_options", c_char_p),
        ("link_options", c_char_p),
        ("constants", c_void_p),
        ("constant_count", c_size_t),
        ("environment", c_char_p),
    )


class _Options(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("no_lease", c_bool),
        ("replace", c_bool),
        ("deadline_millis", c_uint32),
    )


class _Part(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("content", _Bytes), ("is_file", c_bool))


class _Hit(ctypes.Structure):
    _fields_ = (("parts", POINTER(_Part)), ("part_count", c_size_t))


# Each function's result, then its parameters.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "lookup": (c_int, c_void_p, c_void_p, c_void_p, c_void_p),
    "hit_free": (None, c_void_p),
    "hit_discard": (None, c_void_p),
    "hit_refuse": (c_int, c_void_p, c_void_p, c_void_p),
    "is_enabled": (c_bool, c_char_p),
    "bypass": (c_int, c_char_p, c_char_p, c_char_p),
    "identify_file": (c_int, c_char_p, c_char_p),
    "last_error": (c_char_p,),
    "ticket_will_store": (c_bool, c_void_p),
    "ticket_add_part": (c_int, c_void_p, c_char_p, _Bytes, c_bool),
    "ticket_set_build_micros": (None, c_void_p, c_uint64),
    "ticket_store": (None, c_void_p),
    "ticket_bypass": (c_int, c_void_p, c_char_p, c_char_p),
    "ticket_fail": (None, c_void_p),
    "ticket_free": (None, c_void_p),
}


@functools.cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(os.environ[_LIBRARY])
    for name, (result, *parameters) in _FUNCTIONS.items():
        function = getattr(library, f"jitcache_{name}")
        function.restype, function.argtypes = result, parameters
    return library


def _text(text: str) -> bytes:
    return text.replace("\0", "\\0").encode(errors="backslashreplace")


def _check(status: int, subject: str) -> None:
    if status != 0:
        raise OSError(f"{subject}: {_library().jitcache_last_error().decode()}")


class _Handle:
    """Ending it twice does nothing."""

    def __init__(self, address: int) -> None:
        self._address: int | None = address

    def _take(self) -> int | None:
        address, self._address = self._address, None
        return address


class Hit(_Handle):
    def parts(self) -> dict[str, bytes]:
        assert self._address
        hit = _Hit.from_address(self._address)
        parts = hit.parts[: hit.part_count]
        return {
            it.name.decode(): ctypes.string_at(it.content.data, it.content.size) for it in parts
        }

    def accept(self) -> None:
        _library().jitcache_hit_free(self._take())

    def discard(self) -> None:
        """It is sound, and was not used."""
        _library().jitcache_hit_discard(self._take())

    def refuse(self) -> Hit | Ticket:
        """It cannot be used. This looks again, and a new result replaces it."""
        return _answer(_library().jitcache_hit_refuse, self._take())


# When this process's latest builds began and ended.
_built: collections.deque[tuple[float, float]] = collections.deque(maxlen=4096)


class Ticket(_Handle):
    def __init__(self, address: int) -> None:
        super().__init__(address)
        self._start = time.monotonic()

    def __bool__(self) -> bool:
        return self._address is not None

    def will_store(self) -> bool:
        return bool(self and _library().jitcache_ticket_will_store(self._address))

    def store(
        self,
        parts: dict[str, bytes],
        *,
        stable: dict[str, bytes] | None = None,
        holds_builds: bool = False,
        seconds: float | None = None,
    ) -> None:
        """An audit compares the `stable` parts.

        With `holds_builds`, the builds that took place meanwhile do not count towards this one's
        time, or a hit on both would be said to save that twice.
        """
        library, end = _library(), time.monotonic()
        if self.will_store():
            for group, is_stable in ((parts, False), (stable or {}, True)):
                for name, content in group.items():
                    added = (self._address, name.encode(), _Bytes.of(content), is_stable)
                    _check(library.jitcache_ticket_add_part(*added), name)
        if holds_builds:
            seconds, reached = 0.0, self._start
            for start, stop in sorted(it for it in [*_built, (end, end)] if it[1] > self._start):
                seconds, reached = seconds + max(start - reached, 0), max(reached, stop)
        if seconds is not None:
            library.jitcache_ticket_set_build_micros(self._address, int(seconds * 1e6))
        _built.append((self._start, end))
        library.jitcache_ticket_store(self._take())

    def bypass(self, reason: str, detail: str) -> None:
        _library().jitcache_ticket_bypass(self._take(), _text(reason), _text(detail))

    def fail(self) -> None:
        _library().jitcache_ticket_fail(self._take())

    def free(self) -> None:
        """Nothing was built."""
        _library().jitcache_ticket_free(self._take())


def _answer(function: Any, *arguments: Any) -> Hit | Ticket:
    hit, ticket = c_void_p(), c_void_p()
    try:
        _check(function(*arguments, byref(hit), byref(ticket)), "the lookup")
        return Hit(hit.value) if hit.value else Ticket(ticket.value or 0)
    except BaseException:
        # Ctrl-C during a wait is raised here, and a notebook's kernel lives on.
        _library().jitcache_ticket_free(ticket)
        raise


def lookup(
    *,
    backend: str,
    name: str,
    device: str,
    is_for_this_cpu: bool,
    compiler: str,
    words: str,
    environment: str,
    no_lease: int = False,
    replace: int = False,
    deadline_millis: int = 0,
) -> Hit | Ticket:
    named = _text(name)
    description = _Description(
        struct_size=ctypes.sizeof(_Description),
        backend=_text(backend),
        device=_text(device),
        device_is_host_cpu=is_for_this_cpu,
        compiler=_text(compiler),
        inputs=ctypes.pointer(_Bytes.of(named)),
        input_count=1,
        compile_options=_text(words),
        environment=_text(environment),
    )
    options = _Options(ctypes.sizeof(_Options), no_lease, replace, deadline_millis)
    return _answer(_library().jitcache_lookup, byref(description), byref(options))


def enclosed_nvrtc(
    *,
    backend: str,
    device: str,
    compiler: str,
    library: str,
    inputs: list[bytes],
    words: str,
    home: str,
    output: str,
    compile: Callable[[bool], int],
) -> int:
    """As `jitcache_private_enclosed_nvrtc`."""
    files = (c_char_p * 1)(os.fsencode(library))
    description = _Description(
        struct_size=ctypes.sizeof(_Description),
        backend=_text(backend),
        device=_text(device),
        compiler=_text(compiler),
        compiler_files=ctypes.addressof(files),
        compiler_file_count=1,
        inputs=(_Bytes * len(inputs))(*map(_Bytes.of, inputs)),
        input_count=len(inputs),
        compile_options=_text(words),
    )
    paths, callback = map(os.fsencode, (home, output)), ctypes.CFUNCTYPE(c_int, c_bool)(compile)
    return int(_library().jitcache_private_enclosed_nvrtc(byref(description), *paths, callback))


def is_enabled(backend: str) -> bool:
    return bool(_library().jitcache_is_enabled(_text(backend)))


def bypass(backend: str, reason: str, detail: str) -> None:
    _library().jitcache_bypass(_text(backend), _text(reason), _text(detail))


def identify_file(path: str) -> bytes:
    """Its build id, or else the hash of its content, which the node remembers."""
    digest = ctypes.create_string_buffer(32)
    _check(_library().jitcache_identify_file(os.fsencode(path), digest), path)
    return digest.raw
