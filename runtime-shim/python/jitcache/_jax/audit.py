"""What two compiles of one program agree on, from the text of its optimized HLO."""

from __future__ import annotations

import re

from .. import _key
from .._library import Parts

# On a GPU, timings choose between libraries and fusions, which brings these in or takes them out.
_TUNED = {
    *"fusion custom-call dot convolution parameter constant tuple get-tuple-element".split(),
    *"bitcast copy reshape transpose broadcast convert slice pad concatenate reduce".split(),
    *"add multiply maximum tanh async-start async-done call".split(),
}


def stable(hlo: str, platform: str) -> Parts:
    header, *lines = hlo.splitlines()
    # The tables of locations have no indent.
    code = "\n".join(it for it in lines if it.startswith((" ", "%", "ENTRY")))
    if platform == "cpu":
        return {"optimized HLO": _key.digest(header, _anonymous(code)).encode()}
    operations = set(re.findall(r"[\])}] ([a-z][a-z0-9-]*)\((?:%|\))", code)) - _TUNED
    return {"layouts and operations": " ".join([header, *sorted(operations)]).encode()}


def _anonymous(code: str) -> str:
    """Locations and names come from the source's lines and variables, which are not in the key."""
    code = re.sub(r', metadata=\{(?:"(?:[^"\\]|\\.)*"|[^}"])*\}', "", code)
    code = re.sub(r"(?m)^(ENTRY )?(%\S+) \(.*\) -> ", r"\2 ", code)
    numbers: dict[str, int] = {}
    return re.sub(r"%[\w.-]+", lambda it: f"%{numbers.setdefault(it[0], len(numbers))}", code)
