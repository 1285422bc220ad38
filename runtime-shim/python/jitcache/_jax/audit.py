"""What two compiles of one program agree on, from the text of its optimized HLO."""

from __future__ import annotations

import re

from .. import _key
from .._library import Parts

# On a GPU, timings choose between libraries and fusions. No such choice brings these in or takes
# them out.
_UNTUNED = {
    *"sine cosine tan atan2 exponential log log-plus-one power sqrt rsqrt cbrt erf".split(),
    *"floor ceil sign remainder sort scatter gather while conditional fft".split(),
}


def stable(hlo: str, platform: str) -> Parts:
    header, *lines = hlo.splitlines()
    # The tables of locations have no indent.
    code = "\n".join(it for it in lines if it.startswith((" ", "%", "ENTRY")))
    if platform == "cpu":
        return {"optimized HLO": _key.digest(header, _anonymous(code)).encode()}
    operations = set(re.findall(r" ([a-z][a-z0-9-]*)\(", code)) & _UNTUNED
    kept = ("entry_computation_layout=", "input_output_alias=")
    interface = [it for it in re.split(r", (?=[a-z_]+=)", header) if it.startswith(kept)]
    return {"layouts and operations": _key.digest(*interface, *sorted(operations)).encode()}


def _anonymous(code: str) -> str:
    """Locations and names come from the source's lines and variables, which are not in the key."""
    code = re.sub(r', metadata=\{(?:"(?:[^"\\]|\\.)*"|[^}"])*\}', "", code)
    code = re.sub(r"(?m)^(ENTRY )?(%\S+) \(.*\) -> ", r"\2 ", code)
    numbers: dict[str, int] = {}
    return re.sub(r"%[\w.-]+", lambda it: f"%{numbers.setdefault(it[0], len(numbers))}", code)
