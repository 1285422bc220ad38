"""For `jitcache doctor`: prints as JSON which frameworks this Python has, and whether they fit."""

from __future__ import annotations

import json
import signal
from importlib import import_module, util

from . import _HOOKS, _patch, _start

LIMIT_SECONDS = 120


def check(name: str) -> dict[str, str | None]:
    version = problem = None
    try:
        version = _patch.version_of(name)
        _patch.check_version(name, version)
        for module in _HOOKS:
            if module.startswith(name + "."):
                import_module(module)
    except Exception as error:
        problem = f"{name} {version} is left alone: {error}"
    return {"name": name, "version": version, "problem": _patch.left_alone.get(name, problem)}


signal.alarm(LIMIT_SECONDS)
_start()
print("\n" + json.dumps([check(name) for name in _patch.OLDEST if util.find_spec(name)]))
