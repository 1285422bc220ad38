"""What two compiles of one kernel must agree on.

Their line tables, and the messages of their assertions, name the source's path.
"""

from __future__ import annotations

import struct

from ._key import digest

PART = "instructions"


def instructions(cubin: bytes) -> bytes:
    """A hash of the code and the constant banks, in a cubin or in AMD's code object."""
    (table,) = struct.unpack_from("<Q", cubin, 0x28)
    size, count, names_at = struct.unpack_from("<3H", cubin, 0x3A)
    sections = [struct.unpack_from("<I20xQQ", cubin, table + at * size) for at in range(count)]
    names = sections[names_at][1]
    kept = (b".text", b".nv.constant")
    found = [
        cubin[at : at + length]
        for name, at, length in sections
        if cubin.startswith(kept, names + name)
    ]
    return digest(*found).encode()
