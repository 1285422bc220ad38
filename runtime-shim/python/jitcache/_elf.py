"""What two compiles of one source must agree on. Their line tables name the source's path."""

from __future__ import annotations

import struct
from collections.abc import Iterator

from ._key import digest

_ALLOCATED, _NO_BITS = 2, 8


def _sections(elf: bytes) -> Iterator[tuple[bytes, int, bytes]]:
    """Each one's name, flags and content."""
    (table,) = struct.unpack_from("<Q", elf, 0x28)
    size, count, names_at = struct.unpack_from("<3H", elf, 0x3A)
    headers = [struct.unpack_from("<IIQ8xQQ", elf, table + at * size) for at in range(count)]
    names = headers[names_at][3]
    for name, kind, flags, at, length in headers:
        content = b"" if kind == _NO_BITS else elf[at : at + length]
        yield elf[names + name : elf.index(0, names + name)], flags, content


def instructions(cubin: bytes) -> bytes:
    """A hash of the code and the constant banks, in a cubin or in AMD's code object."""
    kept = (b".text", b".nv.constant")
    return digest(*(it for name, _, it in _sections(cubin) if name.startswith(kept))).encode()


def loaded(library: bytes) -> list[bytes]:
    """The code and the data of a host library or object file."""
    sections = _sections(library)
    return [it for name, flags, it in sections if flags & _ALLOCATED and b".note" not in name]
